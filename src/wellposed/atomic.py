"""Replace a file all at once, or not at all.

The new file is written in a hidden folder beside the target, since a rename is atomic only within one file
system, and since writers make temporary files of their own. A locked marker file says that the folder is in
use. The system drops the lock when a process is killed, so the next save can tell what was left behind.
"""

import os
import re
import secrets
import shutil
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import IO


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Give a temporary path to write, which takes the place of `path` if the block ends without an error."""
    target = Path(os.path.realpath(path))
    if target.exists() and not target.is_file():
        raise OSError(f"{os.fspath(path)}: cannot be replaced, since it is not a regular file")
    prefix = f".{target.name[:40]}."
    _remove_abandoned(target.parent, prefix)
    with ExitStack() as cleanup:
        try:
            temporary = _new_folder(target.parent, prefix, cleanup) / "new.tmp"
            temporary.touch()
        except OSError as error:
            raise type(error)(error.errno, error.strerror, os.fspath(path)) from None
        mode = (target if target.exists() else temporary).stat().st_mode
        yield temporary
        with temporary.open("r+b") as file:
            os.fsync(file.fileno())
        temporary.chmod(mode)
        os.replace(temporary, target)


def _new_folder(parent: Path, prefix: str, cleanup: ExitStack) -> Path:
    while True:
        marker = parent / f"{prefix}{secrets.token_hex(4)}.tmp"
        file = marker.open("xb")
        cleanup.callback(_remove, marker)
        cleanup.enter_context(file)
        with suppress(OSError):  # Where the file system has no locks, no other save removes anything.
            _lock(file, wait=True)
        if marker.exists():  # Another save may have removed it just before it was locked.
            marker.with_suffix(".dir").mkdir(0o700)
            return marker.with_suffix(".dir")


def _remove_abandoned(parent: Path, prefix: str) -> None:
    pattern = re.compile(re.escape(prefix) + r"[0-9a-f]{8}\.tmp")
    with suppress(OSError):
        for name in filter(pattern.fullmatch, os.listdir(parent)):
            with suppress(OSError):
                if sys.platform == "win32":  # Windows refuses to delete a file that is open.
                    (parent / name).unlink()
                    _remove(parent / name)
                    continue
                with (parent / name).open("r+b") as file:
                    _lock(file, wait=False)
                    _remove(parent / name)


def _lock(file: IO[bytes], *, wait: bool) -> None:
    if sys.platform != "win32":
        import fcntl

        fcntl.flock(file, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))


def _remove(marker: Path) -> None:
    shutil.rmtree(marker.with_suffix(".dir"), ignore_errors=True)
    with suppress(OSError):
        marker.unlink()
