import hashlib
import zipfile

import numpy as np
import pooch
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image
from skimage.data import camera

from rbm_nb.data import amat, images
from rbm_nb.data.density import load_density, load_genomes
from rbm_nb.data.fixed_mnist import load_fixed_mnist, load_published_weights
from rbm_nb.data.images import read_grey
from rbm_nb.data.mnist import load_mnist
from rbm_nb.data.synthetic import ising_energy, make_clusters, make_ising
from rbm_nb.data.variations import VARIATIONS, add_clutter

PHOTO = camera()[100:260, 150:350]


@pytest.fixture(autouse=True)
def offline(tmp_path, monkeypatch):
    def refuse(*args, **kwargs):
        raise ConnectionError

    monkeypatch.setenv("RBM_NB_DATA", str(tmp_path))
    monkeypatch.setattr(pooch, "retrieve", refuse)


def amat_text(X, y, end="\n"):
    columns = X.reshape(-1, 28, 28).swapaxes(1, 2).reshape(-1, 784)
    return "".join("  " + " ".join(f"{x:.7e}" for x in row) + end for row in np.c_[columns, y])


def test_a_missing_file_says_what_to_put_where(tmp_path):
    with pytest.raises(FileNotFoundError, match="Fetch https.*train-images.*RBM_NB_DATA"):
        load_mnist()
    with pytest.raises(FileNotFoundError, match="Put some in"):
        add_clutter(np.zeros((1, 784)), "back-image")


def test_a_wrong_file_is_reported_and_kept(tmp_path):
    file = tmp_path / "mnist/train-images-idx3-ubyte.gz"
    file.parent.mkdir()
    file.write_bytes(b"mine")
    with pytest.raises(ValueError, match="not the expected file"):
        load_mnist()
    assert file.read_bytes() == b"mine"


@pytest.mark.parametrize("start, end", [("", "\n"), ("\ufeff", "\r\n"), ("\n", " \n\n")])
def test_amat_as_people_save_it(tmp_path, start, end):
    X, y = np.random.default_rng(0).random((3, 784)), [4, 0, 9]
    (tmp_path / "a.amat").write_bytes((start + amat_text(X, y, end)).encode())
    pixels, labels = amat.read_amat(tmp_path / "a.amat")
    assert_allclose(pixels, X, atol=1e-6)
    assert labels.tolist() == y


@pytest.mark.parametrize(
    "text, words",
    [
        ("0 1 2\n", "785 numbers"),
        (amat_text(np.zeros((2, 784)), [1, 2])[:-200], "785 numbers"),
        (amat_text(np.zeros((2, 784)), [1, 2.5]), "Row 2"),
        (amat_text(np.full((1, 784), 255), [1]), "Row 1"),
    ],
    ids=["narrow", "cut", "label", "bytes"],
)
def test_broken_amat(tmp_path, text, words):
    (tmp_path / "a.amat").write_text(text)
    with pytest.raises(ValueError, match=words):
        amat.read_amat(tmp_path / "a.amat")


def test_an_archive_with_swapped_names(tmp_path, monkeypatch):
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        archive.writestr("train.amat", amat_text(np.zeros((50, 784)), [7] * 50))
        archive.writestr("test.amat", amat_text(np.zeros((12, 784)), [1] * 10 + [2] * 2))
    sha1 = hashlib.sha1((tmp_path / "a.zip").read_bytes()).hexdigest()
    monkeypatch.setitem(amat.ARCHIVES, "back-rand", ("a.zip", sha1))
    assert [y.tolist() for y in amat.load_original("back-rand")[1::2]] == [
        [1] * 10,
        [2] * 2,
        [7] * 50,
    ]


@pytest.mark.parametrize("mode", ["L", "LA", "RGB", "RGBA", "P", "CMYK", "I;16", "rotated"])
def test_photographs_as_people_have_them(tmp_path, mode):
    image, exif = Image.fromarray(PHOTO), Image.Exif()
    if mode == "rotated":
        image, exif[0x0112] = image.rotate(90, expand=True), 6
    else:
        image = (
            Image.fromarray(PHOTO.astype(np.uint16) * 257)
            if mode == "I;16"
            else image.convert(mode)
        )
    path = tmp_path / ("photo.TIF" if mode == "CMYK" else "photo.PNG")
    image.save(path, exif=exif)
    (tmp_path / "notes.txt").write_text("not a picture")
    (tmp_path / "._photo.png").write_text("left by macOS")
    X = np.zeros((5, 784))
    assert_allclose(
        add_clutter(X, "back-image", tmp_path), add_clutter(X, "back-image", [PHOTO]), atol=1e-6
    )


def test_unusable_photographs(tmp_path, monkeypatch):
    Image.fromarray(PHOTO).save(tmp_path / "whole.png")
    (tmp_path / "cut.png").write_bytes((tmp_path / "whole.png").read_bytes()[:2000])
    with pytest.raises(ValueError, match="Cannot read .*cut.png"):
        read_grey(tmp_path / "cut.png")
    with pytest.raises(ValueError, match="enough contrast"):
        add_clutter(np.zeros((1, 784)), "back-image", [np.zeros((50, 50)), PHOTO[:9]])
    monkeypatch.setattr(images, "MAX_PIXELS", 100)
    with pytest.raises(ValueError, match="scale it down"):
        read_grey(tmp_path / "whole.png")


@pytest.mark.parametrize("variation", VARIATIONS)
def test_the_generator_is_seeded_and_in_range(variation):
    X = np.random.default_rng(0).random((9, 784)).round()
    a, b, c = (add_clutter(X, variation, [PHOTO], seed) for seed in (1, 1, 2))
    assert_array_equal(a, b)
    assert not np.array_equal(a, c) and a.min() >= 0 and a.max() <= 1 and X.max() == 1


@pytest.mark.parametrize(
    "load, file",
    [
        (lambda: load_density("nips"), "density/nips/nips.train.data"),
        (lambda: load_density("silhouettes"), "density/caltech101_silhouettes_28_split1.mat"),
        (load_genomes, "density/805_SNP_1000G_real.hapt.zip"),
        (load_fixed_mnist, "salakhutdinov-murray/randomly_binarized_mnist.mat"),
    ],
)
def test_a_density_set_that_is_missing_or_changed(tmp_path, load, file):
    with pytest.raises(FileNotFoundError, match=f"{file} is missing.*Fetch https"):
        load()
    (tmp_path / file).parent.mkdir(parents=True)
    (tmp_path / file).write_text("0,1\n")
    with pytest.raises(ValueError, match="not the expected file"):
        load()


def test_an_unknown_density_set_lists_the_known_ones():
    with pytest.raises(ValueError, match="name must be.*mushrooms"):
        load_density("mushroom")


def test_published_weights_that_are_missing_or_transposed(tmp_path):
    with pytest.raises(FileNotFoundError, match="rbm_CD25_500.mat.*numpy.savez"):
        load_published_weights()
    (folder := tmp_path / "salakhutdinov-murray").mkdir()
    np.savez(folder / "rbm_CD25_500.npz", W=np.zeros((500, 784), bool))
    with pytest.raises(ValueError, match=r"it holds {'W': \(500, 784\)}"):
        load_published_weights()


def test_clusters_have_their_shares_and_their_noise():
    X, centres = make_clusters(3, noise=0.1)
    flips = abs(X[:, None] - centres).mean(axis=2)
    shares = np.array([1, 2**-1.5, 3**-1.5])
    assert_allclose(np.bincount(flips.argmin(axis=1)) / len(X), shares / shares.sum(), atol=0.03)
    assert flips.min(axis=1).mean() == pytest.approx(0.1, abs=0.003)


def test_a_frozen_ising_model_is_all_up_or_all_down():
    X = make_ising(200, 0.1)
    assert (ising_energy(X) == -128).all() and 0.4 < X.mean() < 0.6
