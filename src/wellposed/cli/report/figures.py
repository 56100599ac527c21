"""The report's figures. Each function returns HTML, with every name and label escaped."""

from html import escape

import numpy as np

from wellposed.cli.report.axes import Axis, TimeAxis
from wellposed.cli.report.effects import Effect
from wellposed.cli.report.svg import Chart
from wellposed.cli.summary import number
from wellposed.solvers import Path

_MOST_DOTS, _EXTREME_DOTS = 3_000, 50
_MOST_CLASSES, _MOST_INTERVALS = 12, 50
_MOST_BARS, _MOST_LEVELS = 15, 12
_CALIBRATION_BINS, _LEAST_IN_BIN = 10, 15


def figure(title: str, caption: str, body: object) -> str:
    return f"<figure><h3>{escape(title)}</h3>{body}<figcaption>{escape(caption)}</figcaption></figure>"


def regression_figures(actual: np.ndarray, predicted: np.ndarray) -> str:
    residuals, shown = actual - predicted, np.random.default_rng(0).permutation(len(actual))[:_MOST_DOTS]
    for order in map(np.argsort, (actual, predicted, residuals)):
        shown = np.union1d(shown, np.r_[order[:_EXTREME_DOTS], order[-_EXTREME_DOTS:]])
    sample = f" The extremes and a sample are shown, {len(shown):,} rows." if len(shown) < len(actual) else ""
    both = actual[shown], predicted[shown]

    agreement = Chart(Axis.over("Actual", actual, predicted), Axis.over("Predicted", actual, predicted))
    agreement.dots(*both)
    ends = [agreement.x.low, agreement.x.high]
    agreement.line(ends, ends, "guide")

    pattern = Chart(Axis.over("Predicted", predicted), Axis.over("Actual − predicted", residuals, 0))
    pattern.dots(both[1], residuals[shown])
    pattern.line([pattern.x.low, pattern.x.high], [0, 0], "guide")

    across = Axis.over("Actual − predicted", residuals)
    counts, edges = np.histogram(residuals, across.evenly(int(np.clip(np.sqrt(len(actual)), 6, 50))))
    # A lone row must show beside a bar of thousands.
    spread = Chart(across, Axis("Rows", 0, 1.2 * counts.max(), bend=1.0 * (counts.max() > 50)))
    spread.histogram(edges, counts)
    low, high = map(number, np.quantile(residuals, [0.05, 0.95]))
    return (
        figure("Predicted against actual", "A perfect model stays on the dashed line." + sample, agreement)
        + figure("Residuals", "A curve means a missed pattern; a funnel, uneven error." + sample, pattern)
        + figure("Spread of residuals", f"Nine in ten lie between {low} and {high}.", spread)
    )


def intervals(actual: np.ndarray, predicted: np.ndarray, low: np.ndarray, high: np.ndarray) -> str:
    ranks = np.unique(np.linspace(0, len(actual) - 1, _MOST_INTERVALS).astype(int))
    rows, across = np.argsort(predicted)[ranks], 100 * (ranks + 0.5) / len(actual)
    up = Axis.over("Actual", actual[rows], low[rows], high[rows])
    chart = Chart(Axis("Percentile of the prediction", -2, 102), up)
    for place, row in zip(across, rows, strict=True):
        chart.line([place, place], [low[row], high[row]], "span")
    is_inside = (low[rows] <= actual[rows]) & (actual[rows] <= high[rows])
    chart.dots(across[is_inside], actual[rows[is_inside]], "marks")
    chart.dots(across[~is_inside], actual[rows[~is_inside]], "knots second")
    return figure("Intervals", "Some rows' intervals and actual values. A miss is orange.", chart)


def confusion(actual: np.ndarray, predicted: np.ndarray, labels: list[str]) -> str:
    if len(labels) > _MOST_CLASSES:
        common = np.sort(np.argsort(-np.bincount(actual, minlength=len(labels)))[: _MOST_CLASSES - 1])
        groups = np.full(len(labels), len(common))
        groups[common] = range(len(common))
        actual, predicted = groups[actual], groups[predicted]
        labels = [*(labels[n] for n in common), "all others"]
    size = len(labels)
    counts = np.bincount(actual * size + predicted, minlength=size * size).reshape(size, size)
    rows = ["<th></th>" + "".join(f'<th scope="col">{escape(label)}</th>' for label in labels)]
    for label, row in zip(labels, counts, strict=True):
        cells = (f'<td style="--share:{count / max(row.sum(), 1):.2f}">{count:,}</td>' for count in row)
        rows.append(f'<th scope="row">{escape(label)}</th>{"".join(cells)}')
    table = f'<div class="scroll"><table class="confusion"><tr>{"</tr><tr>".join(rows)}</tr></table></div>'
    return figure("Confusion matrix", "Rows are the actual class, and columns the predicted one.", table)


def calibration(actual: np.ndarray, probabilities: np.ndarray, labels: list[str]) -> str:
    if len(labels) == 2:
        claimed, happened, what = probabilities[:, 1], actual == 1, f"class {labels[1]}"
    else:
        claimed, happened = probabilities.max(axis=1), probabilities.argmax(axis=1) == actual
        what = "the likeliest class"
    groups = _similar_claims(claimed)
    x, y = ([values[group].mean() for group in groups] for values in (claimed, happened))
    chart = Chart(Axis.over("Predicted probability", [0, 1]), Axis.over("Observed frequency", [0, 1]))
    chart.line([0, 1], [0, 1], "guide")
    chart.line(x, y)
    chart.dots(x, y, "knots")
    caption = f"For {what}, in groups of similar rows. Honest probabilities follow the dashed line."
    return figure("Calibration", caption, chart)


def _similar_claims(claimed: np.ndarray) -> list[np.ndarray]:
    """Groups of rows, each at most a tenth of them and a tenth wide, so that rare high claims stay apart."""
    order = np.argsort(claimed)
    by_value = np.searchsorted(claimed[order], np.linspace(0, 1, _CALIBRATION_BINS + 1))
    cuts = [0]
    for cut in np.union1d(by_value, np.linspace(0, len(order), _CALIBRATION_BINS + 1).astype(int)):
        if cuts[-1] + _LEAST_IN_BIN <= cut <= len(order) - _LEAST_IN_BIN:
            cuts.append(cut)
    return np.split(order, cuts[1:])


def regularization_path(path: Path | None, chosen: float, error_name: str) -> str:
    title = "Regularization path"
    if path is None or not (curves := _curves(path)):
        return figure(title, "The fit tried only one amount of regularization.", "")
    xs, ys = zip(*curves.values(), strict=True)
    is_penalty = path.parameter == "penalty"
    across = Axis.over(path.parameter.capitalize(), *xs, bend=is_penalty * min(map(np.min, xs)) / 100)
    # Large errors at the ends must not flatten the curve around its least.
    chart = Chart(across, Axis.over(error_name, *ys, bend=max(float(np.min(ys[-1])), 0) / 4))
    for name, curve in curves.items():
        chart.line(*curve, "line" if name == "validation" else "line second", legend=name)
    if chosen and 0 <= across.share(chosen) <= 1:
        chart.line([chosen, chosen], [chart.y.low, chart.y.high], "guide", legend="chosen")
    return figure(title, "Too little regularization fits the noise, and too much misses the signal.", chart)


def _curves(path: Path) -> dict[str, tuple[np.ndarray, np.ndarray]]:
    """The points that can be drawn, for each error that was measured."""
    values, curves = np.asarray(path.values, dtype=float), {}
    for name, errors in (("training", path.training_error), ("validation", path.validation_error)):
        if 1 < len(values) <= np.size(errors):
            means = np.asarray(errors, dtype=float).reshape(len(values), -1).mean(axis=1)
            if (drawn := np.isfinite(means) & (values > 0)).any():
                curves[name] = values[drawn], means[drawn]
    return curves


def importances(shares: dict[str, float]) -> str:
    title = "Feature importances"
    if not shares:
        return figure(title, "They are not available for this kernel or for so many features.", "")
    ranked = sorted(shares.items(), key=lambda item: -item[1])
    if len(ranked) > _MOST_BARS:
        rest = ranked[_MOST_BARS - 1 :]
        ranked[_MOST_BARS - 1 :] = [(f"{len(rest):,} others", sum(share for _, share in rest))]
    caption = "Each column's share of how much the predictions move with the inputs."
    return figure(title, caption, _bars([(name, share, f"{share:.1%}") for name, share in ranked]))


def effect(effect: Effect) -> str:
    values, means = effect.values, effect.means
    up = Axis.over(effect.outcome, means, bend=0)
    if effect.kind == "category":
        order, half = np.argsort(-means), _MOST_LEVELS // 2
        shown = order if len(order) <= _MOST_LEVELS else np.r_[order[:half], order[-half:]]
        rows = [(values[n] or "(missing)", float(up.share(means[n])), number(means[n])) for n in shown]
        some = f", for the highest and lowest of {len(order)} common levels" * (len(shown) < len(order))
        return figure(effect.name, f"{effect.outcome}{some}.", _bars(rows, "dot"))
    known = ~np.isnan(values)
    caption = "".join(f"A missing cell gives {number(mean)}." for mean in means[~known])
    if not known.any():
        return figure(effect.name, caption, "")
    chart = Chart(
        (TimeAxis if effect.kind == "date" else Axis).over(effect.name, values[known], bend=_bend(effect)), up
    )
    chart.line(values[known], means[known])
    chart.dots(values[known], means[known], "knots")
    return figure(effect.name, caption, chart)


def _bend(effect: Effect) -> float:
    """Half the points are spaced by rank, so their lower quartile is near the column's usual size."""
    sizes = abs(effect.values[np.isfinite(effect.values) & (effect.values != 0)])
    usual = float(np.quantile(sizes, 0.25)) if len(sizes) and effect.kind == "number" else 0.0
    return usual if usual and sizes.max() > 20 * usual else 0.0


def _bars(rows: list[tuple[str, float, str]], style: str = "") -> str:
    """From each row's name, length and value. Plain bars are scaled to the longest."""
    unit = 1 if style else max(length for _, length, _ in rows) or 1
    cells = (
        f'<tr><th scope="row">{escape(name)}</th>'
        f'<td><div class="bar {style}" style="width:{length / unit:.1%}"></div></td><td>{text}</td></tr>'
        for name, length, text in rows
    )
    return f'<table class="bars">{"".join(cells)}</table>'
