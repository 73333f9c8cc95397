"""The convolutional operations agree with SciPy and with each other, on seeded random shapes."""

import numpy as np
import pytest

from rbm_nb.backend import FilterRule, Parameters, Phase, Rule
from rbm_nb.cpu.convolution import Shape, band_height
from rbm_nb.devices import get_backend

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
def test_three_convolutions_agree_with_scipy(agree, seed):
    s, v, W, h = case(seed)
    agree(lambda b, *a: b.correlate(*a), v, W, np.nan * h, atol=1e-3)
    agree(lambda b, *a: b.convolve(*a), padded(s, h), W, 1 + np.arange(s.K), np.nan * v, atol=1e-3)
    agree(lambda b, *a: b.download(b.filter_gradient(*a)), v, h, atol=2e-3)


@pytest.mark.parametrize("seed", SEEDS)
def test_three_convolutions_are_adjoint(seed):
    s, v, W, h = case(seed)
    cpu, up, down = get_backend("cpu"), np.empty_like(h), np.empty_like(v)
    cpu.correlate(v, W, up)
    cpu.convolve(padded(s, h), W, np.ones(s.K, np.float32), down)
    sums = [np.sum(a * b, dtype=float) for a, b in [(v, down), (W, cpu.filter_gradient(v, h))]]
    assert sums == pytest.approx(
        [np.sum(up * h, dtype=float)] * 2, abs=1e-4 * float(np.linalg.norm(up))
    )


def test_a_batch_of_many_groups(agree):
    rng = np.random.default_rng(0)
    v, W, h = (rng.normal(size=s) for s in [(61, 14, 14, 15), (5, 5, 15, 50), (61, 10, 10, 50)])
    agree(lambda b, *a: b.correlate(*a), v, W, np.nan * h, atol=1e-3)
    agree(lambda b, *a: b.download(b.filter_gradient(*a)), v, h, atol=2e-3)


@pytest.mark.parametrize("seed", range(12))
def test_pooling(agree, seed):
    rng, size = np.random.default_rng(seed), 1 + seed % 3
    n, H, W, K = 2, *rng.integers(3, 9, 2), rng.choice([1, 7, 8, 19])
    x, bias = rng.normal(0, 1 + 20 * (seed % 2), (n, H, W, K)), rng.normal(size=K)
    out = np.zeros((n, H // size, W // size, K))
    agree(lambda b, x, out: b.pool(x, size, False, out), x, out)
    agree(lambda b, x, out: b.pool(x, size, True, out), x, out)
    agree(
        lambda b, x, c, draw: b.activate_blocks(x, c, size, draw, b.stream(seed, 0)), x, bias, 0 * x
    )
    agree(
        lambda b, x, c, draw: b.activate(x, c, "bernoulli", draw, b.stream(seed, 0)), x, bias, 0 * x
    )


@pytest.mark.parametrize("seed", range(12))
def test_learn_filters(agree, seed):
    rng = np.random.default_rng(seed)
    s, v, W, h = case(seed)
    layer = [
        rng.normal(0, 0.3, shape) for shape in [W.shape, s.K, s.C, W.shape, s.K, s.C, s.C, s.K]
    ]
    scales = 10 ** rng.uniform(-2, 0, s.K)
    phases = [x for _ in "dm" for x in (rng.random(v.shape), scales * rng.random(h.shape))]
    extra = FilterRule(
        s.K - seed % 2, *(rng.random(3) < 0.5), *(0.1 * (rng.random(2) < 0.7)).tolist()
    )
    gain = np.where(np.arange(s.K) < extra.n_sparse, rng.uniform(1, 16, s.K), 1)

    def learn(backend, gain, v, v_model, h_model, *layer):
        data = Phase(v, backend.upload(phases[1].astype(np.float32)))
        rule = Rule(0.1, 0.8, 0.01, 0.2, 0.5, 0.05)
        backend.learn_filters(Parameters(*layer), gain, data, Phase(v_model, h_model), rule, extra)

    agree(learn, gain, phases[0], *phases[2:], *layer, atol=1e-4)
