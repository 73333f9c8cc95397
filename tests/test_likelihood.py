"""Annealing and tempering agree with exact enumeration, and the error bar is true."""

from collections import Counter
from itertools import product

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.special import logsumexp
from sklearn.datasets import load_digits, load_wine
from test_devices import CLOSE

from rbm_nb import RBM, ImplicitMixtureRBM, log_likelihood
from rbm_nb.backends.interface import Parameters
from rbm_nb.data.synthetic import make_clusters
from rbm_nb.experiments.density_scores import rbm_with
from rbm_nb.rbm import likelihood
from rbm_nb.rbm.likelihood import LikelihoodError, Round, checked_log_partition

DIGITS, WINE = load_digits().data > 7, load_wine().data
CD = {"persistent": False, "n_iter": 60, "random_state": 0}


@pytest.mark.parametrize(
    "model, X",
    [
        (RBM(16, **CD), DIGITS),
        (RBM(16, persistent=True, n_iter=30, random_state=0), DIGITS),
        (RBM(16, "gaussian", **CD), WINE),
        (RBM(14, "spin", **CD), 2 * make_clusters(3, 60)[0] - 1),
        (RBM(14, **CD), make_clusters(8, 150)[0]),
    ],
    ids=["cd", "pcd", "gaussian", "spin", "clusters"],
)
def test_both_directions_are_within_three_errors_of_enumeration(model, X):
    exact, error = log_likelihood(model.fit(X), X, return_std=True)
    assert error == 0 and exact.shape == (len(X),)
    for method in ("forward", "reverse"):
        scores, error = log_likelihood(model, X, method, return_std=True, random_state=0)
        assert 0 < error < 0.2
        assert_allclose(scores, exact, atol=3 * error)


def with_a_hidden_mode(D=200, K=40):
    """Its data is nearly all 0s, but all 1s is far likelier. Z is a sum over how many h are on."""
    W, b, c, on = 0.3, -45.0, -2.9, np.arange(K + 1)
    ways = np.cumsum(np.log(np.r_[1, (K - on[:-1]) / on[1:]]))
    log_Z = logsumexp(ways + b * on + D * np.logaddexp(0, c + W * on))
    X = np.random.default_rng(0).random((50, D)) < 0.05
    rbm = rbm_with(Parameters(np.full((D, K), W), np.full(K, b), np.full(D, c)), X)
    return rbm, X, -rbm.free_energy(X) - log_Z


@pytest.mark.parametrize("method", ["auto", "reverse"])
def test_a_mode_far_from_the_data_fools_one_run_and_not_the_check(method):
    rbm, X, exact = with_a_hidden_mode()
    options = {"n_steps": 300, "return_std": True, "random_state": 0}
    scores, error = log_likelihood(rbm, X, method, check=False, **options)
    assert scores[0] - exact[0] > 5 + 3 * error
    scores, error = log_likelihood(rbm, X, method, **options)
    assert abs(scores[0] - exact[0]) < 3 * error < 0.6


def test_a_glass_is_refused_and_the_error_says_what_to_try(monkeypatch):
    monkeypatch.setattr(likelihood, "MOST_STEPS", 40)
    W = 3 * np.random.default_rng(0).normal(size=(200, 200))
    X = W[:20] > 0
    glass = rbm_with(Parameters(W, -W.sum(axis=0) / 2, -W.sum(axis=1) / 2), X)
    with pytest.raises(LikelihoodError, match="do not agree after 40 rungs.*n_steps=160"):
        log_likelihood(glass, X, n_steps=10, random_state=0)


def a_round(n_steps, *values):
    weights = [np.full(50, float(x)) for x in values]
    return Round(n_steps, weights[:2], weights[2:])


@pytest.mark.parametrize("odd", range(4))
def test_any_one_estimate_that_differs_asks_for_another_round(odd):
    first = a_round(1000, *(7 + np.eye(4)[odd]))
    value, error = checked_log_partition(iter([first, a_round(4000, 8, 8, 8, 8)]), False, 0.2)
    assert (value, error) == pytest.approx((8, 0.01))


def test_agreement_below_an_earlier_forward_estimate_is_not_believed():
    attempts = [a_round(16_000, 9, 7, 7, 7), a_round(64_000, 7, 7, 7, 7)]
    with pytest.raises(LikelihoodError, match="an error of 2.00"):
        checked_log_partition(iter(attempts), False, 0.2)


@pytest.mark.parametrize("n_steps", [1, 2, 5])
def test_few_rungs_are_unbiased_forwards_and_pessimistic_in_reverse(n_steps):
    """A rung that is off by one would bias Z, and most of all when there are few."""
    rng, V = np.random.default_rng(n_steps), np.array(list(product([0, 1], repeat=5)))
    rbm = rbm_with(Parameters(rng.normal(size=(5, 3)), rng.normal(size=3), np.zeros(5)), V)
    exact = log_likelihood(rbm, V)
    settings = {"n_chains": 200_000, "n_steps": n_steps, "check": False, "random_state": 0}
    assert_allclose(log_likelihood(rbm, V, "forward", **settings), exact, atol=0.03)
    rows = V[rng.choice(32, 5000, p=np.exp(exact) / np.exp(exact).sum())]
    assert (
        log_likelihood(rbm, rows, "reverse", **settings).mean() < log_likelihood(rbm, rows).mean()
    )


@pytest.mark.parametrize("n_rows", [1, 9])
def test_a_large_model_is_annealed_repeatably_on_any_backend(n_rows):
    rbm, X = RBM(40, **CD | {"n_iter": 1}).fit(DIGITS), DIGITS[:n_rows]

    def scores(X):
        quick = {"n_steps": 5, "n_chains": 4, "tol": 5.0, "random_state": 0}
        ways = product(("auto", "reverse"), (True, False))
        return [log_likelihood(rbm, X, method, check=check, **quick) for method, check in ways]

    fast = scores(X)
    assert_array_equal(scores(sparse.csr_array(X)), fast)
    rbm.set_params(device="plain")
    assert_allclose(scores(X), fast, atol=1e-2)


def test_a_rung_is_one_replay_on_a_gpu(host_gpu):
    def events(n_steps):
        before = Counter(host_gpu.events)
        log_likelihood(rbm, DIGITS[:4], "forward", n_chains=4, n_steps=n_steps, check=False)
        return Counter(host_gpu.events) - before

    rbm = RBM(3, n_iter=0).fit(DIGITS).set_params(device="cuda")
    events(2)  # which uploads the tables
    extra = events(6) - events(4)
    assert extra.keys() <= {"replay", "launch", "kernel"} and extra["replay"] == 2


def test_the_check_gives_the_same_figure_on_a_gpu(gpu):
    rbm, options = RBM(3, **CD).fit(X := DIGITS[:20, 18:24]), {"n_steps": 1, "random_state": 0}
    on_cpu, on_gpu = (
        log_likelihood(rbm.set_params(device=device), X, "reverse", n_chains=4, tol=9, **options)
        for device in ("cpu", "cuda")
    )
    assert_allclose(on_gpu, on_cpu, **CLOSE)


def test_what_has_no_likelihood_is_refused():
    rbm = RBM(40, n_iter=0).fit(DIGITS)
    for arguments, words in [
        ((DIGITS / 2,), "only to rows of 0s and 1s"),
        ((DIGITS, "exact"), "stops at 30"),
        ((DIGITS, "backward"), "method must be"),
        ((DIGITS[:, :5],), "expecting 64"),
    ]:
        with pytest.raises(ValueError, match=words):
            log_likelihood(rbm, *arguments)
    for name, value in [("tol", 0), ("n_steps", 0), ("n_steps", "many"), ("check", "no")]:
        with pytest.raises(ValueError, match=f"{name} must be"):
            log_likelihood(rbm, DIGITS, **{name: value})
    with pytest.raises(TypeError, match="of type ImplicitMixtureRBM"):
        log_likelihood(ImplicitMixtureRBM(4, n_iter=0).fit(DIGITS), DIGITS)


def test_tempered_gaussian_samples_fill_two_distant_modes_in_proportion():
    rbm = RBM(1, "gaussian", n_iter=0, random_state=0).fit([[-10], [10]])
    rbm.components_, rbm.intercept_visible_ = np.array([[10.0]]), np.array([-5.0])
    rbm.intercept_hidden_ = np.log([3.0])
    assert np.mean(rbm.sample(3000, 100, n_temperatures=10) > 0) == pytest.approx(0.75, abs=0.03)
