"""Training learns with default settings, stops safely and resumes exactly."""

import multiprocessing
from concurrent.futures import ThreadPoolExecutor
from itertools import count

import numpy as np
import pytest
from conftest import small_pmrbm
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.special import expit
from sklearn.datasets import load_breast_cancer, load_digits
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import cross_val_score
from sklearn.neural_network import BernoulliRBM

from rbm_nb import PMRBM, RBM, DivergenceError
from rbm_nb.backends.interface import Parameters
from rbm_nb.backends.plain import Workspace
from rbm_nb.benchmarks.dense import peak_megabytes
from rbm_nb.core import training
from rbm_nb.core.checks import is_very_sparse
from rbm_nb.core.layers import Layer
from rbm_nb.core.samplers import ContrastiveDivergence, PersistentCD


def accuracy(features, y):
    return cross_val_score(LogisticRegression(max_iter=500), features, y, cv=3).mean()


@pytest.mark.parametrize("model", [RBM(), RBM(persistent=False), PMRBM((100, 100))], ids=str)
def test_defaults_learn_small_digits(model, one_thread):
    X, y = load_digits(return_X_y=True)
    assert accuracy(model.set_params(random_state=0).fit_transform(X / 16), y) > 0.91


@pytest.mark.parametrize("persistent", [False, True])
@pytest.mark.parametrize("scale", [1e-6, 1, 1e6])
def test_gaussian_defaults_suit_data_of_any_scale(scale, persistent):
    X, y = load_breast_cancer(return_X_y=True)
    X = (X + 1e6) * scale
    model = RBM(64, "gaussian", persistent=persistent, n_iter=100, random_state=0).fit(X)
    assert accuracy(model.transform(X), y) > 0.94
    assert np.mean(((model.reconstruct(X) - X) / X.std(axis=0)) ** 2) < 0.5
    assert np.abs((model.sample(200, 50).mean(axis=0) - X.mean(axis=0)) / X.std(axis=0)).max() < 2


def test_very_sparse_rows_give_the_features_that_dense_ones_do():
    X = sparse.random_array((1100, 600), density=0.004, format="csr", rng=0)
    assert is_very_sparse(X)
    model = RBM(7, n_iter=1, random_state=0).fit(X)
    assert_allclose(model.transform(X), model.transform(X.toarray()), atol=1e-6)


def test_features_do_not_saturate_on_wide_sparse_input():
    rng = np.random.default_rng(0)
    topic = rng.integers(5, size=600)
    X = sparse.csr_array(
        rng.random((600, 5000)) < np.where(np.arange(5000) // 200 == topic[:, None], 0.1, 0.002)
    )
    h = RBM(64, n_iter=60, persistent=False, random_state=0).fit_transform(X)
    assert np.mean(h.std(axis=0) > 0.05) > 0.9 and accuracy(h, topic) > 0.95


@pytest.mark.parametrize("size, weighted", [(1, False), (7, True), (100, True), (333, True)])
def test_partial_fit_takes_chunks_of_any_size(size, weighted, one_thread):
    X = (load_digits().data > 7).astype(np.float32)
    model = RBM(32, weighted=weighted, random_state=0).partial_fit(X[:size])
    for _ in range(8):
        for start in range(0, len(X), size):
            model.partial_fit(X[start : start + size])
    assert model.score(X) > RBM(32, n_iter=0).fit(X).score(X) + 2


def test_partial_fit_starts_a_pmrbm(X):
    model = small_pmrbm(random_state=0).partial_fit(X, np.arange(60) % 2)
    before = model.transform(X)
    assert not np.array_equal(model.partial_fit(X[:3]).transform(X), before)


def test_the_negative_phase_uses_fresh_hidden_means(X):
    rng = np.random.default_rng(0)
    W, b, c = rng.normal(size=(12, 5)), rng.normal(size=5), rng.normal(size=12)
    layer = Layer(Workspace(), Parameters(W, b, c))
    for sampler in (ContrastiveDivergence(3), PersistentCD(3, n_chains=20)):
        _, model = sampler.phases(layer, X)
        assert_allclose(model.h, expit(model.v @ W + b), atol=1e-6)


def test_seeded_gibbs_is_repeatable_but_never_repeats(X):
    first, second = (RBM(5, n_iter=1, random_state=0).fit(X) for _ in range(2))
    draws = [first.gibbs(X), first.gibbs(X), first.sample(60, 1)]
    assert not np.array_equal(draws[0], draws[1])
    assert_array_equal(draws, [second.gibbs(X), second.gibbs(X), second.sample(60, 1)])


def test_scores_are_in_the_units_of_bernoulli_rbm(X):
    ours, theirs = RBM(5, n_iter=300, random_state=0).fit(X), BernoulliRBM(5, random_state=0).fit(X)
    for name in ("components_", "intercept_hidden_", "intercept_visible_"):
        setattr(theirs, name, getattr(ours, name))
    assert_allclose(ours.transform(X), theirs.transform(X), atol=1e-5)
    assert ours.score(X) == pytest.approx(
        theirs.score_samples(np.tile(X, (2000, 1))).mean(), rel=0.02
    )


def test_gaussian_free_energy_is_the_log_density_of_the_samples():
    X = np.random.default_rng(0).normal([[-5], [5]] * 200, 1)
    model = RBM(3, "gaussian", n_iter=0, random_state=0).fit(X)
    model.components_ = np.array([[1.5], [-1.0], [0.5]])
    grid = np.linspace(-40, 40, 2001)
    p = np.exp(-model.free_energy(grid[:, None]))
    samples = np.sort(model.sample(20_000, 50)[:, 0])
    assert_allclose(np.searchsorted(samples, grid) / 20_000, p.cumsum() / p.sum(), atol=0.015)
    assert not hasattr(model, "score_samples")


def test_sparsity_and_weight_decay_do_their_jobs():
    X = load_digits().data / 16
    plain, sparse_, decayed = (
        RBM(30, n_iter=30, random_state=0, **s).fit(X)
        for s in [{}, {"sparsity_target": 0.1}, {"weight_decay": 0.02}]
    )
    assert sparse_.transform(X).mean() == pytest.approx(0.1, abs=0.02)
    assert np.linalg.norm(decayed.components_) < 0.7 * np.linalg.norm(plain.components_)


def test_divergence_is_an_error_and_leaves_finite_weights(make, X):
    model = make(learning_rate=1e9, n_iter=50)
    with pytest.raises(DivergenceError, match="learning_rate=1e.09. Try a tenth"):
        model.fit(X)
    assert np.isfinite(model.transform(X)).all()


@pytest.mark.parametrize("updates", [1, 6, 10])
def test_ctrl_c_leaves_a_model_that_resumes_exactly(make, X, monkeypatch, updates):
    unbroken = make(n_iter=5).fit(X)
    model, learn, calls = make(n_iter=5, warm_start=True), Layer.learn, count(1)
    pretraining = 3 * isinstance(model, PMRBM)

    def interrupted(*arguments):
        learn(*arguments)
        if next(calls) == updates + pretraining * (updates > 1):
            raise KeyboardInterrupt

    monkeypatch.setattr(Layer, "learn", interrupted)
    monkeypatch.setattr(training, "PAUSE_SECONDS", -1)  # so that it stops inside an epoch
    with pytest.raises(KeyboardInterrupt):
        model.fit(X)
    assert model.n_iter_ < 5 and np.isfinite(model.transform(X)).all()
    assert_array_equal(model.fit(X).transform(X), unbroken.transform(X))
    assert [row["epoch"] for row in model.history_] == [1, 2, 3, 4, 5]


def test_history_and_progress_bar(make, X, capsys):
    make().fit(X)
    assert capsys.readouterr() == ("", "")
    model = make(verbose=1).fit(X, X_val=X[:10])
    assert "3/3" in capsys.readouterr().err
    miss = np.mean((model.reconstruct(X[:10]) - X[:10]) ** 2)
    assert model.history_[-1]["validation_reconstruction_error"] == pytest.approx(miss)


def test_the_thread_count_does_not_change_the_model(make, X, request):
    many = make().fit(X).transform(X)
    request.getfixturevalue("one_thread")
    assert_allclose(make().fit(X).transform(X), many, atol=1e-5)


def test_threads_and_forked_children_can_use_models(X):
    def features(seed):
        return RBM(5, n_iter=20, random_state=seed).fit_transform(X)

    with ThreadPoolExecutor(4) as pool:
        assert_array_equal(list(pool.map(features, range(4))), list(map(features, range(4))))
    model = RBM(5, n_iter=2).fit(X)
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert_allclose(pool.apply_async(model.transform, [X]).get(120), model.transform(X), 1e-5)


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_extra_memory_does_not_grow_with_the_rows(make, form):
    model = make(n_iter=1, batch_size=2000)
    if isinstance(model, PMRBM):
        model.pretrain.set_params(n_iter=1, batch_size=2000)

    def peak(n):
        X = form(np.random.default_rng(0).random((n, 12)) < 0.3)
        return peak_megabytes(lambda: model.fit(X))

    peak(100)
    assert peak(400_000) < peak(130_000) + 0.5


def test_three_groups_and_string_labels(X):
    y = np.array(["odd", "even"] * 30)
    model = PMRBM((4, 3, 2), pretrain=RBM(9, n_iter=2), n_iter=2, random_state=0).fit(X, y)
    z = model.switches(X)
    assert z.shape == (60, 3, 12) and model.transform(X).shape == (60, 4)
    assert_allclose(z.sum(axis=1), 1, rtol=1e-5)
    assert_allclose(z[:, 0][X == 0], 1 / 3, rtol=1e-5)
