"""A stand-in for the part of CuPy that we use. It builds the CUDA source with `host_gpu.h`.

It is stricter than a GPU. Fresh memory is NaN, each array ends at an unreadable page, and a
recording refuses what CUDA or CuPy would: copies, cuBLAS and array arithmetic. It also refuses to
allocate. `events` counts what happened, so that tests can see what a step costs.
"""

import ctypes
import math
import mmap
import re
import subprocess
import tempfile
from collections import Counter
from pathlib import Path
from types import SimpleNamespace

import numpy as np

events = Counter()
state = SimpleNamespace(recording=None, free_bytes=2**30)
_protect = ctypes.CDLL(None).mprotect
_protect.argtypes = ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int


def _note(event):
    assert state.recording is None, f"{event} while recording a graph"
    events[event] += 1


def _values(x):
    assert not isinstance(x, np.ndarray), "CuPy does not mix its arrays with NumPy's"
    return x._values if isinstance(x, ndarray) else x


def _computed(name):
    def method(self, *arguments, **options):
        _note("arithmetic")
        return _copy(getattr(self._values, name)(*map(_values, arguments), **options))

    return method


class ndarray:
    __array_ufunc__ = None

    def __init__(self, values):
        self._values = values
        for name in ("shape", "size", "ndim", "dtype", "strides", "flags"):
            setattr(self, name, getattr(values, name))

    def __array__(self, *arguments, **options):
        raise TypeError("Implicit conversion to a NumPy array is not allowed.")

    def __len__(self):
        return self.shape[0]

    def __float__(self):
        return float(self.get())

    def __getitem__(self, index):
        return (_copy if isinstance(index, np.ndarray) else ndarray)(self._values[index])

    def __setitem__(self, index, x):
        _note("arithmetic")
        self._values[index] = _values(x)

    @property
    def T(self):
        return self.transpose()

    def transpose(self, *axes):
        return ndarray(self._values.transpose(*axes))

    def get(self):
        _note("download")
        return np.array(self._values, order="C")

    def set(self, x):
        _note("upload")
        assert (x.shape, x.dtype) == (self.shape, self.dtype) and self.flags.c_contiguous
        self._values[...] = x

    min, max, mean, argmax = map(_computed, ["min", "max", "mean", "argmax"])
    __add__, __sub__, __mul__ = map(_computed, ["__add__", "__sub__", "__mul__"])
    __truediv__, __neg__, __ge__ = map(_computed, ["__truediv__", "__neg__", "__ge__"])


def empty(shape, dtype):
    _note("allocation")
    size = math.prod(shape) * np.dtype(dtype).itemsize
    end = (size // mmap.PAGESIZE + 2) * mmap.PAGESIZE
    room = np.frombuffer(mmap.mmap(-1, end + mmap.PAGESIZE), np.uint8)
    room[:end] = 255
    assert _protect(room.ctypes.data + end, mmap.PAGESIZE, 0) == 0
    return ndarray(room[end - size : end].view(dtype).reshape(shape))


def _copy(x):
    out = empty(x.shape, x.dtype)
    out._values[...] = x
    return out


def zeros(shape, dtype):
    return _copy(np.zeros(shape, dtype))


def asarray(x):
    if isinstance(x, ndarray):
        return x
    _note("upload")
    return _copy(np.asarray(x))


def dot(a, b, out):
    _note("cublas")
    np.dot(a._values, b._values, out=out._values)


def _as_bytes(x):
    """What CuPy passes for an argument."""
    if x is None or isinstance(x, ndarray):
        return np.uint64(0 if x is None else x._values.ctypes.data).tobytes()
    assert np.size(x) == 1, "only one record can be passed by value"
    return np.asarray(x).tobytes()


class RawModule:
    def __init__(self, code, options):
        exports = "".join(f"\nEXPORT({name})" for name in re.findall(r"KERNEL (\w+)\(", code))
        flags = (
            "-O1 -shared -fPIC -Wl,-Bsymbolic -fsanitize=bounds -fsanitize-undefined-trap-on-error"
        )
        with tempfile.TemporaryDirectory() as folder:
            library, shim = Path(folder, "kernels.so"), Path(__file__).with_suffix(".h")
            command = [
                "c++",
                *options,
                *flags.split(),
                "-include",
                shim,
                "-xc++",
                "-",
                "-o",
                library,
            ]
            subprocess.run(command, input=code + exports, text=True, check=True)
            self.library = ctypes.CDLL(library)

    def get_function(self, name):
        entry = getattr(self.library, f"launch_{name}")

        def launch(grid, block, arguments):
            shape = [*(*grid, 1)[:2], *(*block, 1)[:2]]
            assert min(shape) > 0 and shape[1] < 2**16 and shape[2] * shape[3] <= 512
            frozen = list(map(_as_bytes, arguments))
            pointers = (ctypes.c_char_p * len(frozen))(*frozen)
            sizes = np.array(list(map(len, frozen)), np.int32)
            assert sizes.sum() <= 4096

            def run():
                events["kernel"] += 1
                layout = np.array([*shape, events["kernel"] % 2, len(frozen)], np.int32)
                fault = entry(layout.ctypes, pointers, sizes.ctypes)
                assert not fault, f"{name}: {['wrong arguments', 'missed barrier'][fault - 1]}"

            if state.recording is None:
                _note("launch")
                run()
            else:
                state.recording.append(run)

        return launch


class Graph(list):
    def launch(self):
        _note("replay")
        for run in self:
            run()


class Stream:
    def __init__(self, non_blocking):
        self.current = False

    def __enter__(self):
        self.current = True
        return self

    def __exit__(self, *error):
        self.current = False

    def begin_capture(self):
        assert self.current, "launches go to the current stream"
        _note("recording")
        state.recording = Graph()

    def end_capture(self):
        graph, state.recording = state.recording, None
        return graph


def get_default_memory_pool():
    return SimpleNamespace(free_bytes=lambda: 0)


cuda = SimpleNamespace(
    Stream=Stream, runtime=SimpleNamespace(memGetInfo=lambda: (state.free_bytes, 2**30))
)
