"""One display follows a whole fit."""

import io
import sys
import time
from types import SimpleNamespace

import numpy as np
import pytest

from wellposed import KernelRegressor
from wellposed.solvers.progress import advance, stage

X = np.random.default_rng(0).normal(size=(60, 2))


class Terminal(io.StringIO):
    def isatty(self):
        return True


@pytest.fixture
def notebook(monkeypatch):
    """Each display's list of updates."""
    displays = []

    def display(content, **options):
        displays.append(updates := [])
        return SimpleNamespace(update=lambda content, raw: updates.append(content))

    monkeypatch.setitem(
        sys.modules, "IPython", SimpleNamespace(get_ipython=lambda: SimpleNamespace(kernel=1))
    )
    monkeypatch.setitem(sys.modules, "IPython.display", SimpleNamespace(display=display))
    return displays


def test_the_estimate_covers_later_stages(monkeypatch, capsys):
    now = [time.monotonic()]
    monkeypatch.setattr(time, "monotonic", lambda: now[0])
    with stage("All", verbose=True), stage("First", 0.25):
        now[0] += 10
        advance(0.5, "halfway")
        with stage("Trial", verbose=False):
            advance(0.9, "hidden")
    assert capsys.readouterr().err == "First: halfway (10 s, about 70 s left)\n"


@pytest.mark.parametrize(("verbose", "count"), [(True, 1), (False, 0)])
def test_a_fit_has_one_display_in_a_notebook_and_clears_it(notebook, verbose, count):
    KernelRegressor(verbose=verbose).fit(X, X[:, 0])
    assert len(notebook) == count
    for updates in notebook:
        assert "<progress" in updates[0]["text/html"]
        assert updates[-1] == {"text/plain": ""}


def test_a_terminal_shows_the_stage(monkeypatch):
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(sys, "stderr", terminal := Terminal())
    with stage("Counting [sheep]", verbose=True):
        pass
    assert "Counting [sheep]" in terminal.getvalue()


def test_a_pipe_gets_nothing_by_default(capsys):
    KernelRegressor().fit(X, X[:, 0])
    assert capsys.readouterr() == ("", "")
