"""A kind of unit is one class, and then works everywhere. Exact enumeration is the oracle."""

import re
from itertools import product
from pathlib import Path

import numpy as np
import pytest
from conftest import small_pmrbm
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import approx_fprime
from scipy.special import logsumexp
from sklearn.datasets import load_digits
from sklearn.linear_model import LogisticRegression

from rbm_nb import PMRBM, RBM, ConvRBM, DiscriminativeRBM, load, log_likelihood, save
from rbm_nb.backends.interface import Parameters
from rbm_nb.backends.plain import Workspace
from rbm_nb.core.layers import Layer
from rbm_nb.core.units import UNITS, Units, softmax

D, K = 3, 2
THETA = np.random.default_rng(0).normal(0, 0.6, D * K + K + D)
PLAIN_STEP = {"learning_rate": 1, "momentum": 0, "weight_decay": 0, "centering": False}


@pytest.fixture(params=["plain", "cpu", "cuda"])
def device(request):
    if request.param == "cuda":
        request.getfixturevalue("gpu")
    return request.param


@pytest.fixture(params=["spin", "ternary"])
def units(request):
    """Spins, and a kind that the package has never heard of, with an energy of its own."""
    if request.param == "spin":
        yield UNITS["spin"]
        return

    class Ternary(Units):
        name, states = "ternary", (-1.0, 0.0, 1.0)

        def energy(self, s):
            return 0.5 * s * s

        def log_normaliser(self, x):
            return np.log(1 + np.exp(x - 0.5) + np.exp(-x - 0.5))

        def mean(self, x):
            return (np.exp(x - 0.5) - np.exp(-x - 0.5)) / np.exp(self.log_normaliser(x))

        def draw(self, x, stream):
            u, low = stream.uniform(x.shape), np.exp(-x - 0.5 - self.log_normaliser(x))
            return (u > 1 - low - self.mean(x)).astype(x.dtype) - (u < low)

        def bias(self, mean):
            return 2 * mean

    yield UNITS["ternary"]
    del UNITS["ternary"]


def every(states, n):
    return np.array(list(product(states, repeat=n)))


def log_p(units, theta):
    V, H = every(units.states, D), every([0, 1], K)
    W, b, c = theta[: D * K].reshape(D, K), theta[D * K : -D], theta[-D:]
    table = V @ W @ H.T + H @ b + (V @ c - units.energy(V).sum(axis=1))[:, None]
    return logsumexp(table, axis=1) - logsumexp(table)


def tiny(units, device, **settings):
    model = RBM(K, units.name, n_iter=0, device=device, random_state=0, **settings)
    model.fit(every(units.states, D)).components_ = THETA[: D * K].reshape(D, K).T
    model.intercept_hidden_, model.intercept_visible_ = THETA[D * K : -D], THETA[-D:]
    return model


def test_likelihoods(units, device):
    model, V, exact = tiny(units, device), every(units.states, D), log_p(units, THETA)
    assert_allclose(log_likelihood(model, V), exact, atol=1e-5)
    annealed = log_likelihood(model, V, "forward", n_chains=2000, n_steps=5, random_state=0)
    assert_allclose(annealed, exact, atol=0.04)
    if len(units.states) == 2:
        flipped = exact[np.arange(8)[:, None] ^ [4, 2, 1]]
        expected = (exact[:, None] - np.logaddexp(exact[:, None], flipped)).sum(axis=1)
        assert_allclose(model.score_samples(V), expected, atol=1e-5)
    else:
        assert not hasattr(model, "score_samples")


@pytest.mark.parametrize("n_temperatures", [1, 2])
def test_samples(units, device, n_temperatures):
    rows = tiny(units, device).sample(10_000, 8, n_temperatures)
    shares = (rows[:, None] == every(units.states, D)).all(axis=2).mean(axis=0)
    assert_allclose(shares, np.exp(log_p(units, THETA)), atol=0.015)
    assert shares.sum() == pytest.approx(1)


def test_one_plain_step_is_the_exact_gradient(units, device):
    model = tiny(units, device, batch_size=20_000, cd_steps=8, sample_visibles=True, **PLAIN_STEP)
    seen = [0, 5, 5, 6]
    model.partial_fit(np.tile(every(units.states, D)[seen], (5000, 1)))
    moved = np.r_[model.components_.T.ravel(), model.intercept_hidden_, model.intercept_visible_]
    exact = approx_fprime(THETA, lambda theta: log_p(units, theta)[seen].mean())
    assert_allclose(moved - THETA, exact, atol=0.02)


def test_spin_switches_by_enumeration(device):
    rng, V = np.random.default_rng(0), every([-1, 1], 2)
    W, b, c = (rng.normal(size=shape) for shape in [(2, 1, 2), (2, 1), (2, 2)])
    model = PMRBM(1, "spin", inference="gibbs", n_sweeps=6, pretrain=RBM(2, "spin", n_iter=0))
    model.set_params(n_iter=0, device=device, random_state=0).fit(V)
    model.components_, model.intercept_hidden_, model.intercept_visible_ = map(list, (W, b, c))
    H, Z = every([0, 1], 2), np.eye(2)[every([0, 1], 2)].swapaxes(1, 2)
    table = np.einsum("vi,zri,hri->zvh", V, Z, H[..., None] * W[:, 0] + c) + H @ b[:, 0]
    exact = np.einsum("zv,zri->vri", softmax(logsumexp(table, axis=2)), Z)
    found = model.switches(np.tile(V, (1000, 1))).reshape(1000, 4, 2, 2).mean(axis=0)
    assert_allclose(found, exact, atol=0.03)


def test_the_hidden_side_can_have_other_units_too():
    W, b, c = THETA[: D * K].reshape(D, K), THETA[D * K : -D], THETA[-D:]
    layer, V, H = Layer(Workspace(), Parameters(W, b, c)), every([0.0, 1], D), every([-1, 1], K)
    layer.hidden_units, table = UNITS["spin"], V @ W @ H.T + H @ b + (V @ c)[:, None]
    assert_allclose(layer.free_energy(V), -logsumexp(table, axis=1))
    assert_allclose(layer.features(V), softmax(table.T).T @ H)


def test_one_class_in_one_notebook_is_all_that_knows_of_spins():
    package = Path(__file__).parent.parent / "rbm_nb"
    code = [
        re.sub(r'""".*?"""|#.*?\n', "", p.read_text("utf-8"), flags=re.S)
        for p in package.rglob("[a-z]*.py")
        if "experiments" not in p.parts  # which use spins as any program would
    ]
    assert sum(len(re.findall(r"""["']spin["']|Spin\(""", text)) for text in code) == 2


SPIN_MODELS = {
    "rbm": lambda: RBM(64, "spin", n_iter=30),
    "pcd": lambda: RBM(64, "spin", persistent=True, n_iter=30),
    "pmrbm": lambda: PMRBM((64, 8), "spin", pretrain=RBM(80, "spin", n_iter=30), n_iter=10),
    "discriminative": lambda: DiscriminativeRBM(64, "spin", n_iter=30),
    "conv": lambda: ConvRBM(12, 3, 2, "spin", n_iter=10, relax=(0.5, -2)),
}


@pytest.mark.parametrize("name", SPIN_MODELS)
def test_spin_models_learn_digits_and_are_saved(name, one_thread, tmp_path):
    digits = load_digits()
    X, y = np.where((digits.images if name == "conv" else digits.data) > 7, 1, -1), digits.target
    save(model := SPIN_MODELS[name]().set_params(random_state=0).fit(X, y), tmp_path / "model")
    F = load(tmp_path / "model").transform(X)
    assert_array_equal(F, model.transform(X))
    assert np.mean((model.reconstruct(X) - X) ** 2) < 0.7 * X.var(axis=0).mean()
    F = F.reshape(len(F), -1)
    assert LogisticRegression(max_iter=500).fit(F[::2], y[::2]).score(F[1::2], y[1::2]) > 0.85


def test_data_that_spins_cannot_hold_is_refused():
    for model in (RBM(2, "spin"), small_pmrbm(visible="spin")):
        with pytest.raises(ValueError, match=r"spin units need values in \[-1, 1\]"):
            model.fit([[0, 2]])
    with pytest.raises(ValueError, match="only to rows of -1s and 1s"):
        log_likelihood(RBM(2, "spin", n_iter=0).fit([[-1, 1]]), [[0, 1]])
    with pytest.raises(ValueError, match="visible must be .*'spin'"):
        RBM(2, "ising").fit([[-1, 1]])
