"""The reads that are the same in SQLite and in Postgres."""

from __future__ import annotations

import time
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from decimal import Decimal
from typing import Any

from quarterdeck.core.events import Entry, Event, event_of
from quarterdeck.core.results import Pending
from quarterdeck.core.store import (
    Activity,
    Freeze,
    OpenItem,
    Reservation,
    WriteQuery,
    WriteRow,
    extended,
)
from quarterdeck.core.text import printable
from quarterdeck.journal.ledger import wanted_tags
from quarterdeck.stores.rows import has_expired, read_item

WRITE_COLUMNS = ", ".join(WriteRow._fields)
FREEZE_COLUMNS = "tool, who, reason, since, until, lifted_by, lifted_reason"
MAX_INT = 2**31 - 1
_MAY_BE_LIVE = "state = 'open' AND (expires_at IS NULL OR expires_at > %(horizon)s)"


class Selects(ABC):
    """Statements are written as for Postgres."""

    _ITEMS_RUN: str  # joins items to runs
    _ITEMS_OF_RUN: str
    _LAST_EVENT: str
    _STEP: str  # the number of the step that a time, {0}, falls in

    @abstractmethod
    async def _select(self, sql: str, values: Mapping[str, object]) -> list[Any]: ...

    async def freezes(self) -> Sequence[Freeze]:
        query = f"SELECT {FREEZE_COLUMNS} FROM quarterdeck.freezes ORDER BY since, id"
        return [Freeze(*row) for row in await self._select(query, {})]

    async def writes(self, query: WriteQuery) -> Sequence[WriteRow]:
        tags = await self._rarest_first(wanted_tags(query))
        # The first tag's rows are already in the page's order, so the page is read from them.
        source, time, row = "quarterdeck.writes w", "w.time", "w.id"
        tests = []
        if tags:
            source, time, row = f"quarterdeck.write_tags t CROSS JOIN {source}", "t.time", "t.write"
            tests = ["t.tag = %(tag0)s AND w.id = t.write"]
        tests += [  # not EXISTS, which Postgres may turn into a join of all the tag's rows
            "(SELECT 1 FROM quarterdeck.write_tags"
            f" WHERE tag = %(tag{n})s AND time = w.time AND write = w.id) IS NOT NULL"
            for n in range(1, len(tags))
        ]
        beyond, order = ("<", "DESC") if query.newest_first else (">", "ASC")
        last = "(SELECT {} FROM quarterdeck.writes WHERE key = %(after)s)".format
        filters = {
            "since": f"{time} >= %(since)s",
            "until": f"{time} < %(until)s",
            "tool": "w.tool = %(tool)s",
            "outcome": "w.outcome = %(outcome)s"
            + " AND w.outcome != 'ok'" * (query.outcome != "ok"),
            "run_id": "w.run_id = %(run_id)s",
            "after": f"({time}, {row}) {beyond} ({last('time')}, {last('id')})",
        }
        values: dict[str, object] = {f"tag{n}": tag for n, tag in enumerate(tags)}
        if teams := {f"team{n}": printable(team) for n, team in enumerate(query.teams)}:
            tests.append(f"w.team IN ({', '.join(f'%({name})s' for name in teams)})")
            values |= teams
        for name, test in filters.items():
            if (value := getattr(query, name)) is not None:
                values[name] = printable(value) if isinstance(value, str) else value
                tests.append(test)
        rows = await self._select(
            f"SELECT {', '.join(f'w.{name}' for name in WriteRow._fields)} FROM {source}"
            f" WHERE {' AND '.join(tests) or 'true'}"
            f" ORDER BY {time} {order}, {row} {order} LIMIT %(n)s",
            {**values, "n": min(query.limit, MAX_INT)},
        )
        return [WriteRow._make(found) for found in rows]

    async def reservations(self, after: Reservation | None, limit: int) -> Sequence[Reservation]:
        key, bucket = after[:2] if after else ("", "")
        rows = await self._select(
            "SELECT key, bucket, time, amount, counted FROM quarterdeck.reservations"
            " WHERE (key, bucket) > (%(key)s, %(bucket)s) ORDER BY key, bucket LIMIT %(n)s",
            {"key": key, "bucket": bucket, "n": limit},
        )
        return [Reservation(k, b, time, Decimal(amount), bool(c)) for k, b, time, amount, c in rows]

    async def last_event(self, run_id: str, kind: str, key: str) -> Event | None:
        rows = await self._select(
            self._LAST_EVENT, {"run_id": printable(run_id), "kind": kind, "key": key}
        )
        return event_of(run_id, rows[0][0], Entry._make(rows[0][1:])) if rows else None

    async def pending(
        self, run_id: str | None = None, after: str | None = None, limit: int = 100
    ) -> Sequence[Pending]:
        freezes = await self.freezes()
        found: list[Pending] = []
        while (missing := min(limit, MAX_INT) - len(found)) > 0:
            tests = [_MAY_BE_LIVE]
            if run_id is not None:
                tests.append(self._ITEMS_OF_RUN)
            if after is not None:
                tests.append("id > (SELECT id FROM quarterdeck.items WHERE item_id = %(after)s)")
            rows = await self._select(
                "SELECT item_id, data FROM quarterdeck.items"
                f" WHERE {' AND '.join(tests)} ORDER BY id LIMIT %(n)s",
                {
                    "horizon": _horizon(freezes),
                    "run_id": run_id and printable(run_id),
                    "after": after and printable(after),
                    "n": missing,
                },
            )
            items = [read_item(*row) for row in rows]
            found += [extended(item, freezes) for item in items if not has_expired(item, freezes)]
            if len(rows) < missing:
                break
            after = items[-1].id
        return found

    async def open_items(self, team: str) -> Sequence[OpenItem]:
        freezes = await self.freezes()
        rows = await self._select(
            "SELECT expires_at, item_id, data, caller_json, preview FROM quarterdeck.items"
            f" CROSS JOIN quarterdeck.runs WHERE {self._ITEMS_RUN} AND {_MAY_BE_LIVE}"
            " AND team = %(team)s ORDER BY items.id",
            {"team": team, "horizon": _horizon(freezes)},
        )
        now = time.time()
        found = []
        for expires_at, *values in rows:
            item = OpenItem._make(values)
            # Decoding is slow, and only a freeze can have kept alive what is past its first expiry.
            is_early = expires_at is None or expires_at > now
            if is_early or not has_expired(read_item(item.item_id, item.data), freezes):
                found.append(item)
        return found

    async def activity(self, team: str, since: float, step: float) -> Sequence[Activity]:
        values = {"team": team, "since": since, "step": step}
        runs = await self._select(
            f"SELECT {self._STEP.format('created_at')}, count(*), sum(total_tokens),"
            " string_agg(total_cost, ' '),"
            " count(*) FILTER (WHERE total_tokens > 0 AND total_cost IS NULL)"
            " FROM quarterdeck.runs WHERE team = %(team)s AND created_at >= %(since)s GROUP BY 1",
            values,
        )
        writes = await self._select(
            f"SELECT {self._STEP.format('time')}, count(*),"
            " count(*) FILTER (WHERE approvers != '[]') FROM quarterdeck.writes"
            " WHERE team = %(team)s AND time >= %(since)s AND outcome != 'not_done' GROUP BY 1",
            values,
        )
        return activity_of(since, step, runs, writes)

    async def _items(self, rows: Sequence[Any]) -> list[Pending]:
        """Rows of `item_id` and `data`, as items whose expiry allows for the time frozen."""
        items = [read_item(*row) for row in rows]
        freezes = await self.freezes() if any(item.expires_at for item in items) else ()
        return [extended(item, freezes) for item in items]

    async def _rarest_first(self, tags: Sequence[str]) -> list[str]:
        """The rarer a tag is, the further back its latest few writes reach."""
        query = (
            "SELECT time FROM quarterdeck.write_tags WHERE tag = %(tag)s"
            " ORDER BY time DESC LIMIT 1 OFFSET 50"
        )
        reach = {tag: await self._select(query, {"tag": tag}) for tag in tags if len(tags) > 1}
        return sorted(tags, key=lambda tag: reach.get(tag, []))


def _horizon(freezes: Sequence[Freeze]) -> float:
    """An item that was first to expire by this time has expired, even if every freeze held it."""
    now = time.time()
    return now - sum(max((each.until or now) - each.since, 0) for each in freezes)


def with_fields(fields: Sequence[str]) -> list[str]:
    """Tests that a run's caller has each field. They are hashes, so they are safe to write out."""
    return [
        f"id IN (SELECT run FROM quarterdeck.run_fields WHERE field = '{int(field, 16):032x}')"
        for field in fields
    ]


def activity_of(
    since: float, step: float, runs: Iterable[Sequence[Any]], writes: Iterable[Sequence[Any]]
) -> list[Activity]:
    """Add up partial sums. Each starts with its step's number; costs are text, with spaces."""
    steps: dict[int, Activity] = {}
    for n, count, tokens, costs, unpriced in runs:
        had = steps.get(n) or Activity(since + n * step)
        cost = sum(map(Decimal, (costs or "").split()), had.cost)
        steps[n] = Activity(
            had.start, had.runs + count, had.tokens + int(tokens), cost, had.unpriced + unpriced
        )
    for n, count, approved in writes:
        had = steps.get(n) or Activity(since + n * step)
        steps[n] = had._replace(writes=had.writes + count, approved=had.approved + approved)
    return sorted(steps.values())
