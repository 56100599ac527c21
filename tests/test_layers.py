"""Imports point one way: down the layers of docs/architecture.md."""

import ast
from pathlib import Path

import wellposed

ROOT = Path(wellposed.__file__).parent
LAYERS = [
    {"__init__", "__main__"},
    {"cli", "plots"},
    {"tables", "diagnostics"},
    {"model_file"},
    {"estimators", "inverse", "operators", "centers"},
    {"selection"},
    {"uncertainty"},
    {"fitting"},
    {"solvers"},
    {"problems"},
    {"cluster"},
    {"engines"},
    {"losses"},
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
    # `model.save` hands itself to the file format, and imports it only then.
    assert upward == {("estimators/base.py", "model_file")}
