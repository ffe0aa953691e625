"""Runs as JSON Lines, for moving them between stores.

A header names the version. Each run is one line, with its row, its events, and whether it has
moved. An export of a whole store also has what outlives runs: freezes, reservations, rejections,
the writes of runs that are not in the file, and tombstones. The last line counts the others, so
that a file cut short is refused.
"""

from __future__ import annotations

import asyncio
import codecs
import os
import re
import time
from collections.abc import (
    AsyncIterator,
    Awaitable,
    Callable,
    Container,
    Iterable,
    Iterator,
    Mapping,
    Sequence,
)
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import NamedTuple

from pydantic import ConfigDict, FiniteFloat, TypeAdapter

from quarterdeck.core.errors import Conflict, NotFound, StoreError, UsageError
from quarterdeck.core.events import Entry, event_of, who_text
from quarterdeck.core.results import Status
from quarterdeck.core.store import (
    Change,
    Details,
    Freeze,
    ItemRow,
    Rejection,
    Reservation,
    RunInfo,
    RunQuery,
    Store,
    WriteQuery,
    WriteRow,
)
from quarterdeck.core.text import check_name, one_line, printable
from quarterdeck.journal.items import items_of
from quarterdeck.journal.ledger import rejections_in, writes_of
from quarterdeck.journal.record import Record
from quarterdeck.journal.row import details_of, with_caller
from quarterdeck.private_files import private
from quarterdeck.stores.archive import every_run, every_write
from quarterdeck.stores.custody import Move, comes_to_stay
from quarterdeck.stores.rows import run_values
from quarterdeck.stores.threads import off_loop
from quarterdeck.stores.upgrades import (
    known_writes,
    mended,
    new_or_changed,
    with_default_marks,
)
from quarterdeck.tools.allowances import checked_amount
from quarterdeck.values.codec import Json, dumps, loads
from quarterdeck.values.schema import explain

_FORMAT = "quarterdeck-runs"
_VERSION = 3
_ROW = TypeAdapter(RunInfo)
_BATCH = 1000
_ALREADY_HERE = "it is already in this store"


@dataclass(frozen=True, slots=True)
class Transferred:
    """How many runs were copied, and why each of the others was not.

    `held` counts those of an import's copies that cannot run until they are taken over.
    """

    copied: int
    skipped: Mapping[str, str]
    held: int = 0


class _Run(NamedTuple):
    info: RunInfo
    entries: Sequence[Entry]
    items: Sequence[ItemRow]
    writes: Sequence[WriteRow]
    details: Details
    rejections: Sequence[Rejection]
    has_moved: bool


async def export_runs(
    store: Store, path: str | os.PathLike[str], run_ids: Sequence[str] | None, move: bool
) -> Transferred:
    whole = run_ids is None
    if run_ids is None:
        run_ids = [run.run_id async for run in every_run(store, RunQuery())][::-1]
    wanted = dict.fromkeys([run_ids] if isinstance(run_ids, str) else run_ids)
    skipped: dict[str, str] = {}
    moving = Move(store)
    leaving: list[str] = []

    async def lines() -> AsyncIterator[Json]:
        if move:  # before anything is read, so that the file has all that these runs did
            await moving.begin([printable(run_id) for run_id in wanted])
        if whole:  # first, so that they hold for each run from the moment that it is imported
            async for line in _limit_lines(store):
                yield line
        for run_id in wanted:
            try:
                if line := await _run_line(store, run_id, move):
                    if line["moved"]:
                        leaving.append(run_id)
                    yield line
                else:
                    skipped[run_id] = "a process is running it, or died and its lease has not ended"
            except NotFound:
                if not whole:
                    raise
                skipped[run_id] = "it was removed meanwhile"
        if whole:
            async for line in _write_lines(store, wanted.keys() - skipped.keys()):
                yield line
        after = ""
        while whole and (tombstones := await store.tombstones(after, _BATCH)):
            yield {"tombstones": tombstones}
            after = tombstones[-1]

    file = Path(path)
    try:
        await _write(file, lines(), then=lambda: moving.finish(leaving))
    except BaseException:
        if not os.path.lexists(file):
            await moving.undo()
        raise
    return Transferred(len(wanted) - len(skipped), skipped)


async def import_runs(store: Store, path: str | os.PathLike[str], take_over: bool) -> Transferred:
    copied = 0
    held = 0
    skipped = {}
    # All of it is checked first, so that a bad file changes nothing.
    for _ in _read(Path(path)):
        await asyncio.sleep(0)
    for found in _read(Path(path)):
        if isinstance(found, _ControlLine):
            await found.add_to(store)
        elif not isinstance(found, _Run):
            await store.add_tombstones(found)
        elif why := await _restore(store, found, take_over):
            skipped[found.info.run_id] = why
        else:
            copied += 1
            held += not (take_over or found.has_moved)
        await asyncio.sleep(0)
    await store.add_freezes(())  # a run that came without its freeze is due
    return Transferred(copied, skipped, held)


async def _run_line(store: Store, run_id: str, move: bool) -> Json:
    """None if a process has the run, or had it when the move began."""
    while True:
        run = await store.run(run_id)
        is_leased = run.holder is not None and (run.lease_until or 0) > time.time()
        if is_leased or (move and run.custody == "here"):
            return None
        events = await store.events(run_id)
        retries = await _retries(store, run_id)
        if run == await store.run(run_id):
            break
    if run.holder is not None:  # its process died
        run = replace(run, status=Status.QUEUED, wake_at=run.lease_until)
    row = run_values(run)
    del row["holder"], row["lease_until"], row["caller_json"], row["custody"], row["unpriced_calls"]
    names = ("seq", "kind", "key", "time", "path", "owner", "writers", "data")
    return {
        "run": row,
        "moved": move and run.custody == "leaving",
        "events": [{name: getattr(e, name) for name in names} for e in events],
        "retries": retries,
    }


async def _retries(store: Store, run_id: str) -> dict[str, float]:
    """When each write was last tried again. Late word is weighed by that, and no event has it."""
    rows = every_write(store, WriteQuery(run_id=run_id))
    return {row.key: row.retried_at async for row in rows if row.retried_at is not None}


async def _write(
    path: Path, lines: AsyncIterator[Json], then: Callable[[], Awaitable[None]]
) -> None:
    """`then` runs once the file is whole. If that fails, or anything before it, no file stays."""
    try:
        descriptor = private(str(path), os.O_WRONLY | os.O_CREAT | os.O_EXCL)
        try:
            with open(descriptor, "w", encoding="utf-8", newline="\n") as file:
                count = 0
                print(dumps({"format": _FORMAT, "version": _VERSION}), file=file)
                async for line in lines:
                    print(dumps(line), file=file)
                    count += 1
                    await asyncio.sleep(0)  # a SQLite store answers without yielding
                print(dumps({"end": count}), file=file, flush=True)
                await off_loop(os.fsync, descriptor)
            await then()
        except BaseException:
            path.unlink()
            raise
    except OSError as error:
        raise UsageError(f"Cannot write {path}: {error.strerror}. Choose another path.") from error


async def _restore(store: Store, run: _Run, take_over: bool) -> str | None:
    """Why the run was not added, brought up to date or taken over, if it was not."""
    run_id = run.info.run_id
    info = replace(run.info, custody="here" if take_over or run.has_moved else "held")
    if run.rejections:  # first, so that they hold from the moment that the run can go on
        await store.add_rejections(run.rejections)
    writes = await new_or_changed(store, run.writes)
    try:
        if await store.restore(info, run.entries, run.items, writes, run.details):
            return None
    except Conflict:
        return "it was pruned or erased from this store"
    ours = await store.run(run_id)
    if ours.identity != info.identity:
        return "another run in this store has its id"
    if ours.custody == "here":
        return _ALREADY_HERE
    # The store has only a copy, and its source may have gone on. The longer journal is the later.
    lead = len(run.entries) - len(await store.events(run_id))
    is_handed_over = take_over or comes_to_stay(ours.custody, lead, run.has_moved)
    if is_handed_over and lead < 0:
        is_done = bool(await store.change_custody([run_id], ours.custody, "here"))
    elif is_handed_over or (ours.custody == "held" and lead > 0):
        is_done = await store.replace_copy(info, run.entries, run.items, writes, run.details)
    elif ours.custody == "held":
        return f"{_ALREADY_HERE}, and is held until it is taken over"
    else:
        return "it was moved out of this store"
    return None if is_done else _ALREADY_HERE


def _read(path: Path) -> Iterator[_Run | _ControlLine | list[str]]:
    number = 1
    count = 0
    has_ended = False
    try:
        with path.open(encoding=_encoding(path)) as file:
            lines = ((at, line) for at, line in enumerate(file, 1) if line.strip())
            version = _version_in(next(lines, (0, ""))[1])
            for number, text in lines:  # noqa: B007
                line = loads(text)
                if has_ended:
                    raise ValueError("this follows the last line; import each export by itself")
                if has_ended := "end" in line:
                    if line["end"] != count:
                        raise ValueError(f"it should have {line['end']} records, and has {count}")
                    continue
                count += 1
                if "tombstones" in line:
                    yield _tombstones(line)
                else:
                    yield _ControlLine.read(line, version) or _run(line)
            if not has_ended:
                raise ValueError("the file was cut short here")
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}. Check the path.") from error
    except (ValueError, TypeError, KeyError, RecursionError, OverflowError, StoreError) as error:
        why = explain(error) if isinstance(error, ValueError) else str(error)
        why = f"{error} is missing" if isinstance(error, KeyError) else why
        if isinstance(error, UnicodeError):
            why = "it is not UTF-8 text"
        raise UsageError(
            f"{path}, line {number}: {one_line(why, 400).rstrip('.')}. Nothing was imported. "
            "Give a file as `quarterdeck export` wrote it."
        ) from error


def _encoding(path: Path) -> str:
    if path.exists() and not path.is_file():
        raise ValueError("it is a folder or a pipe, and an import reads its file twice")
    with path.open("rb") as file:
        mark = file.read(2)
    return "utf-16" if mark in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE) else "utf-8-sig"


def _version_in(text: str) -> int:
    header = loads(text) if text.lstrip().startswith("{") else {}
    if header.get("format") != _FORMAT:
        raise ValueError("this is not an export of runs")
    if header["version"] not in range(1, _VERSION + 1):
        raise ValueError(
            f"it has version {header['version']!r:.20}, and this Quarterdeck reads up to "
            f"{_VERSION}; upgrade Quarterdeck"
        )
    return int(header["version"])


def _tombstones(line: Json) -> list[str]:
    if not all(re.fullmatch("[0-9a-f]{32}", tombstone) for tombstone in line["tombstones"]):
        raise ValueError("a tombstone is not 32 hexadecimal digits")
    return list(line["tombstones"])


def _run(line: Json) -> _Run:
    frozen = str.split(line["run"]["frozen"]) if "frozen" in line["run"] else ()
    info = _ROW.validate_python(
        {**line["run"], "holder": None, "lease_until": None, "caller_json": "", "frozen": frozen}
    )
    run_id = check_name(info.run_id, "A run id")
    entries = []
    events = []
    for e in line["events"]:
        who = who_text(tuple(e["path"]), e["owner"], tuple(e["writers"]))
        entries.append(Entry(e["kind"], e["key"], who, float(e["time"]), dumps(e["data"])))
        events.append(event_of(run_id, e["seq"], entries[-1]))
    labels = [info.team, info.identity, info.caller, info.origin, info.preview, info.reason]
    labels += info.frozen
    spent = (info.tokens, info.total_tokens)
    text = "".join([*labels, *(entry.key for entry in entries)])
    if (
        printable(text) != text
        or not 0 <= min(spent) <= max(spent) < 2**63
        or info.status is Status.RUNNING
    ):
        raise ValueError(f"the row of run '{run_id}' was altered")
    record = Record.load(run_id, events)
    for item in record.items.values():
        check_name(item.pending.id, "An item id")
        if item.pending.run_id != run_id:
            raise ValueError(f"a pending item here belongs to the run {item.pending.run_id!r:.220}")
    info = with_caller(info, entries[0])
    writes = writes_of(info, events)
    if "retries" in line:
        retries = _RETRIES.validate_python(line["retries"])
        writes = [row._replace(retried_at=retries.get(row.key)) for row in writes]
    _check_writes(writes)
    rejections = rejections_in(record, events)
    _check_rejections(rejections)
    return _Run(
        info=mended(info, record),
        entries=entries,
        items=items_of(record),
        writes=writes,
        details=details_of(record),
        rejections=rejections,
        has_moved=line.get("moved") is True,
    )


@dataclass(frozen=True, slots=True)
class _ControlLine:
    """A line that holds freezes, reservations, rejections or writes."""

    __pydantic_config__ = ConfigDict(extra="forbid", allow_inf_nan=False)

    freezes: tuple[Freeze, ...] = ()
    reservations: tuple[Reservation, ...] = ()
    rejections: tuple[Rejection, ...] = ()
    writes: tuple[WriteRow, ...] = ()

    @staticmethod
    def read(line: Json, version: int) -> _ControlLine | None:
        """None if it is some other kind of line. Raises ValueError if it is damaged."""
        if not any(name in line for name in ("freezes", "reservations", "rejections", "writes")):
            return None
        found = _LINE.validate_python(line)
        for reservation in found.reservations:
            if checked_amount(reservation.amount, "a reservation's amount") < 0:
                raise ValueError("a reservation's amount is negative")
        if version < 3:
            found = replace(found, writes=tuple(map(with_default_marks, found.writes)))
        _check_writes(found.writes)
        _check_rejections(found.rejections)
        _check_labels(value for freeze in found.freezes for value in asdict(freeze).values())
        _check_labels(value for reservation in found.reservations for value in reservation)
        return found

    async def add_to(self, store: Store) -> None:
        if self.freezes:
            await store.add_freezes(self.freezes)
        if self.rejections:
            await store.add_rejections(self.rejections)
        if self.reservations:
            # The store's ledger knows whether a write counts, if it has that write.
            known = await known_writes(store, {each.key for each in self.reservations})
            counts = {key: row.outcome != "not_done" for key, row in known.items()}
            await store.add_reservations(
                [r._replace(counted=counts.get(r.key, r.counted)) for r in self.reservations]
            )
        if self.writes:
            # The writes of a run that the store works on follow from its own journal of that run.
            known = await known_writes(store, (row.key for row in self.writes))
            ours = {key for key, row in known.items() if await _has_its_run(store, row)}
            rows = [row for row in self.writes if row.key not in ours]
            await store.put_writes(await new_or_changed(store, rows))


async def _has_its_run(store: Store, row: WriteRow) -> bool:
    try:
        return row.run_id is not None and (await store.run(row.run_id)).custody == "here"
    except NotFound:
        return False


_LINE = TypeAdapter(_ControlLine)
_WRITE = TypeAdapter(WriteRow)
_CHANGES = TypeAdapter(list[Change])
_RETRIES = TypeAdapter(dict[str, FiniteFloat])
_MARKS = TypeAdapter(list[str])
_REJECTION = TypeAdapter(Rejection)


def _check_writes(rows: Iterable[WriteRow]) -> None:
    """Raises ValueError for one that a store could not take, or could not read back."""
    for row in rows:
        _WRITE.validate_python(row).read()
        _check_labels((row.key, row.tool, row.team, row.run_id, row.position, row.caller_hash))
        _check_labels((row.confirmed_by, row.version, row.model, row.prompts))
        changes = _CHANGES.validate_python(list(map(asdict, row.read_changes())))
        if row.attention is not None and not 0 <= row.attention < len(changes):
            raise ValueError("a write's changes were altered")
        _check_labels([*_MARKS.validate_json(row.subjects), *_MARKS.validate_json(row.turns)])


def _check_rejections(rejections: Iterable[Rejection]) -> None:
    for rejection in rejections:
        _check_labels(_REJECTION.validate_python(rejection))
        if not 0 < rejection.approvals < 2**63:
            raise ValueError("a rejection's count of approvals was altered")


def _check_labels(labels: Iterable[object]) -> None:
    if any(isinstance(label, str) and printable(label) != label for label in labels):
        raise ValueError("it has a control character, so it was altered")


async def _limit_lines(store: Store) -> AsyncIterator[Json]:
    if freezes := await store.freezes():
        yield {"freezes": [asdict(freeze) for freeze in freezes]}
    if rejections := await store.rejections():
        yield {"rejections": [each._asdict() for each in rejections]}
    last = None
    while page := await store.reservations(last, _BATCH):
        yield {"reservations": [each._asdict() | {"amount": str(each.amount)} for each in page]}
        last = page[-1]


async def _write_lines(store: Store, exported: Container[str]) -> AsyncIterator[Json]:
    """The writes that do not follow from the journals of the `exported` runs."""
    rows = []
    async for row in every_write(store, WriteQuery()):
        if row.run_id not in exported:
            rows.append(row._asdict())
        if len(rows) == _BATCH:
            yield {"writes": rows}
            rows = []
    if rows:
        yield {"writes": rows}
