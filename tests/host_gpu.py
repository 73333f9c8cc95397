"""A stand-in for the part of CuPy that we use. It builds the CUDA source with `host_gpu.h`.

It is stricter than a GPU. Fresh memory is NaN and ends at an unreadable page, and a recording
refuses what CUDA or CuPy would: copies to or from the host, and CuPy's calls to cuBLAS. It also
refuses memory from the shared pool. `events` counts what happened, so that tests can see what a
step costs. The branches of a graph run one after another.
"""

import ctypes
import math
import mmap
import re
import subprocess
import tempfile
import time
from collections import Counter
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace

import numpy as np
from numpy.lib.array_utils import byte_bounds

__version__ = "14.0.0"
events = Counter()
state = SimpleNamespace(recording=None, free_bytes=2**30, allocator=None)
_protect = ctypes.CDLL(None).mprotect
_protect.argtypes = ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int


def _note(event):
    assert state.recording is None, f"{event} while recording a graph"
    events[event] += 1


def _values(x):
    if isinstance(x, tuple | list):
        return type(x)(map(_values, x))
    assert not isinstance(x, np.ndarray), "CuPy does not mix its arrays with NumPy's"
    return x._values if isinstance(x, ndarray) else x


def _enqueue(work):
    """Do some work on the device now; or, while recording, each time that the graph is replayed."""
    if state.recording is None:
        _note("launch")
        work()
    else:
        state.recording.append(work)


def _allocated(values):
    """A new array. One from a pool's allocator stays valid for as long as that pool lives."""
    assert state.recording is None or state.allocator, "the shared pool may reuse a graph's memory"
    events["allocation"] += 1
    if state.allocator:
        state.allocator(values)
    return ndarray(values)


def _compute(function, *arguments, **options):
    """NumPy's `function`, as CuPy would run it: as a view, or else as work on the device."""
    if function in (np.matmul, np.dot, np.tensordot, np.einsum):
        _note("cublas")
    out = options.get("out")
    arguments, options = _values(arguments), {name: _values(x) for name, x in options.items()}
    if out is not None:
        _enqueue(lambda: function(*arguments, **options))
        return out[0] if isinstance(out, tuple) else out
    with np.errstate(all="ignore"):  # while recording, only the result's shape and type count
        result = function(*arguments, **options)
    if isinstance(result, tuple | int):  # such as a shape
        return result
    result = np.asarray(result)
    if any(isinstance(x, np.ndarray) and np.may_share_memory(x, result) for x in arguments):
        return ndarray(result)
    _enqueue(lambda: np.copyto(result, function(*arguments, **options)))
    return _allocated(result)


def _method(name):
    return lambda self, *a, **options: _compute(getattr(np.ndarray, name), self, *a, **options)


class ndarray(np.lib.mixins.NDArrayOperatorsMixin):
    def __init__(self, values):
        self._values = values
        for name in ("shape", "size", "ndim", "dtype", "strides", "flags"):
            setattr(self, name, getattr(values, name))
        self.data = SimpleNamespace(ptr=values.ctypes.data)

    def __array__(self, *arguments, **options):
        raise TypeError("Implicit conversion to a NumPy array is not allowed.")

    def __array_ufunc__(self, ufunc, method, *arguments, **options):
        assert method == "__call__"
        return _compute(ufunc, *arguments, **options)

    def __array_function__(self, function, types, arguments, options):
        return _compute(function, *arguments, **options)

    def __len__(self):
        return self.shape[0]

    def __iter__(self):
        return (self[i] for i in range(len(self)))

    def __float__(self):
        return float(self.get())

    def __bool__(self):
        return bool(self.get())

    def __getitem__(self, index):
        if isinstance(index, np.ndarray):
            return asarray(self._values[index])
        return ndarray(self._values[_basic(index)])

    def __setitem__(self, index, x):
        target, x = self._values[_basic(index)], _values(x)
        _enqueue(lambda: np.copyto(target, x, casting="unsafe"))

    def fill(self, value):
        self[...] = value

    @property
    def T(self):
        return self.transpose()

    def get(self):
        _note("download")
        return np.array(self._values, order="C")

    def set(self, x):
        _note("upload")
        assert (x.shape, x.dtype) == (self.shape, self.dtype) and self.flags.c_contiguous
        self._values[...] = x

    min, max, argmax = map(_method, ["min", "max", "argmax"])
    sum, mean, cumsum = map(_method, ["sum", "mean", "cumsum"])
    reshape, transpose, swapaxes = map(_method, ["reshape", "transpose", "swapaxes"])
    astype, copy, clip = map(_method, ["astype", "copy", "clip"])


def _basic(index):
    """An index that gives a view, even of one value."""
    index = index if isinstance(index, tuple) else (index,)
    assert all(x is None or x is ... or isinstance(x, int | slice) for x in index)
    return index if ... in index else (*index, ...)


def empty(shape, dtype):
    size = math.prod(shape) * np.dtype(dtype).itemsize
    end = (size // mmap.PAGESIZE + 2) * mmap.PAGESIZE
    room = np.frombuffer(mmap.mmap(-1, end + mmap.PAGESIZE), np.uint8)
    room[:end] = 255
    assert _protect(room.ctypes.data + end, mmap.PAGESIZE, 0) == 0
    return _allocated(room[end - size : end].view(dtype).reshape(shape))


def zeros(shape, dtype):
    (out := empty(shape, dtype)).fill(0)
    return out


def arange(*arguments, **options):
    return _compute(np.arange, *arguments, **options)


def asarray(x, blocking=False):
    if isinstance(x, ndarray):
        return x
    (out := empty(np.shape(x), (x := np.asarray(x)).dtype)).set(x)
    return out


def _as_strided(x, shape, strides):
    view = np.lib.stride_tricks.as_strided(x._values, shape, strides)
    assert byte_bounds(view)[1] <= byte_bounds(x._values)[1], "the view overruns its array"
    return ndarray(view)


lib = SimpleNamespace(stride_tricks=SimpleNamespace(as_strided=_as_strided))


def _gemm(handle, turn_a, turn_b, m, n, depth, alpha, *rest):
    """cublasGemmStridedBatchedEx, as its manual has it: matrices are stored by columns."""
    A, B, beta, C, (count, precision, _) = rest[:4], rest[4:8], rest[8], rest[9:13], rest[13:]

    def stack(address, kind, line, apart, turned, *shape):
        rows, columns = shape[::-1] if turned else shape
        assert line >= rows, "cuBLAS refuses columns that overlap"
        first = np.ctypeslib.as_array((ctypes.c_float * 1).from_address(address.value))
        steps = 4 * apart.value, 4, 4 * line
        x = np.lib.stride_tricks.as_strided(first, (count, rows, columns), steps)
        return x.swapaxes(1, 2) if turned else x

    a, b, c = stack(*A, turn_a, m, depth), stack(*B, turn_b, depth, n), stack(*C, 0, m, n)
    alpha, beta = alpha._obj.value, beta._obj.value
    events["TF32" if precision == 77 else "float32 product"] += 1
    _enqueue(lambda: np.copyto(c, alpha * (a @ b) + (beta * c if beta else 0)))


cublas = SimpleNamespace(
    cublasGemmStridedBatchedEx=_gemm,
    **{f"cublas{name}_v2": lambda *_: 0 for name in ("Create", "SetStream", "SetWorkspace")},
)


def _as_bytes(x):
    """What CuPy passes for an argument."""
    if x is None or isinstance(x, ndarray):
        assert x is None or x.flags.forc, "a kernel gets an address, and no strides"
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

            _enqueue(run)

        return launch


class Graph(list):
    def launch(self):
        _note("replay")
        for run in self:
            run()


class Event:
    def synchronize(self):
        _note("wait")


class Stream:
    ptr = 0

    def __init__(self, non_blocking):
        self.current = False

    def __enter__(self):
        self.current = True
        return self

    def __exit__(self, *error):
        self.current = False

    def record(self, event=None):
        (event := event or Event()).time = time.perf_counter()
        return event

    def wait_event(self, event):
        pass

    def begin_capture(self):
        assert self.current, "launches go to the current stream"
        _note("recording")
        state.recording = Graph()

    def end_capture(self):
        graph, state.recording = state.recording, None
        return graph


def get_default_memory_pool():
    return SimpleNamespace(free_bytes=lambda: 0)


@contextmanager
def using_allocator(allocator):
    state.allocator = allocator
    try:
        yield
    finally:
        state.allocator = None


cuda = SimpleNamespace(
    Stream=Stream,
    Event=Event,
    get_current_stream=lambda: Stream(False),
    get_elapsed_time=lambda start, end: 1000 * (end.time - start.time),
    get_allocator=lambda: None,
    MemoryPool=lambda source: SimpleNamespace(malloc=[].append),
    using_allocator=using_allocator,
    runtime=SimpleNamespace(
        memGetInfo=lambda: (state.free_bytes, 2**30),
        getDevice=lambda: 0,
        getDeviceProperties=lambda card: {"name": b"stand-in"},
    ),
)
