"""Making files that only their owner can read, as all that hold customers' text must be."""

from __future__ import annotations

import contextlib
import os


def private(path: str, flags: int) -> int:
    """An `opener=` for `open`. A new file is private from the start, whatever the umask."""
    return os.open(path, flags, 0o600)


def create_private(path: str | os.PathLike[str]) -> None:
    """Make an empty file for SQLite, which gives its -wal, -shm and -journal the same mode.

    A file that exists is not opened, since closing it would drop this process's locks on it.
    """
    with contextlib.suppress(FileExistsError):
        open(os.path.realpath(path), "xb", opener=private).close()
