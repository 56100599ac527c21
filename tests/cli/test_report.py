"""The report's figures show what the model does, extremes included."""

import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from wellposed.cli.report import figures
from wellposed.cli.report.axes import Axis, TimeAxis


def section(title):
    return re.search(rf"<h3>{title}</h3>(.*?)</figure>", Path("r.html").read_text(encoding="utf-8"))[1]


def test_effects_and_worst_rows_are_those_of_the_data(run):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"x": rng.uniform(0, 4, 80), "soil": ["clay", "sand"] * 40})
    frame["y"] = frame.x + 5 * (frame.soil == "sand")
    frame.to_csv("t.csv", index=False)
    run("fit", "t.csv", "-t", "y", "-o", "m.wp", "--kernel", "linear")
    frame.loc[41, "y"] += 1000
    frame.loc[3, "y"] = None
    frame.to_csv("t.csv", index=False)
    run("evaluate", "m.wp", "t.csv", "--report", "r.html")
    sand, clay = map(float, re.findall(r"<td>([\d.]+)</td>", section("soil")))
    assert sand - clay == pytest.approx(5, abs=0.01)
    row, _, _, error, soil, _ = re.findall(r"<td>(.*?)</td>", section("Worst rows"))[:6]
    assert (row, float(error.replace(",", "")), soil) == ("42", pytest.approx(1000, abs=0.1), "sand")


def test_one_wild_row_is_drawn_and_flattens_nothing():
    actual = np.random.default_rng(0).normal(size=50_000)
    predicted, actual[-1] = 0.9 * actual, 1e6
    agreement, _, spread = figures.regression_figures(actual, predicted).split("</figure>")[:3]
    across = np.array(re.findall(r'class="dots" d="M([\d.]+)', agreement), float)
    assert across.max() > 420
    assert np.ptp(np.quantile(across, [0.05, 0.95])) > 50
    outline = re.search(r'class="area" points="(.*?)"', spread)[1]
    points = np.array([point.split(",") for point in outline.split()], float)
    assert points[:, 1].max() - points[points[:, 0] > 400, 1].min() > 10


def test_rare_high_probabilities_keep_their_own_point():
    claimed = np.r_[np.full(5000, 0.01), np.full(30, 0.9)]
    chart = figures.calibration(1 * (claimed > 0.5), np.column_stack([1 - claimed, claimed]), ["no", "yes"])
    assert max(map(float, re.findall(r'class="knots" d="M([\d.]+)', chart))) > 380


@pytest.mark.parametrize("span", [0, 30, 7e3, 2e5, 3e6, 4e7, 2e9])
def test_every_axis_has_ticks(span):
    for axis in TimeAxis.over("", [1.7e9, 1.7e9 + span]), Axis.over("", [-1, span], bend=1):
        assert 2 <= len(axis.ticks()) <= 9
