"""Where progress is shown: on a terminal, in a notebook, or as lines on standard error."""

import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field
from html import escape
from typing import Any

_QUIET_SECONDS, _REDRAW_SECONDS = 2.0, 0.25

Draw = Callable[["Status"], None]


@dataclass
class Status:
    """How far a job has come. Times are those of `time.monotonic`."""

    is_shown: bool = True
    title: str = ""
    remark: str = ""
    done: float = 0.0
    began: float = field(default_factory=lambda: time.monotonic())
    ends: float = 0.0  # An estimate, or in the past if there is none.
    on_remark: Draw = lambda status: None

    @property
    def times(self) -> str:
        now = time.monotonic()
        left = f", about {_duration(self.ends - now, rough=True)} left" if self.ends > now + 0.5 else ""
        return _duration(now - self.began) + left

    @property
    def text(self) -> str:
        return f"{self.title}: {self.remark}" if self.remark else self.title


def _duration(seconds: float, rough: bool = False) -> str:
    whole = round(seconds / 5) * 5 if rough and seconds > 20 else round(seconds)
    if whole < 100:
        return f"{whole} s"
    return f"{round(whole / 60)} min" if rough else f"{whole // 60} min {whole % 60} s"


@contextmanager
def screen_for(status: Status, at_once: bool) -> Iterator[None]:
    """Keep showing `status`, wherever that can be done."""
    screen: Callable[[], AbstractContextManager[Draw]]
    if _in_notebook():
        screen = _notebook
    elif sys.stderr is not None and sys.stderr.isatty():
        screen = _terminal
    else:
        status.is_shown = at_once
        status.on_remark = lambda status: print(f"{status.text} ({status.times})", file=sys.stderr)
        yield
        return

    def keep_drawing() -> None:
        if at_once or not finished.wait(_QUIET_SECONDS):
            with screen() as draw:
                draw(status)
                while not finished.wait(_REDRAW_SECONDS):
                    draw(status)

    # A thread keeps the clock running through long steps, such as a factorization.
    finished, thread = threading.Event(), threading.Thread(target=keep_drawing, daemon=True)
    thread.start()
    try:
        yield
    finally:
        finished.set()
        thread.join()


def _in_notebook() -> bool:
    ipython = sys.modules.get("IPython")
    return ipython is not None and hasattr(ipython.get_ipython(), "kernel")


@contextmanager
def _terminal() -> Iterator[Draw]:
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TextColumn

    columns = BarColumn(24), TextColumn("{task.description}", markup=False)
    options: dict[str, Any] = {"transient": True, "auto_refresh": False, "redirect_stdout": False}
    with Progress(*columns, console=Console(stderr=True), **options) as bar:
        task = bar.add_task("", total=1)
        yield lambda it: bar.update(
            task, completed=it.done, description=f"{it.times}  {it.text}", refresh=True
        )


@contextmanager
def _notebook() -> Iterator[Draw]:
    """Plain HTML, which needs no widgets."""
    handle = sys.modules["IPython.display"].display({"text/plain": ""}, raw=True, display_id=True)

    def draw(status: Status) -> None:
        text = f"{status.times} · {status.text}"
        html = f'<progress value="{status.done:.3f}"></progress> {escape(text)}'
        handle.update({"text/html": html, "text/plain": text}, raw=True)

    try:
        yield draw
    finally:
        handle.update({"text/plain": ""}, raw=True)
