"""The loaders and the generator, against real rows. These need RBM_NB_DATA."""

import os
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.stats import kstest

from rbm_nb.data.mnist import load_mnist
from rbm_nb.data.variations import add_clutter, make_variation, rotate

SAMPLES = Path(os.environ.get("RBM_NB_DATA", ""), "mnist-variations-samples")
pytestmark = pytest.mark.skipif(not SAMPLES.is_dir(), reason="RBM_NB_DATA has no real rows")


@pytest.fixture(scope="module")
def mnist():
    return load_mnist()


def real(name, mnist):
    """Real rows in grey levels, their source digits in [0, 1], and the file."""
    file = np.load(SAMPLES / f"{name}.npz")
    assert np.array_equal(mnist[1][file["mnist_index"]], file["labels"])
    return file["images"].reshape(-1, 784).astype(float), mnist[0][file["mnist_index"]], file


def test_rotation_matches_every_real_pixel(mnist):
    rows, digits, file = real("rot_test_20", mnist)
    assert np.abs(255 * rotate(digits, np.radians(file["angle_deg"])) - rows).max() <= 1.5


def test_real_image_rows_are_the_maximum_of_digit_and_background(mnist):
    rows, digits, _ = real("back_image_test_20", mnist)
    ours = 256 * add_clutter(digits, "back-image")
    for X in (rows, ours):
        assert (255 * digits <= X + 1).all()
        assert np.mean(np.abs(X - 255 * digits)[digits > 0.95] <= 1) > 0.95


def test_noise_is_distributed_like_the_real_noise(mnist):
    rows, digits, _ = real("back_rand_train_10_from_figure", mnist)
    ours = add_clutter(digits, "back-rand")
    for where in (digits == 0, (digits > 0) & (digits < 0.9)):
        assert kstest(rows[where] / 255, ours[where]).statistic < 0.07


def test_pixel_moments(mnist):
    moments, X = np.load(SAMPLES / "pixel_moments.npz"), mnist[0][:5000]
    turned = rotate(X, np.random.default_rng(0).uniform(0, 2 * np.pi, len(X)))
    for name, ours in [("back_image", add_clutter(X, "back-image")), ("rot", turned)]:
        assert np.abs(ours.mean(axis=0) - moments[f"{name}_mean"].ravel()).mean() < 0.03
        assert_allclose(ours.var(axis=0).mean(), moments[f"{name}_var"].mean(), rtol=0.2)


def test_the_full_split():
    data = make_variation("back-rand")
    assert [len(y) for y in data[1::2]] == [10_000, 2_000, 50_000]
    assert data.X_test.shape == (50_000, 784) and set(data.y_val) == set(range(10))
