"""A progress bar on standard error, for solves that turn out to be long."""

import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

_QUIET_SECONDS = 2.0


@contextmanager
def progress_bar(title: str, verbose: bool | int | None) -> Iterator[Callable[[float, str], None] | None]:
    """Give a function that reports the share done and a remark, or None if nothing is shown.

    `verbose=None` draws a bar on a terminal after two seconds. True draws it at once, or writes lines.
    """
    on_terminal = sys.stderr is not None and sys.stderr.isatty()
    if not on_terminal or not (verbose or verbose is None):
        yield (lambda _share, remark: print(f"{title}: {remark}", file=sys.stderr)) if verbose else None
        return

    from rich.console import Console
    from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

    columns: list[Any] = [
        title,
        BarColumn(),
        TimeElapsedColumn(),
        TextColumn("{task.description}", markup=False),
    ]
    bar = Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False)
    task = bar.add_task("", total=None)
    timer = threading.Timer(0 if verbose else _QUIET_SECONDS, bar.start)
    timer.start()
    try:
        yield lambda share, remark: bar.update(task, total=1, completed=share, description=remark)
    finally:
        timer.cancel()
        timer.join()
        if bar.live.is_started:
            bar.stop()
