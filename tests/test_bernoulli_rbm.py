"""scikit-learn's own tests of `BernoulliRBM`, with our class in its place."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import neural_network
from sklearn.neural_network.tests import test_rbm as theirs

from rbm_nb import RBM, load, save

DIFFERENT = {  # each is in the guide
    "test_transform": "calls a private method",
    "test_sample_hiddens": "calls a private method",
    "test_fit_gibbs": "expects the weights that scikit-learn's own random numbers give",
    "test_sparse_and_verbose": "expects its wording where we show a progress bar",
    "test_score_samples": "scores values up to 99,900, which we refuse",
}
globals().update(
    {name: x for name, x in vars(theirs).items() if name[:5] == "test_" and name not in DIFFERENT}
)


@pytest.fixture(autouse=True)
def swapped(monkeypatch, one_thread):
    monkeypatch.setattr(theirs, "BernoulliRBM", type("BernoulliRBM", (RBM,), {}))


def test_gibbs_takes_one_row(X):
    model = RBM(3, n_iter=1).fit(X)
    assert_array_equal(model.gibbs(X[0], random_state=0), model.gibbs(X[:1], random_state=0)[0])


@pytest.mark.parametrize("settings", [{}, {"learning_rate": 0.1}, {"n_temperatures": 2}])
def test_h_samples_holds_the_chains(X, settings):
    chains = RBM(3, n_iter=2, batch_size=10, **settings).fit(X).h_samples_
    assert chains.shape == (10, 3) and set(chains.flat) == {0, 1}
    assert not hasattr(RBM(3, n_iter=1, persistent=False).fit(X), "h_samples_")


def test_assigned_weights_make_a_whole_model(X, tmp_path):
    old, model = neural_network.BernoulliRBM(5, random_state=0).fit(X), RBM(5, n_iter=1)
    for name in ("components_", "intercept_hidden_", "intercept_visible_"):
        setattr(model, name, getattr(old, name))
    save(model, tmp_path / "model")
    assert_allclose(model.transform(X), old.transform(X), atol=1e-6)
    assert model.sample(2, 3).shape == (2, 12)
    going_on = load(tmp_path / "model").set_params(warm_start=True, persistent=False).fit(X)
    for trained in (going_on, model.partial_fit(X)):
        assert 0 < abs(trained.components_ - old.components_).max() < abs(old.components_).max() / 2
    (model := RBM()).components_ = np.ones((2, 12))
    with pytest.raises(ValueError, match="intercept_hidden_"):
        model.transform(X)
