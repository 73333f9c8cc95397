import os
from pathlib import Path

import numpy as np
import pytest
from drawings import PEOPLE, scene, scenery, windows
from numpy.testing import assert_array_equal
from PIL import Image

from rbm_nb import PedestrianDetector, load
from rbm_nb.cli import main
from rbm_nb.data.inria import load_inria, read_annotation, read_windows
from rbm_nb.experiments import pedestrians
from rbm_nb.experiments.runs import read_record

RESULTS = Path(__file__).parent.parent / "nbs" / "results"
INRIA = Path(os.environ.get("RBM_NB_DATA", "no data"), "inria")
real = pytest.mark.skipif(not INRIA.is_dir(), reason="RBM_NB_DATA has no inria folder")


@pytest.fixture
def official(tmp_path, monkeypatch):
    """A small set in the official layout, whose links were unpacked as plain files."""
    root = tmp_path / "INRIAPerson"
    monkeypatch.setenv("RBM_NB_DATA", str(tmp_path))
    for name, pictures in {
        "96X160H96/Train/pos": np.pad(windows(50), [(0, 0), (16, 16), (16, 16)]),
        "70X134H96/Test/pos": np.pad(windows(50, seed=1), [(0, 0), (3, 3), (3, 3)]),
        "Train/neg": scenery()[:2],
        "Test/neg": scenery()[2:],
        "Test/pos": [scene()],
        "Test/annotations": [],
        "train_64x128_H96": [],
    }.items():
        (root / name).mkdir(parents=True)
        for i, pixels in enumerate(pictures):
            Image.fromarray(pixels).convert("RGBA").save(root / name / f"{i:02}.png")
    (root / "train_64x128_H96/pos").write_text("../96X160H96/Train/pos")
    lines = [
        f"Bounding box é (Xmin, Ymin) : ({a}, {b}) - ({c - 1}, {d - 1})" for a, b, c, d in PEOPLE
    ]
    (root / "Test/annotations/00.txt").write_text("\n".join(lines), "latin-1")
    return root


def test_the_official_layout(official):
    data = load_inria()
    assert_array_equal(data.train_people, windows(50))
    assert_array_equal(data.test_people, windows(50, seed=1))
    assert_array_equal(data.boxes[0], PEOPLE)
    with pytest.raises(FileNotFoundError, match="has no folder Test/pos"):
        load_inria(official / "Train")


def test_the_experiment_runs_and_resumes(official, tmp_path, monkeypatch, capsys):
    names = "HOG", "HOG + C-RBM, as written", "HOG + C-RBM"
    quick = {name: pedestrians.ROWS[name] | {"n_steps": 10} for name in names}
    monkeypatch.setattr(pedestrians, "ROWS", quick)
    command = ["reproduce", "pedestrians", "--out", str(tmp_path / "runs"), "--quiet"]
    assert main(command) == 0
    record = read_record(tmp_path / "runs/pedestrians.json")
    assert all(row["average_precision"] > 90 for row in record["rows"].values())
    assert len(record["opencv"]) == 2 and "(6.6)" in capsys.readouterr().out
    assert len(load(tmp_path / "runs/pedestrians.safetensors").detect(scene())) >= 3
    monkeypatch.setattr(PedestrianDetector, "fit", None)
    assert main(command) == 0 and read_record(tmp_path / "runs/pedestrians.json") == record


@real
def test_the_pretrained_detector_is_the_one_on_record():
    data = load_inria()._replace(test_substitutes=[])
    row = pedestrians.measure(PedestrianDetector.pretrained(), data)
    recorded = list(read_record(RESULTS / "pedestrians.json")["rows"].values())[-1]
    for name in ("average_precision", "misses_on_inria_photographs"):
        assert row[name] == pytest.approx(recorded[name], abs=0.5)


@real
def test_untouched_official_files():
    samples = INRIA / "original_samples"
    assert read_annotation(samples / "crop001001.txt").shape == (3, 4)
    people = read_windows(sorted(samples.glob("*.png")))
    assert PedestrianDetector.pretrained().predict(people).sum() >= 3
