"""What each CPU kernel is worth: a job is timed with it, and with the plain operation in its place.

Run `python tools/profile_kernels.py` on an idle machine. It writes `runs/kernels.json`.
"""

import time
from collections.abc import Callable
from functools import partial
from typing import Any
from unittest.mock import patch

import numpy as np
from PIL import Image
from skimage.data import astronaut
from sklearn.frozen import FrozenEstimator

from rbm_nb import (
    PMRBM,
    RBM,
    ConvPMRBM,
    ConvRBM,
    DeepPMRBM,
    DiscriminativeRBM,
    PedestrianDetector,
    log_likelihood,
)
from rbm_nb.backends.cpu.backend import CPUBackend
from rbm_nb.backends.plain import Backend
from rbm_nb.benchmarks.dense import race
from rbm_nb.data.mnist import small_mnist
from rbm_nb.data.variations import add_clutter
from rbm_nb.experiments.runs import Record, Run

Job = Callable[[], object]


def jobs() -> dict[str, tuple[Job, str]]:
    """Jobs at the papers' sizes, each with the operations that it puts to the test."""
    digits, y = (x[:2000] for x in small_mnist())
    noisy, images = add_clutter(digits), digits.reshape(-1, 28, 28)
    photo = np.asarray(Image.fromarray(astronaut()).resize((640, 480)))

    def fitted(model: Any, X: Any) -> Any:
        return model.set_params(n_iter=1, device="cpu", random_state=0).fit(X, y[: len(X)])

    def training(model: Any, X: Any) -> Job:
        return partial(fitted(model, X).partial_fit, X, y[: len(X)])

    def gated(visible: str) -> PMRBM:
        start = FrozenEstimator(fitted(RBM(450, visible), noisy))
        return PMRBM((400, 50), visible, pretrain=start)

    rbm, conv = fitted(RBM(500), digits), fitted(ConvRBM(), images)
    deep = DeepPMRBM(pretrain=FrozenEstimator(fitted(gated("bernoulli"), noisy)))
    edges = conv.transform(images[:500])
    return {
        "RBM, training": (training(RBM(500), digits), "up down activate learn"),
        "RBM, pseudo-likelihood": (partial(rbm.score_samples, digits[:100]), "pseudo_likelihood"),
        "RBM, annealing": (
            partial(log_likelihood, rbm, digits[:1].round(), n_steps=200),
            "sum_log_normalisers row_dots",
        ),
        "pmRBM, training": (training(gated("bernoulli"), noisy), "gate"),
        "pmRBM, transform": (
            partial(fitted(gated("bernoulli"), noisy).transform, noisy),
            "add_bias",
        ),
        "default pmRBM, transform": (
            partial(fitted(PMRBM(), noisy).transform, noisy),
            "switch_logits",
        ),
        "default pmRBM, the start": (partial(fitted, PMRBM(), noisy[:500]), "neighbour_sums"),
        "Gaussian pmRBM, training": (training(gated("gaussian"), noisy), "scaled_gate"),
        "discriminative RBM, training": (
            training(DiscriminativeRBM(), noisy),
            "class_scores class_hiddens accumulate apply_gradient",
        ),
        "deep pmRBM, training": (training(deep, noisy), "gate_gradient"),
        "C-RBM, training": (
            training(ConvRBM(), images),
            "correlate filter_gradient channel_means map_statistics add_squares",
        ),
        "C-RBM, transform": (partial(conv.transform, images), "pool"),
        "probabilistic C-RBM, training": (
            training(ConvRBM(pooling="probabilistic"), images),
            "activate_blocks",
        ),
        "convolutional pmRBM, training": (
            training(ConvPMRBM(shared_switches=True), edges),
            "shared_gate",
        ),
        "detection": (
            partial(PedestrianDetector.pretrained().detect, photo),
            "hog_blocks strongest_edges window_scores resize",
        ),
        "rotated digits": (partial(add_clutter, digits, "rot-back-rand"), "turn_digits"),
    }


def without_kernel(operation: str, job: Job) -> None:
    with patch.object(CPUBackend, operation, vars(Backend)[operation]):
        job()


def usual_times(*jobs: Job, rounds: int = 41) -> list[float]:
    """Each job's median milliseconds, when they take turns for 20 seconds at most."""
    times, began = list[list[float]](), time.monotonic()
    while len(times) < 3 or (len(times) < rounds and time.monotonic() < began + 20):
        times.append(race(*jobs, rounds=1, warm=True))
    return [round(1000 * float(seconds), 1) for seconds in np.median(times, axis=0)]


def profile() -> Record:
    rows = {}
    for name, (job, operations) in jobs().items():
        for operation in operations.split():
            times = usual_times(job, partial(without_kernel, operation, job))
            rows[operation] = {"job": name, "milliseconds": times}
            print(operation, rows[operation], flush=True)
    return Run("kernels", "runs").finish(rows=rows)


if __name__ == "__main__":
    profile()
