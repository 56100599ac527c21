"""The report's layout."""

from html import escape
from importlib.resources import files
from string import Template
from typing import Any

import numpy as np

from wellposed.atomic import replacing
from wellposed.cli import summary
from wellposed.cli.report import figures
from wellposed.cli.scores import Evaluation
from wellposed.tables.names import counted

_MOST_TARGETS = 8


def write_report(path: str, evaluation: Evaluation) -> None:
    model = evaluation.model
    facts = summary.model_facts(model) | {"held_out": None}
    about = "".join(
        f"<dt>{escape(term)}</dt><dd>{escape(text)}</dd>" for term, text in summary.model_lines(facts)
    )
    page = Template(files(__package__).joinpath("page.html").read_text(encoding="utf-8")).substitute(
        title=escape(f"Predicting {', '.join(model.targets)}"),
        subtitle=escape(f"Tested on {counted(len(evaluation.actual), 'row')} {evaluation.source}"),
        quality=_quality(evaluation),
        figures=_path_figure(model.estimator) + figures.importances(_importances(model)),
        about=about,
    )
    with replacing(path) as temporary:
        temporary.write_text(page, encoding="utf-8", errors="replace")


def _importances(model: Any) -> dict[str, float]:
    first = 1 if model.first_index is None else model.first_index
    shares = getattr(model.estimator, "feature_importances_", [])
    return dict(
        zip(model.kinds or [f"feature {first + n}" for n in range(len(shares))], shares, strict=False)
    )


def _quality(evaluation: Evaluation) -> str:
    actual, predicted, scores = evaluation.actual, evaluation.predicted, evaluation.scores()
    if evaluation.probabilities is not None:
        pictures = figures.confusion(actual, predicted, evaluation.labels)
        pictures += figures.calibration(actual, evaluation.probabilities, evaluation.labels)
        return _section(scores, pictures)
    sections = []
    for n, (name, own) in enumerate(summary.by_target(scores).items()):
        pictures = figures.regression_figures(actual[:, n], predicted[:, n]) if n < _MOST_TARGETS else ""
        sections.append((f"<h2>{escape(name)}</h2>" if name else "") + _section(own, pictures))
    return "".join(sections)


def _section(scores: summary.Facts, pictures: str) -> str:
    cards = "".join(
        f"<div><span>{name}</span><strong>{value}</strong><span>{baseline}</span></div>"
        for name, value, baseline in summary.metrics(scores)
    )
    return f'<div class="cards">{cards}</div><div class="figures">{pictures}</div>'


def _path_figure(estimator: Any) -> str:
    path = estimator.result_.path
    is_penalty = path is not None and path.parameter == "penalty"
    chosen = float(np.median(estimator.penalty_ if is_penalty else estimator.n_iter_))
    return figures.regularization_path(path, chosen, estimator.loss_.error_name)
