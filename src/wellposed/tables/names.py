"""Matching column names as people retype them."""

import re
import unicodedata
from collections.abc import Callable, Mapping, Sequence


def tidy(text: str) -> str:
    """One Unicode spelling, single spaces, and no padding."""
    return " ".join(unicodedata.normalize("NFC", text.replace("\0", "")).split())


def key(name: str) -> str:
    """The same for "Unit Price", "unit_price" and "UNITPRICE", and for NumPy's "# unit_price"."""
    return re.sub(r"^# ?(?=.)|[\s_.-]+", "", tidy(name).casefold())


def words(name: str) -> list[str]:
    """The lower-case words of "customerId" or "customer_id"."""
    return re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).casefold())


def listing(names: Sequence[str], most: int = 12) -> str:
    shown = ", ".join(map(repr, names[:most]))
    return shown if len(names) <= most else f"{shown} and {len(names) - most} more"


def with_reasons(reasons: Mapping[str, str]) -> str:
    return ", ".join(f"{name!r} ({reason})" for name, reason in reasons.items())


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def column_names(flags: Sequence[str] | None, exists: Callable[[str], bool]) -> list[str]:
    """The names in flags such as "a,b". A column's own name may hold a comma."""
    return [name for flag in flags or [] for name in ([flag] if exists(flag) else flag.split(","))]


def possible_names(flags: Sequence[str] | None) -> list[str]:
    """All that `column_names` could give, before the columns are known."""
    return list(dict.fromkeys(name for flag in flags or [] for name in (flag, *flag.split(",")) if name))
