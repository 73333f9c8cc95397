"""Held-out labels, the epoch that they choose, and what a pmRBM does with any kind of `y`."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from sklearn.datasets import load_wine
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline
from zoo import build

from rbm_nb import PMRBM, RBM, DeepPMRBM, load, save
from rbm_nb.core.fitted import weights_of
from rbm_nb.stack import deep

CLASSIFIERS = ["supervised", "discriminative", "deep"]
STOPPING = [*CLASSIFIERS, "pmrbm"]


def rows(n, seed=0):
    """Three classes, each with a third of the columns, and many wrong labels."""
    rng = np.random.default_rng(seed)
    y = rng.integers(3, size=n)
    X = (np.arange(12) % 3 == y[:, None]) ^ (rng.random((n, 12)) < 0.25)
    y = np.where(rng.random(n) < 0.4, rng.integers(3, size=n), y)
    return X.astype(np.float32), np.array(["ash", "elm", "oak"])[y]


HELD = dict(zip(["X_val", "y_val"], rows(80, seed=1), strict=True))


def accuracies(model):
    return [row["validation_accuracy"] for row in model.history_]


def flat(model):
    return np.concatenate([x for p in weights_of(model) for x in p.arrays()], axis=None)


@pytest.mark.parametrize("name", STOPPING)
def test_a_model_ends_with_the_weights_of_its_best_epoch(name):
    seen, model = [], build(name, n_iter=12, anneal=False)
    model.fit(*rows(40), **HELD, callback=lambda model: seen.append(flat(model)))
    curve = accuracies(model)
    assert curve[model.best_iter_ - 1] == max(curve) > max(curve[model.best_iter_ :], default=0)
    assert_array_equal(flat(model), seen[model.best_iter_ - 1])
    if name in CLASSIFIERS:
        assert model.score(*HELD.values()) == max(curve)


@pytest.mark.parametrize("name", CLASSIFIERS)
def test_more_training_never_lowers_the_held_out_accuracy(name):
    model = build(name, n_iter=8, warm_start=True).fit(*rows(40), **HELD)
    before, (X, y) = model.score(*HELD.values()), rows(40)
    model.set_params(n_iter=100).fit(X, np.roll(y, 1), **HELD)
    assert model.score(*HELD.values()) >= before


@pytest.mark.parametrize("name", STOPPING)
def test_a_saved_run_goes_back_to_the_same_epoch(name, tmp_path):
    unbroken = build(name, n_iter=12).fit(*rows(40), **HELD)
    model = build(name, n_iter=12, warm_start=True)
    save(model.fit(*rows(40), **HELD, callback=lambda m: m.n_iter_ == 9), tmp_path / "model")
    model = load(tmp_path / "model").fit(*rows(40), **HELD)
    assert model.best_iter_ == unbroken.best_iter_
    assert_array_equal(flat(model), flat(unbroken))


def test_a_run_stops_when_its_best_epoch_is_far_behind():
    model = build("discriminative", n_iter=40, learning_rate=1e-9).fit(*rows(40), **HELD)
    assert model.best_iter_ == model.n_iter_ == 40  # equal epochs are not a decline
    (X, y), names = rows(200), {"ash": "elm", "elm": "oak", "oak": "ash"}
    model = build("discriminative", n_iter=40, learning_rate=0.1)
    model.fit(X, y, X_val=X, y_val=list(map(names.get, y)))
    assert model.n_iter_ == model.best_iter_ + 20 < 40


def test_early_stopping_can_be_turned_off():
    model = build("discriminative", n_iter=5, early_stopping=False).fit(*rows(40), **HELD)
    assert model.best_iter_ is None and model.score(*HELD.values()) == accuracies(model)[-1]


@pytest.mark.parametrize("name, trained_on", [("discriminative", 900), ("pmrbm", 1000)])
def test_enough_labels_are_held_out_by_default(name, trained_on):
    model = build(name, n_iter="auto", batch_size=100)
    model.fit(*rows(1000), callback=lambda model: True)
    assert model.best_iter_ == 1 and model._progress["step"] == trained_on / 100
    assert model.fit(*rows(999), callback=lambda model: True).best_iter_ is None


@pytest.mark.parametrize("name", STOPPING)
@pytest.mark.parametrize(
    "held, words",
    [
        ({"y_val": HELD["y_val"]}, "without X_val"),
        (HELD | {"y_val": HELD["y_val"][:5]}, "X_val has 80 rows but y_val has 5"),
        (HELD | {"y_val": [None] * 80}, "No row of y_val"),
    ],
)
def test_bad_held_out_labels_are_refused_and_nothing_is_lost(name, held, words):
    before = flat(model := build(name).fit(*rows(40)))
    with pytest.raises(ValueError, match=words):
        model.fit(*rows(30), **held)
    assert_array_equal(flat(model), before)


def test_a_pmrbm_cannot_stop_early_with_no_labels():
    with pytest.raises(ValueError, match="need labels in y"):
        build("pmrbm", early_stopping=True).fit(rows(40)[0])


def test_the_history_has_each_groups_share_of_the_switches():
    X, _ = rows(40)
    last = (model := build("pmrbm").fit(X)).history_[-1]
    shares = [last["group_0_share"], last["group_1_share"]]
    assert shares == pytest.approx(model.switches(X).mean(axis=(0, 2)), abs=1e-6)


@pytest.mark.parametrize("kind", ["fractions", "whole numbers", "two columns"])
def test_a_pmrbm_sits_in_a_regression_pipeline(kind):
    X, _ = rows(200)
    y = X @ np.random.default_rng(0).normal(size=12) + 3 * X[:, ::3].sum(axis=1)
    y = {"fractions": y, "whole numbers": (100 * y).astype(int), "two columns": np.c_[y, y]}[kind]
    start = RBM(20, n_iter=30, persistent=False)
    model = PMRBM((12, 2), pretrain=start, n_iter=5, random_state=0)
    assert make_pipeline(model, Ridge(0.01)).fit(X, y).score(X, y) > 0.6


def test_a_deep_pmrbm_takes_a_real_valued_table(monkeypatch):
    monkeypatch.setattr(deep, "PMRBM", lambda **given: PMRBM((20, 5), n_iter=20, **given))
    X, y = load_wine(return_X_y=True)
    model = DeepPMRBM(30, n_iter=100, random_state=0).fit(X[::2], y[::2])
    assert model.visible == "gaussian" and model.score(X[1::2], y[1::2]) > 0.9
    assert model.set_params(n_iter=1).fit(X / X.max(axis=0), y).visible == "bernoulli"
