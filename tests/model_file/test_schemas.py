"""The schemas cover the classes, and let them change."""

import dataclasses
import inspect
from enum import Enum
from importlib import import_module
from pathlib import Path

import numpy as np
import pytest

from wellposed import load, solvers
from wellposed.model_file.schemas import SCHEMAS, Schema, name_of

OLD_FILE = Path(__file__).parent / "version_1" / "regressor.wp"


@pytest.mark.parametrize("name", SCHEMAS)
def test_a_schema_names_every_argument_of_its_class(name):
    schema = SCHEMAS[name]
    arguments = [] if isinstance(schema.kind, type(Enum)) else inspect.signature(schema.kind).parameters
    assert sorted(schema.attributes.values()) == sorted(arguments)
    assert inspect.isfunction(schema.kind) or name_of(schema.kind) == name


def test_every_public_parameter_class_has_a_schema():
    modules = [import_module(f"wellposed.{name}") for name in ("kernels", "solvers", "centers")]
    public = [getattr(module, name) for module in modules for name in module.__all__]
    concrete = [kind for kind in public if dataclasses.is_dataclass(kind) and not inspect.isabstract(kind)]
    assert [kind.__name__ for kind in concrete if not name_of(kind)] == ["Custom"]


class History:
    """A `Path` with another name, a renamed field, one made of two, a new one, and one fewer."""

    def __init__(self, axis, values, errors, note="none"):
        self.axis, self.values, self.errors, self.note = axis, values, errors, note


def test_a_class_changes_and_old_files_still_open(monkeypatch, tmp_path):
    def join_errors(old):
        errors = [old["training_error"], old["validation_error"]]
        return {"parameter": old["parameter"], "values": old["values"], "errors": errors}

    before = load(OLD_FILE).result_.path
    schema = Schema("solvers.History", "parameter:axis values errors note", upgrades={1: join_errors})
    monkeypatch.setattr(solvers, "History", History, raising=False)
    monkeypatch.setitem(SCHEMAS, "result.path", schema)
    load(OLD_FILE).save(tmp_path / "new.wp")
    for file in (OLD_FILE, tmp_path / "new.wp"):
        after = load(file).result_.path
        assert (after.axis, after.note) == (before.parameter, "none")
        np.testing.assert_array_equal(after.errors[1], before.validation_error)
