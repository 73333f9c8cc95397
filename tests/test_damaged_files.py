"""A damaged file is refused by name, or read whole. Set FUZZ to try more than 100 of a kind."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
from numpy.testing import assert_array_equal
from safetensors import safe_open

import rbm_nb
from rbm_nb import PMRBM, RBM, load, save
from rbm_nb.data.amat import read_amat
from rbm_nb.data.inria import read_annotation
from rbm_nb.experiments.runs import Run

FIXTURES = Path(__file__).parent / "fixtures"


def damaged(content, path, reach=None):
    """Writes `content` with one seeded fault each time: a changed bit or byte, a gap or a cut."""
    for seed in range(int(os.environ.get("FUZZ", 100))):
        rng, x = np.random.default_rng(seed), bytearray(content)
        at = rng.integers(reach or len(x))
        match seed % 4:
            case 0:
                x[at] ^= 1 << rng.integers(8)
            case 1:
                x[at] = rng.choice(list(b"0123456789-e ,[]"))
            case 2:
                del x[at : at + rng.integers(1, 9)]
            case 3:
                del x[at:]
        path.write_bytes(x)
        yield path


def read_or_refused(read, files):
    results = []
    for path in files:
        try:
            results.append(read(path))
        except ValueError as error:
            assert path.name in str(error)
    return results


def contents(path):
    with safe_open(path, "np") as file:
        return safetensors.numpy.load_file(path), file.metadata()


def test_tensors_have_their_attributes_names_and_shapes(X, tmp_path):
    save(model := PMRBM((4, 3), pretrain=RBM(7, n_iter=1), n_iter=1).fit(X), tmp_path / "model")
    tensors, _ = contents(tmp_path / "model")
    assert_array_equal(tensors["components_.1"], model.components_[1])
    assert load(tmp_path / "model").components_[1].strides == model.components_[1].strides


def test_a_damaged_model_is_refused_or_unharmed(X, tmp_path):
    save(model := RBM(9, n_iter=1).fit(X), path := tmp_path / "model")
    for copy in read_or_refused(load, damaged(whole := path.read_bytes(), path)):
        assert_array_equal(copy.transform(X), model.transform(X))
    path.write_bytes(whole[:-1] + bytes([whole[-1] ^ 1]))
    with pytest.raises(ValueError, match="checksum"):
        load(path)


def test_a_damaged_old_file_never_fails_in_another_way(tmp_path):
    whole = (FIXTURES / "format-1-supervised.safetensors").read_bytes()
    header = int.from_bytes(whole[:8], "little")
    assert len(read_or_refused(load, damaged(whole, tmp_path / "model", header))) < 50


@pytest.mark.parametrize(
    "name", ["format-1-gaussian-rbm", "format-1-conv-rbm", "pipeline-format-1-pedestriandetector"]
)
def test_every_shape_in_an_old_file_is_checked(name, tmp_path):
    tensors, metadata = contents(FIXTURES / f"{name}.safetensors")
    for key, x in tensors.items():
        if x.dtype.kind == "f":
            safetensors.numpy.save_file(tensors | {key: x[1:].copy()}, tmp_path / "cut", metadata)
            with pytest.raises(ValueError, match="Cannot load"):
                load(tmp_path / "cut")


@pytest.mark.filterwarnings("ignore:loadtxt")
def test_damaged_digits_are_refused_or_valid(tmp_path):
    rows = np.c_[np.random.default_rng(0).random((2, 784)).round(2), [3, 7]]
    np.savetxt(path := tmp_path / "digits.amat", rows, "%g")
    results = read_or_refused(read_amat, damaged(path.read_bytes(), path))
    assert results
    for X, y in results:
        assert X.shape == (len(y), 784) and 0 <= X.min() <= X.max() <= 1 and 0 <= min(y) <= 9


def test_damaged_annotations_are_refused_or_valid(tmp_path):
    line = (
        'Bounding box for object {} "PASperson" (Xmin, Ymin) - (Xmax, Ymax) : (25, 31) - (90, {})\n'
    )
    text, path = line.format(1, 200) + line.format(2, 300), tmp_path / "scene.txt"
    results = read_or_refused(read_annotation, damaged(text.encode(), path))
    assert results and all((boxes[:, 2:] > boxes[:, :2]).all() for boxes in results)
    path.write_text(text[:-3])
    with pytest.raises(ValueError, match="damaged"):
        read_annotation(path)


def test_a_cut_checkpoint_is_named(X, tmp_path):
    run = Run("cut", tmp_path)
    for job in [
        lambda: run.fit(RBM(2, n_iter=1), X),
        lambda: run.arrays(lambda: [X], "key"),
        lambda: run.cell(dict),
    ]:
        job()
        (path,) = run.store.iterdir()
        path.write_bytes(path.read_bytes()[:-9])
        with pytest.raises(ValueError, match=f"{path.name} is damaged. Delete it"):
            job()
        path.unlink()


def test_an_edit_to_the_code_outdates_its_checkpoints(tmp_path):
    ignored = shutil.ignore_patterns("__pycache__", "weights")
    shutil.copytree(Path(rbm_nb.__file__).parent, copy := tmp_path / "rbm_nb", ignore=ignored)
    code = "from rbm_nb.core.checkpoints import *; print(Checkpoints('.').path(1, ''))"

    def name():
        return subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path)

    before = name()
    with (copy / "rbm/start.py").open("a") as file:
        file.write("\nEDITED = True\n")
    assert name() != before
