"""Every loss from the command, and bounds on its predictions."""

import json
from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics

from wellposed import load, losses


@pytest.fixture
def counts():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"x": rng.uniform(-1, 1, 150)})
    frame["y"] = rng.poisson(np.exp(frame.x))
    frame.to_csv("t.csv", index=False)
    return frame


def fit(run, *flags, **options):
    return run("fit", "t.csv", "-t", "y", "-o", "m.wp", "--kernel", "gaussian", *flags, **options)


@pytest.mark.parametrize(
    ("flags", "metric", "constant"),
    [
        (["--loss", "poisson"], metrics.mean_poisson_deviance, np.mean),
        (["--quantile", 0.9], partial(metrics.mean_pinball_loss, alpha=0.9), partial(np.quantile, q=0.9)),
    ],
)
def test_a_fit_is_scored_under_its_loss(run, counts, flags, metric, constant):
    assert "best constant" in fit(run, *flags).out  # Without the loss, these counts would be classes.
    scores = json.loads(run("evaluate", "m.wp", "t.csv", "--json", "--report", "r.html").out)
    assert scores["loss"] == pytest.approx(metric(counts.y, load("m.wp").predict(counts)))
    assert scores["baseline_loss"] == pytest.approx(
        metric(counts.y, np.full(150, constant(counts.y))), rel=0.01
    )


def test_a_new_loss_needs_only_its_name(run, counts, monkeypatch):
    @dataclass(eq=False, repr=False)
    class Wide(losses.Huber):
        error_name = "Wide loss"

    monkeypatch.setitem(losses.BY_NAME, "wide", Wide)
    monkeypatch.setattr("wellposed.tables.model.save", lambda model, path: None)
    assert "Wide loss" in fit(run, "--loss", "wide").out


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--loss hinge", "'poisson'"),
        ("--loss huber --quantile 0.9", "has no --quantile"),
        ("--loss poisson --task classification", "is for regression"),
        ("--quantile 90", "between 0 and 1"),
    ],
)
def test_flags_that_disagree(run, counts, flags, message):
    assert message in fit(run, *flags.split(), status=1).err


def test_a_negative_count_is_refused_even_if_it_is_held_out(run, counts):
    counts.assign(y=[*counts.y[:-1], -2]).to_csv("t.csv", index=False)
    error = fit(run, "--loss", "poisson", "--ordered", status=1).err
    assert "t.csv: 'y' does not suit the loss" in error
    assert "negative value: -2" in error


@pytest.mark.parametrize("usual", [np.random.default_rng(0).pareto(1.5, 99), [0] * 97 + [20, 300]])
@pytest.mark.parametrize("exposure", [1, 500])
def test_the_largest_claim_is_kept(run, usual, exposure):
    x = np.r_[np.random.default_rng(1).random(99), exposure]
    pd.DataFrame({"x": x, "y": np.r_[usual, 2.4e6]}).to_csv("t.csv", index=False)
    assert json.loads(fit(run, "--json").out)["rows"] == 100


def test_intervals(run, counts):
    fit(run, "--task", "regression")
    header, *rows = run("predict", "m.wp", "t.csv", "--interval", 0.8).rows
    low, high = np.array(rows, float).T[1:]
    assert header == ["prediction", "low", "high"]
    np.testing.assert_allclose([low, high], load("m.wp").predict_interval(counts, 0.8))
    assert 0.7 < np.mean((low <= counts.y) & (counts.y <= high)) < 0.9
    scores = json.loads(run("evaluate", "m.wp", "t.csv", "--interval", 0.8, "--json").out)
    assert scores["coverage"] == np.mean((low <= counts.y) & (counts.y <= high))
    assert "such as 0.95" in run("predict", "m.wp", "t.csv", "--interval", 95, status=1).err


def test_the_summary_of_several_targets_has_a_threshold_for_each(run, counts):
    counts.assign(z=2.5 * counts.y).to_csv("t.csv", index=False)
    assert "threshold per target" in fit(run, "--loss", "huber", "--target", "z").out
