"""Facts about a model and its scores: as JSON for scripts, and as lines for people."""

import dataclasses
from collections import defaultdict
from typing import Any

import numpy as np

from wellposed.tables.encoding import TableEncoding
from wellposed.tables.model import TableModel
from wellposed.tables.names import counted, listing

Facts = dict[str, Any]
Lines = list[tuple[str, str]]

METRICS = {
    "rmse": "RMSE",
    "mae": "MAE",
    "r2": "R²",
    "accuracy": "Accuracy",
    "log_loss": "Log loss",
    "auc": "AUC",
}


def model_facts(model: TableModel) -> Facts:
    estimator, encoding = model.estimator, model.encoding
    facts: Facts = {
        "task": model.task,
        "targets": model.targets,
        **model.training,
        "features": encoding.width,
    }
    if model.task == "classification":
        facts["classes"] = [c if isinstance(c, int | float) else str(c) for c in estimator.classes_.tolist()]
    if isinstance(encoding, TableEncoding):
        facts["columns"] = {column.name: column.describe() for column in encoding.columns}
        facts["left_out"] = encoding.left_out
    kernel = {
        name: value for name, value in dataclasses.asdict(estimator.kernel_).items() if value is not None
    }
    return facts | {
        "kernel": {"name": type(estimator.kernel_).__name__} | {k: _brief(v) for k, v in kernel.items()},
        "penalty": np.asarray(estimator.penalty_).tolist(),
        "centers": int(estimator.centers_.shape[0]),
        "iterations": int(np.max(estimator.n_iter_)),
    }


def _brief(value: Any) -> float | str:
    if np.size(value) == 1:
        return np.asarray(value).item()
    return "per feature" if np.ndim(value) == 1 else " x ".join(map(str, np.shape(value)))


def model_lines(facts: Facts) -> Lines:
    task = f"{facts['task']} of {listing(facts['targets'])}" if facts["targets"] else facts["task"]
    if "classes" in facts:
        task += f", {len(facts['classes'])} classes: {listing(facts['classes'], 6)}"
    lines = [("Task", task)]
    if "rows" in facts:
        dropped = f"; {count:,} had no target" if (count := facts["rows_without_target"]) else ""
        lines.append(("Fitted", f"{counted(facts['rows'], 'row')} in {facts['seconds']:.1f} s{dropped}"))
    by_kind = defaultdict(list)
    for name, kind in facts.get("columns", {}).items():
        by_kind[kind].append(name)
    for kind, label in (("number", "Numbers"), ("date", "Dates"), ("category", "Categories")):
        if by_kind[kind]:
            lines.append((label, listing(by_kind[kind])))
    if "columns" not in facts:
        lines.append(("Features", f"{facts['features']:,}"))
    if facts.get("left_out"):
        lines.append(("Left out", ", ".join(f"{name!r} ({why})" for name, why in facts["left_out"].items())))
    name, *settings = facts["kernel"].items()
    details = [f"{key.replace('_', ' ')} {v if isinstance(v, str) else number(v)}" for key, v in settings]
    lines.append(("Kernel", ", ".join([name[1], *details])))
    penalties = " to ".join(dict.fromkeys(f"{extreme(facts['penalty']):.2g}" for extreme in (np.min, np.max)))
    lines.append(("Model", f"penalty {penalties}, {counted(facts['centers'], 'centre')}"))
    return lines + (score_lines("Held out", facts["held_out"]) if facts.get("held_out") else [])


def score_lines(label: str, scores: Facts) -> Lines:
    lines = [(label, counted(scores["rows"], "row"))]
    for target, own in scores.get("targets", {"": scores}).items():
        for name, value, baseline in metrics(own):
            lines.append(
                (f"  {name}", "  ".join(filter(None, [value, baseline and f"({baseline})", target])))
            )
    return lines


def metrics(scores: Facts) -> list[tuple[str, str, str]]:
    """Each metric's name, value and baseline, in words."""
    trivial = {"accuracy": "the commonest class", "log_loss": "class frequencies"}

    def text(key: str) -> str:
        return f"{scores[key]:.1%}" if key.endswith("accuracy") else number(scores[key])

    def baseline(key: str) -> str:
        has_one = f"baseline_{key}" in scores
        return f"{text(f'baseline_{key}')} with {trivial.get(key, 'the mean')} alone" if has_one else ""

    return [(name, text(key), baseline(key)) for key, name in METRICS.items() if scores.get(key) is not None]


def number(value: float) -> str:
    return f"{value:,.0f}" if 1e3 <= abs(value) < 1e12 else f"{value:.4g}"
