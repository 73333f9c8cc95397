"""Data that changes between calls, or is not what a first look suggested."""

import numpy as np
import pandas as pd
import pytest
import sklearn
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.datasets import load_iris, load_wine
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import MinMaxScaler, StandardScaler
from test_training import peak_megabytes
from zoo import ZOO, build, data_for

from rbm_nb import PMRBM, RBM, RBMFS, ConvRBM, ConvStack, DeepPMRBM

LOOPED = [name for name in ZOO if name not in ("selection", "stack")]


@pytest.mark.parametrize("first_spread", [0, 1e-3])
@pytest.mark.parametrize("persistent", [False, "auto"])
def test_a_column_that_wakes_up_does_not_wreck_a_stream(first_spread, persistent, one_thread):
    (wine, y), rng = load_wine(return_X_y=True), np.random.default_rng(0)
    order, column = rng.permutation(178), rng.normal(0, 1e5, 178)
    column[:59] *= first_spread
    X, y = np.c_[wine[order], column], y[order]
    model = RBM(16, "gaussian", persistent=persistent, random_state=0)
    for chunk in [X[:59], X[59:]] * 150:
        model.partial_fit(chunk)
    assert model.scale_[-1] == pytest.approx(1e5, rel=0.2)
    assert LogisticRegression().fit(H := model.transform(X), y).score(H, y) > 0.93


def test_a_constant_column_stays_constant():
    X = np.c_[np.random.default_rng(0).normal(0, 0.01, (50, 3)), np.full(50, 7.0)]
    model = RBM(4, "gaussian", n_iter=2).fit(X)
    gated = PMRBM((2, 2), "gaussian", pretrain=FrozenEstimator(model), n_iter=1).fit(X)
    for made in (model.sample(9, 3), model.gibbs(X), gated.reconstruct(X)):
        assert (made[:, 3] == 7).all() and made[:, :3].std() > 0
    images = np.stack([np.random.default_rng(0).random((9, 7, 7)), np.ones((9, 7, 7))], axis=1)
    conv = ConvRBM(2, 3, visible="gaussian", n_iter=1).fit(images)
    assert (conv.gibbs(images)[:, 1] == 1).all()
    assert conv.partial_fit(images[:, ::-1]).gibbs(images)[:, 1].std() > 0


@pytest.mark.parametrize("name", LOOPED)
def test_a_warm_start_trains_again_from_where_it_is(name):
    X, y = data_for(name)
    model = build(name, warm_start=True).fit(X, y)
    for rows in (slice(None), slice(None, None, -1)):  # the same data, then other data
        before, epochs = model.transform(X), len(model.history_)
        assert not np.array_equal(model.fit(X[rows], y[rows]).transform(X), before)
        assert len(model.history_) == epochs + model.n_iter


@pytest.mark.parametrize("persistent", [False, "auto"])
def test_a_warm_start_learns_the_new_data(X, persistent, one_thread):
    model = RBM(4, persistent=persistent, warm_start=True, random_state=0).fit(X)
    before = model.score(1 - X)
    assert model.fit(1 - X).score(1 - X) > before + 2


def test_a_stopped_run_is_not_finished_on_other_data(X):
    model = RBM(4, n_iter=3, warm_start=True).fit(X, callback=lambda model: model.n_iter_ == 2)
    assert len(model.fit(1 - X).history_) == 5


def test_column_names_are_checked_everywhere(X):
    frame, y = pd.DataFrame(X).add_prefix("p"), np.arange(60) % 2
    turned, start = frame[frame.columns[::-1]], FrozenEstimator(RBM(8, n_iter=1).fit(frame))
    gated = PMRBM((4, 4), pretrain=start, n_iter=1)
    for call in [
        lambda: RBM(2).fit(frame, X_val=turned),
        lambda: gated.fit(turned),
        lambda: RBMFS(2, pretrain=start).fit(turned, y),
        lambda: DeepPMRBM(2, pretrain=FrozenEstimator(gated.fit(frame))).fit(turned, y),
    ]:
        with pytest.raises(ValueError, match="feature names should match"):
            call()


@pytest.mark.parametrize("name", ["cd", "conv"])
def test_a_mask_is_never_ignored(name):
    X, _ = data_for(name)
    model = build(name).fit(masked := np.ma.array(X, mask=False))
    assert_array_equal(model.transform(masked), model.transform(X))
    masked[0] = np.ma.masked
    for call in (model.fit, model.transform):
        with pytest.raises(ValueError, match="masked values"):
            call(masked)


def test_held_out_rows_may_stray_past_a_scalers_range():
    steps = MinMaxScaler(), RBM(16, n_iter=20, random_state=0), StandardScaler()
    pipeline = make_pipeline(*steps, LogisticRegression())
    assert cross_val_score(pipeline, *load_iris(return_X_y=True), error_score="raise").min() > 0.7


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_strays_are_taken_as_they_are_and_other_codings_refused(X, form):
    model, rng = RBM(3, n_iter=2).fit(X), np.random.default_rng(0)
    strays = rng.uniform(-0.1, 1.2, X.shape)
    strays[0, 0] = 9
    found = [model.set_params(device=x).score_samples(form(strays)) for x in ("plain", "cpu")]
    assert_allclose(*found, rtol=1e-4)
    for bad, advice in [
        (rng.integers(3, size=X.shape), "OneHotEncoder"),
        (rng.integers(256, size=(1, 12)), "by 255"),
        (255 * rng.random(X.shape), "by 255"),
        (rng.normal(size=X.shape), "gaussian"),
    ]:
        with pytest.raises(ValueError, match=advice):
            model.transform(form(bad))
    with pytest.raises(ValueError, match="MinMaxScaler"):
        model.partial_fit(form(strays))


def test_x_val_passes_through_a_pipelines_earlier_steps():
    X, _ = load_wine(return_X_y=True)
    scaler, settings = MinMaxScaler().fit(X[::2]), {"n_iter": 2, "random_state": 0}
    direct = RBM(4, **settings).fit(scaler.transform(X[::2]), X_val=scaler.transform(X[1::2]))
    with sklearn.config_context(enable_metadata_routing=True):
        steps = [("scale", MinMaxScaler()), ("rbm", RBM(4, **settings).set_fit_request(X_val=True))]
        piped = Pipeline(steps, transform_input=["X_val"]).fit(X[::2], X_val=X[1::2])
    name = "validation_reconstruction_error"
    assert piped[-1].history_[-1][name] == direct.history_[-1][name]


@pytest.mark.parametrize("persistent", [False, "auto"])
def test_wide_sparse_rows_take_less_memory_than_a_dense_copy(persistent):
    X = sparse.random_array((300, 200_000), density=1.5e-4, format="csr", rng=0)
    model = RBM(8, persistent=persistent, n_iter=1)
    model.fit(X[:, :50])
    assert peak_megabytes(lambda: model.fit(X)) < 400  # as a dense array it is 460


def test_the_default_stacks_layers_can_be_set():
    stack = ConvStack().set_params(layer0__n_filters=4)
    assert [layer.n_filters for layer in stack.layers] == [4, 50]
    assert ConvStack().get_params()["layer0__n_filters"] == 15
