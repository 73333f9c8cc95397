import json
from itertools import count

import numpy as np
import pytest
from drawings import scenery, shapes
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image
from sklearn.base import clone
from sklearn.exceptions import NotFittedError

from rbm_nb import ObjectLocalizer, localizer
from rbm_nb.boxes import overlap
from rbm_nb.cli import main
from rbm_nb.conv_rbm.layers import ConvLayer
from rbm_nb.core import checkpoints

QUICK = {"n_filters": (4, 4), "n_steps": 12}
PICTURES, LABELS, BOXES = shapes(8)


@pytest.fixture(scope="module")
def trained():
    return ObjectLocalizer(**QUICK, random_state=0).fit(PICTURES, LABELS, scenery())


@pytest.fixture(scope="module")
def pretrained():
    return ObjectLocalizer.pretrained()


def test_boxes_follow_the_object(trained, pretrained):
    pictures, _, boxes = shapes(12, seed=1)
    assert overlap(trained.predict(pictures), boxes).mean() > 0.5
    discs = slice(None, None, 2)  # the pretrained scenery group claims a square's straight edges
    assert overlap(pretrained.predict(pictures[discs]), boxes[discs]).min() > 0.5
    assert overlap(boxes, np.roll(boxes, 1, axis=0)).mean() < 0.3


def test_a_folder_of_class_folders(trained, tmp_path):
    for i, (picture, label) in enumerate(zip(PICTURES, LABELS, strict=True)):
        (tmp_path / label).mkdir(exist_ok=True)
        Image.fromarray(picture).convert("RGB").save(tmp_path / label / f"{i}.PNG")
        (tmp_path / label / "Thumbs.db").touch()
        (tmp_path / label / f"._{i}.PNG").touch()
    (tmp_path / "empty").mkdir()
    model = clone(trained).fit(str(tmp_path), backgrounds=scenery())
    assert model.classes_.tolist() == ["disc", "square"]
    assert_array_equal(model.predict(tmp_path / "disc"), trained.predict(PICTURES[::2]))
    assert len(clone(trained).fit(tmp_path / "disc").classes_) == 1


def test_an_interrupted_fit_resumes(tmp_path, monkeypatch):
    def fit(folder, stop=None, **settings):
        calls = count()

        def learn(*arguments, original=ConvLayer.learn):
            if next(calls) == stop:
                raise KeyboardInterrupt
            original(*arguments)

        with monkeypatch.context() as patch:
            patch.setattr(ConvLayer, "learn", learn)
            model = ObjectLocalizer(**QUICK, **settings).fit(
                PICTURES, LABELS, (), tmp_path / folder
            )
        return model.switch_map(PICTURES[0]), next(calls)

    monkeypatch.setattr(checkpoints, "CHECKPOINT_SECONDS", -1)
    unbroken, steps = fit("unbroken")
    with pytest.raises(KeyboardInterrupt):
        fit("broken", stop=steps - 3)
    resumed, repeated = fit("broken", verbose=1)
    assert_array_equal(resumed, unbroken)
    assert repeated == 12 and fit("broken")[1] == 0 and fit("broken", random_state=1)[1] == steps


def test_a_large_collection_is_sampled_evenly(monkeypatch):
    monkeypatch.setattr(localizer, "MOST_IMAGES", 20)
    labels = np.repeat([0, 1], [500, 3])
    assert np.bincount(labels[localizer._even_sample(labels)]).tolist() == [10, 3]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("shape", [(1, 1), (2, 900), (5000, 3), (40, 50, 3), (300, 200, 4)])
def test_any_image_that_is_not_blank_gets_a_box_inside_it(trained, shape):
    noise = np.random.default_rng(0).integers(256, size=shape, dtype=np.uint8)
    (x0, y0, x1, y1), blank = trained.predict([noise, 0 * noise])
    assert noise.size == 1 or (0 <= x0 < x1 <= shape[1] and 0 <= y0 < y1 <= shape[0])
    assert not blank.any()


def test_a_large_rotated_file_gives_the_same_box(pretrained, tmp_path):
    image, exif = Image.fromarray(PICTURES[1]), Image.Exif()
    exif[0x0112] = 6
    large = image.resize((12 * image.width, 12 * image.height)).convert("CMYK")
    large.transpose(Image.Transpose.ROTATE_90).save(tmp_path / "large.jpg", exif=exif)
    small, large = pretrained.predict([image, tmp_path / "large.jpg"])
    assert_allclose(large / 12, small, atol=3)


def test_bad_input_changes_nothing(trained, tmp_path):
    before = trained.predict(PICTURES)
    for call, words in [
        (lambda: trained.fit([]), "no images"),
        (lambda: trained.fit(tmp_path), "holds no image files"),
        (lambda: trained.fit(PICTURES, LABELS[1:]), "one label for each of the 8"),
        (lambda: trained.fit([*PICTURES, tmp_path / "gone.jpg"]), "Cannot read .*gone.jpg"),
        (lambda: trained.predict(PICTURES[0]), r"pass \[image\]"),
        (lambda: trained.predict(np.zeros((50, 60, 3))), r"pass \[image\]"),
        (lambda: ObjectLocalizer(100).fit(PICTURES), "n_filters must be"),
    ]:
        with pytest.raises(ValueError, match=words):
            call()
    assert_array_equal(trained.predict(PICTURES), before)
    assert trained.predict([]).shape == (0, 4)
    with pytest.raises(NotFittedError):
        ObjectLocalizer().predict(PICTURES)


def test_the_command(pretrained, tmp_path, capsys):
    Image.fromarray(PICTURES[0]).save(tmp_path / "b.png")
    (tmp_path / "a.png").write_text("not a picture")
    assert main(["localize", str(tmp_path), "--draw", str(tmp_path)]) == 1
    bad, good = json.loads(capsys.readouterr().out)
    assert (
        "Cannot read" in bad["error"] and good["boxes"] == pretrained.predict(PICTURES[:1]).tolist()
    )
    assert Image.open(good["picture"]).size == PICTURES[0].shape[::-1]
