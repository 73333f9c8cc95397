"""Every kernel agrees with the plain operation in float64, on seeded random shapes."""

from pathlib import Path

import numpy as np
import pytest
from conftest import random_layer
from numpy.testing import assert_allclose
from zoo import ZOO, build, data_for, on, outputs

from rbm_nb.backends import devices
from rbm_nb.backends.cpu.backend import CPUBackend
from rbm_nb.backends.devices import get_backend
from rbm_nb.backends.interface import Gradient, Memory, Parameters, Rule, State
from rbm_nb.backends.plain import OPERATIONS, Backend, Stream
from rbm_nb.core.units import BERNOULLI, UNITS
from rbm_nb.experiments.runs import read_record

SEEDS = range(40)
RULE = Rule(0.1, 0.8, 0.01, 0.2, 0.5, 0.05)


def shapes(seed):
    rng = np.random.default_rng(seed)
    n, m = rng.choice([1, 2, 7, 16, 17, 33, 101, 230], 2).tolist()
    D, K = rng.choice([1, 3, 31, 64, 65, 128, 150, 900], 2).tolist()
    return rng, n, m, D, K


def visibles(rng, *shape):
    return rng.random(shape) * (rng.random(shape) < rng.choice([0, 0.05, 0.25, 1]))


@pytest.mark.parametrize("seed", SEEDS)
def test_products(agree, seed):
    rng, n, _, D, K = shapes(seed)
    v, W, h = visibles(rng, n, D), rng.normal(size=(D, K)), rng.random((n, K))
    agree(lambda b, *a: b.up(*a), v, W, atol=2e-4)
    agree(lambda b, *a: b.down(*a), h, W, atol=2e-4)
    for other in (W[:, 0], rng.normal(size=v.shape)):
        agree(lambda b, *a: b.row_dots(*a), v, other)


@pytest.mark.parametrize("seed", SEEDS)
def test_learn(agree, seed):
    rng, n, m, D, K = shapes(seed)
    (p, memory), rule = random_layer(rng, (D, K)), RULE
    data, model = (State(visibles(rng, rows, D), rng.random((rows, K))) for rows in (n, m))
    if seed % 3 == 0:
        rule, memory = rule._replace(momentum=0.0, offset_rate=0.0), Memory.blank(p)

    def learn(backend, p, memory, *phases):
        backend.learn(p, memory, *phases, rule)
        return p, memory if rule.momentum else memory._replace(W_velocity=None)  # then unused

    agree(learn, p, memory, data, model)


@pytest.mark.parametrize("seed", range(12))
def test_gathering_a_gradient_and_applying_it(agree, seed):
    rng, n, _, D, K = shapes(seed)
    gradient = Gradient(*(rng.normal(0, 0.3, shape) for shape in [(D, K), K, D]))
    data = State(rng.normal(0, 0.3, (n, D)), rng.normal(0, 0.3, (n, K)))
    weights = rng.choice([0, 1, -0.4], 3).tolist()

    def step(backend, p, memory, data, gradient):
        backend.accumulate(gradient, data, *weights)
        backend.apply_gradient(p, memory, data, gradient, RULE)
        return p, memory, gradient

    agree(step, *random_layer(rng, (D, K)), data, gradient)


@pytest.mark.parametrize("units", UNITS.values(), ids=UNITS)
@pytest.mark.parametrize("seed", range(8))
def test_activate(agree, seed, units):
    rng, n, _, _, K = shapes(seed)
    x, bias = rng.normal(0, 10.0 ** (seed % 4), (n, K)), rng.normal(size=K)
    agree(lambda b, *a: b.activate(units, *a, Stream(b, seed, 5)), x, bias, atol=1e-3)
    agree(lambda b, *a: b.activate(units, *a), x, bias, atol=1e-3)
    agree(lambda b: Stream(b, seed, -(2**63)).uniform((n, K)), atol=0)


@pytest.mark.parametrize("draw", [False, True])
@pytest.mark.parametrize("seed", range(12))
def test_gates(agree, seed, draw):
    rng, n, _, D, _ = shapes(seed)
    v, fields = visibles(rng, n, D), rng.normal(0, 10.0 ** (seed % 3), (1 + seed % 4, n, D))
    maps, scales = rng.normal(size=(3, 2, 4, 5, 1 + seed)), rng.uniform(0.5, 2, len(fields))

    def stream(backend):
        return Stream(backend, seed) if draw else None

    agree(lambda b, *a: b.gate(*a, stream(b)), v, fields)
    agree(lambda b, *a: b.shared_gate(*a, stream(b)), rng.random(maps.shape[1:]), maps)
    agree(
        lambda b, *a: b.scaled_gate(UNITS["gaussian"], *a, stream(b)), scales, v, fields, atol=1e-4
    )
    agree(lambda b, *a: b.gate_gradient(*a), v, rng.random(fields.shape), fields, scales, atol=1e-3)


@pytest.mark.parametrize("scale", [0.1, 2, 8])
@pytest.mark.parametrize("K", [1, 33, 1100])
def test_scores(agree, K, scale):
    rng = np.random.default_rng(K)
    v, W = np.r_[rng.random((70, 6)).round(), rng.random((70, 6))], rng.normal(0, scale, (6, K))
    p = Parameters(W, rng.normal(size=K), rng.normal(size=6))
    agree(lambda b, *a: b.sum_log_normalisers(BERNOULLI, *a), v @ W, p.b)
    agree(lambda b, *a: b.pseudo_likelihood(BERNOULLI, *a), v, v @ W, p, atol=1e-3)


@pytest.mark.parametrize("seed", range(12))
def test_class_units(agree, seed):
    rng, n, L, _, K = shapes(seed)
    x, U, p = rng.normal(0, 4, (n, K)), rng.normal(size=(L, K)), rng.normal(0, 3, (n, L))
    known = rng.integers(L + 1, size=(n, 1)) * (rng.random((n, 1)) < 0.5)
    agree(lambda b, *a: b.class_scores(*a), x, U, known, atol=1e-3)
    agree(lambda b, *a: b.class_hiddens(*a), x, U, p * (p > 0), atol=1e-4)
    agree(lambda b, *a: b.choose(*a), p, known)
    agree(lambda b, *a: b.choose(*a, Stream(b, seed, 2)), p, known)


def test_a_backend_overrides_only_what_the_chapters_define():
    """A kernel with a misspelt name would never run, and never be compared."""
    public = {name for name in dir(CPUBackend) if not name.startswith("_")}
    assert public - set(dir(Backend)) == {"xp", "dtype"}


def test_each_cpu_kernel_is_justified_by_the_recorded_profile():
    kernels = {name for name in OPERATIONS if getattr(CPUBackend, name) != getattr(Backend, name)}
    rows = read_record(Path(__file__).parent.parent / "nbs/results/kernels.json")["rows"]
    assert rows.keys() == kernels, "run tools/profile_kernels.py"
    assert all(plain > 1.05 * fast for fast, plain in (x["milliseconds"] for x in rows.values()))


@pytest.mark.parametrize("name", ZOO)
def test_the_plain_backend_trains_every_model_by_itself(name, monkeypatch):
    X, y = data_for(name)
    fast = outputs(build(name).fit(X, y), X)
    monkeypatch.delattr(devices, "_backend")  # so that no other can be made
    for method, found in outputs(on("plain", name).fit(X, y), X).items():
        assert_allclose(found, fast[method], rtol=1e-3, atol=1e-4, err_msg=method)


@pytest.mark.parametrize("name", ZOO)
def test_the_plain_backend_runs_on_cupy_arrays_too(gpu, name, monkeypatch):
    X, y = data_for(name)
    expected = outputs(on("plain", name).fit(X, y), X)
    monkeypatch.setattr(devices, "Backend", lambda xp, dtype: Backend(gpu, dtype))
    assert isinstance(get_backend("plain").zeros((1,)), gpu.ndarray)
    for method, found in outputs(on("plain", name).fit(X, y), X).items():
        assert_allclose(found, expected[method], rtol=1e-3, atol=1e-4, err_msg=method)


@pytest.mark.parametrize("shape", [(1, 1), (37, 70), (3, 5, 4, 6)], ids=str)
def test_add_bias(agree, shape):
    x, bias = (np.random.default_rng(0).random(size) for size in (shape, shape[-1]))
    agree(lambda b, x, bias: b.add_bias(x, bias, x), x, bias)
    agree(lambda b, x, bias: (b.add_bias(x, bias, b.empty(shape)), x), x, bias)
