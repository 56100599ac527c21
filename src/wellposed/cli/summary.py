"""Facts about a model and its scores: as JSON for scripts, and as lines for people."""

from typing import Any

import numpy as np

from wellposed.kernels.base import Composite, Constant, Sum
from wellposed.tables.model import TableModel
from wellposed.tables.names import counted, listing, with_reasons

Facts = dict[str, Any]
Lines = list[tuple[str, str]]

METRICS = {
    "rmse": "RMSE",
    "mae": "MAE",
    "r2": "R²",
    "coverage": "Coverage",
    "accuracy": "Accuracy",
    "log_loss": "Log loss",
    "auc": "AUC",
}


def model_facts(model: TableModel) -> Facts:
    estimator = model.estimator
    facts: Facts = {
        "task": model.task,
        "targets": model.targets,
        **model.training,
        "features": estimator.encoder_.width if estimator.encoder_ else estimator.n_features_in_,
    }
    if model.task == "classification":
        facts["classes"] = [c if isinstance(c, int | float) else str(c) for c in estimator.classes_.tolist()]
    if model.kinds:
        facts |= {"columns": model.kinds, "left_out": model.left_out}
    return facts | {
        "kernel": {"name": type(estimator.kernel_).__name__, **_settings(estimator.kernel_, "feature")},
        "loss": {"name": type(estimator.loss_).__name__, **_settings(estimator.loss_, "target")},
        "penalty": np.asarray(estimator.penalty_).tolist(),
        "centers": int(estimator.centers_.shape[0]),
        "iterations": int(np.max(estimator.n_iter_)),
    }


def _settings(part: Any, each: str) -> Facts:
    """A kernel's or a loss's parameters, some with a value for `each`. A composite has its formula."""
    if isinstance(part, Composite):
        return {"of": _formula(part)}
    return {name: _brief(value, each) for name, value in part.get_params().items() if value is not None}


def _formula(kernel: Any) -> str:
    if not isinstance(kernel, Composite):
        return type(kernel).__name__
    parts = [part for part in kernel.kernels if not isinstance(part, Constant)]
    if isinstance(kernel, Sum):
        return " + ".join(map(_formula, parts))
    return " × ".join(f"({_formula(part)})" if isinstance(part, Sum) else _formula(part) for part in parts)


def _brief(value: Any, each: str) -> float | str:
    if np.size(value) == 1:
        return np.asarray(value).item()
    return f"per {each}" if np.ndim(value) == 1 else " x ".join(map(str, np.shape(value)))


def model_lines(facts: Facts) -> Lines:
    task = f"{facts['task']} of {listing(facts['targets'])}" if facts["targets"] else facts["task"]
    if "classes" in facts:
        task += f", {len(facts['classes'])} classes: {listing(facts['classes'], 6)}"
    lines = [("Task", task)]
    if "rows" in facts:
        dropped = f"; {count:,} had no target" if (count := facts["rows_without_target"]) else ""
        lines.append(("Fitted", f"{counted(facts['rows'], 'row')} in {facts['seconds']:.1f} s{dropped}"))
    penalties = " to ".join(dict.fromkeys(f"{extreme(facts['penalty']):.2g}" for extreme in (np.min, np.max)))
    lines += _column_lines(facts)
    lines.append(("Kernel", facts["kernel"].get("of") or _part_text(**facts["kernel"])))
    if facts["loss"]["name"] != "Squared":
        lines.append(("Loss", _part_text(**facts["loss"])))
    lines.append(("Model", f"penalty {penalties}, {counted(facts['centers'], 'centre')}"))
    return lines + (score_lines("Held out", facts["held_out"]) if facts.get("held_out") else [])


def _column_lines(facts: Facts) -> Lines:
    if "columns" not in facts:
        return [("Features", f"{facts['features']:,}")]
    lines = []
    for wanted, label in (("number", "Numbers"), ("date", "Dates"), ("category", "Categories")):
        if names := [name for name, kind in facts["columns"].items() if kind == wanted]:
            lines.append((label, listing(names)))
    if facts["left_out"]:
        lines.append(("Left out", with_reasons(facts["left_out"])))
    return lines


def _part_text(name: str, **settings: float | str) -> str:
    shown = {key: value if isinstance(value, str) else number(value) for key, value in settings.items()}
    return ", ".join([name, *(f"{key.replace('_', ' ')} {text}" for key, text in shown.items())])


def score_lines(label: str, scores: Facts) -> Lines:
    lines = [(label, counted(scores["rows"], "row"))]
    for target, own in by_target(scores).items():
        for name, value, baseline in metrics(own):
            parts = [value, f"({baseline})" if baseline else "", target]
            lines.append((f"  {name}", "  ".join(filter(None, parts))))
    return lines


def by_target(scores: Facts) -> dict[str, Facts]:
    """A lone target's scores go under the empty name."""
    return {name: scores | own for name, own in scores.get("targets", {"": {}}).items()}


def metrics(scores: Facts) -> list[tuple[str, str, str]]:
    """Each metric's name, value and baseline, in words."""
    names = {"loss": scores.get("loss_name", "")} | METRICS
    trivial = {"loss": "best constant", "accuracy": "majority class", "log_loss": "class frequencies"}
    whose = "the training" if scores.get("baseline") == "training" else "these rows' own"

    def text(key: str) -> str:
        return f"{scores[key]:.1%}" if key.endswith(("accuracy", "coverage")) else number(scores[key])

    def baseline(key: str) -> str:
        if key == "coverage":
            return f"of {100 * scores['interval']:g}% intervals, whose mean width is {text('width')}"
        has_one = f"baseline_{key}" in scores
        return f"{text(f'baseline_{key}')} with {whose} {trivial.get(key, 'mean')} alone" if has_one else ""

    return [(name, text(key), baseline(key)) for key, name in names.items() if scores.get(key) is not None]


def number(value: float) -> str:
    return f"{value:,.0f}" if 1e3 <= abs(value) < 1e12 else f"{value:.4g}"
