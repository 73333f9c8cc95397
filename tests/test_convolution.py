"""The convolutional operations agree with SciPy and across backends, on seeded random shapes."""

import numpy as np
import pytest
from conftest import random_layer, results_on
from numpy.testing import assert_allclose
from scipy import signal

from rbm_nb.backends.cpu.convolution import Shape, band_height
from rbm_nb.backends.devices import get_backend
from rbm_nb.backends.interface import Rule, State
from rbm_nb.backends.plain import Backend, Stream
from rbm_nb.conv_rbm.remedies import FilterRule
from rbm_nb.core.units import BERNOULLI

SEEDS = range(60)


def case(seed):
    rng = np.random.default_rng(seed)
    (fh, fw), (C, K) = rng.integers(1, 8, 2), rng.choice([1, 2, 3, 7, 8, 9, 17, 25, 33, 50], 2)
    H, W = fh + rng.choice([0, 1, 5, 12, 70]), fw + rng.choice([0, 1, 6, 13])
    s, n = Shape(*map(int, (H, W, C, fh, fw, K))), rng.choice([1, 2, 3, 7])
    arrays = (n, H, W, C), (fh, fw, C, K), (n, *s.out, K)
    return s, *(rng.normal(size=shape).astype(np.float32) for shape in arrays)


def padded(s, h):
    return np.pad(h, [(0, 0), (s.fh - 1,) * 2, (s.fw - 1,) * 2, (0, 0)])


def test_the_cases_reach_every_method():
    shapes = [case(seed)[0] for seed in SEEDS]
    assert any(band_height(s) and s.out[0] % band_height(s) for s in shapes)
    assert any(s.K >= 8 and not band_height(s) for s in shapes)
    assert {s.fw * s.C >= 8 for s in shapes if s.K < 8} == {False, True}


@pytest.mark.parametrize("seed", SEEDS)
def test_the_plain_convolutions_agree_with_scipy(seed):
    s, *arrays = case(seed)
    (v, W, h), plain, gain = (x.astype(float) for x in arrays), Backend(), 1.0 + np.arange(s.K)
    up = signal.correlate(v, W[None, ..., -1], "valid")
    down = signal.convolve(padded(s, h), (W / gain)[None, :, :, -1, ::-1], "valid")
    gradient = signal.correlate(v, h[..., -1:], "valid")[0]
    assert_allclose(plain.correlate(v, W)[..., -1:], up, atol=1e-9)
    assert_allclose(plain.convolve(padded(s, h), W, gain)[..., -1:], down, atol=1e-9)
    assert_allclose(plain.filter_gradient(v, h)[..., -1], gradient, atol=1e-9)


@pytest.mark.parametrize("seed", SEEDS)
def test_three_convolutions(agree, seed):
    s, v, W, h = case(seed)
    agree(lambda b, *a: b.correlate(*a), v, W, atol=1e-3)
    agree(lambda b, *a: b.convolve(*a), padded(s, h), W, 1 + np.arange(s.K), atol=1e-3)
    agree(lambda b, *a: b.filter_gradient(*a), v, h, atol=2e-3)


@pytest.mark.parametrize("seed", SEEDS)
def test_three_convolutions_are_adjoint(seed):
    (s, v, W, h), cpu = case(seed), get_backend("cpu")
    up, down = cpu.correlate(v, W), cpu.convolve(padded(s, h), W, np.ones(s.K, np.float32))
    sums = [np.sum(a * b, dtype=float) for a, b in [(v, down), (W, cpu.filter_gradient(v, h))]]
    assert sums == pytest.approx(
        [np.sum(up * h, dtype=float)] * 2, abs=1e-4 * float(np.linalg.norm(up))
    )


def test_a_batch_of_many_groups(agree):
    rng = np.random.default_rng(0)
    v, W, h = (rng.normal(size=s) for s in [(61, 14, 14, 15), (5, 5, 15, 50), (61, 10, 10, 50)])
    agree(lambda b, *a: b.correlate(*a), v, W, atol=1e-3)
    agree(lambda b, *a: b.filter_gradient(*a), v, h, atol=2e-3)


@pytest.mark.parametrize("seed", range(12))
def test_pooling(agree, seed):
    rng, size = np.random.default_rng(seed), 1 + seed % 3
    n, H, W, K = 2, *rng.integers(3, 9, 2), rng.choice([1, 7, 8, 19])
    x, bias = rng.normal(0, 1 + 20 * (seed % 2), (n, H, W, K)), rng.normal(size=K)
    agree(lambda b, x: (b.pool(x, size, False), b.pool(x, size, True)), x)
    agree(lambda b, x, c: b.activate_blocks(x, c, size), x, bias)
    agree(lambda b, x, c: b.activate_blocks(x, c, size, Stream(b, seed)), x, bias)
    agree(lambda b, x, c: b.activate(BERNOULLI, x, c, Stream(b, seed)), x, bias)


def filter_step(how, rate):
    def learn(backend, p, memory, data, model):
        backend.learn_filters(p, memory, data, model, Rule(rate, 0.8, 0.01, 0.2, 0.5, 0.05), how)
        return p, memory

    return learn


@pytest.mark.parametrize("seed", range(12))
def test_learn_filters_on_odd_shapes(agree, seed):
    rng, (s, v, W, h) = np.random.default_rng(seed), case(seed)
    (p, memory), scales = random_layer(rng, W.shape), 10 ** rng.uniform(-2, 0, s.K)
    phases = [State(rng.random(v.shape), scales * rng.random(h.shape)) for _ in "dm"]
    how = FilterRule(s.K - seed % 2, *(rng.random(4) < 0.6).tolist(), 0.1 * (seed % 3))
    gain = np.where(np.arange(s.K) < how.n_sparse, rng.uniform(1, 16, s.K), 1)
    agree(filter_step(how, 0.1), p._replace(gain=gain), memory, *phases, atol=1e-4)


EVERY_REMEDY = FilterRule(7, True, True, True, True, gain_rate=0.1)


def filters_at_every_limit():
    """Quiet maps with small, strong and almost largest gains; busy ones; and an always-on map."""
    rng = np.random.default_rng(0)
    p, memory = random_layer(rng, (3, 3, 2, 8))
    h = np.array([0.01, 0.01, 0.01, 1, 1, 0.6, 0, 1]) * rng.random((2, 4, 4, 4, 8))
    h[:, ::2, 0, 0, 6] = 0.4  # a map that is near both of its targets
    phases = [State(rng.random((4, 6, 6, 2)), x) for x in h]
    return p._replace(gain=np.array([2, 50, 0.99e5, 1.01, 9, 3, 3, 1])), memory, *phases


@pytest.mark.parametrize("rate", [0.2, 5.0])
def test_learn_filters_at_every_limit(agree, rate):
    agree(filter_step(EVERY_REMEDY, rate), *filters_at_every_limit(), atol=1e-4)


@pytest.mark.parametrize("field", FilterRule._fields)
def test_those_cases_reach_every_branch_and_constant(field):
    """Changing any field of the rule must change what the test above compares."""

    def results(how):
        steps = (filter_step(how, rate) for rate in (0.2, 5.0))
        found = [x for f in steps for x in results_on(Backend(), f, *filters_at_every_limit())]
        return np.concatenate(found, axis=None)

    value = getattr(EVERY_REMEDY, field)
    changed = EVERY_REMEDY._replace(**{field: value - 1 if isinstance(value, int) else 1.3 * value})
    assert not np.allclose(results(changed), results(EVERY_REMEDY), rtol=1e-3, atol=1e-3)


def test_gains_keep_to_their_limits_however_high_the_rate(device):
    before = filters_at_every_limit()[0].gain
    after = results_on(
        get_backend(device), filter_step(EVERY_REMEDY, 5.0), *filters_at_every_limit()
    )[3]
    expected = [2 * np.exp(0.1), 50 * np.exp(0.1), 1e5, 1]
    assert_allclose(after[:4], expected, rtol=1e-5)
    assert before[4] / np.exp(0.1) < after[4] < before[4] and after[-1] == before[-1]
