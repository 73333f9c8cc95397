"""Everything that needs a GPU: the device tests, the benchmark and compute-sanitizer.

Run `python tools/gpu.py` in a clone. It installs nothing. Each stage writes its log or record to
the folder `--out` as it goes, so a run that is cut short keeps what it has done.
"""

import argparse
import os
import subprocess
import sys
from collections.abc import Callable
from functools import partial
from importlib.util import find_spec
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
PYTEST = ["--gpu", "-v", "--tb=short", "-p", "no:cacheprovider"]
FILES = [f"tests/test_{x}.py" for x in ("backend", "convolution", "devices", "routes", "units")]
# Without CuPy's pool, each array is an allocation of its own, and an overrun shows.
UNPOOLED = "import cupy, pytest; cupy.cuda.set_allocator(None); raise SystemExit(pytest.main())"


def passes(command: list[str], log: Path) -> bool:
    with log.open("w") as file:
        try:
            done = subprocess.run(command, cwd=ROOT, stdout=file, stderr=subprocess.STDOUT)
        except FileNotFoundError:
            print(f"{command[0]} is not on PATH. It comes with the CUDA toolkit.")
            return False
    print(*log.read_text().splitlines()[-20 if done.returncode else -2 :], sep="\n")
    return done.returncode == 0


def tests(out: Path) -> bool:
    workers = ["-n", "auto", "--maxprocesses", "8"] if find_spec("xdist") else []
    return passes([sys.executable, "-m", "pytest", *PYTEST, *workers, *FILES], out / "tests.log")


def sanitize(tool: str, out: Path) -> bool:
    """Only our own kernels are checked. CuPy probes the driver with calls that may fail."""
    options = ["--tool", tool, "--report-api-errors", "no", "--error-exitcode", "1"]
    libraries = ["--kernel-name-exclude", "regex=gemm|cutlass|cublas|nvjet|splitK"]
    cases = [*PYTEST, *FILES, "-k", "cuda or every_route or odd_shapes"]
    command = ["compute-sanitizer", *options, *libraries, sys.executable, "-c", UNPOOLED, *cases]
    return passes(command, out / f"{tool}.log")


def benchmark(out: Path, large: bool = True) -> bool:
    """The GPU must pass its trial before anything is timed."""
    from rbm_nb.backends.devices import gpu_trouble
    from rbm_nb.benchmarks.gpu import gpu_records, gpu_report
    from rbm_nb.experiments.runs import Run

    if trouble := gpu_trouble():
        print(f"No GPU can be used: {trouble}")
        return False
    run = Run("speed-gpu" if large else "speed-gpu-quick", out)
    for record in gpu_records(large):
        run.finish(**record)
    print(gpu_report(record))
    return True


STAGES: dict[str, Callable[[Path], bool]] = {
    "quick": partial(benchmark, large=False),
    "benchmark": benchmark,
    "tests": tests,
    "memcheck": partial(sanitize, "memcheck"),
    "racecheck": partial(sanitize, "racecheck"),
}


def main() -> str | None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("stages", nargs="*", help=f"of {', '.join(STAGES)}; by default, all")
    parser.add_argument("--out", type=Path, default=Path("runs"))
    options = parser.parse_args()
    if not set(names := options.stages or list(STAGES)) <= set(STAGES):
        parser.error(f"the stages are {', '.join(STAGES)}")
    options.out.mkdir(parents=True, exist_ok=True)
    sys.path.insert(0, str(ROOT))
    os.environ["PYTHONUNBUFFERED"] = "1"
    failed = []
    for name in names:
        passed = STAGES[name](options.out)
        print(f"{name}: {'passed' if passed else 'FAILED'}\n", flush=True)
        failed += [] if passed else [name]
    return f"Failed: {', '.join(failed)}." if failed else None


if __name__ == "__main__":
    sys.exit(main())
