import os
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import safetensors.numpy
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import make_pipeline

from rbm_nb import PMRBM, RBM, load, save
from rbm_nb.core import saving

FIXTURES = Path(__file__).parent / "fixtures"


@pytest.fixture
def path(tmp_path):
    return tmp_path / "new folder" / "model.safetensors"


def test_round_trip_keeps_everything(make, X, path):
    frame = pd.DataFrame(X).add_prefix("pixel")
    model = make(random_state=np.random.RandomState(0), batch_size=np.int64(16)).fit(frame)
    save(model, path)
    copy = load(path)
    assert vars(copy).keys() == vars(model).keys() and copy.history_ == model.history_
    assert_array_equal(copy.transform(frame), model.transform(frame))
    assert_array_equal(
        copy.partial_fit(frame).transform(frame), model.partial_fit(frame).transform(frame)
    )


def test_unfitted_and_frozen_models(X, path):
    model = PMRBM(
        (2, 2), pretrain=FrozenEstimator(RBM(4, n_iter=1).fit(X)), n_iter=1, random_state=0
    )
    save(model, path)
    assert_array_equal(load(path).fit_transform(X), model.fit_transform(X))


@pytest.mark.parametrize(
    "file", sorted(FIXTURES.glob("format-*.safetensors")), ids=lambda p: p.stem
)
def test_released_files_still_open_and_train(file):
    model, expected = load(file), np.load(file.with_suffix(".npz"))
    assert_allclose(model.transform(expected["X"]), expected["features"], atol=1e-5)
    if "labels" in expected:
        assert model.predict(expected["X"]).tolist() == expected["labels"].tolist()
        assert_allclose(model.predict_proba(expected["X"]), expected["probabilities"], atol=1e-5)
        model.partial_fit(expected["X"], expected["labels"])
    if "next" in expected:
        model.partial_fit(expected["X"])
        assert_allclose(model.transform(expected["X"]), expected["next"], atol=1e-4)


@pytest.mark.parametrize("name", ["pedestriandetector", "objectlocalizer"])
def test_released_pipelines_still_give_the_same_boxes(name, monkeypatch):
    for module in ("detector", "localizer"):  # the scores were recorded with no stretch
        monkeypatch.setattr(f"rbm_nb.{module}.stretched", lambda grey: grey)
    model = load(FIXTURES / f"pipeline-format-1-{name}.safetensors")
    expected = np.load(FIXTURES / f"pipeline-format-1-{name}.npz")
    if name == "objectlocalizer":
        assert_allclose(model.switch_map(expected["image"]), expected["switches"], atol=1e-3)
        assert_allclose(model.predict([expected["image"]]), expected["boxes"], atol=1)
    else:
        boxes, scores = model.detect(expected["image"], threshold=0, return_scores=True)
        assert_array_equal(boxes, expected["boxes"])
        assert_allclose(scores, expected["scores"], atol=1e-3)


def test_a_failed_save_keeps_the_old_file(X, path, monkeypatch):
    save(RBM(3, n_iter=1).fit(X), path)
    before = path.read_bytes()

    def full_disk(_):
        raise OSError("no space left")

    monkeypatch.setattr(os, "fsync", full_disk)
    with pytest.raises(OSError):
        save(RBM(4, n_iter=1).fit(X), path)
    assert path.read_bytes() == before and list(path.parent.iterdir()) == [path]


@pytest.mark.skipif(sys.platform == "win32", reason="needs a limit on file size")
def test_a_kill_in_the_middle_of_writing_keeps_the_old_file(X, path):
    save(RBM(3, n_iter=1).fit(X), path)
    before = path.read_bytes()
    program = """import resource, signal, sys; from rbm_nb import load, save
model = load(sys.argv[1]).set_params(verbose=1)
signal.signal(signal.SIGXFSZ, signal.SIG_DFL)  # the system kills us at the 500th byte
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
resource.setrlimit(resource.RLIMIT_FSIZE, (500, 500))
save(model, sys.argv[1])"""
    assert subprocess.run([sys.executable, "-c", program, path]).returncode == -signal.SIGXFSZ
    assert path.read_bytes() == before
    assert [draft.stat().st_size for draft in path.parent.glob("*.draft")] == [500]


def test_files_that_are_not_models(X, path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(saving, "FORMAT", 99)
        save(RBM(3, n_iter=1).fit(X), path)
    for content, words in [
        (path.read_bytes(), "format 99, so upgrade"),
        (path.read_bytes()[:-9], "cut short"),
        (b"", "cut short"),
        (safetensors.numpy.save({"x": X}), "some other program"),
    ]:
        path.write_bytes(content)
        with pytest.raises(ValueError, match=words):
            load(path)
    with pytest.raises(FileNotFoundError):
        load(path.parent)
    with pytest.raises(TypeError, match="Pipeline"):
        save(make_pipeline(RBM()), path)
