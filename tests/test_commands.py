import numpy as np
import pooch
import pytest
from PIL import Image

from rbm_nb import RBM
from rbm_nb.cli import main
from rbm_nb.data.mnist import small_mnist
from rbm_nb.data.variations import Split, add_clutter
from rbm_nb.experiments import cluttered, mnist_stack, runs, speed
from rbm_nb.experiments.runs import Run, read_record
from rbm_nb.layers import Layer


def test_the_demo_shows_the_pmrbm_clearly_best(tmp_path, capsys):
    assert main(["demo", "--out", str(tmp_path), "--quiet"]) == 0
    errors = {
        name: row["error"] for name, row in read_record(tmp_path / "demo.json")["rows"].items()
    }
    assert errors["pmRBM"] + 2 < errors["RBM"] < errors["pixels"] - 2
    assert f"{errors['pmRBM']:.2f}" in capsys.readouterr().out
    assert np.asarray(Image.open(tmp_path / "demo.png")).std() > 20


def test_reproduce_records_and_repeats_no_work(tmp_path, monkeypatch):
    X, y = small_mnist()
    data = Split.cut(add_clutter(X[:400]), y[:400], 200, 100)
    monkeypatch.setattr(cluttered, "make_variation", lambda *args, **kwargs: data)
    monkeypatch.setattr(cluttered, "RBM_SETTINGS", {"n_components": 20, "n_iter": 2})
    monkeypatch.setattr(cluttered, "PMRBM_SETTINGS", {"n_components": (8, 8), "n_iter": 2})
    command = ["reproduce", "back-rand", "--out", str(tmp_path), "--quiet"]
    assert main(command) == 0
    first, files = read_record(tmp_path / "back-rand.json"), set(tmp_path.rglob("*"))
    monkeypatch.delattr(Layer, "learn")
    assert main(command) == 0
    assert read_record(tmp_path / "back-rand.json") == first and set(tmp_path.rglob("*")) == files
    assert first["rows"]["RBM"]["paper"] == 9.80 and first["hardware"]["cores"] > 0


def test_the_mnist_experiment_on_a_few_digits(tmp_path, monkeypatch, capsys):
    X, y = small_mnist()
    monkeypatch.setattr(mnist_stack, "load_mnist", lambda: (X, y))
    monkeypatch.setattr(mnist_stack, "N_TEST", 1000)
    monkeypatch.setattr(mnist_stack, "PAPER", {300: 5.18})
    assert main(["reproduce", "mnist", "--out", str(tmp_path), "--quiet"]) == 0
    cells = {name: c["300"] for name, c in read_record(tmp_path / "mnist.json")["columns"].items()}
    assert cells["C-RBM stack"]["error"] < cells["pixels"]["error"] - 3
    assert len(cells["random filters"]["draws"]) == 5 and "5.18" in capsys.readouterr().out


def test_an_interrupted_run_goes_on_from_its_checkpoint(tmp_path, X, monkeypatch):
    model, learn, calls = {"n_components": 4, "n_iter": 6, "random_state": 0}, Layer.learn, []

    def counted(*arguments):
        calls.append(learn(*arguments))
        if len(calls) == 4:
            raise KeyboardInterrupt

    monkeypatch.setattr(Layer, "learn", counted)
    monkeypatch.setattr(runs, "CHECKPOINT_SECONDS", -1)
    with pytest.raises(KeyboardInterrupt):
        Run("run", tmp_path).fit(RBM(**model), X)
    resumed = Run("run", tmp_path).fit(RBM(**model), X)
    assert len(calls) == 7
    assert np.array_equal(resumed.components_, RBM(**model).fit(X).components_)


def test_missing_data_is_one_line_and_not_a_traceback(tmp_path, monkeypatch, capsys):
    def refuse(*args, **kwargs):
        raise ConnectionError

    monkeypatch.setenv("RBM_NB_DATA", str(tmp_path))
    monkeypatch.setattr(pooch, "retrieve", refuse)
    assert main(["reproduce", "back-rand", "--out", str(tmp_path)]) == 1
    assert "train-images-idx3-ubyte.gz is missing" in capsys.readouterr().err


def test_the_benchmarked_model_is_no_worse_than_scikit_learns(monkeypatch):
    monkeypatch.setattr(speed, "race", lambda *jobs: [job() and 1.0 for job in jobs])
    X = small_mnist()[0].round()
    ours, theirs = speed.against_sklearn(X[:4000], X[4000:], 100, 5)["pseudo_likelihood"]
    assert theirs <= ours < 0
