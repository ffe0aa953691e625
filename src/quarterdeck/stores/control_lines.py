"""The lines of an export that hold freezes, reservations and the ledger."""

from __future__ import annotations

from collections.abc import AsyncIterator, Container, Iterable
from dataclasses import asdict, dataclass

from pydantic import ConfigDict, TypeAdapter

from quarterdeck.core.store import Freeze, Reservation, Store, WriteQuery, WriteRow
from quarterdeck.core.text import printable
from quarterdeck.stores.archive import every_write
from quarterdeck.tools.allowances import checked_amount
from quarterdeck.values.codec import Json

_BATCH = 500


@dataclass(frozen=True, slots=True)
class ControlLine:
    __pydantic_config__ = ConfigDict(extra="forbid", allow_inf_nan=False)

    freezes: tuple[Freeze, ...] = ()
    reservations: tuple[Reservation, ...] = ()
    writes: tuple[WriteRow, ...] = ()

    @staticmethod
    def read(line: Json) -> ControlLine | None:
        """None if it is some other kind of line. Raises ValueError if it is damaged."""
        if not any(name in line for name in ("freezes", "reservations", "writes")):
            return None
        found = _LINE.validate_python(line)
        for reservation in found.reservations:
            if checked_amount(reservation.amount, "a reservation's amount") < 0:
                raise ValueError("a reservation's amount is negative")
        check_writes(found.writes)
        _check_labels(value for freeze in found.freezes for value in asdict(freeze).values())
        _check_labels(value for reservation in found.reservations for value in reservation)
        return found

    async def add_to(self, store: Store) -> None:
        if self.freezes:
            await store.add_freezes(self.freezes)
        if self.reservations:
            await store.add_reservations(self.reservations)
        if self.writes:
            await store.add_writes(self.writes)


_LINE, _ROW = TypeAdapter(ControlLine), TypeAdapter(WriteRow)


def check_writes(rows: Iterable[WriteRow]) -> None:
    """Raises ValueError for one that a store could not take, or could not read back."""
    for row in rows:
        _ROW.validate_python(row).read()
        _check_labels((row.key, row.tool, row.team, row.run_id, row.position, row.caller_hash))


def _check_labels(labels: Iterable[object]) -> None:
    if any(isinstance(label, str) and printable(label) != label for label in labels):
        raise ValueError("it has a control character, so it was altered")


async def limit_lines(store: Store) -> AsyncIterator[Json]:
    if freezes := await store.freezes():
        yield {"freezes": [asdict(freeze) for freeze in freezes]}
    last = None
    while page := await store.reservations(last, _BATCH):
        yield {"reservations": [each._asdict() | {"amount": str(each.amount)} for each in page]}
        last = page[-1]


async def write_lines(store: Store, exported: Container[str]) -> AsyncIterator[Json]:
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
