"""One display for a whole fit: its stage, the share that is done, and an estimate of the time left."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from contextvars import ContextVar
from dataclasses import dataclass, field

from wellposed.solvers.screens import Status, screen_for

_LEAST_TO_ESTIMATE = 0.03  # Of a stage.


@dataclass
class _Stage:
    """A part of a job, which takes its `status` from the share `start` to the share `end`."""

    title: str
    status: Status
    start: float = 0.0
    end: float = 1.0
    began: float = field(default_factory=lambda: time.monotonic())

    def advance(self, share: float, remark: str = "") -> None:
        status, now, share = self.status, time.monotonic(), min(share, 1.0)
        status.done = max(status.done, self.start + share * (self.end - self.start))
        if share >= _LEAST_TO_ESTIMATE and self.end > 0:
            # This stage goes on at its own pace, and later ones at the mean pace up to its end.
            ends = self.began + (now - self.began) / share
            status.ends = status.began + (ends - status.began) / self.end
        status.title, status.remark = self.title, remark
        if remark:
            status.on_remark(status)


_CURRENT: ContextVar[_Stage | None] = ContextVar("stage", default=None)


@contextmanager
def stage(
    title: str, share: float = 1.0, verbose: bool | int | None = None
) -> Iterator[Callable[[float, str], None] | None]:
    """A part of a job, which is expected to take this `share` of what is left of the enclosing stage.

    The outermost stage opens the display. `verbose=None` shows it on a terminal or in a notebook after two
    seconds. True shows it at once, or writes lines. False hides this stage and all within it.
    It gives its own `advance`, or None if nothing is shown.
    """
    outer, is_hidden = _CURRENT.get(), not (verbose or verbose is None)
    status = Status(is_shown=False) if is_hidden else Status() if outer is None else outer.status
    start = status.done
    own = _Stage(title, status, start, 1.0 if outer is None else start + share * (outer.end - start))
    own.advance(0.0)
    token = _CURRENT.set(own)
    try:
        with screen_for(status, at_once=bool(verbose)) if outer is None and not is_hidden else nullcontext():
            yield own.advance if status.is_shown else None
        own.advance(1.0)
    finally:
        _CURRENT.reset(token)
        status.title, status.remark = outer.title if outer else "", ""


def advance(share: float, remark: str = "") -> None:
    """Report how much of the innermost stage is done."""
    if (current := _CURRENT.get()) is not None and current.status.is_shown:
        current.advance(share, remark)
