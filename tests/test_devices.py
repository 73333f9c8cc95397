"""Models give the same results on a GPU as on the CPU. Without `--gpu`, a stand-in plays it."""

import subprocess
import sys
from collections import Counter

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from zoo import ZOO, build, data_for, on, outputs

from rbm_nb import RBM, DivergenceError, load, log_likelihood, save
from rbm_nb.backends import devices
from rbm_nb.backends.cuda import graphs, loading
from rbm_nb.backends.devices import get_backend, gpu_trouble
from rbm_nb.core import training

CLOSE = {"rtol": 2e-3, "atol": 2e-4}
LOOPED = [name for name in ZOO if not name.startswith(("selection", "stack", "weighted"))]


def assert_same(ours, theirs):
    assert ours.keys() == theirs.keys()
    for name in ours:
        assert_allclose(ours[name], theirs[name], **CLOSE, err_msg=name)


@pytest.mark.parametrize("name", ZOO)
def test_both_devices_train_the_same_model(gpu, name):
    X, y = data_for(name)
    assert_same(*(outputs(on(device, name).fit(X, y), X) for device in ("cuda", "cpu")))


@pytest.mark.parametrize("name", ZOO)
def test_cupy_in_gives_cupy_out(gpu, name):
    X, y = data_for(name)
    model = on("cuda", name, n_iter=1).fit(gpu.asarray(X), gpu.asarray(y))
    found = outputs(model, gpu.asarray(X.astype(float)))
    assert all(isinstance(x, gpu.ndarray) for x in found.values())
    expected = outputs(on("cpu", name, n_iter=1).fit(X, y), X)
    assert_same({method: x.get() for method, x in found.items()}, expected)
    if hasattr(model, "predict"):
        assert model.score(gpu.asarray(X), gpu.asarray(y)) == np.mean(model.predict(X) == y)


def test_cupy_arrays_are_checked_and_also_suit_the_cpu(gpu, X):
    model = RBM(3, n_iter=1, device="cpu").fit(gpu.asarray(X))
    assert_allclose(model.transform(gpu.asarray(X)).get(), model.transform(X))
    for bad, words in [(255 * X, "Divide"), (X[0], "Reshape"), (X[:, :3], "3 features")]:
        with pytest.raises(ValueError, match=words):
            model.transform(gpu.asarray(bad))


@pytest.mark.parametrize("name", ["pcd", "supervised", "conv"])
@pytest.mark.parametrize("first, second", [("cuda", "cpu"), ("cpu", "cuda")])
def test_a_saved_run_goes_on_on_the_other_device(gpu, name, first, second, tmp_path):
    X, y = data_for(name)
    save(on(first, name, warm_start=True).fit(X, y, callback=lambda _: True), tmp_path / "model")
    moved = load(tmp_path / "model").set_params(device=second).fit(X, y)
    assert moved.device_ == second and moved.n_iter_ == 2
    assert_same(outputs(moved, X), outputs(on("cpu", name).fit(X, y), X))


@pytest.mark.parametrize("name", ["selection", "stack"])
def test_a_new_device_reaches_the_inner_models(gpu, name, monkeypatch):
    X, y = data_for(name)
    expected = (model := on("cuda", name, n_iter=1).fit(X, y)).transform(X)
    monkeypatch.setattr(devices, "gpu_trouble", lambda: "there is none")
    assert_allclose(model.set_params(device="cpu").transform(X), expected, **CLOSE)


def test_a_model_from_a_gpu_opens_on_a_machine_with_none(gpu, X, tmp_path, monkeypatch):
    save(model := RBM(3, n_iter=1, device="cuda").fit(X), tmp_path / "model")
    expected = model.transform(X)
    monkeypatch.setattr(devices, "gpu_trouble", lambda: "there is none")
    with pytest.warns(UserWarning, match="device='auto'"):
        opened = load(tmp_path / "model")
    assert_allclose(opened.transform(X), expected, **CLOSE)


@pytest.mark.parametrize("name", ["pcd", "pmrbm", "deep", "conv"])
def test_a_resumed_run_equals_an_unbroken_one_to_the_bit(gpu, name):
    X, y = data_for(name)
    broken = on("cuda", name, warm_start=True).fit(X, y, callback=lambda _: True).fit(X, y)
    assert_array_equal(broken.transform(X), on("cuda", name).fit(X, y).transform(X))


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("name", ["gaussian", "discriminative"])
def test_data_that_does_not_fit_streams_in(gpu, name, form, monkeypatch):
    X, y = data_for(name)
    resident = on("cuda", name).fit(form(X), y)
    monkeypatch.setattr(gpu.cuda.runtime, "memGetInfo", lambda: (-(2**50), 0))
    assert get_backend("cuda").loader(X, None, None).resident is None
    assert_array_equal(on("cuda", name).fit(form(X), y).components_, resident.components_)


def test_a_batch_of_more_rows_than_one_launch_names(gpu):
    rng, backend = np.random.default_rng(0), get_backend("cuda")
    X, rows = rng.random((2500, 3, 5)), rng.permutation(2500)[: 2 * loading.ROWS + 3]
    backend.loader(X)(rows, out := backend.zeros((len(rows), 3, 5)))
    assert_array_equal(out.get(), X[rows].astype(np.float32))


@pytest.mark.parametrize("method", ["exact", "forward", "reverse"])
def test_likelihoods_and_tempered_samples(gpu, X, method):
    def results(device):
        rbm = on(device, "cd").fit(X)
        scores = log_likelihood(rbm, X, method, n_chains=4, n_steps=10, random_state=0, check=False)
        return {"scores": scores, "samples": rbm.sample(5, 3, n_temperatures=3)}

    assert_same(results("cuda"), results("cpu"))


def test_the_gpu_benchmark_needs_no_downloader():
    code = "import sys; sys.modules['pooch'] = None; import rbm_nb.benchmarks.gpu"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_divergence_is_seen(gpu, X):
    with pytest.raises(DivergenceError):
        on("cuda", "gaussian", learning_rate=1e9).fit(X)


def test_ctrl_c_while_recording_leaves_the_gpu_usable(gpu, X, monkeypatch):
    run, model = graphs.Recorded._run, on("cuda", "cd", warm_start=True)

    def interrupted(self, *arguments):
        run(self, *arguments)
        if self.graphs == {} and self.seen:
            raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(graphs.Recorded, "_run", interrupted)
        model.fit(X)
    assert_array_equal(model.fit(X).components_, on("cuda", "cd").fit(X).components_)


@pytest.mark.parametrize("name", LOOPED)
def test_a_step_is_one_replay_with_no_allocation_and_no_copy(host_gpu, name, monkeypatch):
    def events(n_batches):
        before = Counter(host_gpu.events)
        model.partial_fit(np.resize(X, (8 * n_batches, *X.shape[1:])), np.resize(y, 8 * n_batches))
        return Counter(host_gpu.events) - before

    monkeypatch.setattr(training, "PAUSE_SECONDS", 1e9)
    X, y = data_for(name)
    model = on("cpu", name).fit(X, y).set_params(device="cuda")
    events(2)  # which uploads the tables
    extra = events(4) - events(2)
    assert extra.keys() == {"replay", "launch", "kernel"} and extra["replay"] == 2
    assert extra["launch"] == 2 * (2 + hasattr(model, "classes_"))  # rows, labels and dials


@pytest.fixture
def probing(monkeypatch):
    """The real search for a GPU, not remembered."""
    gpu_trouble.cache_clear()
    yield lambda: monkeypatch.setattr(devices, "gpu_trouble", gpu_trouble)
    gpu_trouble.cache_clear()


def test_auto_chooses_a_gpu_that_passes_its_trial(gpu, probing, X):
    probing()
    assert RBM(3, n_iter=1).fit(X).device_ == "cuda"


@pytest.mark.parametrize(
    "name, fault",
    [
        ("Graph.launch", lambda graph: None),
        ("cublas.cublasGemmStridedBatchedEx", lambda *arguments: 13),
        ("__version__", "13.6.0"),
    ],
)
def test_auto_warns_of_a_gpu_that_fails_its_trial(host_gpu, probing, X, monkeypatch, name, fault):
    probing()
    monkeypatch.setattr(f"host_gpu.{name}", fault)
    with pytest.warns(UserWarning, match="failed a trial run"):
        assert RBM(3, n_iter=1).fit(X).device_ == "cpu"
    with pytest.raises(RuntimeError, match="failed a trial run"):
        RBM(device="cuda").fit(X)


@pytest.mark.parametrize("name", ZOO)
def test_cuda_without_cupy_fails_at_once_and_says_what_to_install(probing, name, monkeypatch):
    monkeypatch.setitem(sys.modules, "cupy", None)
    with pytest.raises(RuntimeError, match=r'pip install "\.\[cuda12\]"'):
        build(name, device="cuda").fit(*data_for(name))
