"""Imports point one way: down the layers of docs/architecture.md."""

import ast
import graphlib
from pathlib import Path

import wellposed

ROOT = Path(wellposed.__file__).parent
LAYERS = [
    {"__init__", "__main__"},
    {"cli", "plots"},
    {"tables", "diagnostics", "functionals", "nn"},
    {"estimators", "inverse", "operators", "centers"},
    {"model_file", "priors"},
    {"encoding", "selection"},
    {"uncertainty"},
    {"fitting"},
    {"solvers"},
    {"problems"},
    {"cluster"},
    {"engines"},
    {"losses", "outputs"},
    {"kernels"},
    {"data"},
    {"alerts", "atomic", "forks", "memory", "parameters"},
]
DEPTH = {name: depth for depth, layer in enumerate(LAYERS) for name in layer}


def imported_packages(file):
    for node in ast.walk(ast.parse(file.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import | ast.ImportFrom):
            prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            names = [(prefix + alias.name).split(".") for alias in node.names]
            yield from (name[1] for name in names if name[0] == "wellposed" and name[1:] and name[1] in DEPTH)


def test_imports_point_down():
    upward = set()
    for file in ROOT.rglob("*.py"):
        own = file.relative_to(ROOT).parts[0].removesuffix(".py")
        wrong = {other for other in imported_packages(file) if other != own and DEPTH[other] <= DEPTH[own]}
        upward |= {(file.relative_to(ROOT).as_posix(), other) for other in wrong}
    assert not upward


def test_no_modules_import_each_other_in_a_circle():
    names = {
        file: ".".join(file.relative_to(ROOT.parent).with_suffix("").parts) for file in ROOT.rglob("*.py")
    }
    modules = {name.removesuffix(".__init__"): file for file, name in names.items()}
    imports = {module: set() for module in modules}
    for module, file in modules.items():
        for node in ast.walk(ast.parse(file.read_text(encoding="utf-8"))):
            for alias in node.names if isinstance(node, ast.ImportFrom) else []:
                submodule = f"{node.module}.{alias.name}"
                imports[module].add(submodule if submodule in modules else node.module)
    order = list(
        graphlib.TopologicalSorter(imports).static_order()
    )  # It raises an error that names a circle.
    assert order.index("wellposed.fitting") < order.index("wellposed.selection.planning")
