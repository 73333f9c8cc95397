import json

import numpy as np
import pytest
from drawings import PEOPLE, figure, scene, scenery, windows
from numpy.lib.stride_tricks import sliding_window_view
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.svm import LinearSVC

from rbm_nb import RBM, PedestrianDetector, detector, save
from rbm_nb.benchmarks.dense import peak_megabytes
from rbm_nb.boxes import overlap
from rbm_nb.cli import main
from rbm_nb.data import images
from rbm_nb.data.images import read_grey
from rbm_nb.detector import scanning
from rbm_nb.detector.mining import mine

QUICK = {"n_steps": 10, "n_copies": 1, "n_rounds": 1, "random_state": 0}


@pytest.fixture(scope="module")
def trained():
    return PedestrianDetector(**QUICK).fit(windows(40), backgrounds=scenery()[:2])


@pytest.fixture(scope="module")
def pretrained():
    return PedestrianDetector.pretrained()


def test_a_trained_detector_finds_each_figure_once(trained):
    boxes, scores = trained.detect(scene(), return_scores=True)
    assert boxes.shape == (3, 4) and (np.diff(scores) <= 0).all()
    assert overlap(PEOPLE[:, None], boxes).max(axis=1).min() > 0.6
    assert trained.score(windows(20, seed=1), np.ones(20)) > 0.9


def test_min_height_finds_smaller_people_or_leaves_them_out(trained):
    half = np.asarray(Image.fromarray(scene()).reduce(2))
    assert overlap(PEOPLE[:, None] / 2, trained.detect(half, min_height=48)).max(axis=1).min() > 0.6
    tall = trained.detect(scene()[:230], min_height=180)
    assert len(tall) == 1 and overlap(tall[0], PEOPLE[2]) > 0.6


@pytest.mark.parametrize(
    "settings",
    [{}, detector.PAPER, {"features": ["parts"], "n_filters": (9, 11), "n_steps": 0}],
    ids=str,
)
def test_a_scanned_window_scores_as_it_did_in_training(settings, monkeypatch):
    svms, fit = [], LinearSVC.fit

    def spy(svm, F, y):
        svms.append(fit(svm, F, y).decision_function(F))
        return svm

    monkeypatch.setattr(LinearSVC, "fit", spy)
    monkeypatch.setattr(scanning, "TILE", 32)
    photo = scene()[13:190, 5:140]
    X = sliding_window_view(photo, (128, 64))[::8, ::8].reshape(-1, 128, 64)
    model = PedestrianDetector(**QUICK | settings | {"n_copies": 0}).fit(X, np.arange(len(X)) < 20)
    assert_allclose(scanning.scan(model.scorer(), read_grey(photo)).ravel(), svms[0], atol=2e-3)
    assert_allclose(model.decision_function(X / 255), svms[0], atol=2e-3)


def test_mining_keeps_the_highest_scores(trained):
    def scorer(grey):
        return trained.scorer()(grey) + 50

    photo = scenery()[2]
    every = [scanning.scan(trained.scorer(), x) for x in scanning.pyramid(read_grey(photo), 1.2)]
    best = np.sort(np.concatenate(every, axis=None))[-10:]
    mined = trained.decision_function(mine(scorer, [photo], 10))
    assert_allclose(np.sort(mined), best, atol=0.05)


def test_float_windows_and_an_iterator_of_backgrounds(trained):
    again = clone(trained).fit(list(windows(40) / 255), backgrounds=iter(scenery()[:2]))
    assert_allclose(*(m.decision_function(windows(5)) for m in (again, trained)), atol=1e-3)


def test_bad_input_changes_nothing(trained, tmp_path):
    X, before = windows(4), trained.decision_function(windows(4))
    (tmp_path / "cut.png").write_bytes(b"\x89PNG")
    for call, words in [
        (lambda: trained.fit(X), "nothing to tell people from"),
        (lambda: trained.fit(X, backgrounds=[X[0, :50]]), "nothing to tell people from"),
        (lambda: trained.fit(X, backgrounds=tmp_path), "Cannot read .*cut.png"),
        (lambda: trained.fit(X, backgrounds=scene()), r"pass \[image\]"),
        (lambda: trained.fit(X, [0, 0, 0, 0]), "at least one person"),
        (lambda: trained.fit(X, [0, 1, 2, 1]), "1 for a person"),
        (lambda: trained.fit([X[0], X[1, 1:]]), "differ in size"),
        (lambda: trained.decision_function(X[0]), r"\(n, 128, 64\)"),
        (lambda: trained.decision_function(X.astype(float)), r"floats in \[0, 1\]"),
        (lambda: trained.decision_function(X * np.nan), "NaN"),
        (lambda: trained.detect(scene() * np.nan), "NaN or inf"),
        (lambda: trained.detect(scene(), scale_step=1), "scale_step must be"),
        (lambda: trained.detect(np.zeros((2000, 2000)), min_height=12), "would enlarge"),
        (lambda: clone(trained).set_params(features="hog").fit(X), "features must be"),
    ]:
        with pytest.raises(ValueError, match=words):
            call()
    assert_array_equal(trained.decision_function(X), before)
    with pytest.raises(NotFittedError):
        PedestrianDetector().detect(scene())


@pytest.mark.parametrize("shape", [(1, 1), (127, 500), (500, 63), (128, 64), (300, 300)])
def test_small_and_blank_images_have_no_boxes(pretrained, shape):
    assert pretrained.detect(np.full(shape, 0.5)).shape == (0, 4)
    too_small = shape[0] < 128 or shape[1] < 64
    assert (len(pretrained.detect(np.zeros(shape), threshold=-99)) == 0) == too_small


def rotated(image, file):
    exif = Image.Exif()
    exif[0x0112] = 6
    image.transpose(Image.Transpose.ROTATE_90).save(file, exif=exif)


SAVERS = {
    "colour.png": lambda image, file: image.convert("RGB").save(file),
    "rgba.png": lambda image, file: image.convert("RGBA").save(file),
    "grey-alpha.png": lambda image, file: image.convert("LA").save(file),
    "palette.png": lambda image, file: image.convert("P").save(file, transparency=bytes(range(9))),
    "palette.gif": Image.Image.save,
    "cmyk.tif": lambda image, file: image.convert("CMYK").save(file),
    "deep.png": lambda image, file: Image.fromarray(np.uint16(image) * 257).save(file),
    "deep.tif": lambda image, file: Image.fromarray(np.uint16(image) * 257).save(file),
    "rotated.png": rotated,
    "rotated.tif": rotated,
}


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", SAVERS)
def test_files_as_people_have_them_give_the_same_boxes(trained, name, tmp_path):
    SAVERS[name](Image.fromarray(scene()), file := tmp_path / name)
    with file.open("rb") as stream, Image.open(stream) as opened:
        for picture in (file, str(file), opened):
            assert_array_equal(trained.detect(picture), trained.detect(scene()))
    assert_array_equal(np.asarray(images.read_colour(file))[..., 1], scene())


def test_a_24_megapixel_jpeg(trained, tmp_path):
    canvas, found = Image.new("RGB", (6000, 4000), "grey"), []
    canvas.paste(Image.fromarray(figure(1500)), (4000, 1000))
    rotated(canvas.convert("CMYK"), file := tmp_path / "large.jpg")
    assert peak_megabytes(lambda: found.extend(trained.detect(file, scale_step=1.2))) < 400
    assert overlap(found[0], np.array([4188, 1250, 4812, 2750])) > 0.6


def test_the_command_does_the_other_files(trained, tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(images, "MAX_PIXELS", 500_000)
    odd = 'a "b" é $(c).png'
    save(trained, "model")
    Image.fromarray(scene()).save(odd)
    Image.new("L", (1000, 1000)).save("huge.png")
    (tmp_path / "cut.png").write_bytes((tmp_path / odd).read_bytes()[:999])
    (tmp_path / "empty").mkdir()
    names = ["cut.png", "huge.png", "missing.jpg", "empty", odd, odd]
    assert main(["detect", *names, "--model", "model", "--draw", "out"]) == 1
    printed = capsys.readouterr()
    entries = json.loads(printed.out)
    assert [entry["image"] for entry in entries] == names
    for entry, words in zip(entries, ["truncated", "500,000", "No such", "no image"], strict=False):
        assert words in entry["error"] and entry["error"] in printed.err
    assert entries[4]["boxes"] == trained.detect(odd).tolist()
    assert entries[4]["picture"] != entries[5]["picture"]
    drawn = np.asarray(Image.open(entries[4]["picture"])).astype(int)
    assert (drawn[..., 0] - drawn[..., 1] > 100).sum() > 1000

    assert main(["detect", odd, "--threshold", "9"]) == 0
    assert json.loads(capsys.readouterr().out) == [{"image": odd, "boxes": [], "scores": []}]
    save(RBM(), "model")
    assert main(["detect", odd, "--model", "model"]) == 1
    assert "holds a RBM" in capsys.readouterr().err
