"""The levels of a category: which texts are the same one."""

import re
import unicodedata
from collections import Counter

import numpy as np

from wellposed.tables.names import tidy
from wellposed.tables.numbers import BOOLEANS, MISSING

_WHOLE_NUMBER = re.compile(r"(-?)0*([1-9]\d*|0)(?:[.,]0)?")


def level_of(text: str) -> str:
    """The empty level stands for every spelling of a missing cell; 3.0 and 3 are one level."""
    text = tidy(text)
    if text.lower() in MISSING:
        return ""
    return text[:-2] if text.endswith(".0") and text[:-2].lstrip("-").isdigit() else text


def distinct_levels(texts: list[str], counts: np.ndarray) -> list[str]:
    """Sorted levels. "Paris" and "PARIS" are one, but short codes such as "Aa" and "AA" are two."""
    spellings: Counter[str] = Counter()
    for text, count in zip(texts, counts.tolist(), strict=True):
        spellings[text] += count
    levels: dict[str, str] = {}
    for text, count in spellings.most_common():
        if count:
            is_code = len(text) <= 2 and text.casefold() not in ("y", "n", "no", "m", "f", "t")
            levels.setdefault(text if is_code else _folded(text), text)
    return sorted(levels.values(), key=lambda level: (level.casefold(), level))


def match_levels(texts: list[str], levels: list[str]) -> np.ndarray:
    """The position in `levels` of each text, or of the closest spelling, or len(levels) if it has none."""
    positions = np.full(len(texts), len(levels), np.int32)
    for spell in (str, _folded, _as_a_program_may_save):
        places = {spell(level): position for position, level in enumerate(levels)}
        if spell is _as_a_program_may_save:  # 1 could be either of 01 and 001.
            counts = Counter(map(spell, levels))
            places = {text: position for text, position in places.items() if counts[text] == 1}
        for n in np.flatnonzero(positions == len(levels)):
            positions[n] = places.get(spell(texts[n]), len(levels))
        if np.all(positions < len(levels)):
            break
    return positions


def _folded(text: str) -> str:
    """The same in any letter case, and in full-width letters."""
    return unicodedata.normalize("NFKC", text).casefold()


def _as_a_program_may_save(text: str) -> str:
    """The same for TRUE, 1 and 1.0, and for a code with and without its leading zeros."""
    text = _folded(tidy(text))
    if text in BOOLEANS:
        return str(BOOLEANS[text])
    return whole[1] + whole[2] if (whole := _WHOLE_NUMBER.fullmatch(text)) else text


def label_texts(labels: np.ndarray) -> list[str]:
    """Labels of any type as a file spells them."""
    return [x.decode(errors="replace") if isinstance(x, bytes) else str(x) for x in labels.tolist()]
