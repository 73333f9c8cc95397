"""The models that learn from labels."""

import numpy as np
import pandas as pd
import pytest
from conftest import small_pmrbm
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.datasets import load_digits, load_wine
from sklearn.frozen import FrozenEstimator
from sklearn.model_selection import train_test_split

from rbm_nb import (
    PMRBM,
    RBM,
    RBMFS,
    DeepPMRBM,
    DiscriminativeRBM,
    ImplicitMixtureRBM,
    SupervisedPMRBM,
    load,
    save,
)

CLASSIFIERS = {
    "supervised": lambda **s: small_pmrbm(SupervisedPMRBM, **s),
    "supervised-gibbs-pcd": lambda **s: small_pmrbm(
        SupervisedPMRBM, inference="gibbs", persistent=True, **s
    ),
    "discriminative": lambda **s: DiscriminativeRBM(6, **s),
    "discriminative-pcd": lambda **s: DiscriminativeRBM(6, persistent=True, **s),
    "deep": lambda **s: DeepPMRBM(9, pretrain=small_pmrbm(n_iter=1), **s),
    "deep-gaussian": lambda **s: DeepPMRBM(
        9, pretrain=small_pmrbm(SupervisedPMRBM, "gaussian", n_iter=1), **s
    ),
}
Y = np.arange(60) % 3
NAMES = np.array(["ash", "elm", "oak"])


@pytest.fixture(params=CLASSIFIERS)
def make(request):
    defaults = {"n_iter": 3, "batch_size": 16, "random_state": 0}
    return lambda **settings: CLASSIFIERS[request.param](**defaults | settings)


@pytest.mark.parametrize(
    "form",
    [
        list,
        lambda y: np.array(y, object),
        pd.Series,
        lambda y: pd.Series(y, dtype="category"),
        lambda y: pd.Series(y, dtype="string"),
        lambda y: [np.nan if x is None else x for x in y],
        lambda y: np.ma.masked_equal(list(map(str, y)), "None"),
        lambda y: [-1 if x is None else x for x in y],
    ],
)
def test_string_labels_with_gaps_give_the_model_that_numbers_do(make, X, form):
    y = np.where(np.arange(60) % 4, Y, -1)
    numbered = make().fit(X, np.where(y < 0, np.nan, y))
    named = make(unlabelled=-1).fit(X, form([*map([*NAMES, None].__getitem__, y)]))
    assert named.classes_.tolist() == NAMES.tolist()
    assert_array_equal(named.predict_proba(X), numbered.predict_proba(X))
    assert_array_equal(named.predict(X), NAMES[numbered.predict(X).astype(int)])
    assert_allclose(named.predict_proba(sparse.csr_array(X)).sum(axis=1), 1, rtol=1e-5)


def test_minus_one_is_a_class_where_that_is_certain(make, X):
    for model, y in [(make(unlabelled=None), Y - 1), (make(), np.where(Y, 1, -1))]:
        plain = make().fit(X, y + 1)
        assert_array_equal(model.fit(X, y).predict(X), plain.predict(X) - 1)
        assert model.score(X, y) == plain.score(X, y + 1)
    assert make().partial_fit(X, Y - 1, classes=[-1, 0, 1]).classes_.tolist() == [-1, 0, 1]


def test_rows_with_no_label_are_not_scored(make, X):
    known, weights = np.arange(60) % 4 > 0, np.arange(60)
    model = make(unlabelled=-1).fit(X, Y)
    expected = np.average((model.predict(X) == Y)[known], weights=weights[known])
    for mark in (-1, np.nan):
        assert model.score(X, np.where(known, Y, mark), weights) == pytest.approx(expected)
    with pytest.raises(ValueError, match="Set unlabelled=-1"):
        model.set_params(unlabelled="auto").score(X, np.where(known, Y, -1))


@pytest.mark.parametrize("kind", [PMRBM, RBMFS])
def test_rows_with_no_label_do_not_rank_units(kind, X):
    known, start = np.arange(60) % 4 > 0, FrozenEstimator(RBM(9, n_iter=2).fit(X))
    model = kind(3, pretrain=start, **{"n_iter": 0, "head_start": 0} if kind is PMRBM else {})
    expected = model.fit(X[known], Y[known]).transform(X)
    assert_array_equal(model.fit(X, np.where(known, Y, np.nan)).transform(X), expected)
    with pytest.raises(ValueError, match="Set unlabelled=-1"):
        model.fit(X, np.where(known, Y, -1))


def test_labels_never_reach_inference(make, X):
    model = make()
    assert_array_equal(model.fit_transform(X, Y), model.transform(X))
    assert model.score(X, Y) < 0.8  # the labels are unrelated to the data
    if getattr(model, "inference", "") != "gibbs":
        assert_allclose(model.predict_proba(X[::-1]), model.predict_proba(X)[::-1], atol=1e-5)


@pytest.mark.parametrize(
    "y, words",
    [
        (None, "requires y"),
        (Y[:5], "60 rows but y has 5"),
        (np.linspace(0, 1, 60), "continuous"),
        (["a", None] * 30, "1 class"),
        (np.array(["a", 3] * 30, object), "mixes"),
        (Y - 1, "Set unlabelled=-1 .* unlabelled=None"),
        (np.full(60, np.nan), "0 class"),
    ],
)
def test_bad_labels_leave_the_model_as_it_was(make, X, y, words):
    model = make().fit(X, NAMES[Y])
    before = model.predict(X)
    with pytest.raises(ValueError, match=words):
        model.fit(X, y)
    assert_array_equal(model.predict(X), before)


def test_partial_fit_keeps_to_its_classes(make, X):
    model = make().partial_fit(X[Y > 0], Y[Y > 0], classes=[0, 1, 2])
    model.partial_fit(X[:1], [0]).partial_fit(X, np.full(60, np.nan))
    assert model.predict_proba(X).shape == (60, 3)
    with pytest.raises(ValueError, match=r"labels \[7\]"):
        model.partial_fit(X[:2], [0, 7])
    with pytest.raises(ValueError, match="began with"):
        model.partial_fit(X, Y, classes=[0, 1])


def test_a_saved_checkpoint_resumes_exactly(make, X, tmp_path):
    save(make().fit(X, NAMES[Y], callback=lambda model: True), tmp_path / "model")
    resumed = load(tmp_path / "model").set_params(warm_start=True).fit(X, NAMES[Y])
    unbroken = make().fit(X, NAMES[Y])
    assert_array_equal(resumed.predict_proba(X), unbroken.predict_proba(X))
    assert_array_equal(resumed.predict(X), unbroken.predict(X))


def test_the_plain_backend_trains_on_partly_labelled_rows(make, X):
    y = np.where(np.arange(60) % 4, Y, np.nan)
    fast, plain = (make(n_iter=1, device=x).fit(X, y).predict_proba(X) for x in ("cpu", "plain"))
    assert_allclose(plain, fast, atol=1e-3)


@pytest.mark.parametrize("visible", ["bernoulli", "gaussian"])
def test_default_training_classifies_ordinary_data(visible, one_thread):
    X, y = (load_wine if visible == "gaussian" else load_digits)(return_X_y=True)
    X, X_new, y, y_new = train_test_split(X / 16, y, random_state=0)
    base = SupervisedPMRBM((60, 20), visible, random_state=0).fit(X, y)
    deep = DeepPMRBM(100, pretrain=FrozenEstimator(base), n_iter=100, random_state=0).fit(X, y)
    for model in (base, deep, DiscriminativeRBM(60, visible, random_state=0).fit(X, y)):
        assert model.score(X_new, y_new) > 0.9


def test_feature_selection_keeps_the_unit_that_knows_the_class(X, tmp_path):
    rbm = RBM(5, n_iter=0, random_state=0).fit(frame := pd.DataFrame(X).add_prefix("x"))
    rbm.components_[3], rbm.intercept_hidden_[3] = 9 * np.eye(12)[0], -5
    y = np.where(X[:, 0] > 0, "on", "off")
    save(RBMFS(1, pretrain=FrozenEstimator(rbm)).fit(frame, y), tmp_path / "model")
    assert_allclose(load(tmp_path / "model").transform(frame), rbm.transform(frame)[:, [3]], 1e-5)


def test_settings_that_do_not_fit_together(X):
    for model, words in [
        (RBMFS(9, pretrain=RBM(4)), "needs 9 units"),
        (ImplicitMixtureRBM(n_mixtures=0), "n_mixtures must be"),
        (SupervisedPMRBM(2, "gaussian", pretrain=RBM(4)), "visible='gaussian'"),
        (SupervisedPMRBM(2, "gaussian", group_scales=(0, 1)), "two numbers above 0"),
        (DeepPMRBM(pretrain=RBM()), "pretrain must be None, or a PMRBM"),
        (DeepPMRBM(dropout=1), "dropout must be"),
        (DiscriminativeRBM(generative_weight=-1), "generative_weight must be"),
        (RBM(n_temperatures=4, persistent=False), "needs persistent=True"),
    ]:
        with pytest.raises(ValueError, match=words):
            model.fit(X, Y)
