"""`RBM()` keeps every mode at its share, knows its likelihood, and stops at the best one."""

from copy import deepcopy
from itertools import count, product

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.ndimage import shift
from scipy.special import expit, logsumexp, softmax
from sklearn.datasets import load_digits
from sklearn.linear_model import LogisticRegression
from sklearn.neural_network import BernoulliRBM
from sklearn.pipeline import make_pipeline

from rbm_nb import RBM, load, save
from rbm_nb.core import training
from rbm_nb.core.layers import Layer
from rbm_nb.rbm import stopping

pytestmark = pytest.mark.usefixtures("one_thread")
SHARES = np.array([0.7, 0.1, 0.1, 0.1])
CENTRES = np.random.default_rng(0).random((4, 100)) < 0.5


def clusters(n, seed=0):
    """Sorted by cluster, in exactly their shares."""
    rows = np.repeat(CENTRES, (n * SHARES).round().astype(int), axis=0)
    return rows ^ (np.random.default_rng(seed).random(rows.shape) < 0.02)


def shares_of(rows, weights=None):
    nearest = np.abs(rows[:, None] - CENTRES).sum(axis=2).argmin(axis=1)
    return (counts := np.bincount(nearest, weights, 4)) / counts.sum()


def hidden_table(model):
    """For each hidden state, the visibles' field and log(Z P(h))."""
    H = np.array(list(product([0.0, 1.0], repeat=model.n_components)))
    a = H @ model.components_ + model.intercept_visible_
    A = np.logaddexp(0, a) if model.visible == "bernoulli" else (a**2 + np.log(2 * np.pi)) / 2
    return a, H @ model.intercept_hidden_ + A.sum(axis=1)


def exact_nats(model, X):
    return -model.free_energy(X).mean() - logsumexp(hidden_table(model)[1])


@pytest.mark.parametrize("settings", [{}, {"persistent": True, "n_iter": 60}], ids=str)
def test_unequal_clusters_keep_their_shares(settings, tmp_path):
    model = RBM(12, random_state=len(settings), **settings).fit(X := clusters(2000))
    fields, log_mass = hidden_table(model)
    assert_allclose(shares_of(expit(fields), softmax(log_mass)), SHARES, atol=0.03)
    truth = (SHARES * np.log(SHARES)).sum() + 100 * (0.02 * np.log(0.02) + 0.98 * np.log(0.98))
    assert exact_nats(model, clusters(2000, seed=1)) > truth - 0.7
    assert model.history_[-1]["log_likelihood"] == pytest.approx(exact_nats(model, X), abs=0.7)
    save(model, tmp_path / "model")
    rows = load(tmp_path / "model").sample(2000, 100)
    assert_allclose(shares_of(rows), SHARES, atol=0.04)
    assert np.abs(rows[:, None] - CENTRES).sum(axis=2).min(axis=1).mean() < 3


def test_partial_fit_keeps_the_shares():
    model, X = RBM(12, random_state=0), np.random.default_rng(0).permutation(clusters(2000))
    for _ in range(40):
        for chunk in np.split(X, 4):
            model.partial_fit(chunk)
    assert_allclose(shares_of(model.sample(2000, 100)), SHARES, atol=0.05)


def test_fifty_rows_are_not_overfitted():
    X = np.random.default_rng(0).permutation(load_digits().data > 7)
    model, independent = (RBM(12, n_iter=n, random_state=0).fit(X[:50]) for n in ("auto", 0))
    assert model.n_iter_ > model.best_iter_
    assert exact_nats(model, X[50:]) > exact_nats(independent, X[50:])


def test_the_gaussian_likelihood_is_in_the_datas_units():
    rng = np.random.default_rng(0)
    X = 1000 * (rng.normal(size=(600, 10)) + 6 * (rng.random((600, 1)) < 0.25))
    model = RBM(6, "gaussian", n_iter=100, random_state=0).fit(X[:500], X_val=X[500:])
    exact = exact_nats(model, X[500:]) - np.log(model.scale_).sum()
    assert model.history_[-1]["validation_log_likelihood"] == pytest.approx(exact, abs=0.2)
    share = np.mean(model.sample(2000, 50).mean(axis=1) > 3000)
    assert share == pytest.approx(np.mean(X[:500].mean(axis=1) > 3000), abs=0.04)


@pytest.fixture
def hasty(monkeypatch):
    """A model that overfits `X`, and stops, within a few dozen epochs."""
    for name in ("WARM_UP", "PATIENCE", "SETTLING"):
        monkeypatch.setattr(stopping, name, 12)
    return lambda **settings: RBM(30, batch_size=16, random_state=0, **settings)


def test_it_ends_at_the_best_epoch(hasty, X):
    seen = []
    model = hasty(anneal=False).fit(X, callback=lambda m: seen.append(m.components_.copy()))
    best = np.argmax([row["validation_log_likelihood"] for row in model.history_])
    assert model.best_iter_ == best + 1 < model.n_iter_ < 100
    assert_array_equal(model.components_, seen[best])


def test_every_checkpoint_resumes_to_the_same_end(hasty, X, tmp_path):
    model = hasty().fit(X, callback=lambda m: save(m, tmp_path / str(m.n_iter_)))
    for epoch in {1, model.best_iter_, *range(model.n_iter_ - 4, model.n_iter_ + 1)}:
        resumed = load(tmp_path / str(epoch)).set_params(warm_start=True).fit(X)
        assert_array_equal(resumed.components_, model.components_)
        assert len(resumed.history_) == resumed.n_iter_ == model.n_iter_


@pytest.mark.parametrize("before_the_end", [2, 11, 14])
def test_ctrl_c_while_searching_or_settling(hasty, X, monkeypatch, before_the_end):
    unbroken, learn, calls = hasty().fit(X), Layer.learn, count(1)

    def interrupted(*arguments):
        if next(calls) == 4 * unbroken.n_iter_ - before_the_end:
            raise KeyboardInterrupt
        learn(*arguments)

    monkeypatch.setattr(Layer, "learn", interrupted)
    monkeypatch.setattr(training, "PAUSE_SECONDS", -1)
    with pytest.raises(KeyboardInterrupt):
        (model := hasty(warm_start=True)).fit(X)
    assert_array_equal(model.fit(X).components_, unbroken.components_)


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("given, n_used", [(False, 30), (True, 40)])
def test_held_out_rows_are_never_trained_on(form, given, n_used, monkeypatch):
    X, used, call = np.eye(40), set(), stopping.EquilibriumStep.__call__

    def noted(self, v, rule):
        used.update(v.argmax(axis=1))
        call(self, v, rule)

    monkeypatch.setattr(stopping.EquilibriumStep, "__call__", noted)
    model = RBM(3, n_iter=6, early_stopping=True, validation_fraction=0.25, random_state=0)
    model.fit(form(X), X_val=X[:5] if given else None)
    held = X[:5] if given else X[sorted(set(range(40)) - used)]
    last = model.history_[-1]
    gap = model.free_energy(X[sorted(used)]).mean() - model.free_energy(held).mean()
    assert len(used) == n_used
    assert last["validation_log_likelihood"] - last["log_likelihood"] == pytest.approx(
        gap, abs=1e-5
    )


def test_explicit_settings_are_obeyed(X, capsys):
    model = RBM(4, n_iter=7, verbose=1).fit(X)
    assert model.n_iter_ == 7 and model.best_iter_ is None
    assert "log_likelihood=" in capsys.readouterr().err
    model = RBM(4, n_iter=7, learning_rate=0.03, early_stopping=True).fit(X)
    assert model.learning_rate_ == 0.03 and model.best_iter_ <= model.n_iter_ <= 7
    sparse_, cd = (
        RBM(4, n_iter=2, sparsity_target=0.1, persistent=x, random_state=0).fit(X)
        for x in ("auto", False)
    )
    assert_array_equal(sparse_.components_, cd.components_)
    for other in ({"persistent": False}, {"weighted": False}, {"n_temperatures": 2}):
        with pytest.raises(ValueError, match="need weighted chains"):
            RBM(early_stopping=True, **other).fit(X)
    with pytest.raises(ValueError, match="part of 1 sample"):
        RBM(early_stopping=True).fit(X[:1])


def test_chains_start_afresh_from_weights_that_they_did_not_follow(X):
    model = RBM(5, n_iter=3, warm_start=True, random_state=0).fit(X)
    model.components_ = np.random.default_rng(0).normal(size=(5, 12))
    fields, log_mass = hidden_table(edited := deepcopy(model))
    assert_allclose(
        model.sample(4000, 50).mean(axis=0), softmax(log_mass) @ expit(fields), atol=0.03
    )
    model.set_params(n_iter=4).fit(X)
    assert_allclose(model.components_, edited.components_, atol=0.2)
    assert model.history_[-1]["log_likelihood"] == pytest.approx(exact_nats(model, X), abs=0.3)


def test_swapping_the_import_costs_no_accuracy():
    digits, moves = load_digits(), [(0, 0), (-1, 0), (0, -1), (0, 1), (1, 0)]
    X = np.concatenate([shift(digits.images, (0, *m), order=0) for m in moves]).reshape(-1, 64) / 16
    y, test = np.tile(digits.target, 5), np.random.default_rng(0).random(len(X)) < 0.3
    theirs, ours = (
        make_pipeline(
            kind(100, learning_rate=0.06, n_iter=10, random_state=0),
            LogisticRegression(alpha=1 / 6000, solver="newton-cg", tol=1e-3),
        )
        .fit(X[~test], y[~test])
        .score(X[test], y[test])
        for kind in (BernoulliRBM, RBM)
    )
    assert ours >= theirs > 0.8
