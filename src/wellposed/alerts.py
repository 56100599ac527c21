"""Warnings that point at the user's own line."""

import contextlib
import sys
import warnings
from pathlib import Path

# A decorator from contextlib puts its own frame between two of ours.
_NOT_THE_USERS = (str(Path(__file__).parent), contextlib.__file__)


def warn(message: str, category: type[Warning]) -> None:
    frame, level = sys._getframe(), 1
    while frame.f_back is not None and frame.f_code.co_filename.startswith(_NOT_THE_USERS):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, category, stacklevel=level)
