"""The CUDA source compiles, and the stand-in that runs it here can tell a faulty kernel."""

import pkgutil
import shutil
import subprocess
from importlib import import_module

import numpy as np
import pytest

import rbm_nb.backends.cuda
from rbm_nb.backends.cuda import kernels
from rbm_nb.backends.cuda.kernels import Device, Kernels

MODULES = [
    import_module(f"rbm_nb.backends.cuda.{m.name}")
    for m in pkgutil.iter_modules(rbm_nb.backends.cuda.__path__)
]
SOURCES = {m.__name__: m.KERNELS.source for m in MODULES if hasattr(m, "KERNELS")}


@pytest.mark.skipif(not shutil.which("nvcc"), reason="needs the CUDA compiler")
@pytest.mark.parametrize("module", SOURCES)
def test_every_kernel_compiles_without_spilling_registers(module, tmp_path):
    (source := tmp_path / "kernels.cu").write_text(SOURCES[module])
    targets = [f"-gencode=arch=compute_{n},code=sm_{n}" for n in (80, 90)]
    strict = ["-Xptxas=--warn-on-spills,--warn-on-local-memory-usage,--warning-as-error"]
    command = ["nvcc", "-std=c++17", "-fatbin", *targets, *strict, source, "-o", tmp_path / "out"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("module", SOURCES)
def test_cupys_own_compiler_takes_it_too(module):
    nvrtc = pytest.importorskip("cupy_backends.cuda.libs.nvrtc")
    for arch in (80, 90):
        program = nvrtc.createProgram(SOURCES[module], "kernels.cu", [], [])
        nvrtc.compileProgram(program, ["--std=c++17", f"-arch=sm_{arch}"])
        assert nvrtc.getCUBIN(program)


SUM = """KERNEL total(float* x) {
  %s;
  float sum = column_sum(x[thread()]);
  if (!threadIdx.y) x[thread()] = sum;
}"""


def column_totals(value=1, before=""):
    x = (gpu := Device()).xp.asarray(np.full(32, value, np.float32))
    gpu.summing(Kernels(SUM % before), "total", (1,), x)
    return x.get()


def test_the_stand_in_sees_a_missing_barrier(host_gpu, monkeypatch):
    assert (column_totals() == 16).all()
    with pytest.raises(AssertionError, match="missed barrier"):
        column_totals(1, "if (threadIdx.y == 3) return")
    monkeypatch.setattr(kernels, "SHARED", kernels.SHARED.replace("__syncthreads();", "", 1))
    assert any((column_totals(value) != 16 * value).any() for value in (2, 3))


def test_the_stand_in_sees_an_argument_of_the_wrong_size(host_gpu):
    launch = host_gpu.RawModule(Kernels("KERNEL f(float x) {}").source, ()).get_function("f")
    launch((1,), (1,), (np.float32(1),))
    with pytest.raises(AssertionError, match="wrong arguments"):
        launch((1,), (1,), (1.0,))
