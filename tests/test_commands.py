import numpy as np
import pooch
import pytest

from rbm_nb import RBM
from rbm_nb.benchmarks import dense
from rbm_nb.cli import main
from rbm_nb.core import checkpoints
from rbm_nb.core.estimator import Trainable
from rbm_nb.core.layers import Layer
from rbm_nb.data.mnist import small_mnist
from rbm_nb.data.variations import VARIATIONS
from rbm_nb.experiments import mnist_likelihood, mnist_stack
from rbm_nb.experiments.runs import Run, read_record
from rbm_nb.stack.deep import DeepNetwork


def test_reproduce_loses_and_repeats_no_finished_cell(tmp_path, monkeypatch, small_variations):
    def reproduce(folder):
        return main(["reproduce", "variations", "--out", str(tmp_path / folder), "--quiet"])

    def errors(folder):
        records = [read_record(tmp_path / folder / f"{name}.json") for name in VARIATIONS]
        return [{label: row["error"] for label, row in r["rows"].items()} for r in records]

    def ctrl_c(*arguments, **settings):
        raise KeyboardInterrupt

    assert reproduce("unbroken") == 0
    with monkeypatch.context() as patch:
        patch.setattr(DeepNetwork, "train", ctrl_c)
        assert reproduce("broken") == 130
    finished = {path: path.stat().st_mtime_ns for path in tmp_path.glob("broken/*/*.json")}
    assert len(finished) == 8 and reproduce("broken") == 0
    assert errors("broken") == errors("unbroken")

    files = set(tmp_path.rglob("*"))
    monkeypatch.delattr(Trainable, "_step")
    assert reproduce("broken") == 0 and set(tmp_path.rglob("*")) == files
    assert all(path.stat().st_mtime_ns == time for path, time in finished.items())
    rows = read_record(tmp_path / "broken" / "back-image.json")["rows"]
    assert rows["RBM"]["paper"] == 16.15 and rows["pmRBM"]["paper"] == 13.29


def test_the_likelihood_experiment_on_a_few_digits(tmp_path, monkeypatch, capsys):
    X, y = small_mnist()
    monkeypatch.setattr(mnist_likelihood, "load_mnist", lambda: (X[:700], y[:700]))
    monkeypatch.setattr(mnist_likelihood, "RUNGS", 300)
    monkeypatch.setattr(mnist_likelihood, "SAMPLING", {"n_steps": 2, "n_temperatures": 2})
    monkeypatch.setitem(mnist_likelihood.SETTINGS, "n_components", 16)
    assert main(["reproduce", "mnist-likelihood", "--out", str(tmp_path), "--quiet"]) == 0
    rows = read_record(tmp_path / "mnist-likelihood.json")["rows"]
    flat, forward, reverse = (row["nats"] for row in rows.values())
    assert flat + 20 < reverse < forward + 1 and "-86.34" in capsys.readouterr().out


def test_the_mnist_experiment_on_a_few_digits(tmp_path, monkeypatch, capsys):
    X, y = small_mnist()
    monkeypatch.setattr(mnist_stack, "load_mnist", lambda: (X, y))
    monkeypatch.setattr(mnist_stack, "N_TEST", 1000)
    monkeypatch.setattr(mnist_stack, "WRITTEN_RATES", (2.5,))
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
    monkeypatch.setattr(checkpoints, "CHECKPOINT_SECONDS", -1)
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
    monkeypatch.setattr(dense, "race", lambda *jobs: [job() and 1.0 for job in jobs])
    X = small_mnist()[0].round()
    ours, theirs = dense.against_sklearn(X[:4000], X[4000:], 100, 5)["pseudo_likelihood"]
    assert theirs <= ours < 0
