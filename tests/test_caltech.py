import os
import shutil
import zipfile
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from drawings import scenery, shapes
from numpy.testing import assert_array_equal
from PIL import Image
from scipy.io import savemat

from rbm_nb import ObjectLocalizer, load
from rbm_nb.boxes import overlap
from rbm_nb.cli import main
from rbm_nb.conv_rbm.layers import ConvLayer
from rbm_nb.data import caltech
from rbm_nb.data.caltech import load_caltech
from rbm_nb.experiments import caltech_boxes, caltech_classes
from rbm_nb.experiments.runs import read_record

REAL = Path(os.environ.get("RBM_NB_DATA", "no data"), "caltech-101")
real = pytest.mark.skipif(not REAL.is_dir(), reason="RBM_NB_DATA has no caltech-101 folder")


@pytest.fixture
def small_set(tmp_path, monkeypatch):
    """Two classes of six images in the official layout, with its odd names and stray files."""
    root, (pictures, _, boxes) = tmp_path / "caltech-101", shapes(12)
    monkeypatch.setenv("RBM_NB_DATA", str(tmp_path))
    for i, (picture, (x0, y0, x1, y1)) in enumerate(zip(pictures, boxes, strict=True)):
        kind, notes = [("Faces", "Faces_2"), ("crab", "crab")][i % 2]
        for folder in (f"101_ObjectCategories/{kind}", f"Annotations/{notes}"):
            (root / folder).mkdir(parents=True, exist_ok=True)
            (root / folder / "tmp").touch()
        Image.fromarray(picture).save(root / f"101_ObjectCategories/{kind}/image_{i:04}.jpg")
        note = {
            "box_coord": np.uint8([[y0 + 1, y1, x0 + 1, x1]]),
            "obj_contour": [[0, 74, 74, 0], [0, 0, 74, 74]],
        }
        savemat(root / f"Annotations/{notes}/annotation_{i:04}.mat", note)
    shutil.copytree(
        root / "101_ObjectCategories/crab", root / "101_ObjectCategories/BACKGROUND_Google"
    )
    return root


def test_the_official_archive(small_set, tmp_path, monkeypatch):
    with zipfile.ZipFile(tmp_path / "set.zip", "w") as archive:
        for name, kind in [("101_ObjectCategories", "gztar"), ("Annotations", "tar")]:
            tar = Path(shutil.make_archive(tmp_path / name, kind, small_set, name))
            archive.write(tar, f"caltech-101/{tar.name}")
    shutil.rmtree(small_set)
    monkeypatch.setattr(caltech, "fetch", lambda *_: tmp_path / "set.zip")
    data = load_caltech()
    assert data.labels.tolist() == ["Faces"] * 6 + ["crab"] * 6
    assert_array_equal(data.boxes[:6], shapes(12)[2][::2])
    with pytest.raises(FileNotFoundError, match="has no images"):
        load_caltech(tmp_path)


def test_the_box_experiment_runs_and_resumes(small_set, tmp_path, monkeypatch, capsys):
    (tmp_path / "backgrounds").mkdir()
    Image.fromarray(scenery()[2]).save(tmp_path / "backgrounds/gravel.png")
    inria = SimpleNamespace(
        train_backgrounds=scenery(), test_backgrounds=scenery()[:1], test_substitutes=[]
    )
    settings = {"n_filters": (4, 4), "n_steps": 12}
    for name, value in dict(
        load_inria=lambda: inria, N_TRAIN=2, FIRST_TEST=2, SETTINGS=settings
    ).items():
        monkeypatch.setattr(caltech_boxes, name, value)
    monkeypatch.setattr(caltech_boxes, "race", lambda job, rounds: [len(job())])
    command = ["reproduce", "caltech-boxes", "--out", str(tmp_path), "--quiet"]
    assert main(command) == 0 and "70.2, 88.3" in capsys.readouterr().out
    record = read_record(tmp_path / "caltech-boxes.json")
    overlaps = [row["overlap"] for row in record["columns"]["as they are"]["rows"].values()]
    assert overlaps[0] < overlaps[1] < overlaps[-1] - 15
    assert isinstance(load(tmp_path / "objects.safetensors"), ObjectLocalizer)
    monkeypatch.delattr(ConvLayer, "learn")
    monkeypatch.delattr(caltech_boxes, "compare_boxes")
    assert main(command) == 0 and read_record(tmp_path / "caltech-boxes.json") == record


def test_the_recognition_experiment(small_set, tmp_path, monkeypatch, capsys):
    for name, value in dict(N_KNOWN=2, N_WORDS=64, N_STEPS=200).items():
        monkeypatch.setattr(caltech_classes, name, value)
    assert main(["reproduce", "caltech-classes", "--out", str(tmp_path), "--quiet"]) == 0
    rows = read_record(tmp_path / "caltech-classes.json")["rows"]
    assert np.mean(rows["RBM, with boxes"]) > 90 and np.mean(rows["CRBM, with boxes"]) > 90
    assert "78.9" in capsys.readouterr().out


@real
def test_the_real_set_and_its_splits():
    data = load_caltech()
    assert len(data.files) == 5293 and len(set(data.labels)) == 101
    whole = overlap(np.c_[0 * data.sizes, data.sizes], data.boxes)[data.ranks >= 30]
    assert whole.mean() == pytest.approx(0.637, abs=5e-4)
    small, large, test = caltech_classes.random_split(data, 0)
    assert (len(small), len(large), len(set(data.labels[test]))) == (1515, 3030, 101)
    assert set(small) < set(large) and not set(large) & set(test) and data.ranks[test].min() == 15

    one_each = data.where(data.ranks == 30)
    assert (
        overlap(ObjectLocalizer.pretrained().predict(one_each.files), one_each.boxes).mean() > 0.67
    )
