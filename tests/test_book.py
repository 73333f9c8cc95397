"""Every notebook runs, and what is generated from the notebooks is up to date."""

import ast
import json
import os
import re
import runpy
import shutil
import subprocess
import sys
from collections import Counter
from graphlib import TopologicalSorter
from importlib.util import resolve_name
from pathlib import Path

import pytest

from rbm_nb.backends.plain import OPERATIONS
from rbm_nb.data.variations import turn_digits

ROOT = Path(__file__).parent.parent
NOTEBOOKS = sorted(p for p in ROOT.glob("nbs/**/*.ipynb") if ".ipynb_checkpoints" not in p.parts)
MODULES = {
    ".".join(path.relative_to(ROOT).with_suffix("").parts): ast.parse(path.read_text("utf-8"))
    for path in ROOT.glob("rbm_nb/**/*.py")
    if path.name != "_modidx.py" and path.stat().st_size
}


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
    printed = nbdev("test", "--n-workers", "2", "--do-print")
    assert "Success" in printed
    ran = {Path(path).resolve() for path in re.findall(r"Completed (.+\.ipynb)", printed)}
    assert ran == {path.resolve() for path in NOTEBOOKS}


def test_every_notebook_is_in_the_sidebar_once():
    patterns = re.findall(
        r'(?:auto|contents): "(.+?)"', (ROOT / "nbs/_quarto.yml").read_text("utf-8")
    )
    listed = [
        path for pattern in [*patterns, "index.ipynb"] for path in ROOT.glob(f"nbs/{pattern}")
    ]
    assert sorted(listed) == NOTEBOOKS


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


def sources(kind):
    for notebook in NOTEBOOKS:
        for cell in cells(notebook):
            if kind in (None, cell["cell_type"]):
                yield notebook.name, "".join(cell["source"])


def test_no_cell_has_much_over_sixty_lines_besides_docstrings():
    for name, source in sources("code"):
        definitions = (x for x in ast.walk(ast.parse(source)) if isinstance(x, DEFINITION))
        docstrings = [x.body[0] for x in definitions if ast.get_docstring(x)]
        lines = len(source.splitlines()) - sum(x.end_lineno - x.lineno + 1 for x in docstrings)
        assert lines <= 63, name


def test_the_book_keeps_to_the_fields_words():
    coined = r"slopes?|rectifiers?|thin|judged?|seam|harmony|tilt|lively|push\w*|climb\w*|slides?"
    found = [
        (name, word)
        for name, text in sources(None)
        for word in re.findall(rf"(?i)(?<![a-z])(?:{coined})(?![a-z])", text)
    ]
    assert not found


DEFINITION = ast.FunctionDef | ast.ClassDef


def test_no_two_things_share_a_name():
    """Apart from a kernel, which is named after the plain function that it stands in for."""
    names = Counter(
        (x.name, ".backends.c" in module)
        for module, tree in MODULES.items()
        for x in tree.body
        if isinstance(x, DEFINITION) and not x.name.startswith("_")
    )
    assert max(names.values()) == 1, names.most_common(5)
    twins = {name for name, is_kernel in names if is_kernel and (name, False) in names}
    assert twins <= {*OPERATIONS, turn_digits.__name__, "sigmoid"}


def imports(module):
    """The package's modules that this one imports."""
    used = set()
    for node in ast.walk(MODULES[module]):
        if isinstance(node, ast.ImportFrom):
            base = resolve_name("." * node.level + (node.module or ""), module.rpartition(".")[0])
            for name in (f"{base}.{alias.name}" for alias in node.names):
                used.add(next((x for x in (name, base, f"{base}.__init__") if x in MODULES), None))
    return used - {None}


LEVELS = [
    "backends",
    "core",
    "rbm conv_rbm pmrbm stack",
    "detector localizer data boxes box_report plots",
    "experiments benchmarks cli __init__",
]


def level(module):
    return next(i for i, names in enumerate(LEVELS) if module.split(".")[1] in names.split())


def test_imports_point_one_way():
    used = {module: imports(module) for module in MODULES}
    pairs = [(module, other) for module in used for other in used[module]]
    assert len(pairs) > 3 * len(MODULES)
    assert not [pair for pair in pairs if level(pair[1]) > level(pair[0])]
    assert not [pair for pair in pairs if level(pair[0]) and ".backends.c" in pair[1]]
    TopologicalSorter(used).prepare()  # raises on a cycle


def test_nothing_above_the_core_reaches_into_another_model():
    for module in (module for module in MODULES if level(module) > 1):
        for x in ast.walk(MODULES[module]):
            if isinstance(x, ast.Attribute) and re.fullmatch(
                r"_(?!replace|make|asdict)[a-z]\w*", x.attr
            ):
                assert re.fullmatch(r"self|super\(\)|[A-Z]\w+", ast.unparse(x.value)), (
                    module,
                    x.attr,
                )


@pytest.mark.parametrize(
    "page",
    [
        "index",
        "03_scoreboard",
        "experiments/75_kernels",
        "reference/10_settings",
        "reference/30_reference",
    ],
)
def test_pages_that_only_gather_facts_show_the_current_ones(page, monkeypatch):
    monkeypatch.chdir((path := ROOT / f"nbs/{page}.ipynb").parent)
    names, shown, stored = {}, [], []
    monkeypatch.setattr("IPython.display.Markdown", shown.append)
    for cell in cells(path):
        source = "".join(cell["source"])
        if source.startswith("#| echo: false" if page == "index" else ("#| echo", "#| hide")):
            exec(source, names)
            data = [output["data"] for output in cell["outputs"]]
            stored += ["".join(x["text/markdown"]) for x in data if "text/markdown" in x]
    assert shown and stored == shown, f"run nbs/{page}.ipynb, and save it"
