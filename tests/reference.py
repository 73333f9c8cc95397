"""A second backend, in plain float64 NumPy: the oracle for each fast operation.

Its arrays allow no arithmetic, so a model that trains on it uses nothing but the seam.
"""

import numpy as np
from scipy import sparse
from scipy.special import expit, log_expit, softmax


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

    def download(self, x):
        return x.values.astype(np.float32)

    def loader(self, X, mean, scale):
        X = X.toarray() if sparse.issparse(X) else X
        X = X if mean is None else (X - mean) / scale
        return lambda rows, out: np.copyto(out.values, X[rows])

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

    def gate(self, v, fields, z, gated, stream=None):
        p = softmax(v.values * fields.values, axis=0)
        if stream is not None:
            chosen = (uniforms(stream, p[0].size).reshape(v.shape) >= p.cumsum(axis=0)).sum(axis=0)
            p = np.array([chosen == group for group in range(len(p))])
        z.values[:], gated.values[:] = p, p * v.values

    def blend(self, z, fields, out):
        out.values[:] = (z.values * fields.values).sum(axis=0)

    def learn(self, layer, data, model, rule, scratch):
        W, b, c, W_velocity, b_velocity, c_velocity, mu, lam = (x.values for x in layer)
        v, h, v_model, h_model = (x.values for x in (*data, *model))
        mu += rule.slide * (v.mean(axis=0) - mu)
        lam += rule.slide * (h.mean(axis=0) - lam)
        G = (v - mu).T @ (h - lam) / len(v) - (v_model - mu).T @ (h_model - lam) / len(v_model)
        sparsity = rule.sparsity_cost * (rule.sparsity_target - h.mean(axis=0))
        for velocity, gradient in [
            (W_velocity, G - rule.weight_decay * W),
            (b_velocity, h.mean(axis=0) - h_model.mean(axis=0) + sparsity),
            (c_velocity, v.mean(axis=0) - v_model.mean(axis=0)),
        ]:
            velocity += (1 - rule.momentum) * (gradient - velocity)
        W += rule.rate * W_velocity
        b += rule.rate * (b_velocity - mu @ W_velocity)
        c += rule.rate * (c_velocity - W_velocity @ lam)

    def softplus_sum(self, x, bias):
        return np.logaddexp(0, x.values + bias.values).sum(axis=1)

    def pseudo_likelihood(self, v, x, W, b, c):
        v, W, b, c = v.values, W.values, b.values, c.values

        def energy(v):
            return -v @ c - np.logaddexp(0, v @ W + b).sum(axis=1)

        return sum(log_expit(energy(abs(flip - v)) - energy(v)) for flip in np.eye(len(c)))
