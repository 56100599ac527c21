"""Sizes in bytes: reading them, writing them, and finding how many are free."""

import os
import re
import sys
from pathlib import Path

_UNITS = {"": 0, "k": 1, "m": 2, "g": 3, "t": 4}
_CGROUP = Path("/sys/fs/cgroup")
# The files of the limit and the use, and the prefix of the entries in memory.stat: cgroup v2, then v1.
_CGROUP_FILES = [
    ("memory.max", "memory.current", ""),
    ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_"),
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
    """Bytes that this process can still take, within its container's limit and its own (`ulimit`)."""
    in_cgroups = _free_in_cgroups(_CGROUP, Path("/proc/self/cgroup"))
    return max(0, min([_free_on_machine(), *in_cgroups, *_free_under_ulimits()]))


def _free_on_machine(meminfo: Path = Path("/proc/meminfo")) -> int:
    if (kilobytes := _entry(_read(meminfo), "MemAvailable:")) is not None:
        return 1024 * kilobytes
    try:
        return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") * 3 // 4
    except (AttributeError, OSError, ValueError):
        return 8 * 10**9


def _free_under_ulimits() -> list[int]:
    """What is left of the address space (`ulimit -v`) and of the data segment (`ulimit -d`)."""
    if sys.platform == "win32":
        return []
    import resource

    return [
        limit - 1024 * (_entry(_read(Path("/proc/self/status")), used) or 0)
        for kind, used in ((resource.RLIMIT_AS, "VmSize:"), (resource.RLIMIT_DATA, "VmData:"))
        if (limit := resource.getrlimit(kind)[0]) != resource.RLIM_INFINITY
    ]


def _free_in_cgroups(root: Path, membership: Path) -> list[int]:
    """What is left under the limit of this process's control group, and of each group above it."""
    free = []
    for controllers, path in re.findall(r"^\d+:([^:\n]*):(.*)$", _read(membership), re.MULTILINE):
        if controllers and "memory" not in controllers.split(","):
            continue
        limit_file, used_file, prefix = _CGROUP_FILES[bool(controllers)]
        group = Path(path.lstrip("/"))
        for folder in (root / controllers / part for part in (group, *group.parents)):
            if limit := _entry(_read(folder / limit_file)):
                # The system drops cached pages of files, active or not, before it refuses memory.
                stat = _read(folder / "memory.stat")
                cached = sum(_entry(stat, prefix + kind) or 0 for kind in ("active_file", "inactive_file"))
                free.append(limit - max(0, (_entry(_read(folder / used_file)) or 0) - cached))
    return free


def _read(file: Path) -> str:
    """A file of the system's, or nothing: sandboxes leave out or forbid many of them."""
    try:
        return file.read_text(errors="replace")
    except (OSError, ValueError):
        return ""


def _entry(text: str, name: str = "") -> int | None:
    """The whole number on the line that starts with `name`, if there is one."""
    match = re.search(rf"^{name}[ \t]*(\d+)(?!\S)", text, re.MULTILINE)
    return int(match[1]) if match else None
