"""The default pmRBM: when it takes a gating network, and that the model then works as before."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.datasets import load_digits
from sklearn.linear_model import RidgeClassifier
from sklearn.metrics import roc_auc_score

from rbm_nb import PMRBM, RBM, DeepPMRBM, SupervisedPMRBM, load, save
from rbm_nb.cli import main
from rbm_nb.data.other_clutter import make_cluttered
from rbm_nb.experiments import other_clutter
from rbm_nb.experiments.runs import read_record
from rbm_nb.pmrbm import context, gating_network

pytestmark = pytest.mark.usefixtures("one_thread")


@pytest.fixture
def quick(monkeypatch):
    monkeypatch.setattr(gating_network, "N_STEPS", 40)


def rows(n=300):
    """Six columns that follow the class but for some outliers, and twenty-four of louder noise."""
    rng = np.random.default_rng(0)
    y = np.arange(n) % 3
    signal = 0.2 + 0.2 * np.tile(np.eye(3), 2)[y] + rng.uniform(-0.15, 0.15, (n, 6))
    signal[rng.random(signal.shape) < 0.15] = 1
    return np.c_[signal, rng.random((n, 24))].astype(np.float32), y


def small(kind=PMRBM, **settings):
    return kind((6, 3), **{"n_iter": 3, "random_state": 0} | settings)


MODELS = {
    "plain": small,
    "gaussian": lambda **s: small(visible="gaussian", **s),
    "persistent": lambda **s: small(persistent=True, **s),
    "supervised": lambda **s: small(SupervisedPMRBM, **s),
    "deep": lambda **s: DeepPMRBM(5, pretrain=small(), **{"n_iter": 3, "random_state": 0} | s),
}


@pytest.fixture(params=MODELS)
def make(request, quick):
    return MODELS[request.param]


@pytest.mark.parametrize(
    ("name", "share", "area"),
    [("a table with outliers", 0.4, 0.8), ("a table with junk columns", 0.7, 0.95)],
)
def test_it_beats_the_raw_table_and_finds_the_mask(name, share, area):
    data, mask = make_cluttered(name, seed=5)
    model = PMRBM((200, 4), "gaussian", n_iter=40, random_state=0).fit(*data[:2])
    raw, gated = (
        1 - RidgeClassifier(3).fit(f(data.X_train), data.y_train).score(f(data.X_test), data.y_test)
        for f in (np.asarray, model.transform)
    )
    assert gated < share * raw
    assert roc_auc_score(mask.ravel(), model.switches(data.X_test)[:, 0].ravel()) > area


def test_clean_data_leaves_every_switch_open(quick):
    X, y = load_digits(return_X_y=True)
    assert small().fit(X[:600] / 16, y[:600]).switches(X / 16)[:, 0].min() > 0.999


@pytest.mark.parametrize(
    ("settings", "n_labels", "expected"),
    [
        ({}, 300, "network"),
        ({}, 199, "ours"),
        ({}, 0, "ours"),
        ({"algorithm": "network"}, 30, "network"),
        ({"algorithm": "ours"}, 300, "ours"),
        ({"head_start": 1.0}, 300, "ours"),
        ({"pretrain": RBM(9, n_iter=1)}, 300, "ours"),
        ({"n_components": (3, 2, 2)}, 300, "ours"),
    ],
    ids=str,
)
def test_which_algorithm_auto_takes(settings, n_labels, expected, quick):
    X, y = rows()
    model = small().set_params(**settings).fit(X, np.where(np.arange(300) < n_labels, y, np.nan))
    assert model.algorithm_ == expected


@pytest.mark.parametrize(
    ("settings", "labelled", "message"),
    [
        ({}, False, "needs labels"),
        ({"n_sweeps": 3}, True, "no use for n_sweeps"),
        ({"n_components": (2, 2, 2)}, True, "needs 2 groups"),
    ],
)
def test_a_network_that_cannot_be_had_is_refused(settings, labelled, message):
    X, y = rows()
    with pytest.raises(ValueError, match=message):
        small(algorithm="network").set_params(**settings).fit(X, y if labelled else None)


def test_a_refit_without_labels_forgets_the_network(quick):
    X, y = rows()
    assert_array_equal(small().fit(X, y).fit(X).transform(X), small().fit(X).transform(X))


def test_it_saves_and_resumes(make, tmp_path):
    X, y = rows()
    unbroken = make().fit(X, y)
    assert np.ptp(unbroken.switches(X)[:, 0]) > 0.5, "the gate must be at work"
    save(make(warm_start=True).fit(X, y, callback=lambda model: True), tmp_path / "model")
    assert_array_equal(load(tmp_path / "model").fit(X, y).transform(X), unbroken.transform(X))


def test_every_device_agrees_with_the_plain_backend(make, device):
    X, y = rows()
    fast, plain = (make(n_iter=1, device=x).fit(X, y) for x in (device, "plain"))
    for method in ("transform", "switches"):
        assert_allclose(getattr(fast, method)(X), getattr(plain, method)(X), atol=2e-3)


def test_the_form_of_the_data_does_not_matter(quick):
    X, y = rows()
    expected = small().fit(X, y).transform(X)
    for same in (sparse.csr_array(X), pd.DataFrame(X), np.asfortranarray(X, float)):
        model = small().fit(same, np.array(list("abc"))[y])
        assert_allclose(model.transform(same), expected, atol=1e-5)
    assert_allclose(model.transform(X[7:8]), expected[7:8], atol=1e-5)


@pytest.mark.parametrize("visible", ["bernoulli", "spin", "gaussian"])
def test_the_two_groups_add_up_to_a_row(visible, quick):
    X, y = rows()
    X = {"bernoulli": X, "spin": 2 * X - 1, "gaussian": 50 * X + 7}[visible]
    model = small(visible=visible, n_iter=60).fit(X, y)
    assert_allclose(model.switches(X).sum(axis=1), 1, atol=1e-6)
    for made in (model.reconstruct(X), model.sample(2000, 5)):
        assert np.abs(made.mean(axis=0) - X.mean(axis=0)).max() < 0.15 * np.ptp(X)


@pytest.mark.parametrize("X", [np.zeros((200, 3)), np.linspace(0, 1, 200)[:, None]], ids=np.shape)
def test_constant_and_single_columns(X, quick):
    assert np.isfinite(small().fit(X, np.arange(200) % 2).transform(X)).all()


def test_neighbours_stay_within_their_block(monkeypatch):
    monkeypatch.setattr(context, "BLOCK", 10)
    index = context.find_neighbours(rows()[0]).index
    assert (index // 10 == np.arange(30)[:, None] // 10).all()


def test_a_neighbour_out_of_range_is_refused(quick, tmp_path):
    model = small().fit(*rows())
    model.network_["near"][0][0, 0] = 30
    save(model, tmp_path / "model")
    with pytest.raises(ValueError, match="gating network does not fit 30"):
        load(tmp_path / "model")


def test_held_out_labels_are_read_as_the_training_labels_were(quick):
    X, y = rows(1500)
    y = y + 3 * (np.arange(1500) % 30 // 3)  # 30 classes, of which a few rows look like a quantity
    model = small(n_iter=1).fit(X, y, X_val=X[:60], y_val=y[:60])
    assert 0 < model.history_[0]["validation_accuracy"] < 0.3
    assert set(model._labelled(y[:60], 60)[1]) == set(range(30))


def test_the_experiment_on_one_table(tmp_path, monkeypatch, capsys, quick):
    monkeypatch.setattr(other_clutter, "CLUTTER", ["a table with outliers"])
    monkeypatch.setattr(other_clutter, "N_SEEDS", 1)
    monkeypatch.setattr("rbm_nb.core.estimator.Planned._auto_epochs", lambda *arguments: 15)
    assert main(["reproduce", "other-clutter", "--out", str(tmp_path), "--quiet"]) == 0
    (trial,) = read_record(tmp_path / "other-clutter.json")["sets"]["a table with outliers"]
    assert trial["pmRBM"]["error"] < 0.7 * trial["raw data"]["error"]
    assert "switches' AUC" in capsys.readouterr().out
