"""A second backend, in plain float64 NumPy: the oracle for each fast operation.

Its arrays allow no arithmetic, so a model that trains on it uses nothing but the seam.
"""

from itertools import product

import numpy as np
from numpy.testing import assert_allclose
from scipy import sparse
from scipy.signal import convolve, correlate
from scipy.special import expit, log_expit, logsumexp, softmax

from rbm_nb.devices import get_backend


class Sealed:
    def __init__(self, values):
        self.values, self.shape = values, values.shape

    def __getitem__(self, index):
        assert isinstance(index, int)
        return Sealed(self.values[index])

    def __array__(self, *args, **kwargs):
        raise AssertionError("a model touched a device array")


def uniforms(stream, count):
    stream[1] += 1
    key = (stream[0] * 0xD1342543DE82EF95 + stream[1] * 0x9E3779B97F4A7C15) % 2**64
    for shift, factor in [(30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1)]:
        key = (key ^ key >> shift) * factor % 2**64
    x = np.arange(count, dtype=np.uint32) + np.uint32(key % 2**32)
    x = (x ^ x >> 16) * np.uint32(0x21F0AAAD) ^ np.uint32(key >> 32)
    for factor in (0x735A2D97, 0x21F0AAAD):
        x = (x ^ x >> 15) * np.uint32(factor)
    return ((x >> 9) + 0.5) / 2**23


class ReferenceBackend:
    name = "reference"

    def zeros(self, shape):
        return Sealed(np.zeros(shape))

    def upload(self, x, copy=False):
        return Sealed(np.array(x, float, order="C"))

    def download(self, x, out=None):
        x = x if isinstance(x, np.ndarray) else x.values.astype(np.float32)
        if out is not None:
            out[:] = x
        return x

    def loader(self, X, mean, scale):
        X = X.toarray() if sparse.issparse(X) else X[:]
        X = X if mean is None else (X - mean) / scale
        return lambda rows, out: np.copyto(out.values, X[rows])

    def recorded(self, step, stream):
        return step

    def stream(self, seed, position):
        return [seed, position]

    def position(self, stream):
        return stream[1]

    def up(self, v, W, out):
        out.values[:] = v.values @ W.values

    def down(self, h, W, out):
        out.values[:] = h.values @ W.values.T

    def activate(self, x, bias, unit, draw=None, stream=None):
        x, total = x.values, x.values + bias.values
        x[:] = expit(total) if unit == "bernoulli" else total
        if draw is not None and unit == "bernoulli":
            draw.values[:] = uniforms(stream, x.size).reshape(x.shape) < x
        elif draw is not None:
            u, w = uniforms(stream, 2 * x.size).reshape(-1, 2).T
            draw.values[:] = x + (np.sqrt(-2 * np.log(u)) * np.cos(2 * np.pi * w)).reshape(x.shape)

    def gate(self, v, fields, z, gated, stream=None, scales=(), shared=False):
        u, s = v.values, np.reshape(scales, (-1, 1, 1))
        u = u / s if scales else u
        votes = u * fields.values - (u**2 / 2 + np.log(s) if scales else 0)
        p = softmax(votes.sum(axis=-1, keepdims=True) if shared else votes, axis=0)
        if stream is not None:
            draws = uniforms(stream, v.values.size).reshape(v.shape)[..., : p.shape[-1]]
            chosen = (draws >= p.cumsum(axis=0)).sum(axis=0)
            p = np.array([chosen == group for group in range(len(p))])
        z.values[:], gated.values[:] = p, p * u

    def blend(self, z, fields, out):
        out.values[:] = (z.values * fields.values).sum(axis=0)

    def learn(self, layer, data, model, rule, scratch):
        gradient = [self.zeros(x.shape) for x in layer[:3]]
        self.accumulate(gradient, data, (1, 1, 1))
        self.accumulate(gradient, model, (-1, -1, -1))
        self.climb(layer, data, gradient, rule)

    def accumulate(self, out, phase, weights):
        v, h = (x.values for x in phase)
        for total, weight, x in zip(out, weights, [v.T @ h, h.sum(0), v.sum(0)], strict=True):
            if weight:
                total.values += weight * x / len(v)

    def climb(self, layer, data, gradient, rule):
        W, b, c, W_velocity, b_velocity, c_velocity, mu, lam = (x.values for x in layer)
        v, h, G, dh, dv = (x.values for x in (*data, *gradient))
        mu += rule.slide * (v.mean(axis=0) - mu)
        lam += rule.slide * (h.mean(axis=0) - lam)
        for velocity, slope in [
            (W_velocity, G - np.outer(mu, dh) - np.outer(dv, lam) - rule.weight_decay * W),
            (b_velocity, dh + rule.sparsity_cost * (rule.sparsity_target - h.mean(axis=0))),
            (c_velocity, dv),
        ]:
            velocity += (1 - rule.momentum) * (slope - velocity)
        W += rule.rate * W_velocity
        b += rule.rate * (b_velocity - mu @ W_velocity)
        c += rule.rate * (c_velocity - W_velocity @ lam)
        G[:], dh[:], dv[:] = 0, 0, 0

    def class_scores(self, x, U, known, out):
        out.values[:] = np.logaddexp(0, x.values[:, None] + U.values).sum(2) * (known.values == 0)

    def choose(self, x, bias, known, stream=None):
        p, states = softmax(x.values + bias.values, axis=1), np.arange(x.shape[1])
        if stream is not None:
            below = uniforms(stream, len(p))[:, None] >= p.cumsum(axis=1)[:, :-1]
            p = below.sum(axis=1, keepdims=True) == states
        x.values[:] = np.where(known.values > 0, known.values - 1 == states, p)

    def class_hiddens(self, x, U, weights, h, pairs):
        terms = weights.values[:, :, None] * expit(x.values[:, None] + U.values)
        h.values[:], pairs.values[:] = terms.sum(axis=1), terms.mean(axis=0)

    def add(self, x, out, scale=1.0, keep=1.0):
        out.values[:] = scale * x.values + keep * out.values

    def multiply(self, x, out):
        out.values *= x.values

    def rectify(self, x, on):
        on.values[:] = x.values > 0
        x.values *= on.values

    def through_sigmoid(self, h, slope):
        slope.values *= h.values * (1 - h.values)

    def through_gate(self, v, z, slopes, scales=()):
        u = v.values / np.reshape(scales or 1, (-1, 1, 1))
        of_z = u * slopes.values
        slopes.values[:] = u * z.values * (of_z - (z.values * of_z).sum(axis=0))

    def harmony(self, v, h, x, tilt, out):
        out.values[:, 0] = (x.values * h.values).sum(axis=1) + v.values @ tilt.values

    def exchange(self, cold, hot, gap, stream):
        odds = gap * (hot[0].values - cold[0].values)[:, 0]
        swap = np.log(uniforms(stream, len(odds))) < odds
        for a, b in zip(cold, hot, strict=True):
            a.values[swap], b.values[swap] = b.values[swap], a.values[swap]

    def correlate(self, v, W, out):
        for n, k in np.ndindex(v.shape[0], W.shape[3]):
            out.values[n, :, :, k] = correlate(v.values[n], W.values[..., k], "valid")[..., 0]

    def convolve(self, h, W, gain, out):
        W = (W.values / gain.values)[..., ::-1]
        for n, c in np.ndindex(h.shape[0], W.shape[2]):
            out.values[n, :, :, c] = convolve(h.values[n], W[:, :, c], "valid")[..., 0]

    def filter_gradient(self, v, h):
        sums = [
            correlate(v.values, maps[..., None], "valid")[0] for maps in np.moveaxis(h.values, 3, 0)
        ]
        return Sealed(np.stack(sums, axis=-1))

    def paste(self, x, out):
        top, left = (np.subtract(out.shape, x.shape) // 2)[1:3]
        out.values[:, top : top + x.shape[1], left : left + x.shape[2]] = x.values

    def pool(self, x, size, soft, out):
        n, H, W, K = out.shape
        blocks = x.values[:, : H * size, : W * size].reshape(n, H, size, W, size, K)
        out.values[:] = (logsumexp if soft else np.max)(blocks, axis=(2, 4))

    def activate_blocks(self, x, bias, size, draw=None, stream=None):
        x = x.values
        u = None if draw is None else uniforms(stream, x.size).reshape(x.shape)
        for top, left in product(range(0, x.shape[1], size), range(0, x.shape[2], size)):
            block = np.s_[:, top : top + size, left : left + size]
            inputs = (x[block] + bias.values).reshape(len(x), -1, x.shape[3])
            p = softmax(np.pad(inputs, [(0, 0), (0, 1), (0, 0)]), axis=1)[:, :-1]
            x[block] = p.reshape(x[block].shape)
            if draw is not None:
                below = u[:, top, left, None] < p.cumsum(axis=1)
                draw.values[block] = (below.cumsum(axis=1) == 1).reshape(x[block].shape)

    def learn_filters(self, layer, gain, data, model, rule, extra):
        W, b, c, W_velocity, b_velocity, c_velocity, mu, lam = (x.values for x in layer)
        v, h, v_model, h_model, gain = (x.values for x in (*data, *model, gain))
        sparse, positions, maps = np.arange(len(b)) < extra.n_sparse, h[..., 0].size, (0, 1, 2)
        activity, power, other = h.mean(maps), (h**2).mean(maps), h_model.mean(maps)
        dv, dh = (v.mean(maps) - v_model.mean(maps)) * v[..., 0].size / positions, activity - other
        mu += rule.slide * (v.mean(maps) - mu)
        lam += rule.slide * (activity - lam)
        kappa = extra.reward * np.log(2 * extra.power_target / power).clip(0, 1) * activity / power
        G = self.filter_gradient(data.v, Sealed(h + sparse * kappa * h**2)).values / positions
        G -= self.filter_gradient(*model).values / h_model[..., 0].size
        G -= np.outer(mu, dh) + np.outer(dv, lam)
        if extra.own_rates:
            G = (G - 0.85 * G.mean((0, 1))) / np.where(
                sparse, np.maximum(activity, other) + 1e-3, 1
            )
        G = gain * G - rule.weight_decay * W
        G -= extra.zero_mean * sparse * G.mean(maps)
        for k in np.flatnonzero(sparse & (gain > 8) & (extra.gain_rate > 0)):
            g, w, limit = G[..., k], W[..., k], extra.gain_rate
            g *= min(1, 3 * limit * np.linalg.norm(w) / (np.linalg.norm(g) + 1e-20))
            growth = np.sum(g * w) / np.sum(w * w)
            g += (growth.clip(-limit / 2, limit / 2) - growth) * w
        db = dh + rule.sparsity_cost * (rule.sparsity_target - activity)
        for velocity, gradient in [(W_velocity, G), (b_velocity, db), (c_velocity, dv)]:
            velocity += (1 - rule.momentum) * (gradient - velocity)
        W += rule.rate * W_velocity
        b += rule.rate * extra.learn_bias * (b_velocity - mu @ W_velocity.sum((0, 1)))
        b[~sparse] = -(mu @ W.sum((0, 1)))[~sparse]
        c += rule.rate * (c_velocity - W_velocity.sum((0, 1)) @ (lam / gain))
        rows = h.reshape(-1, *h.shape[2:])
        peak = np.min([x.max((0, 1), initial=1e-20) for x in np.split(rows, [len(rows) // 2])], 0)
        need = np.log(np.maximum(extra.power_target / power, extra.peak_target / peak))
        new = (gain * np.exp(sparse * extra.gain_rate * rule.rate * need.clip(-1, 1))).clip(1, 1e5)
        W *= new / gain
        gain[:] = new

    def softplus_sum(self, x, bias):
        return np.logaddexp(0, x.values + bias.values).sum(axis=1)

    def pseudo_likelihood(self, v, x, W, b, c):
        v, W, b, c = v.values, W.values, b.values, c.values

        def energy(v):
            return -v @ c - np.logaddexp(0, v @ W + b).sum(axis=1)

        return sum(log_expit(energy(abs(flip - v)) - energy(v)) for flip in np.eye(len(c)))


def compare(device, operation, *arrays, atol=1e-5):
    """Run `operation(backend, *arrays)` on both backends, and compare all it touched."""
    results = []
    for backend in (get_backend(device), ReferenceBackend()):
        copies = [backend.upload(x.astype(np.float32), copy=True) for x in arrays]
        answer = operation(backend, *copies)
        results.append([*map(backend.download, copies), 0 if answer is None else answer])
    for fast, slow in zip(*results, strict=True):
        assert_allclose(fast, slow, rtol=1e-4, atol=atol, equal_nan=False)
