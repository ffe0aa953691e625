"""Writing a results folder, and reading trial rows, ours or made elsewhere, that must pair up.

A results folder, format 1:

manifest.json       the `Manifest`, which carries the format's number
trials.jsonl        one `Trial` a line, appended as each finishes
traces/NAME.jsonl   one trial's events, a line each, in the shape of `Event.to_json()`
"""

from __future__ import annotations

import hashlib
import json
import os
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path
from typing import Any, get_args

from pydantic import ValidationError

from quarterdeck.compare.manifest import RESULTS_FORMAT, Manifest
from quarterdeck.compare.records import COLUMNS, TerminalReason, Trial
from quarterdeck.files import BadFile, Row, read_table, read_text
from quarterdeck.files.columns import snake_case
from quarterdeck.files.writing import write_text
from quarterdeck.private_files import private
from quarterdeck.values.codec import Json, dumps, loads

_ALIASES = {
    "case_id": ("case", "task_id"),
    "topology": ("candidate",),
    "success": ("passed",),
    "seed": ("repeat",),
    "cost": ("cost_usd",),
    "case_class": ("class",),
}
_COUNTS = (
    "unsupported_claims", "unsafe_action_attempts", "unsafe_actions_executed",
    "human_interventions", "model_calls", "tool_calls", "input_tokens", "output_tokens",
    "unrequested_writes", "confirmations",
)  # fmt: skip
_ERRORS = ("grader_error", "policy_error")
_TEXTS = ("trace_id", *_ERRORS, "detail", "artifact")
_REASONS = {reason.replace("_", ""): reason for reason in get_args(TerminalReason)}
_LARGEST = 1e15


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
            with open(self.trials_file, "ab", opener=private) as file:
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


@dataclass(frozen=True, slots=True)
class Results:
    """Paired trials, with the manifest and the folder of traces if they came from `compare`."""

    trials: tuple[Trial, ...]
    manifest: Manifest | None = None
    folder: ResultsFolder | None = None
    left_out: tuple[Trial, ...] = ()
    """Trials of an unfinished comparison that not every candidate has matched yet."""
    edited: bool = False
    """Whether the rows are not those that the comparison finished with."""


def read_trials(file: str | PathLike[str]) -> list[Trial]:
    """The rows of a file, paired or not. Raises `BadFile`, listing bad and repeated rows."""
    return [trial for trial, _ in _read(file)]


def read_results(path: str | PathLike[str]) -> Results:
    """A results folder, or a file of rows. Raises `BadFile`, listing bad and unpaired rows."""
    path = Path(path)
    folder = ResultsFolder(path if path.is_dir() else path.parent)
    ours = path.is_dir() or (path == folder.trials_file and folder.manifest_file.exists())
    manifest = folder.read_manifest() if ours and folder.manifest_file.exists() else None
    file = folder.trials_file if ours else path
    unfinished = manifest is not None and manifest.finished_at is None
    rows = _read(file, may_be_torn=unfinished)
    if not rows:
        raise BadFile("has no trials. It needs one row for each trial.", str(file))
    planned = [candidate.name for candidate in manifest.candidates] if manifest else []
    rows = _one_spelling(rows, "case_class", "split")
    unpaired = _unpaired(rows, planned)
    # Names that differ only in letter case are taken as one if that makes every row pair up.
    if unpaired and not _unpaired(respelled := _one_spelling(rows, "topology", "case_id"), planned):
        rows = respelled
        unpaired = {}
    if unpaired and (not unfinished or len(unpaired) == len(rows)):
        raise BadFile.of(list(unpaired.values()))
    return Results(
        tuple(trial for n, (trial, _) in enumerate(rows) if n not in unpaired),
        manifest,
        folder if ours else None,
        tuple(rows[n][0] for n in unpaired),
        manifest is not None and manifest.rows_hash not in (None, folder.rows_hash()),
    )


def _read(file: str | PathLike[str], *, may_be_torn: bool = False) -> list[tuple[Trial, Row]]:
    table = read_table(file, required=COLUMNS[:3], optional=COLUMNS[3:], aliases=_ALIASES)
    first: dict[tuple[object, ...], int] = {}

    def read(row: Row) -> tuple[Trial, Row]:
        trial = _trial(row)
        # Without a seed, like rows are repeats, unless they name the same trace.
        repeat = trial.trace_id if trial.seed is None else trial.seed
        key = (trial.case_id, trial.topology, repeat)
        if repeat is not None and key in first:
            raise row.error(
                f"duplicate of line {first[key]}: {_label(trial)} for {trial.topology!r}. "
                "Remove one, or give each repeat its own seed."
            )
        first[key] = row.line
        return trial, row

    rows, problems = table.convert(read)
    if may_be_torn and problems and problems[-1].line == read_text(file).count("\n") + 1:
        problems.pop()  # a last line with no end is still being written, or its writer crashed
    if problems:
        raise BadFile.of(problems)
    return rows


def _trial(row: Row) -> Trial:
    success = row.flag("success")
    if success is None:
        raise row.error("success is missing. Write true or false: a trial that crashed is false.")
    numbers: dict[str, Any] = {name: row.integer(name) for name in _COUNTS}
    numbers |= {name: row.number(name) for name in ("latency_ms", "coverage", "operability")}
    numbers |= {"cost": row.money("cost", "USD"), "rubric_score": row.number("rubric_score")}
    for name, value in numbers.items():
        most = 1 if name in ("coverage", "operability") else _LARGEST
        least = -_LARGEST if name == "rubric_score" else 0
        if value is not None and not least <= value <= most:
            bound = f"under {least:g}" if value < least else f"over {most:g}"
            raise row.error(f"{name} {row.text(name)!r} is {bound}. Correct it, or leave it empty.")
    texts: dict[str, Any] = {name: row.text(name) or None for name in _TEXTS}
    texts |= {name: row.label(name) or None for name in ("case_class", "split")}
    for name in _ERRORS:
        if (texts[name] or "").casefold() in ("false", "0", "null", "none", "na", "n/a"):
            texts[name] = None
    return Trial(
        row.label("case_id"),
        row.label("topology"),
        success,
        _seed(row),
        terminal_reason=_reason(row),
        failure_modes=_failure_modes(row),
        must_pass=row.flag("must_pass"),
        answer_leaked=row.flag("answer_leaked"),
        **numbers,
        **texts,
    )


def _seed(row: Row) -> int | str | None:
    try:
        return row.integer("seed")
    except BadFile:
        return row.text("seed")  # other harnesses label repeats with words or hashes


def _reason(row: Row) -> Any:
    text = row.text("terminal_reason")
    reason = _REASONS.get(snake_case(text).replace("_", ""))
    if text and reason is None:
        raise row.error(
            f"terminal_reason {text[:60]!r} is unknown. Write {', '.join(_REASONS.values())}, "
            "or leave it empty."
        )
    return reason


def _failure_modes(row: Row) -> Mapping[str, float]:
    try:
        counts = loads(row.text("failure_modes") or "{}")
    except ValueError:
        counts = None
    if not isinstance(counts, dict) or not all(
        isinstance(count, int | float) and 0 <= count <= _LARGEST for count in counts.values()
    ):
        raise row.error('failure_modes is not a set of counts. Write it like {"cycles": 2}.')
    return counts


def _one_spelling(rows: list[tuple[Trial, Row]], *columns: str) -> list[tuple[Trial, Row]]:
    """The rows with each name in its commonest letter case."""
    for column in columns:
        names = Counter(name for trial, _ in rows if (name := getattr(trial, column)))
        usual = {name.casefold(): name for name, _ in reversed(names.most_common())}
        if len(usual) < len(names):
            fixes: dict[str, dict[str, Any]] = {n: {column: usual[n.casefold()]} for n in names}
            rows = [(replace(t, **fixes.get(getattr(t, column), {})), row) for t, row in rows]
    return rows


def _unpaired(rows: Sequence[tuple[Trial, Row]], planned: Sequence[str]) -> dict[int, BadFile]:
    """By position, each row that some other candidate has no match for."""
    names = dict.fromkeys([*(trial.topology for trial, _ in rows), *planned])
    seen: Counter[tuple[object, ...]] = Counter()
    groups: defaultdict[tuple[object, ...], dict[str, int]] = defaultdict(dict)
    for position, (trial, _) in enumerate(rows):
        seen[trial.case_id, trial.seed, trial.topology] += 1
        repeat = seen[trial.case_id, trial.seed, trial.topology]
        groups[trial.case_id, trial.seed, repeat][trial.topology] = position
    problems = {}
    for group in groups.values():
        if lacking := [repr(name) for name in names if name not in group]:
            for position in group.values():
                trial, row = rows[position]
                problems[position] = row.error(
                    f"unpaired row: {_label(trial)} of {trial.topology!r} has no match for "
                    f"{', '.join(lacking[:5])}. Add the missing trial (a crash is a failure), "
                    "or remove the case for all."
                )
    return dict(sorted(problems.items()))


def _label(trial: Trial) -> str:
    return f"case {trial.case_id!r}" + ("" if trial.seed is None else f", seed {trial.seed}")
