"""The import order that docs/architecture.md describes."""

import ast
import graphlib
from pathlib import Path

import pytest

PACKAGE = Path(__file__).parents[1] / "pcle_torch"
ROWS = [
    {"__init__", "__main__"},
    {"cli"},
    {"web", "simulate"},
    {"report"},
    {"evaluation", "live", "rating"},
    {"atlas"},
    {"pipeline"},
    {"cohort", "training"},
    {"io", "models"},
    {"mosaic", "nn"},
    {"team"},
    {"arrays", "ops", "settings"},
    {"advice", "errors", "progress", "threads", "version"},
]
ROW = {name: number for number, row in enumerate(ROWS) for name in row}
MOST_FILES = 16


def name_of(file):
    return ".".join(file.relative_to(PACKAGE).with_suffix("").parts)


MODULES = {name_of(file): file for file in PACKAGE.rglob("*.py")}


def imports(file):
    """The package's own modules that a file imports, also inside functions or only for typing."""
    for node in ast.walk(ast.parse(file.read_bytes())):
        if isinstance(node, ast.Import | ast.ImportFrom):
            assert not getattr(node, "level", 0), f"{file} has a relative import"
            prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            for alias in node.names:
                top, *parts = f"{prefix}{alias.name}".split(".")
                forms = (
                    ".".join(x) for n in (None, -1) for x in (parts[:n], [*parts[:n], "__init__"])
                )
                if top == "pcle_torch":
                    yield next(form for form in forms if form in MODULES)


GRAPH = {name: set(imports(file)) for name, file in MODULES.items()}


def test_a_package_imports_only_from_rows_below_its_own():
    edges = {(a, b) for a, targets in GRAPH.items() for b in targets}
    tops = {edge: [name.partition(".")[0] for name in edge] for edge in edges}
    assert len(edges) > 500
    assert sorted(edge for edge, (a, b) in tops.items() if a != b and ROW[b] <= ROW[a]) == []
    assert {a for a, b in tops.values() if b == "simulate"} == {"cli", "simulate"}


def test_no_files_import_each_other():
    try:
        graphlib.TopologicalSorter(GRAPH).prepare()
    except graphlib.CycleError as error:
        pytest.fail(" → ".join(error.args[1]))


def test_no_folder_is_a_drawer():
    folders = {file.parent for file in MODULES.values()}
    sizes = {folder.name: len([*folder.glob("[!_]*.py")]) for folder in folders}
    assert {name: size for name, size in sizes.items() if size > MOST_FILES} == {}


def test_the_tests_mirror_the_package():
    tests = {folder.name for folder in Path(__file__).parent.iterdir() if any(folder.glob("*.py"))}
    packages = {name.partition(".")[0] for name in MODULES if "." in name}
    assert tests - packages == {"acceptance", "pretend", "release"}
