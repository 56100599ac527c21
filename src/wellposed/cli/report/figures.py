"""The report's figures. Each function returns HTML, with every name and label escaped."""

from html import escape

import numpy as np

from wellposed.cli.report.svg import Axis, Chart
from wellposed.cli.summary import number
from wellposed.solvers import Path

_MOST_DOTS = 3_000
_MOST_CLASSES = 12
_MOST_BARS = 15
_CALIBRATION_BINS = 10


def figure(title: str, caption: str, body: object) -> str:
    return f"<figure><h3>{escape(title)}</h3>{body}<figcaption>{escape(caption)}</figcaption></figure>"


def regression_figures(actual: np.ndarray, predicted: np.ndarray) -> str:
    shown = np.random.default_rng(0).permutation(len(actual))[:_MOST_DOTS]
    sample = f" A sample of {len(shown):,} rows is shown." if len(shown) < len(actual) else ""
    residuals = actual - predicted
    both = actual[shown], predicted[shown]

    agreement = Chart(Axis.over("Actual", *both), Axis.over("Predicted", *both))
    agreement.dots(*both)
    ends = [agreement.x.low, agreement.x.high]
    agreement.line(ends, ends, "guide")

    pattern = Chart(Axis.over("Predicted", both[1]), Axis.over("Actual − predicted", residuals[shown], 0))
    pattern.dots(both[1], residuals[shown])
    pattern.line([pattern.x.low, pattern.x.high], [0, 0], "guide")

    across = Axis.over("Actual − predicted", np.quantile(residuals, [0.005, 0.995]))
    n_bins = int(np.clip(np.sqrt(len(actual)), 5, 50))
    counts, edges = np.histogram(residuals, n_bins, (across.low, across.high))
    spread = Chart(across, Axis("Rows", 0, 1.05 * max(counts.max(), 1)))
    spread.histogram(edges, counts)
    low, high = map(number, np.quantile(residuals, [0.05, 0.95]))
    return (
        figure("Predicted against actual", "A perfect model stays on the dashed line." + sample, agreement)
        + figure("Residuals", "A curve means a missed pattern; a funnel, uneven error." + sample, pattern)
        + figure("Spread of residuals", f"Nine in ten lie between {low} and {high}.", spread)
    )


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
    groups = np.array_split(np.argsort(claimed), np.clip(len(actual) // 15, 1, _CALIBRATION_BINS))
    x, y = ([values[group].mean() for group in groups] for values in (claimed, happened))
    chart = Chart(Axis.over("Predicted probability", [0, 1]), Axis.over("Observed frequency", [0, 1]))
    chart.line([0, 1], [0, 1], "guide")
    chart.line(x, y)
    chart.dots(x, y, "knots")
    caption = f"For {what}, in groups of equal size. Honest probabilities follow the dashed line."
    return figure("Calibration", caption, chart)


def regularization_path(path: Path | None, chosen: float, error_name: str) -> str:
    title = "Regularization path"
    if path is None or not (curves := _curves(path)):
        return figure(title, "The fit tried only one amount of regularization.", "")
    xs, ys = zip(*curves.values(), strict=True)
    across = Axis.over(path.parameter.capitalize(), *xs, is_log=path.parameter == "penalty")
    is_steep = min(map(np.min, ys)) > 0 and np.max(ys[-1]) > 30 * np.min(ys[-1])
    chart = Chart(across, Axis.over(error_name, *ys, is_log=bool(is_steep)))
    for name, curve in curves.items():
        chart.line(*curve, "line" if name == "validation" else "line second", legend=name)
    if chosen and 0 <= across.share(chosen) <= 1:
        ends = np.array([chart.y.low, chart.y.high])
        chart.line([chosen, chosen], 10**ends if is_steep else ends, "guide", legend="chosen")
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
    ranked = sorted(shares.items(), key=lambda item: -item[1])[:_MOST_BARS]
    rows = (
        f'<tr><th scope="row">{escape(name)}</th>'
        f'<td><div class="bar" style="width:{share / (ranked[0][1] or 1):.1%}"></div></td>'
        f"<td>{share:.1%}</td></tr>"
        for name, share in ranked
    )
    caption = "Each column's share of how much the predictions move with the inputs."
    return figure(title, caption, f'<table class="bars">{"".join(rows)}</table>')
