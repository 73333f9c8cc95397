"""A scene gives the same boxes however it was stored, and no file goes missing in silence."""

import io
import json

import cv2
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image, ImageDraw
from skimage.data import astronaut, camera

from rbm_nb import ObjectLocalizer, PedestrianDetector
from rbm_nb.boxes import with_boxes
from rbm_nb.cli import main
from rbm_nb.data import images
from rbm_nb.data.images import labelled_pictures, list_pictures, read_grey

SCENE = camera()[::3, ::3].astype(int)
STORED = {
    "10 bits in 16": (SCENE * 4).astype("u2"),
    "12 bits, big-endian": (SCENE * 16).astype(">u2"),
    "a thermal band": (7000 + SCENE * 3).astype("u2"),
    "a high band": (40_000 + SCENE * 3).astype("u2"),
    "32 bits": (SCENE * 70_000 - 10**6).astype("i4"),
    "kelvins": (280 + SCENE / 8).astype("f4"),
    "half as bright": (SCENE / 510).astype("f4"),
}


def as_file(image, kind):
    image.save(file := io.BytesIO(), kind)
    return io.BytesIO(file.getvalue())


@pytest.fixture(scope="module")
def finders():
    detector, localizer = PedestrianDetector.pretrained(), ObjectLocalizer.pretrained()

    def boxes(image):
        return detector.detect(image, threshold=-1), localizer.predict([image])

    return boxes, boxes(SCENE.astype("u1"))


@pytest.mark.parametrize("name", STORED)
def test_the_same_scene_gives_the_same_boxes(finders, name):
    (boxes, expected), pixels = finders, STORED[name]
    assert len(expected[0])
    for found, wanted in zip(boxes(pixels), expected, strict=True):
        assert_array_equal(found, wanted)
    assert_allclose(read_grey(as_file(Image.fromarray(pixels), "tiff")), read_grey(pixels))


@pytest.mark.parametrize("ending", [".png", ".tif"])
def test_ten_bit_colour_keeps_its_low_bits(ending):
    colour = astronaut()[::8, ::8]
    file = io.BytesIO(cv2.imencode(ending, colour[..., ::-1].astype("u2") * 4)[1])
    assert_allclose(read_grey(file), read_grey(colour / colour.max()), atol=1e-5)


@pytest.mark.parametrize("ink, paper", [("black", "white"), ("white", "black")])
@pytest.mark.parametrize("mode", ["RGBA", "LA", "P"])
def test_a_shape_shows_against_its_transparent_background(ink, paper, mode):
    clear, flat = Image.new("RGBA", (30, 30)), Image.new("L", (30, 30), paper)
    for image in (clear, flat):
        ImageDraw.Draw(image).ellipse((3, 4, 13, 15), fill=ink)
    assert_array_equal(read_grey(as_file(clear.convert(mode), "png")), read_grey(flat))
    assert_array_equal(read_grey(np.asarray(clear)), read_grey(flat))


def test_a_blank_image_gets_an_empty_box():
    blanks = [np.full((50, 60), 0.5), Image.new("RGBA", (40, 40))]
    assert not (boxes := ObjectLocalizer.pretrained().predict(blanks)).any()
    assert np.ptp(with_boxes(blanks[0], boxes)) == 0


def test_heic_is_read_or_else_named(tmp_path, monkeypatch):
    images.load_plugins()
    Image.fromarray(SCENE.astype("u1")).save(file := tmp_path / "IMG_1.HEIC", quality=95)
    assert list_pictures(tmp_path) == [file]
    assert abs(read_grey(file) - SCENE / 255).mean() < 0.01
    monkeypatch.setattr(Image, "ID", [kind for kind in Image.ID if kind != "HEIF"])
    monkeypatch.setattr(images, "find_spec", lambda name: None)
    with pytest.raises(ValueError, match=r"IMG_1.HEIC.*\[heic\]"):
        read_grey(file)


def test_the_command_accounts_for_every_file_and_skips_its_own_drawings(tmp_path, capsys):
    for name in ("a.jpg", "no ending"):
        Image.new("L", (80, 140)).save(tmp_path / name, "jpeg")
    for name in ("notes.txt", "camera.CR3"):
        (tmp_path / name).write_text("?")
    (tmp_path / "more").mkdir()
    for _ in range(2):
        assert main(["detect", str(tmp_path), "--draw", str(tmp_path)]) == 1
        printed = capsys.readouterr()
        assert ["error" in entry for entry in json.loads(printed.out)] == [False, True, False]
    assert all(name in printed.err for name in ("notes.txt", "camera.CR3", "more", "a.boxes.jpg"))


def test_class_folders_name_what_they_leave_out(tmp_path):
    for name in ("cats/1.png", "dogs/1.png", "loose.png"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        Image.new("L", (4, 4)).save(tmp_path / name)
    with pytest.warns(UserWarning, match="loose.png"):
        files, labels = labelled_pictures(tmp_path)
    assert labels.tolist() == ["cats", "dogs"]
    assert labelled_pictures(files, [None, "dog"])[0] == files[1:]
