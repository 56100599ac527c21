"""The `wellposed` command."""

import os
import signal
import sys
import warnings

from wellposed.cli.app import app
from wellposed.cli.terminal import tell


def main(arguments: list[str] | None = None) -> None:
    """Run the command. Bad input ends in one line on standard error and exit status 1."""
    # As an exception, a request to stop still removes the temporary files.
    previous = signal.signal(signal.SIGTERM, lambda number, frame: sys.exit(128 + number))
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *details, **more: tell(f"warning: {message}")
            app(arguments, prog_name="wellposed")
    except (ValueError, OSError, MemoryError, ImportError, RuntimeError, ArithmeticError) as error:
        if os.environ.get("WELLPOSED_TRACEBACK"):
            raise
        if isinstance(error, OSError) and error.filename:
            tell(f"error: {error.filename}: {error.strerror}")
        else:
            tell(f"error: {error}")
        sys.exit(1)
    finally:
        signal.signal(signal.SIGTERM, previous)
