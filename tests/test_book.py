"""Every notebook runs, and what is generated from the notebooks is up to date."""

import ast
import json
import os
import re
import runpy
import shutil
import subprocess
import sys
from graphlib import TopologicalSorter
from importlib.util import resolve_name
from pathlib import Path

import pytest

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
        for cell in cells(notebook):
            text = "".join(cell["source"]) if cell["cell_type"] == "markdown" else ""
            for target in re.findall(r"\]\((?!https?:)([\w./-]+)", text):
                assert (notebook.parent / target).exists(), f"{notebook.name} links to {target}"


def cells(notebook):
    return json.loads(notebook.read_text("utf-8"))["cells"]


def test_a_title_has_a_cell_to_itself():
    """The site drops anything else in that cell."""
    for notebook in NOTEBOOKS:
        assert re.fullmatch(r"# .+(\n\n> .+)?", "".join(cells(notebook)[0]["source"])), notebook


def imports():
    """For each module: its notebook's number, and the package's modules that it imports."""
    exports = {p: re.search(r"#\| default_exp ([\w.]+)\"", p.read_text("utf-8")) for p in NOTEBOOKS}
    numbers = {f"rbm_nb.{found[1]}": int(p.name[:3]) for p, found in exports.items() if found}
    for module, number in numbers.items():
        tree, used = ast.parse((ROOT / f"{module.replace('.', '/')}.py").read_text("utf-8")), set()
        for node in ast.walk(tree):
            if isinstance(node, ast.ImportFrom):
                name = "." * node.level + (node.module or "")
                base = resolve_name(name, module.rpartition(".")[0])
                used |= {base, *(f"{base}.{alias.name}" for alias in node.names)}
        yield module, number, used & numbers.keys()


def test_imports_point_one_way():
    starts = {100: 1, 350: 2, 400: 3, 600: 1, 615: 0, 616: 1, 655: 2, 700: 0, 900: 2, 940: 3}
    found = list(imports())
    levels = {module: starts[max(n for n in starts if n <= number)] for module, number, _ in found}
    assert len(found) == len(list(ROOT.glob("rbm_nb/**/[a-z]*.py"))) + 1  # and __init__
    assert not [(m, other) for m, _, used in found for other in used if levels[other] > levels[m]]
    TopologicalSorter({module: used for module, _, used in found}).prepare()  # raises on a cycle


@pytest.mark.parametrize("page", ["index", "020_scoreboard", "550_settings", "565_reference"])
def test_pages_that_only_gather_facts_show_the_current_ones(page, monkeypatch):
    monkeypatch.chdir(ROOT / "nbs")
    names, shown, stored = {}, [], []
    monkeypatch.setattr("IPython.display.Markdown", shown.append)
    for cell in cells(Path(f"{page}.ipynb")):
        source = "".join(cell["source"])
        if source.startswith("#| echo: false" if page == "index" else ("#| echo", "#| hide")):
            exec(source, names)
            data = [output["data"] for output in cell["outputs"]]
            stored += ["".join(x["text/markdown"]) for x in data if "text/markdown" in x]
    assert shown and stored == shown, f"run nbs/{page}.ipynb, and save it"
