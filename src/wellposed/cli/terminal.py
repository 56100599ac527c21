"""Text for the terminal, in which a file's contents cannot act as control codes."""

import json
import re
import sys
from collections.abc import Iterable
from typing import Any

_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f]")


def tell(message: str) -> None:
    """One line on standard error."""
    print(_CONTROL.sub(" ", message), file=sys.stderr, flush=True)


def show(lines: Iterable[tuple[str, str]], facts: dict[str, Any], as_json: bool) -> None:
    """Print the labelled `lines` for a person, or the `facts` for a script."""
    if as_json:
        print(json.dumps(facts, indent=2, allow_nan=False))
        return
    encoding = sys.stdout.encoding or "utf-8"
    for label, text in lines:
        print(_CONTROL.sub(" ", f"{label:<11} {text}").encode(encoding, "backslashreplace").decode(encoding))
