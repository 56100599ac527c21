"""Runs each contender in a process of its own, and prints their time, memory and error side by side."""

import argparse
import multiprocessing
import os
import re
import time
import warnings
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

# A job that takes longer than this is not run again: its start-up costs no longer matter.
LONG_SECONDS = 8.0


class Job(NamedTuple):
    """`run` is timed. `score` turns what it returned into a test error."""

    run: Callable
    score: Callable = lambda _: float("nan")


class Measurement(NamedTuple):
    seconds: float  # The best of several runs.
    first_seconds: float  # The first run, with any imports and loading of compiled code.
    megabytes: float  # Peak resident memory beyond the data, without mapped files.
    error: float


class Comparison(NamedTuple):
    results: dict[str, Measurement]
    ratio: float  # The fastest peer's time over ours.


def _status(field):
    """Megabytes, from Linux's account of this process."""
    status = Path("/proc/self/status")
    return (
        int(re.search(rf"{field}:\s*(\d+)", status.read_text())[1]) / 976.5625 if status.exists() else np.nan
    )


_prepare = None


def _measure():
    warnings.simplefilter("ignore")
    before = _status("RssAnon")
    try:
        job = _prepare()
    except ImportError:
        return None
    peak, times = PeakMemory(), []
    with peak:
        while not times or (
            times[0] < LONG_SECONDS and (len(times) < 2 or (sum(times[1:]) < 1.5 and len(times) < 200))
        ):
            outcome = None
            began = time.perf_counter()
            outcome = job.run()
            times.append(time.perf_counter() - began)
    return Measurement(min(times), times[0], peak.megabytes - before, float(job.score(outcome)))


class PeakMemory:
    """Linux's high-water mark counts mapped files, so those resident at the end are taken off."""

    def __enter__(self):
        if (reset := Path("/proc/self/clear_refs")).exists():
            reset.write_text("5")

    def __exit__(self, *_):
        self.megabytes = _status("VmHWM") - _status("RssFile")


def measure(prepare):
    """Measure the Job that `prepare()` returns, in a fork. None if it needs a library that is missing."""
    global _prepare
    _prepare = prepare
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as pool:
        return pool.submit(_measure).result()


def compare(title, contenders, *, slack=0.005, note=""):
    """Print one case. The first contender is ours. Returns a Comparison if any peer ran.

    Peers whose error is worse than ours by more than `slack` count only if there is no other.
    """
    print(f"\n{title}{note}")
    results = {}
    for name, prepare in contenders.items():
        if (result := measure(prepare)) is None:
            print(f"  {name:<26} cannot run here")
            continue
        results[name] = result
        error = "" if np.isnan(result.error) else f"  error {result.error:.5g}"
        print(
            f"  {name:<26}{result.seconds:9.4g} s  (first {result.first_seconds:6.2f} s)"
            f"{result.megabytes:7.0f} MB{error}",
            flush=True,
        )
    ours, *peers = results.values()
    if not peers:
        return None
    accurate = [peer for peer in peers if not peer.error > ours.error * (1 + slack)]
    ratio = min(peer.seconds for peer in peers) / ours.seconds
    remark = ""
    if accurate and (fair := min(peer.seconds for peer in accurate) / ours.seconds) > ratio:
        remark, ratio = f" ({ratio:.1f}× a less accurate one)", fair
    print(f"  {ratio:.1f}× the fastest peer{remark}", flush=True)
    return Comparison(results, ratio)


def named(*cases):
    """Functions that take their own name, as cases."""
    return {case.__name__: partial(case, case.__name__) for case in cases}


def main(cases):
    """Run the cases, which are functions by name, as the command line asks."""
    parser = argparse.ArgumentParser(epilog=f"cases: {', '.join(cases)}")
    parser.add_argument("cases", nargs="*", help="the beginnings of their names; all by default")
    parser.add_argument("--chart", help="draw the times in this image file")
    options = parser.parse_args()
    if {"OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE"} & os.environ.keys():
        parser.error("unset OPENBLAS_CORETYPE and OPENBLAS_L2_SIZE: they slow NumPy, and so the peers")
    comparisons = {}
    for name in (name for name in cases if name.startswith(tuple(options.cases) or "")):
        try:
            if isinstance(outcome := cases[name](), Comparison):
                comparisons[name] = outcome
        except (FileNotFoundError, ImportError) as missing:
            print(f"\n{name}: skipped. {missing}")
    if len(ratios := [comparison.ratio for comparison in comparisons.values()]) > 1:
        mean = np.exp(np.mean(np.log(ratios)))
        print(f"\nOver {len(ratios)} cases: geometric mean {mean:.1f}×, least {min(ratios):.1f}×")
    if options.chart:
        from benchmarks.chart import draw

        draw(comparisons, options.chart)


def rmse(predicted, actual):
    return np.sqrt(np.mean((np.reshape(predicted, np.shape(actual)) - actual) ** 2, dtype=float))
