"""Every fast operation agrees with the float64 reference, on seeded random shapes."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from reference import ReferenceBackend

from rbm_nb import estimator
from rbm_nb.backend import Gradient, Parameters, Phase, Rule

SEEDS = range(40)


def shapes(seed):
    rng = np.random.default_rng(seed)
    n, m = rng.choice([1, 2, 7, 16, 17, 33, 101, 230], 2)
    D, K = rng.choice([1, 3, 31, 64, 65, 128, 150, 900], 2)
    return rng, n, m, D, K


def visibles(rng, *shape):
    return rng.random(shape) * (rng.random(shape) < rng.choice([0, 0.05, 0.25, 1]))


@pytest.mark.parametrize("seed", SEEDS)
def test_products(agree, seed):
    rng, n, _, D, K = shapes(seed)
    v, W, h = visibles(rng, n, D), rng.normal(size=(D, K)), rng.random((n, K))
    agree(lambda b, *a: b.up(*a), v, W, np.full_like(h, np.nan), atol=2e-4)
    agree(lambda b, *a: b.down(*a), h, W, np.full_like(v, np.nan), atol=2e-4)


@pytest.mark.parametrize("seed", SEEDS)
def test_learn(agree, seed):
    rng, n, m, D, K = shapes(seed)
    layer = [rng.normal(0, 0.3, shape) for shape in [(D, K), K, D, (D, K), K, D, D, K]]
    phases = visibles(rng, n, D), rng.random((n, K)), visibles(rng, m, D), rng.random((m, K))
    rule = Rule(0.1, 0.8, 0.01, 0.2, 0.5, 0.05)
    if seed % 3 == 0:
        rule, layer[3:] = rule._replace(momentum=0.0, slide=0.0), [0 * x for x in layer[3:]]

    def learn(backend, *arrays):
        state = Parameters(*arrays[:8])
        if rule.momentum == 0:  # the velocity is then free to hold anything
            state = state._replace(W_velocity=backend.zeros((D, K)))
        backend.learn(state, Phase(*arrays[8:10]), Phase(*arrays[10:]), rule, backend.zeros((D, K)))

    agree(learn, *layer, *phases)


@pytest.mark.parametrize("unit", ["bernoulli", "gaussian"])
@pytest.mark.parametrize("seed", range(8))
def test_activate(agree, seed, unit):
    rng, n, _, _, K = shapes(seed)
    x, bias = rng.normal(0, 10.0 ** (seed % 4), (n, K)), rng.normal(size=K)
    agree(
        lambda b, x, c, draw: b.activate(x, c, unit, draw, b.stream(seed, 5)),
        x,
        bias,
        0 * x,
        atol=1e-3,
    )


@pytest.mark.parametrize("seed", range(12))
def test_gate_and_blend(agree, seed):
    rng, n, _, D, _ = shapes(seed)
    v, fields = visibles(rng, n, D), rng.normal(0, 10.0 ** (seed % 3), (1 + seed % 4, n, D))
    agree(lambda b, *a: b.gate(*a), v, fields, 0 * fields, 0 * fields)
    agree(lambda b, *a: b.gate(*a, b.stream(seed, 0)), v, fields, 0 * fields, 0 * fields)
    agree(lambda b, *a: b.blend(*a), rng.random(fields.shape), fields, v, atol=1e-4)


@pytest.mark.parametrize("scale", [0.1, 2, 8])
@pytest.mark.parametrize("K", [1, 33, 1100])
def test_scores(agree, K, scale):
    rng = np.random.default_rng(K)
    v, W = np.r_[rng.random((70, 6)).round(), rng.random((70, 6))], rng.normal(0, scale, (6, K))
    b, c = rng.normal(size=K), rng.normal(size=6)
    agree(lambda backend, *a: backend.softplus_sum(*a), v @ W, b)
    agree(lambda backend, *a: backend.pseudo_likelihood(*a), v, v @ W, W, b, c, atol=1e-3)


def test_a_model_needs_only_the_seam(make, X, monkeypatch):
    def results():
        model = make().fit(X)
        names = ["transform", "reconstruct", "switches", "responsibilities", "free_energy", "gibbs"]
        return model.device_, [getattr(model, name)(X) for name in names if hasattr(model, name)]

    _, fast = results()
    monkeypatch.setattr(estimator, "get_backend", lambda device: ReferenceBackend())
    device, slow = results()
    assert device == "reference"
    for a, b in zip(fast, slow, strict=True):
        assert_allclose(a, b, rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize("seed", range(12))
def test_gathering_a_gradient_and_climbing_it(agree, seed):
    rng, n, _, D, K = shapes(seed)
    arrays = [
        rng.normal(0, 0.3, s) for s in [*[(D, K), K, D] * 2, D, K, (D, K), K, D, (n, D), (n, K)]
    ]
    weights = tuple(rng.choice([0, 1, -0.4], 3))

    def step(backend, *a):
        backend.accumulate(Gradient(*a[8:11]), Phase(*a[11:]), weights)
        rule = Rule(0.1, 0.8, 0.01, 0.2, 0.5, 0.05)
        backend.climb(Parameters(*a[:8]), Phase(*a[11:]), Gradient(*a[8:11]), rule)

    agree(step, *arrays)


@pytest.mark.parametrize("seed", range(12))
def test_class_units(agree, seed):
    rng, n, L, _, K = shapes(seed)
    x, U, known = (
        rng.normal(0, 4, (n, K)),
        rng.normal(size=(L, K)),
        rng.integers(L + 1, size=(n, 1)),
    )
    known, p = known * (rng.random((n, 1)) < 0.5), rng.normal(0, 3, (n, L))
    agree(lambda b, *a: b.class_scores(*a), x, U, known, np.nan * p, atol=1e-3)
    agree(lambda b, *a: b.class_hiddens(*a), x, U, p * (p > 0), np.nan * x, np.nan * U, atol=1e-4)
    agree(lambda b, *a: b.choose(*a), p, U[:, 0], known)
    agree(lambda b, *a: b.choose(*a, b.stream(seed, 2)), p, U[:, 0], known)


@pytest.mark.parametrize("seed", range(8))
def test_slopes_and_gaussian_gates(agree, seed):
    rng, n, _, D, _ = shapes(seed)
    (x, y), (fields, z) = rng.normal(size=(2, n, D)), rng.normal(size=(2, 3, n, D))
    for name in ("add", "multiply", "rectify", "through_sigmoid"):
        agree(lambda b, *a, name=name: getattr(b, name)(*a), x, y)
    agree(lambda b, x: b.add(x, x, 0.3, keep=-2), x)
    for scales in [(), (0.6, 2.0, 1.5)]:
        agree(lambda b, *a, s=scales: b.through_gate(*a, s), x, z, fields, atol=1e-4)
        agree(lambda b, *a, s=scales: b.gate(*a, None, s), x, fields, z, z)


@pytest.mark.parametrize("seed", range(8))
def test_tempering(agree, seed):
    rng, n, _, D, K = shapes(seed)
    (v, w), (h, x), (G, H) = (rng.normal(size=(2, n, size)) for size in (D, K, 1))
    agree(lambda b, *a: b.harmony(*a), v, h, x, w[0], G, atol=1e-4)
    agree(lambda b, *a: b.exchange(a[:2], a[2:], 0.7, b.stream(seed, 0)), G, v, H, w)
