"""A results folder, format 1.

manifest.json       the `Manifest`, which carries the format's number
trials.jsonl        one `Trial` a line, appended as each finishes
traces/NAME.jsonl   one trial's events, a line each, in the shape of `Event.to_json()`
"""

from __future__ import annotations

import hashlib
import json
import os
import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from pydantic import ValidationError

from quarterdeck.compare.manifest import RESULTS_FORMAT, Manifest
from quarterdeck.compare.records import Trial
from quarterdeck.files import BadFile, read_text
from quarterdeck.files.writing import write_text
from quarterdeck.values.codec import Json, dumps, loads


@dataclass(frozen=True, slots=True)
class ResultsFolder:
    path: Path

    @property
    def manifest_file(self) -> Path:
        return self.path / "manifest.json"

    @property
    def trials_file(self) -> Path:
        return self.path / "trials.jsonl"

    def trace_file(self, trace_id: str) -> Path:
        """An id that is not a safe file name on every system is replaced by its hash."""
        if not re.fullmatch(r"[a-z0-9][a-z0-9_-]{4,99}", trace_id):
            trace_id = hashlib.sha256(trace_id.encode(errors="surrogatepass")).hexdigest()[:32]
        return self.path / "traces" / f"{trace_id}.jsonl"

    def write_manifest(self, manifest: Manifest) -> None:
        write_text(self.manifest_file, json.dumps(manifest.model_dump(), indent=2) + "\n")

    def read_manifest(self) -> Manifest:
        return read_manifest(self.manifest_file)

    def append(self, trial: Trial, events: Iterable[Json] = ()) -> None:
        """Record a finished trial. The trace goes first, so a row never lacks its trace."""
        lines = [dumps(event) + "\n" for event in events]
        if trial.trace_id and lines:
            write_text(self.trace_file(trial.trace_id), lines)
        try:
            with self.trials_file.open("ab") as file:
                file.write(dumps(trial.to_json()).encode() + b"\n")
        except OSError as error:
            why = f"cannot be written: {error.strerror}. Fix that and run again to resume."
            raise BadFile(why, str(self.trials_file)) from error

    def rows_hash(self) -> str:
        """The same whatever the line ends, which version control may change."""
        digest = hashlib.sha256()
        with self.trials_file.open("rb") as lines:
            for line in lines:
                digest.update(line.strip())
        return digest.hexdigest()[:32]

    def drop_torn_row(self) -> None:
        """Before resuming, remove the half row that a crash in `append` may have left."""
        data = self.trials_file.read_bytes() if self.trials_file.exists() else b""
        if data and not data.endswith(b"\n"):
            os.truncate(self.trials_file, data.rfind(b"\n") + 1)

    def read_trace(self, trace_id: str) -> list[Json]:
        """A trial's events, or none if its trace was not kept."""
        file = self.trace_file(trace_id)
        if not file.is_file():
            return []
        try:
            return [loads(line) for line in read_text(file).split("\n") if line.strip()]
        except ValueError as error:
            raise BadFile(f"is not a trace ({error}). Restore or delete it.", str(file)) from None


def read_manifest(path: Path) -> Manifest:
    """A manifest, from its file or its results folder."""
    file = ResultsFolder(path).manifest_file if path.is_dir() else path
    text = read_text(file)
    try:
        data = loads(text)
        if isinstance(data, dict) and data.get("format", RESULTS_FORMAT) != RESULTS_FORMAT:
            why = f"has format {data['format']!r}, not {RESULTS_FORMAT}. Upgrade Quarterdeck."
        else:
            return Manifest.model_validate(data)
    except ValidationError as error:
        first = error.errors()[0]
        place = ".".join(map(str, first["loc"])) or "the top"
        why = f"is not a manifest ({place}: {first['msg']}). Restore it, or compare again."
    except ValueError as error:
        why = f"is not valid JSON ({error}). Restore it, or compare again."
    raise BadFile(why, str(file))
