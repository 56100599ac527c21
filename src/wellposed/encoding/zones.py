"""Local time. Daily and weekly habits follow the clock, and not UTC."""

import re
from datetime import UTC, datetime, timedelta, timezone, tzinfo
from zoneinfo import ZoneInfo

import numpy as np

from wellposed.data.rows import Array

_STEP = 900  # Clocks change only at a quarter of an hour.
_EARLIEST, _LATEST = 0.0, 3e10  # Seconds that `datetime` takes on every system.


def on_the_clock(seconds: Array, zone: str) -> Array:
    """From seconds since 1970 in UTC to the same as the clocks of a zone read."""
    steps, places = np.unique(np.nan_to_num(seconds).clip(_EARLIEST, _LATEST) // _STEP, return_inverse=True)
    clock = _zone(zone)
    offsets = [datetime.fromtimestamp(step * _STEP, clock).utcoffset() for step in steps.tolist()]
    return seconds + np.array(offsets, "m8[s]").astype(float)[places]


def _zone(name: str) -> tzinfo:
    """A zone such as "Europe/Paris" or "+02:00". One that this system does not know counts as UTC."""
    if offset := re.fullmatch(r"(?:UTC)?([+-])([01]\d):(\d\d)", name):
        return timezone(int(offset[1] + "1") * timedelta(hours=int(offset[2]), minutes=int(offset[3])))
    try:
        return ZoneInfo(name.rpartition("zoneinfo/")[2].rstrip("')"))  # dateutil names a zone by its file.
    except (KeyError, ValueError, OSError):
        return UTC
