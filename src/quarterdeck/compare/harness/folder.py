"""Starting or resuming in a results folder, and counting the sealed split's openings."""

from __future__ import annotations

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from datetime import UTC, datetime
from pathlib import Path

from quarterdeck.compare.folder import ResultsFolder
from quarterdeck.compare.harness.plan import setup_key
from quarterdeck.compare.manifest import Manifest
from quarterdeck.core.errors import Conflict, UsageError
from quarterdeck.files import BadFile, read_table
from quarterdeck.values.codec import dumps

SEALED_LOG = Path("sealed-openings.jsonl")
_LOCK = ".lock"


def now() -> str:
    return datetime.now(UTC).isoformat(timespec="seconds")


@contextmanager
def held(folder: ResultsFolder) -> Iterator[None]:
    """Keep other processes out. SQLite's lock works everywhere, and dies with its process."""
    path = folder.path
    try:
        path.mkdir(parents=True, exist_ok=True)
        if not folder.manifest_file.exists() and any(f.name[0] != "." for f in path.iterdir()):
            raise UsageError(f"{path} holds other files. Choose a new or empty folder.")
        lock = sqlite3.connect(path / _LOCK, timeout=0, isolation_level=None)
    except (OSError, sqlite3.Error) as error:
        raise BadFile(f"cannot hold results ({error}). Choose another folder.", str(path)) from None
    with closing(lock):
        try:
            lock.execute("PRAGMA journal_mode = OFF")
            lock.execute("BEGIN EXCLUSIVE")
        except sqlite3.OperationalError:
            raise Conflict(
                f"Another comparison is running in {path}. Wait for it to end."
            ) from None
        yield


def begin(folder: ResultsFolder, planned: Manifest, sealed_log: Path) -> Manifest:
    """The folder's manifest, which is written now unless this is a resume."""
    if folder.manifest_file.exists():
        earlier = folder.read_manifest()
        if setup_key(earlier) != setup_key(planned):
            raise UsageError(
                f"{folder.path} holds results of another set-up, which cannot be reused: "
                f"{'; '.join(_differences(earlier, planned)[:5])}. Choose another folder."
            )
        folder.drop_torn_row()
        return earlier
    suite = planned.suite
    opened = _times_opened(sealed_log, suite.name)
    if suite.sealed:
        opening = {"format": 1, "suite": suite.name, "version": suite.version, "at": now()}
        try:
            with sealed_log.open("ab") as log:
                log.write(dumps(opening).encode() + b"\n")
        except OSError as error:
            why = f"cannot be written ({error.strerror}), so the sealed split stays shut."
            raise BadFile(why, str(sealed_log)) from None
    suite = suite.model_copy(update={"sealed_opened": opened + suite.sealed})
    manifest = planned.model_copy(update={"suite": suite, "started_at": now()})
    folder.write_manifest(manifest)
    return manifest


def _differences(earlier: Manifest, planned: Manifest) -> list[str]:
    found = planned.changes_since(earlier)
    if [c.name for c in earlier.candidates] != [c.name for c in planned.candidates]:
        found.append("the candidates changed")
    fields = ("seeds", "hypotheses", "constraints", "weights", "treatment")
    found += [f"the {f} changed" for f in fields if getattr(earlier, f) != getattr(planned, f)]
    return found or ["its manifest differs"]


def _times_opened(log: Path, suite: str) -> int:
    """A new version of a suite does not start the count again."""
    if not log.is_file():
        return 0
    table = read_table(log, required=["suite"])
    if table.problems:
        raise BadFile.of(table.problems)
    return sum(row.text("suite") == suite for row in table.rows)
