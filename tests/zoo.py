"""One small instance of every trainable model and every way to train it, with data for each."""

import numpy as np
from conftest import MODELS, small_pmrbm

from rbm_nb import (
    RBM,
    RBMFS,
    ConvPMRBM,
    ConvRBM,
    ConvStack,
    DeepPMRBM,
    DiscriminativeRBM,
    SupervisedPMRBM,
)

DENSE = MODELS | {
    "supervised": lambda **s: small_pmrbm(SupervisedPMRBM, **s),
    "spin": lambda **s: RBM(5, "spin", weighted=False, **s),
    "discriminative": lambda **s: DiscriminativeRBM(5, **s),
    "deep": lambda **s: DeepPMRBM(6, pretrain=small_pmrbm(n_iter=1, n_sweeps=2), **s),
    "selection": lambda n_iter, batch_size, **s: RBMFS(3, pretrain=RBM(6, n_iter=n_iter), **s),
}
CONVOLUTIONAL = {
    "conv": lambda **s: ConvRBM(3, (3, 2), **s),
    "conv-gaussian": lambda **s: ConvRBM(3, 2, 2, "gaussian", pooling="probabilistic", **s),
    "conv-pcd": lambda **s: ConvRBM(3, 2, persistent=True, hidden_bias=None, **s),
    "conv-pmrbm": lambda **s: ConvPMRBM((2, 1), 2, shared_switches=True, n_sweeps=1, **s),
    "stack": lambda n_iter, batch_size, **s: ConvStack(
        [ConvRBM(2, 2, size, n_iter=n_iter, batch_size=batch_size) for size in (1, 2)], **s
    ),
}
ZOO = DENSE | CONVOLUTIONAL
METHODS = [
    "transform",
    "reconstruct",
    "switches",
    "responsibilities",
    "predict_proba",
    "free_energy",
    "score_samples",
    "gibbs",
    "alive",
]


def build(name, **settings):
    """With the seed 0, one weighted chain's draw lies within rounding of its threshold."""
    seed = int(name == "weighted")
    return ZOO[name](**{"n_iter": 2, "batch_size": 8, "random_state": seed} | settings)


def on(device, name, **settings):
    """`build`, with the device of any inner model set too."""
    model = build(name, **settings)
    return model.set_params(**{key: device for key in model.get_params() if key.endswith("device")})


def data_for(name):
    """Two whole batches and a short one, and three classes."""
    rng = np.random.default_rng(0)
    X = rng.random((20, 12)) < 0.3 if name in DENSE else rng.random((20, 2, 6, 7))
    return X.astype(np.float32), np.arange(20) % 3


def outputs(model, X):
    return {name: getattr(model, name)(X) for name in METHODS if hasattr(model, name)}
