import os
import shutil
import sys

import matplotlib
import numba
import numpy as np
import pytest
from numpy.testing import assert_allclose

from rbm_nb import PMRBM, RBM, ImplicitMixtureRBM
from rbm_nb.backends import devices
from rbm_nb.backends.devices import get_backend
from rbm_nb.backends.interface import Memory, Parameters
from rbm_nb.backends.plain import Backend

matplotlib.use("Agg")


def pytest_addoption(parser):
    parser.addoption("--gpu", action="store_true", help="run the device tests on a real GPU")


def pytest_configure(config):
    if not config.option.gpu:
        os.environ["CUDA_VISIBLE_DEVICES"] = ""
    if getattr(config.option, "numprocesses", None):  # idle threads must not spin on shared cores
        os.environ.update(OMP_WAIT_POLICY="passive", OPENBLAS_NUM_THREADS="1")


def pytest_collection_modifyitems(config, items):
    if config.option.gpu:
        items[:] = [item for item in items if {"gpu", "device"} & set(item.fixturenames)]


@pytest.fixture
def one_thread():
    """For many tiny steps, where waking a sleeping thread takes longer than the work."""
    threads = numba.get_num_threads()
    numba.set_num_threads(1)
    yield
    numba.set_num_threads(threads)


@pytest.fixture
def host_gpu(monkeypatch, tmp_path_factory):
    """CuPy is replaced by a stand-in that runs the CUDA source on the CPU."""
    if sys.platform != "linux" or not shutil.which("c++"):
        pytest.skip("needs Linux and a C++ compiler")
    import host_gpu

    monkeypatch.setitem(sys.modules, "cupy", host_gpu)
    monkeypatch.setattr("rbm_nb.backends.cuda.cublas.library", lambda: host_gpu.cublas)
    monkeypatch.setattr("rbm_nb.backends.cuda.routes.TIMED_FROM", 2**40)  # test_routes.py times
    monkeypatch.setenv("CUPY_CACHE_DIR", str(tmp_path_factory.getbasetemp()))
    monkeypatch.setattr(devices, "gpu_trouble", lambda: None)
    return host_gpu


@pytest.fixture
def gpu(request):
    """CuPy with `--gpu`, and otherwise its stand-in."""
    if not request.config.option.gpu:
        return request.getfixturevalue("host_gpu")
    devices.get_backend("cuda")
    return sys.modules["cupy"]


@pytest.fixture(params=["cpu", "cuda"])
def device(request):
    if request.param == "cuda":
        request.getfixturevalue("gpu")
    return request.param


def each_array(function, x):
    """`x`, with `function` applied to every array in it, however deep in tuples and lists."""
    if isinstance(x, tuple | list):
        items = [each_array(function, item) for item in x]
        return x._make(items) if hasattr(x, "_make") else items
    return None if x is None else function(x)


def results_on(backend, operation, *arguments):
    """The arrays that `operation(backend, *arguments)` returns, from inputs rounded to float32."""
    found, given = [], each_array(lambda x: backend.upload(x.astype("f"), copy=True), arguments)
    each_array(lambda x: found.append(backend.download(x)), operation(backend, *given))
    return found


@pytest.fixture
def agree(device):
    """Compares an operation on each device with the plain backend's, in float64."""

    def compare(operation, *arguments, atol=1e-5):
        both = [results_on(b, operation, *arguments) for b in (get_backend(device), Backend())]
        assert both[0]
        for fast, slow in zip(*both, strict=True):
            assert_allclose(fast, slow, rtol=1e-4, atol=atol, equal_nan=False)
            assert fast.shape == slow.shape

    return compare


def random_layer(rng, shape):
    """Parameters for weights of that shape, and a memory."""
    p = Parameters(shape, shape[-1], shape[-2]).map(lambda shape: rng.normal(0, 0.3, shape))
    return p, Memory(*(rng.normal(0, 0.3, x.shape) for x in Memory.blank(p)))


def small_pmrbm(kind=PMRBM, visible="bernoulli", **settings):
    return kind((4, 3), visible, pretrain=RBM(8, visible, n_iter=3, persistent=False), **settings)


MODELS = {
    "cd": lambda **s: RBM(5, persistent=False, **s),
    "pcd": lambda **s: RBM(
        70, persistent=True, weighted=False, cd_steps=2, sparsity_target=0.2, **s
    ),
    "gaussian": lambda **s: RBM(5, "gaussian", persistent=False, **s),
    "weighted": lambda **s: RBM(5, weighted=True, **s),
    "weighted-gaussian": lambda **s: RBM(5, "gaussian", weighted=True, **s),
    "tempered": lambda **s: RBM(5, **{"persistent": True, "n_temperatures": 3} | s),
    "mixture": lambda **s: ImplicitMixtureRBM(7, n_mixtures=3, sparsity_target=0.2, **s),
    "pmrbm": small_pmrbm,
    "pmrbm-paper": lambda **s: small_pmrbm(
        **{"algorithm": "paper", "n_sweeps": 2, "cd_steps": 2} | s
    ),
    "pmrbm-gaussian": lambda **s: small_pmrbm(visible="gaussian", sample_visibles=True, **s),
    "pmrbm-gibbs-pcd": lambda **s: small_pmrbm(inference="gibbs", persistent=True, **s),
}


@pytest.fixture(params=MODELS)
def make(request):
    """Builds each kind of dense model in turn, small and seeded."""
    defaults = {"n_iter": 3, "batch_size": 16, "random_state": 0}
    return lambda **settings: MODELS[request.param](**defaults | settings)


@pytest.fixture
def X():
    return (np.random.default_rng(0).random((60, 12)) < 0.3).astype(np.float32)


@pytest.fixture
def small_variations(monkeypatch):
    """Sohn et al.'s tables, on 200 digits and with tiny models."""
    from rbm_nb.data.mnist import small_mnist
    from rbm_nb.data.variations import Split, add_clutter
    from rbm_nb.experiments import gated_stack, sohn_tables

    X, y = small_mnist()
    data = Split.cut(add_clutter(X[:200]), y[:200], 100, 50)
    monkeypatch.setattr(sohn_tables, "make_variation", lambda *args, **kwargs: data)
    monkeypatch.setattr(gated_stack, "FILTERS", (2, 3))
    for settings in (sohn_tables.ON_NOISE, sohn_tables.ON_PHOTOGRAPHS):
        for kind, full in settings.items():
            monkeypatch.setitem(settings, kind, full | {"n_components": 12, "n_iter": 2})
    tiny = {"n_components": 8, "n_iter": 2, "pretrain": RBM(16, n_iter=2, persistent=False)}
    monkeypatch.setattr(sohn_tables, "OURS", tiny)
