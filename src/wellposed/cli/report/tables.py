"""The report's tables of rows: how many the intervals hold, and which the model got most wrong."""

from collections.abc import Iterable, Sequence
from html import escape

import numpy as np

from wellposed.cli.report.figures import figure
from wellposed.cli.scores import Evaluation
from wellposed.cli.summary import number
from wellposed.tables.table import Table

_WORST_ROWS, _LONGEST_CELL = 10, 40


def coverage(actual: np.ndarray, predicted: np.ndarray, low: np.ndarray, high: np.ndarray, aim: float) -> str:
    def line(label: str, rows: np.ndarray) -> list[str]:
        below, above = np.mean(actual[rows] < low[rows]), np.mean(actual[rows] > high[rows])
        shares = (f"{share:.1%}" for share in (below, 1 - below - above, above))
        return [label, *shares, number(np.mean(high[rows] - low[rows]))]

    order = np.argsort(predicted, kind="stable")
    groups = np.array_split(order, 5) if len(order) >= 50 else []
    lines = [line(" to ".join(map(number, predicted[rows[[0, -1]]])), rows) for rows in groups]
    table = _table(["Predicted", "Below", "Inside", "Above", "Width"], [*lines, line("All", order)])
    caption = f"Where the actual value lies in {len(order):,} rows, by fifths of the predictions."
    return figure(f"Coverage of {100 * aim:g}% intervals", caption, table)


def worst_rows(evaluation: Evaluation, names: Sequence[str], output: int = 0) -> str:
    """With their cells in the columns that have these `names`."""
    actual, predicted, data = evaluation.actual, evaluation.predicted, evaluation.data
    if (probabilities := evaluation.probabilities) is None:
        errors = actual[:, output] - predicted[:, output]
        worst, last = np.argsort(-abs(errors), kind="stable")[:_WORST_ROWS], "Error"
        lines = [list(map(number, (actual[n, output], predicted[n, output], errors[n]))) for n in worst]
    else:
        chances, labels = probabilities[np.arange(len(actual)), actual], evaluation.labels
        worst, last = np.argsort(chances, kind="stable")[:_WORST_ROWS], "Probability of actual"
        lines = [[labels[actual[n]], labels[predicted[n]], f"{chances[n]:.2g}"] for n in worst]
    names = names if isinstance(data, Table) else []
    for line, row in zip(lines, evaluation.rows[worst].tolist(), strict=True):
        line.insert(0, f"{row + 1:,}")
        if isinstance(data, Table):
            line += [data.cell(row, data.find(name))[:_LONGEST_CELL] for name in names]
    caption = "Rows count from 1, below any header. Look here for mistakes in the data."
    return figure("Worst rows", caption, _table(["Row", "Actual", "Predicted", last, *names], lines))


def _table(header: Sequence[str], lines: Iterable[Sequence[str]]) -> str:
    def row(cells: Sequence[str], tag: str) -> str:
        return "<tr>" + "".join(f"<{tag}>{escape(cell)}</{tag}>" for cell in cells) + "</tr>"

    body = row(header, "th") + "".join(row(line, "td") for line in lines)
    return f'<div class="scroll"><table class="rows">{body}</table></div>'
