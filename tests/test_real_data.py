"""The loaders, the generator and the default RBM, against real rows. These need RBM_NB_DATA."""

import os
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.stats import kstest

from rbm_nb import RBM, log_likelihood
from rbm_nb.cli import main
from rbm_nb.data.density import load_density, load_genomes
from rbm_nb.data.fixed_mnist import load_fixed_mnist, load_published_weights
from rbm_nb.data.mnist import load_mnist
from rbm_nb.data.variations import add_clutter, make_variation, rotate
from rbm_nb.experiments import calibration, density, density_scores
from rbm_nb.experiments.density_scores import independent_nats, rbm_with
from rbm_nb.experiments.runs import read_record

SAMPLES = Path(os.environ.get("RBM_NB_DATA", ""), "mnist-variations-samples")
RESULTS = Path(__file__).parent.parent / "nbs/results"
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


@pytest.mark.parametrize(
    "name, sizes, independent",
    [
        ("mushrooms", (2000, 500, 5624, 112), -34.2),
        ("dna", (1600, 400, 1186, 180), -100.4),
        ("nips", (400, 100, 1240, 500), -294.8),
        ("plants", (17412, 2321, 3482, 69), -31.3),
        ("nltcs", (16181, 2157, 3236, 16), -9.23),
        ("baudio", (15000, 2000, 3000, 100), -49.3),
        ("silhouettes", (4100, 2264, 2307, 784), None),
    ],
)
def test_the_density_sets_have_their_usual_parts(name, sizes, independent):
    parts = load_density(name)
    assert [X.shape for X in parts] == [(n, sizes[3]) for n in sizes[:3]]
    assert all(np.unique(X).tolist() == [0, 1] for X in parts)
    if independent:
        assert independent_nats(parts[0], parts[2]) == pytest.approx(independent, abs=0.1)


def test_each_person_has_two_haplotypes():
    X, people = load_genomes()
    assert X.shape == (5008, 805) and set(np.unique(people, return_counts=True)[1]) == {2}


def test_the_published_model_and_its_log_partition_give_the_published_figure():
    train, test = load_fixed_mnist()
    rbm = rbm_with(load_published_weights(), train[:1000])
    assert -rbm.free_energy(test).mean() - 451.28 == pytest.approx(-86.34, abs=0.02)


@pytest.mark.parametrize("name, at_least", [("mushrooms", -13.9), ("dna", -91.1)])
def test_the_default_is_a_good_density(name, at_least):
    train, validation, test = load_density(name)
    rbm = RBM(random_state=5).fit(train, X_val=validation)
    assert log_likelihood(rbm, test, tol=0.3, random_state=0).mean() > at_least


@pytest.mark.parametrize("data", ["MNIST", "silhouettes", "genomes"])
def test_the_error_bar_of_a_cd_model_is_true(data):
    X = calibration.CLUSTERED[data]()
    rbm = RBM(16, persistent=False, random_state=7).fit(X)
    scores, error = log_likelihood(rbm, X, "forward", return_std=True, random_state=0)
    assert_allclose(scores, log_likelihood(rbm, X, "exact"), atol=3 * error)


SMALL = {
    "density.PUBLISHED": {"nltcs": density.PUBLISHED["nltcs"]},
    "density.SINGLE_RUNGS": 10,
    "density.RBM": lambda **given: RBM(8, n_iter=1, **given),
    "density_scores.N_HIDDEN": 8,
    "density_scores.SKLEARN_UPDATES": 1,
    "density_scores.RBMS_UPDATES": 50,
    "mode_shares.SIZES": [3],
    "mode_shares.SHARE_SAMPLES": 50,
    "ising.TEMPERATURES": [3.0],
    "ising.N_STATES": 100,
    "mnist_defaults.TRAINING_SIZES": [300],
    "mnist_defaults.DIGIT_SAMPLES": 50,
    "mnist_defaults.SWAPPED": {"RBM": lambda **given: RBM(4, n_iter=0)},
    "mnist_defaults.load_mnist": lambda: [x[:2100] for x in load_mnist()],
    "genomes.GENOME_SAMPLES": 50,
    "mnist_fixed.FIXED": {"n_iter": 1},
    "mnist_fixed.RBM": lambda _, **given: RBM(8, **given),
    "mnist_fixed.load_published_weights": lambda: open("no such file"),  # noqa: SIM115
    "calibration.CLUSTERED": {"2 clusters": calibration.CLUSTERED["2 clusters"]},
    "calibration.TRAINED_BY": {"CD": {"n_components": 8, "persistent": False}},
    "fit_time.TIMED_SIZES": [200],
}


@pytest.mark.filterwarnings("ignore:Their model is left out")
@pytest.mark.parametrize(
    "name, words",
    [
        ("density", "nltcs (held out) | -9.23"),
        ("mode-shares", "default: worst miss"),
        ("ising", "specific heat"),
        ("genomes", "held-out people"),
        ("mnist-defaults", "CD, 300 digits"),
        ("mnist-fixed", "independent pixels | -205."),
        ("calibration", "checked, forward    | 0       | 1 of 1"),
        ("fit-time", "| 200 "),
    ],
)
def test_each_experiment_on_the_default_runs_small(name, words, tmp_path, monkeypatch, capsys):
    monkeypatch.setitem(density_scores.RECIPES, "default", {"n_components": 8, "n_iter": 2})
    monkeypatch.setitem(density_scores.RECIPES, "CD", {"persistent": False, "n_iter": 1})
    monkeypatch.setattr("rbm_nb.experiments.fit_time.RBM", lambda **given: RBM(8, n_iter=1))
    for target, value in SMALL.items():
        monkeypatch.setattr(f"rbm_nb.experiments.{target}", value)
    assert main(["reproduce", name, "--out", str(tmp_path), "--quiet"]) == 0
    assert words in capsys.readouterr().out
    record = read_record(tmp_path / f"{name}.json")
    assert record.keys() == read_record(RESULTS / f"{name}.json").keys()
