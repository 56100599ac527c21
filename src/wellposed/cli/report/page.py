"""The report's layout."""

from html import escape
from importlib.resources import files
from string import Template
from typing import Any

import numpy as np

from wellposed.atomic import replacing
from wellposed.cli import summary
from wellposed.cli.report import figures, tables
from wellposed.cli.report.effects import effects
from wellposed.cli.scores import Evaluation
from wellposed.kernels import Precomputed
from wellposed.tables.names import counted
from wellposed.tables.table import Table

_MOST_TARGETS, _TOP_COLUMNS = 8, 6
_LEAST_IMPORTANCE = 0.005
_MOST_INTERVALS = 5_000


def write_report(path: str, evaluation: Evaluation) -> None:
    model, shares = evaluation.model, _importances(evaluation)
    numbers = {name: number for number, name in enumerate(shares)}
    ranked = sorted(shares, key=lambda name: -shares[name])[:_TOP_COLUMNS]
    top = {name: numbers[name] for name in ranked if shares[name] >= _LEAST_IMPORTANCE}
    facts = summary.model_facts(model) | {"held_out": None}
    about = "".join(
        f"<dt>{escape(term)}</dt><dd>{escape(text)}</dd>" for term, text in summary.model_lines(facts)
    )
    page = Template(files(__package__).joinpath("page.html").read_text(encoding="utf-8")).substitute(
        title=escape(f"Predicting {', '.join(model.targets)}"),
        subtitle=escape(f"Tested on {counted(len(evaluation.actual), 'row')} {evaluation.source}"),
        quality=_quality(evaluation, list(top)),
        effects=_effects(evaluation, top),
        figures=_path_figure(model.estimator) + figures.importances(shares),
        about=about,
    )
    with replacing(path) as temporary:
        temporary.write_text(page, encoding="utf-8", errors="replace")


def _importances(evaluation: Evaluation) -> dict[str, float]:
    model = evaluation.model
    shares = getattr(model.estimator, "feature_importances_", [])
    first = 1 if model.first_index is None else model.first_index
    is_table = isinstance(evaluation.data, Table)
    names = evaluation.X.encoder.names if is_table else [f"feature {first + n}" for n in range(len(shares))]
    return dict(zip(names, shares, strict=False))


def _quality(evaluation: Evaluation, top: list[str]) -> str:
    actual, predicted, scores = evaluation.actual, evaluation.predicted, evaluation.scores()
    if evaluation.probabilities is not None:
        pictures = figures.confusion(actual, predicted, evaluation.labels)
        pictures += figures.calibration(actual, evaluation.probabilities, evaluation.labels)
        return _section(scores, [pictures, tables.worst_rows(evaluation, top)])
    sections, aim = [], evaluation.coverage or 0.95
    rows = np.sort(np.random.default_rng(0).permutation(len(actual))[:_MOST_INTERVALS])
    bounds = None if isinstance(evaluation.model.kernel_, Precomputed) else evaluation.bounds(aim, rows)
    for n, (name, own) in enumerate(summary.by_target(scores).items()):
        groups = []
        if n < _MOST_TARGETS:
            groups.append(figures.regression_figures(actual[:, n], predicted[:, n]))
            if bounds is not None:
                tested = actual[rows, n], predicted[rows, n], bounds[0, :, n], bounds[1, :, n]
                groups.append(figures.intervals(*tested) + tables.coverage(*tested, aim))
            groups.append(tables.worst_rows(evaluation, top, n))
        sections.append((f"<h2>{escape(name)}</h2>" if name else "") + _section(own, groups))
    return "".join(sections)


def _effects(evaluation: Evaluation, top: dict[str, int]) -> str:
    if not (found := effects(evaluation, top)):
        return ""
    pictures = "".join(map(figures.effect, found))
    lead = "The mean prediction for some tested rows, when all are given the same value in one column."
    return f'<h2>The effect of the top columns</h2><p>{lead}</p><div class="figures">{pictures}</div>'


def _section(scores: summary.Facts, groups: list[str]) -> str:
    cards = "".join(
        f"<div><span>{name}</span><strong>{value}</strong><span>{baseline}</span></div>"
        for name, value, baseline in summary.metrics(scores)
    )
    return f'<div class="cards">{cards}</div>' + "".join(f'<div class="figures">{it}</div>' for it in groups)


def _path_figure(estimator: Any) -> str:
    path = estimator.result_.path
    is_penalty = path is not None and path.parameter == "penalty"
    chosen = float(np.median(estimator.penalty_ if is_penalty else estimator.n_iter_))
    return figures.regularization_path(path, chosen, estimator.loss_.error_name)
