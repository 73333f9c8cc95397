"""`algorithm="paper"` against the authors' update, written out with NumPy alone."""

import numpy as np
from numpy.testing import assert_allclose
from scipy.special import expit as sigmoid
from sklearn.frozen import FrozenEstimator

from rbm_nb import PMRBM, RBM
from rbm_nb.cli import main
from rbm_nb.data.mnist import small_mnist
from rbm_nb.data.variations import Split, add_clutter
from rbm_nb.experiments import paper_method
from rbm_nb.experiments.runs import read_record


def mean_field(v, W, b, c):
    z = np.stack([np.ones_like(v), np.zeros_like(v)])
    for _ in range(25):
        fields = sigmoid(z * v @ W + b[:, None]) @ W.swapaxes(1, 2) + c[:, None]
        z = sigmoid(v * (fields - fields[::-1]))
    return z, z * v, sigmoid(z * v @ W + b[:, None])


def their_gradient(v, W, b, c, rng):
    z, gated, h = _, gated_data, h_data = mean_field(v, W, b, c)
    for _ in range(5):
        fields = (rng.random(h.shape) < h) @ W.swapaxes(1, 2) + c[:, None]
        z, gated, h = mean_field(sigmoid(np.where(rng.random(v.shape) < z[0], *fields)), W, b, c)
    at_W = (gated_data.swapaxes(1, 2) @ h_data - gated.swapaxes(1, 2) @ h) / len(v) - 1e-3 * W
    at_b = (h_data - h).mean(axis=1) + 0.15 - h_data.mean(axis=1)
    return np.concatenate([at_W, at_b, (gated_data - gated).mean(axis=1)], axis=None)


def arrays(model):
    W = np.swapaxes(model.components_, 1, 2)
    return W, np.array(model.intercept_hidden_), np.array(model.intercept_visible_)


def test_one_step_is_the_authors():
    rng = np.random.default_rng(0)
    X, rbm = np.tile(rng.random((5, 4)), (4000, 1)), RBM(6, n_iter=0)
    rbm.fit(X).components_ = rng.normal(0, 1.5, (6, 4))
    plain = {"learning_rate": 1, "rate_decay": 0, "momentum": 0, "batch_size": len(X)}
    model = PMRBM(3, algorithm="paper", pretrain=FrozenEstimator(rbm), n_iter=0, **plain)
    W, b, c = before = arrays(model.set_params(random_state=0).fit(X))
    assert_allclose(c, [rbm.intercept_visible_, np.zeros(4)])
    moved = np.concatenate(arrays(model.partial_fit(X)), axis=None)
    moved -= np.concatenate(before, axis=None)
    assert_allclose(moved, their_gradient(X, W, b, c, rng), atol=0.01)


def test_the_experiment_on_a_few_digits(tmp_path, monkeypatch, capsys):
    X, y = small_mnist()
    data = Split.cut(add_clutter(X[:200])[:, 400:420], y[:200], 100, 50)
    monkeypatch.setattr(paper_method, "make_variation", lambda *args, **kwargs: data)
    monkeypatch.setattr(paper_method, "VARIATIONS", ("back-rand",))
    monkeypatch.setattr(paper_method, "CHANGES", dict(list(paper_method.CHANGES.items())[:2]))
    monkeypatch.setitem(paper_method.THEIR_RBM, "rand", {"n_iter": 2})
    monkeypatch.setitem(paper_method.THEIR_PMRBM, "rand", {"n_iter": 2, "n_components": 8})
    assert main(["reproduce", "paper-method", "--out", str(tmp_path), "--quiet"]) == 0
    record = read_record(tmp_path / "paper-method.json")
    first, second = (row["settings"] for row in record["changes"].values())
    assert record["sets"]["back-rand"]["pmRBM"]["settings"]["algorithm"] == "paper"
    assert (first["algorithm"], first["n_sweeps"], second["n_sweeps"]) == ("ours", 10, "auto")
    assert "(7.27)" in capsys.readouterr().out
