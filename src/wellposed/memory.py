"""Sizes in bytes: reading them, writing them, and finding how many are free."""

import os
import re
from pathlib import Path

_UNITS = {"": 0, "k": 1, "m": 2, "g": 3, "t": 4}
_CGROUP = Path("/sys/fs/cgroup")
# Limit, use, and the entry of memory.stat for file cache that can be dropped: cgroup v2, then v1.
_CGROUP_FILES = [
    ("memory.max", "memory.current", "inactive_file"),
    ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_inactive_file"),
]


class NotEnoughMemory(MemoryError, ValueError):
    """The job was refused before it began."""


def parse_size(size: float | str) -> int:
    """Bytes in a size such as 2e9, "2GB" or "1.5 GiB"."""
    match = re.fullmatch(r"\s*(\d*\.?\d+(?:e\+?\d+)?)\s*(?:([kmgt])(i?))?b?\s*", str(size).lower())
    if match is None or float(match[1]) == 0:
        raise ValueError(f"max_memory must be a number of bytes or a size such as '2GB', not {size!r}.")
    return int(float(match[1]) * (1024 if match[3] else 1000) ** _UNITS[match[2] or ""])


def format_size(size: float) -> str:
    for power, unit in ((12, "TB"), (9, "GB"), (6, "MB"), (3, "kB")):
        if size >= 10**power:
            return f"{size / 10**power:.1f} {unit}"
    return f"{size:.0f} bytes"


def available_memory() -> int:
    """Bytes that this process can still take, within its container's limit."""
    return min([_free_on_machine(), *_free_in_cgroups(_CGROUP, Path("/proc/self/cgroup"))])


def _free_on_machine() -> int:
    if (meminfo := Path("/proc/meminfo")).exists():
        return 1024 * _entry(meminfo, "MemAvailable:")
    if hasattr(os, "sysconf"):
        return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") * 3 // 4
    return 8 * 10**9


def _free_in_cgroups(root: Path, membership: Path) -> list[int]:
    """What is left under the limit of this process's control group, and of each group above it."""
    if not membership.exists():
        return []
    free = []
    for line in membership.read_text().splitlines():
        _, controller, path = line.split(":", 2)
        if controller not in ("", "memory"):
            continue
        limit, used, cache = _CGROUP_FILES[controller == "memory"]
        group = Path(path.lstrip("/"))
        for folder in (root / controller / part for part in (group, *group.parents)):
            if (folder / limit).exists() and (text := (folder / limit).read_text().strip()) != "max":
                taken = int((folder / used).read_text()) - _entry(folder / "memory.stat", cache)
                free.append(int(text) - taken)
    return free


def _entry(file: Path, name: str) -> int:
    words = file.read_text().split()
    return int(words[words.index(name) + 1])
