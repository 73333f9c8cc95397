"""Annealing and tempering agree with exact enumeration."""

from itertools import product

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.datasets import load_digits, load_wine

from rbm_nb import RBM, ImplicitMixtureRBM, log_likelihood

DIGITS, WINE = load_digits().data > 7, load_wine().data


@pytest.mark.parametrize(
    "model, X",
    [
        (RBM(20, n_iter=30), DIGITS),
        (RBM(20, persistent=True, n_iter=60), DIGITS),
        (RBM(20, "gaussian", n_iter=300), WINE),
    ],
    ids=["cd", "pcd", "gaussian"],
)
def test_annealing_is_within_a_tenth_of_a_nat_on_twenty_units(model, X):
    exact, error = log_likelihood(model.set_params(random_state=0).fit(X), X, return_std=True)
    assert error == 0 and exact.shape == (len(X),)
    for method in ("forward", "reverse"):
        scores, error = log_likelihood(model, X, method, return_std=True, random_state=0)
        assert_allclose(scores, exact, atol=0.1)
        assert abs(scores[0] - exact[0]) - 0.02 < 4 * error < 0.2


@pytest.mark.parametrize("n_steps", [1, 2, 5])
def test_few_rungs_are_unbiased_forwards_and_pessimistic_in_reverse(n_steps):
    """A rung that is off by one would bias Z, and most of all when there are few."""
    rng, V = np.random.default_rng(n_steps), np.array(list(product([0, 1], repeat=5)))
    rbm = RBM(3, n_iter=0, random_state=0).fit(V)
    rbm.components_, rbm.intercept_hidden_ = rng.normal(size=(3, 5)), rng.normal(size=3)
    exact, settings = log_likelihood(rbm, V), {"n_chains": 200_000, "n_steps": n_steps}
    assert_allclose(log_likelihood(rbm, V, "forward", random_state=0, **settings), exact, atol=0.02)
    rows = V[rng.choice(32, 5000, p=np.exp(exact) / np.exp(exact).sum())]
    assert (
        log_likelihood(rbm, rows, "reverse", **settings).mean() < log_likelihood(rbm, rows).mean()
    )


def test_a_large_model_is_annealed_repeatably_on_any_backend():
    rbm, X = RBM(40, n_iter=1, random_state=0).fit(DIGITS), DIGITS[:9]

    def scores(X):
        quick = {"n_steps": 5, "n_chains": 4, "random_state": 0}
        return [log_likelihood(rbm, X, method, **quick) for method in ("auto", "reverse")]

    fast = scores(X)
    assert_array_equal(scores(sparse.csr_array(X)), fast)
    rbm.set_params(device="plain")
    assert_allclose(scores(X), fast, atol=1e-3)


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
    with pytest.raises(TypeError, match="of type ImplicitMixtureRBM"):
        log_likelihood(ImplicitMixtureRBM(4, n_iter=0).fit(DIGITS), DIGITS)


def test_tempered_gaussian_samples_fill_two_distant_modes_in_proportion():
    rbm = RBM(1, "gaussian", n_iter=0, random_state=0).fit([[-10], [10]])
    rbm.components_, rbm.intercept_visible_ = np.array([[10.0]]), np.array([-5.0])
    rbm.intercept_hidden_ = np.log([3.0])
    assert np.mean(rbm.sample(3000, 100, n_temperatures=10) > 0) == pytest.approx(0.75, abs=0.03)
