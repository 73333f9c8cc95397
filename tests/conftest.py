import matplotlib
import numpy as np
import pytest

from rbm_nb import PMRBM, RBM, ImplicitMixtureRBM

matplotlib.use("Agg")


def small_pmrbm(kind=PMRBM, visible="bernoulli", **settings):
    return kind((4, 3), visible, pretrain=RBM(8, visible, n_iter=3), **settings)


MODELS = {
    "cd": lambda **s: RBM(5, **s),
    "pcd": lambda **s: RBM(70, persistent=True, cd_steps=2, sparsity_target=0.2, **s),
    "gaussian": lambda **s: RBM(5, "gaussian", **s),
    "tempered": lambda **s: RBM(5, **{"persistent": True, "n_temperatures": 3} | s),
    "mixture": lambda **s: ImplicitMixtureRBM(7, n_mixtures=3, sparsity_target=0.2, **s),
    "pmrbm": small_pmrbm,
    "pmrbm-gaussian": lambda **s: small_pmrbm(visible="gaussian", sample_visibles=True, **s),
    "pmrbm-gibbs-pcd": lambda **s: small_pmrbm(inference="gibbs", persistent=True, **s),
}


@pytest.fixture(params=MODELS)
def make(request):
    """Builds each kind of dense model in turn, small and seeded."""
    defaults = {"n_iter": 3, "batch_size": 16, "random_state": 0}
    return lambda **settings: MODELS[request.param](**defaults | settings)


@pytest.fixture
def X():
    return (np.random.default_rng(0).random((60, 12)) < 0.3).astype(np.float32)
