"""Everything that needs a GPU: the device tests, compute-sanitizer, and the benchmark.

Run `python tools/gpu.py` in a clone. It installs nothing, and writes `runs/speed-gpu.json`.
"""

import subprocess
import sys
from pathlib import Path

FILES = [f"tests/test_{name}.py" for name in ("backend", "convolution", "devices", "units")]
COMMAND = "from rbm_nb.cli import main; raise SystemExit(main())"
PYTEST = [sys.executable, "-m", "pytest", "--gpu", "-q", *FILES]


def sanitizer(tool: str) -> list[str]:
    """Without CuPy's pool, each array is an allocation of its own, and an overrun shows."""
    start = "import cupy, pytest; cupy.cuda.set_allocator(None); raise SystemExit(pytest.main())"
    command = ["compute-sanitizer", "--tool", tool, "--error-exitcode", "1", sys.executable]
    return [*command, "-c", start, *PYTEST[3:], "-k", "cuda or both_devices"]


STAGES = {
    "tests": PYTEST,
    "benchmark": [sys.executable, "-c", COMMAND, "bench", "--device", "cuda"],
    "memcheck": sanitizer("memcheck"),
    "racecheck": sanitizer("racecheck"),
}


def passes(command: list[str]) -> bool:
    try:
        return subprocess.run(command, cwd=Path(__file__).parent.parent).returncode == 0
    except FileNotFoundError:
        print(f"{command[0]} is not on PATH. It comes with the CUDA toolkit.", flush=True)
        return False


if __name__ == "__main__":
    names = sys.argv[1:] or list(STAGES)
    if not set(names) <= set(STAGES):
        sys.exit(f"The stages are {', '.join(STAGES)}.")
    failed = [name for name in names if not passes(STAGES[name])]
    sys.exit(f"Failed: {', '.join(failed)}." if failed else 0)
