"""What each command does with its flags."""

import os
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from types import SimpleNamespace as Flags

from wellposed.cli import summary
from wellposed.cli.estimator import task_for
from wellposed.cli.output import Predictions, check_format, write_predictions
from wellposed.cli.report import write_report
from wellposed.cli.scores import Evaluation
from wellposed.cli.target import Target, read_target
from wellposed.cli.terminal import show, tell
from wellposed.cli.training import train
from wellposed.memory import available_memory, parse_size
from wellposed.model_file import load
from wellposed.solvers.progress import stage
from wellposed.tables.model import TableModel
from wellposed.tables.names import column_names, counted, key, listing, possible_names
from wellposed.tables.readers import Data, read
from wellposed.tables.table import Table
from wellposed.tables.workspace import InputError, Workspace

# Of --max-memory: this share each for the table, and for the arrays made from it. The estimator has the rest.
_TABLE_SHARE = 0.25


def fit(flags: Flags) -> None:
    _check_outputs([flags.output, flags.report], inputs=[flags.data, *(flags.target or [])])
    if flags.report and flags.holdout == 0:
        raise ValueError("--report needs held-out rows, so --holdout cannot be 0")
    with _workspace(flags) as workspace, stage("Reading", verbose=False if flags.quiet else None):
        needs_text = flags.categorical or flags.dates or task_for(flags) == "classification"
        numeric: list[str] | None = [] if needs_text else None
        data = read(flags.data, workspace, possible_names(flags.target), numeric=numeric, training=True)
        with stage("Reading", 0.85 if flags.report else 1.0):
            model, held_out = train(data, flags, _resources(flags))
        model.save(flags.output)
        if flags.report and held_out:
            with stage("Writing the report"):
                write_report(flags.report, held_out)
    facts = summary.model_facts(model)
    show([*summary.model_lines(facts), ("Saved", flags.output)], facts, flags.json)


def predict(flags: Flags) -> None:
    if flags.output != "-":
        _check_outputs([flags.output], inputs=[flags.model, flags.data])
    check_format(flags.output)
    model = _open_model(flags)
    if flags.probabilities and model.task == "regression":
        raise ValueError(f"{flags.model} is a regression model, so it has --std but no --probabilities")
    if flags.std and model.task == "classification":
        raise ValueError(f"{flags.model} is a classifier, so it has --probabilities but no --std")
    with _workspace(flags) as workspace:
        numeric = [] if flags.keep else _numeric_names(model)
        data = read(flags.data, workspace, list(model.kinds), numeric=numeric)
        kept = []
        if flags.keep:
            if not isinstance(data, Table):
                raise InputError(f"{data.name} has no named columns to --keep")
            kept = [data.find(name) for name in column_names(flags.keep, data.has)]
        predictions = Predictions(model, model.features(data), flags.probabilities, flags.std, flags.interval)
        write_predictions(flags.output, predictions, data, kept)


def evaluate(flags: Flags) -> None:
    _check_outputs([flags.report], inputs=[flags.model, flags.data])
    model = _open_model(flags)
    with _workspace(flags) as workspace:
        wanted = [*model.kinds, *(possible_names(flags.target) or model.targets)]
        data = read(flags.data, workspace, wanted, numeric=_numeric_names(model))
        target = _target_for(model, data, flags.target or [])
        model.targets = target.names
        X = model.features(data, target.rows, target.names)
        evaluation = Evaluation.of(model, data, target, X, f"of {Path(data.name).name}")
        evaluation.coverage = flags.interval
        if unseen := evaluation.unseen_labels:
            workspace.tell(f"{data.name}: the model was fitted with no class {listing(unseen)}.")
        if flags.report:
            write_report(flags.report, evaluation)
    facts = evaluation.scores() | {"rows_without_target": data.n_rows - len(target.rows)}
    show(summary.score_lines("Tested", facts), facts, flags.json)


def info(flags: Flags) -> None:
    facts = summary.model_facts(_load(flags.model))
    show(summary.model_lines(facts), facts, flags.json)


def _target_for(model: TableModel, data: Data, given: list[str]) -> Target:
    names = given
    if isinstance(data, Table):
        names = column_names(given, data.has)
        # The model's own targets are compared in the model's order.
        if not names or (len(names) > 1 and set(map(key, names)) == set(map(key, model.targets))):
            names = model.targets
    target = read_target(data, names, model.task, model.classes)
    if model.task == "regression" and len(target.names) != model.n_outputs:
        predicted = counted(model.n_outputs, "target")
        raise InputError(f"{data.name}: the model predicts {predicted}, not {len(target.names)}")
    return target


def _load(path: str) -> TableModel:
    model = load(path)
    if not hasattr(model, "loss_"):
        raise ValueError(f"{path} holds a {type(model).__name__}, not a regressor or a classifier")
    return model if isinstance(model, TableModel) else TableModel(model)


def _numeric_names(model: TableModel) -> list[str]:
    return [name for name, kind in model.kinds.items() if kind == "number"]


def _open_model(flags: Flags) -> TableModel:
    model = _load(flags.model)
    if flags.interval is not None and model.task == "classification":
        raise ValueError(f"{flags.model} is a classifier, so it has no --interval")
    if not (flags.interval is None or 0 < flags.interval < 1):
        raise ValueError(f"--interval is a share between 0 and 1, such as 0.95, not {flags.interval:g}")
    model.estimator.set_params(**_resources(flags))
    return model


def _resources(flags: Flags) -> dict[str, object]:
    memory = flags.max_memory and int(parse_size(flags.max_memory) * (1 - 2 * _TABLE_SHARE))
    return {"device": flags.device, "n_jobs": flags.jobs, "max_memory": memory}


def _workspace(flags: Flags) -> Workspace:
    memory = parse_size(flags.max_memory) if flags.max_memory else available_memory()
    workspace = Workspace(
        int(memory * _TABLE_SHARE), flags.jobs, flags.decimal, flags.date_order, flags.sheet
    )
    if not flags.quiet:
        workspace.tell = cache(tell)  # A column that is read twice is remarked on once.
    return workspace


def _check_outputs(outputs: Sequence[str | None], inputs: Sequence[str]) -> None:
    """Refuse, before any long work, an output that cannot be written or would replace an input."""
    taken = set(map(os.path.realpath, inputs))
    for name in outputs:
        if name is None:
            continue
        if name == "-":
            raise ValueError("only predictions can go to standard output; give the name of a file")
        path = Path(os.path.realpath(name))
        if str(path) in taken:
            raise ValueError(
                f"{name}: this command already uses the file; choose another name for the output"
            )
        if path.is_dir():
            raise ValueError(f"{name}: this is a folder; give the name of a file")
        if not (path.parent.is_dir() and os.access(path.parent, os.W_OK)):
            raise ValueError(f"{name}: the folder {path.parent} does not exist or cannot be written to")
        taken.add(str(path))
