"""Every notebook runs, and what is generated from the notebooks is up to date."""

import json
import os
import re
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parent.parent
NOTEBOOKS = sorted((ROOT / "nbs").glob("*.ipynb"))


def nbdev(command, *arguments, folder=ROOT):
    environment = {name: value for name, value in os.environ.items() if name != "RBM_NB_DATA"}
    program = Path(sys.executable).with_name(f"nbdev-{command}")
    done = subprocess.run(
        [program, *arguments], cwd=folder, env=environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def test_every_notebook_runs(monkeypatch):
    for name in ("NUMBA_NUM_THREADS", "OPENBLAS_NUM_THREADS"):  # a notebook to a core is quickest
        monkeypatch.setenv(name, "1")
    assert "Success" in nbdev("test", "--n-workers", "2")


def test_the_package_is_the_export_of_the_notebooks(tmp_path):
    shutil.copytree(ROOT / "nbs", tmp_path / "nbs")
    shutil.copy(ROOT / "pyproject.toml", tmp_path)
    nbdev("export", folder=tmp_path)

    def modules(root):
        return {str(p.relative_to(root)): p.read_text("utf-8") for p in root.glob("rbm_nb/**/*.py")}

    assert modules(ROOT) == modules(tmp_path), "run `make export`"


def test_the_readme_is_made_from_the_index_notebook():
    text = runpy.run_path(str(ROOT / "tools/readme.py"))["render"]()
    assert (ROOT / "README.md").read_text("utf-8") == text, "run `make readme`"


def test_links_between_pages_lead_somewhere():
    for notebook in NOTEBOOKS:
        for cell in json.loads(notebook.read_text("utf-8"))["cells"]:
            text = "".join(cell["source"]) if cell["cell_type"] == "markdown" else ""
            for target in re.findall(r"\]\((?!https?:)([\w./-]+)", text):
                assert (notebook.parent / target).exists(), f"{notebook.name} links to {target}"
