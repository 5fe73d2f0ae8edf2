"""A subpackage imports only from rows below its own. The rows are the numbers of the folders in nbs/."""

import ast
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[1]
ROWS = {folder.name[2:]: int(folder.name[0]) for folder in (ROOT / "nbs").glob("[0-9]_*/")}


def imported_subpackages(path):
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.ImportFrom) and node.level == 2:
            yield (node.module or "the package itself").split(".")[0]
        elif isinstance(node, ast.Import | ast.ImportFrom):
            names = [node.module or ""] if isinstance(node, ast.ImportFrom) else [alias.name for alias in node.names]
            yield from (f"{name}.the package itself".split(".")[1] for name in names if name.startswith("hybnb"))


def test_imports_run_down_the_rows():
    imports = {
        (path.parent.name, other) for path in (ROOT / "hybnb").glob("*/*.py") for other in imported_subpackages(path)
    }
    assert ("crosshyb", "selection") in imports
    assert [(own, other) for own, other in imports if own != other and ROWS.get(other, 99) >= ROWS[own]] == []


def test_each_notebook_exports_the_module_that_it_is_named_for():
    for path in (ROOT / "nbs").glob("[0-9]_*/*.ipynb"):
        assert f"default_exp {path.parent.name[2:]}.{path.stem[3:]}" in path.read_text(encoding="utf-8")


def test_the_command_line_starts_without_the_heavy_libraries():
    code = "import sys, hybnb.reporting.cli; print(*{'numba', 'sklearn', 'pandas'} & set(sys.modules))"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout == "\n"
