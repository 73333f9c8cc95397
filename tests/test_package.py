"""The package as a user installs it: outside the clone, with neither nbdev nor CuPy."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from skimage.data import astronaut

from rbm_nb import ObjectLocalizer, PedestrianDetector
from rbm_nb.experiments.runs import read_record

ROOT = Path(__file__).parent.parent
ABSENT = ["nbdev", "fastcore", "execnb", "IPython", "pytest", "cupy", "cv2", "torch", "dask"]
BUILD_FILES = ["README.md", "LICENSE", "MANIFEST.in", "pyproject.toml", "settings.ini", "setup.py"]
OFFLINE = ["--quiet", "--no-deps", "--no-index", "--no-build-isolation"]

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="looks for Linux's cache folder")


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def files(package):
    paths = (p for p in package.rglob("*.*") if "__pycache__" not in p.parts)
    return {p.relative_to(package): p.read_bytes() for p in paths}


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    """A folder with the package installed in `from-wheel` and in `from-git`."""
    home, pip = tmp_path_factory.mktemp("home"), [sys.executable, "-m", "pip"]
    shutil.copytree(ROOT / "rbm_nb", home / "clone/rbm_nb", ignore=lambda *_: ["__pycache__"])
    for name in BUILD_FILES:
        shutil.copy(ROOT / name, home / "clone")
    for step in (["init"], ["add", "."], ["commit", "--no-gpg-sign", "-m", "all"]):
        run("git", "-c", "user.name=test", "-c", "user.email=", *step, cwd=home / "clone")
    run(*pip, "wheel", *OFFLINE, "--wheel-dir", home, home / "clone")
    sources = {"from-wheel": next(home.glob("*.whl")), "from-git": f"git+file://{home}/clone"}
    for folder, source in sources.items():
        run(*pip, "install", *OFFLINE, "--no-compile", "--target", home / folder, source)
    shutil.rmtree(home / "clone")
    return home


@pytest.fixture(scope="module")
def as_user(home):
    """Runs a command on the wheel's copy, beside which no cache can be written, even by root."""
    site = home / "from-wheel"
    for folder in {path.parent for path in site.rglob("*.py")}:
        (folder / "__pycache__").touch()
    for name in ABSENT:
        (site / f"{name}.py").write_text(f"raise ModuleNotFoundError('No module named {name}')")
    kept = {name: x for name, x in os.environ.items() if not re.match("RBM_NB|NUMBA_CACHE", name)}
    environment = kept | {"PYTHONPATH": str(site), "XDG_CACHE_HOME": str(home / "cache")}
    environment["NUMBA_NUM_THREADS"] = "1"  # other tests are using the other core
    return lambda *command: run(sys.executable, *command, cwd=home, env=environment)


def test_a_wheel_and_a_git_url_install_the_whole_package(home):
    assert Path("py.typed") in (whole := files(ROOT / "rbm_nb"))
    assert files(home / "from-wheel/rbm_nb") == files(home / "from-git/rbm_nb") == whole


def test_importing_leaves_the_slow_libraries_for_later(as_user, home):
    program = "import sys, rbm_nb; print(rbm_nb.__file__, *sys.modules)"
    where, *loaded = as_user("-c", program).split()
    assert Path(where).is_relative_to(home)
    assert not {"numba", "matplotlib", "pooch", "skimage", "mlxtend"} & set(loaded)


def test_the_readme_example_compiles_once_and_then_repeats_itself(as_user, home):
    (example,) = re.findall(r"```python\n(.*?)```", (ROOT / "README.md").read_text("utf-8"), re.S)
    results = []
    for _ in range(2):
        as_user("-c", f"{example}import numpy; numpy.save('features', features)")
        cached = {path: path.stat().st_mtime_ns for path in home.glob("cache/**/*.nbc")}
        results.append((cached, np.load(home / "features.npy").tobytes()))
    assert cached and results[0] == results[1]


def test_a_reinstall_never_runs_kernels_that_were_compiled_from_other_source(home, tmp_path):
    """The new release changes a helper in one file, which a kernel in an unchanged file calls."""
    shutil.copytree(home / "from-git/rbm_nb", (clone := tmp_path / "clone") / "rbm_nb")
    for name in BUILD_FILES:
        shutil.copy(ROOT / name, clone)
    program = """import numpy as np
from rbm_nb.backends.cpu.scores import softplus_row
print(softplus_row(*np.zeros((2, 1), "f")), sum(softplus_row.stats.cache_hits.values()))"""
    environment = os.environ | {"PYTHONPATH": str(tmp_path / "site")}
    environment["NUMBA_CACHE_DIR"] = str(tmp_path / "cache")

    def install():
        shutil.rmtree(clone / "build", ignore_errors=True)
        target = ["--upgrade", "--no-compile", "--target", tmp_path / "site"]
        run(sys.executable, "-m", "pip", "install", *OFFLINE, *target, clone)
        for path in tmp_path.glob("site/**/*.py"):  # as uv, conda and Nix leave an unchanged file
            os.utime(path, (1e9, 1e9))

    def result():
        printed = run(sys.executable, "-B", "-c", program, cwd=home, env=environment)
        return list(map(float, printed.split()))

    install()
    assert [*result(), *result()] == pytest.approx([np.log(2), 0, np.log(2), 1])
    helper = clone / "rbm_nb/backends/cpu/units.py"
    helper.write_text(
        helper.read_text("utf-8").replace("return series *", "return 3 * series *"), "utf-8"
    )
    install()
    assert result() == pytest.approx([np.log(4), 0])


def test_the_demo_shows_the_pmrbm_clearly_best(as_user, home):
    printed = as_user("from-wheel/bin/rbm-nb", "demo", "--quiet")
    errors = {name: x["error"] for name, x in read_record(home / "runs/demo.json")["rows"].items()}
    assert errors["pmRBM"] + 2 < errors["RBM"] < errors["pixels"] - 2
    assert f"{errors['pmRBM']:.2f}" in printed
    assert np.asarray(Image.open(home / "runs/demo.png")).std() > 20


def test_detect_and_localize_with_the_shipped_weights(as_user, home):
    Image.fromarray(photo := astronaut()[::2, ::2]).save(home / "photo.png")
    expected = {
        ("detect", "--threshold=-1"): PedestrianDetector.pretrained().detect(photo, threshold=-1),
        ("localize",): ObjectLocalizer.pretrained().predict([photo]),
    }
    for command, boxes in expected.items():
        (entry,) = json.loads(as_user("from-wheel/bin/rbm-nb", *command, "photo.png"))
        assert len(boxes) and entry["boxes"] == boxes.tolist()
