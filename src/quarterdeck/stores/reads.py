"""The reads of every store, in SQL that SQLite and Postgres share."""

from __future__ import annotations

import time
from abc import ABC, abstractmethod
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from decimal import Decimal
from typing import Any

from quarterdeck.core.callers import wanted_fields
from quarterdeck.core.events import Entry, Event, event_of
from quarterdeck.core.results import Pending, Status
from quarterdeck.core.store import (
    RECENT,
    Activity,
    CallRef,
    Freeze,
    ItemRow,
    OpenItem,
    Rejection,
    Removal,
    Reservation,
    RunInfo,
    RunQuery,
    Standing,
    WriteQuery,
    WriteRow,
    extended,
    no_item,
    no_run,
)
from quarterdeck.core.text import printable
from quarterdeck.journal import words
from quarterdeck.stores.rows import (
    FREEZE_COLUMNS,
    RUN_COLUMNS,
    WRITE_COLUMNS_OF_W,
    has_expired,
    read_item,
    read_rejection,
    read_run,
    wanted_tags,
)

MAX_INT = 2**31 - 1
_MAY_BE_LIVE = "state = 'open' AND (expires_at IS NULL OR expires_at > %(horizon)s)"
_HAS_NOT_LEFT = "custody IN ('here', 'held')"


class Reads(ABC):
    """Statements are written as for Postgres, and each store gives the parts that differ."""

    _NOW: str  # the store's clock, which may be `%(now)s`
    _STEP: str  # the number of the step that a time, {0}, falls in
    _FOLDED: str  # a run's id, preview and caller, without case
    _FOLDED_REQUEST: str  # the same without its caller
    _EVENTS: str  # selects the seq and the entry of the events of `%(run_id)s` beyond `%(after)s`
    _EVENT_ORDER: str
    _ITEMS_RUN: str  # joins items to runs
    _ITEMS_OF_RUN: str  # an item belongs to `%(run_id)s`
    _UNINDEXED_STATUS = "status"  # the column, written so that its index is not chosen

    @abstractmethod
    async def _select(
        self, sql: str, values: Mapping[str, object], replan: bool = False
    ) -> list[Any]:
        """`replan` is for a query whose best plan depends on its values."""

    async def run(self, run_id: str) -> RunInfo:
        query = f"SELECT {RUN_COLUMNS} FROM quarterdeck.runs WHERE run_id = %(run_id)s"
        for row in await self._select(query, {"run_id": printable(run_id)}):
            return read_run(row)
        raise no_run(run_id)

    async def times_taken(self, run_id: str) -> int:
        query = "SELECT token FROM quarterdeck.runs WHERE run_id = %(run_id)s"
        for (token,) in await self._select(query, {"run_id": printable(run_id)}):
            return int(token)
        raise no_run(run_id)

    async def runs(self, query: RunQuery) -> Sequence[RunInfo]:
        where, values = self._matching(query)
        rows = await self._select(
            f"SELECT {RUN_COLUMNS} FROM quarterdeck.runs WHERE {where}"
            " ORDER BY id DESC LIMIT %(n)s",
            {**values, "n": min(query.limit, MAX_INT)},
            replan=True,
        )
        return [read_run(row) for row in rows]

    async def count_runs(self, query: RunQuery) -> int:
        return await self._count(*self._matching(replace(query, after=None)))

    async def count_removable(self, which: Removal) -> int:
        return await self._count(*self._removable(which))

    async def due(self, team: str, limit: int) -> Sequence[str]:
        mine = "SELECT run_id FROM quarterdeck.runs WHERE team = %(team)s"
        rows = await self._select(
            f"{mine} AND status = 'running' AND lease_until <= {self._NOW} UNION ALL"
            f" SELECT run_id FROM ({mine} AND holder IS NULL AND wake_at <= {self._NOW}"
            " AND custody = 'here' ORDER BY wake_at LIMIT %(n)s) AS waking LIMIT %(n)s",
            {"team": team, "now": time.time(), "n": min(limit, MAX_INT)},
        )
        return [run_id for (run_id,) in rows]

    async def cancel_requests(self, holder: str) -> Sequence[str]:
        query = "SELECT run_id FROM quarterdeck.runs WHERE cancel_requested AND holder = %(holder)s"
        return [run_id for (run_id,) in await self._select(query, {"holder": holder})]

    async def recent_spend(self, team: str, limit: int) -> Sequence[tuple[int, Decimal | None]]:
        rows = await self._select(
            "SELECT tokens, cost FROM quarterdeck.runs"
            " WHERE status = 'completed' AND team = %(team)s ORDER BY id DESC LIMIT %(n)s",
            {"team": team, "n": limit},
            replan=True,
        )
        return [(tokens, cost and Decimal(cost)) for tokens, cost in rows]

    async def events(
        self, run_id: str, after: int = 0, limit: int | None = None
    ) -> Sequence[Event]:
        rows = await self._select(
            f"{self._EVENTS} ORDER BY {self._EVENT_ORDER} LIMIT %(n)s",
            {
                "run_id": printable(run_id),
                "after": min(max(after, 0), MAX_INT),
                "n": MAX_INT if limit is None else min(limit, MAX_INT),
            },
        )
        if not rows:
            await self.run(run_id)
        return [event_of(run_id, row[0], Entry._make(row[1:])) for row in rows]

    async def last_event(self, run_id: str, kind: str, key: str) -> Event | None:
        rows = await self._select(
            f"{self._EVENTS} AND kind = %(kind)s AND key = %(key)s"
            f" ORDER BY {self._EVENT_ORDER} DESC LIMIT 1",
            {"run_id": printable(run_id), "after": 0, "kind": kind, "key": key},
        )
        return event_of(run_id, rows[0][0], Entry._make(rows[0][1:])) if rows else None

    async def joined(self, mark: str, now: float) -> CallRef | None:
        query = (
            "SELECT run_id, call_id FROM quarterdeck.joins"
            " WHERE mark = %(mark)s AND (until IS NULL OR until > %(now)s)"
        )
        rows = await self._select(query, {"mark": mark, "now": now})
        return CallRef(*rows[0]) if rows else None

    async def item(self, item_id: str) -> Pending:
        if reported := words.parse_item_id(item_id):
            key, place = reported
            for row in await self.writes(WriteQuery(keys=[key], limit=1)):
                if place < len(row.read_changes()):
                    return words.item_of(row, place)
        query = "SELECT data FROM quarterdeck.items WHERE item_id = %(item_id)s"
        for (text,) in await self._select(query, {"item_id": printable(item_id)}):
            item = read_item(item_id, text)
            return extended(item, await self.freezes() if item.expires_at else ())
        raise no_item(item_id)

    async def pending(
        self, run_id: str | None = None, after: str | None = None, limit: int = 100
    ) -> Sequence[Pending]:
        freezes = await self.freezes()
        found: list[Pending] = []
        if after is None or words.parse_item_id(after):
            test = "true" if run_id is None else "w.run_id = %(run_id)s"
            reports = await self._reports(test, {"run_id": run_id and printable(run_id)})
            found = [item for item, _ in reports]
            if after is not None:
                last = _age(await self.item(after))
                found = [item for item in found if _age(item) > last]
            found = found[:limit]
            after = None
        while (missing := min(limit, MAX_INT) - len(found)) > 0:
            has_not_left = f"(SELECT {_HAS_NOT_LEFT} FROM quarterdeck.runs WHERE {self._ITEMS_RUN})"
            tests = [_MAY_BE_LIVE, has_not_left]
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
                replan=True,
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
            "SELECT expires_at, item_id, data, caller_json, preview, origin FROM quarterdeck.items"
            f" CROSS JOIN quarterdeck.runs WHERE {self._ITEMS_RUN} AND {_MAY_BE_LIVE}"
            f" AND team = %(team)s AND {_HAS_NOT_LEFT} ORDER BY items.id",
            {"team": team, "horizon": _horizon(freezes)},
            replan=True,
        )
        now = time.time()
        found = [
            OpenItem(item.id, ItemRow.of(item).data, *beside)
            for item, beside in await self._reports("w.team = %(team)s", {"team": team})
        ]
        for expires_at, *values in rows:
            item = OpenItem._make(values)
            # Decoding is slow, and only a freeze can have kept alive what is past its first expiry.
            is_early = expires_at is None or expires_at > now
            if is_early or not has_expired(read_item(item.item_id, item.data), freezes):
                found.append(item)
        return found

    async def _reports(
        self, test: str, values: Mapping[str, object]
    ) -> list[tuple[Pending, Sequence[str]]]:
        """The ledger's open items, oldest first, each with its caller, preview and origin."""
        rows = await self._select(
            f"SELECT coalesce(w.caller, ''), coalesce(preview, ''), coalesce(origin, ''),"
            f" {WRITE_COLUMNS_OF_W} FROM quarterdeck.writes w"
            " LEFT JOIN quarterdeck.runs ON runs.run_id = w.run_id WHERE attention IS NOT NULL"
            f" AND coalesce({_HAS_NOT_LEFT}, true) AND {test}",
            values,
        )
        writes = [(WriteRow._make(row[3:]), row[:3]) for row in rows]
        items = [(words.item_of(write, write.attention or 0), beside) for write, beside in writes]
        return sorted(items, key=lambda each: _age(each[0]))

    async def cleared_runs(self) -> Sequence[tuple[str, Hashable]]:
        decided = f"FROM quarterdeck.items WHERE {self._ITEMS_RUN} AND state = 'decided'"
        rows = await self._select(
            f"SELECT run_id, holder, token, (SELECT count(*) {decided}) FROM quarterdeck.runs"
            f" WHERE status IN ('queued', 'running', 'paused') AND {_HAS_NOT_LEFT}"
            f" AND (frozen != '' OR EXISTS (SELECT 1 {decided}))",
            {},
            replan=True,
        )
        return [(run_id, None if holder else tuple(mark)) for run_id, holder, *mark in rows]

    async def callers(self) -> Sequence[tuple[str, int]]:
        query = (
            "SELECT caller_json, count(*) FROM"
            " (SELECT caller_json, run_id FROM quarterdeck.runs WHERE caller_json != ''"
            " UNION SELECT caller, run_id FROM quarterdeck.writes WHERE caller != 'null')"
            " AS found GROUP BY 1"
        )
        return [(caller, runs) for caller, runs in await self._select(query, {})]

    async def activity(self, team: str, since: float, step: float) -> Sequence[Activity]:
        values = {"team": team, "since": since, "step": step}
        runs = await self._select(
            f"SELECT {self._STEP.format('created_at')}, count(*) FROM quarterdeck.runs"
            " WHERE team = %(team)s AND created_at >= %(since)s GROUP BY 1",
            values,
            replan=True,
        )
        # Costs are added up here, since they are exact and SQLite's numbers are not.
        spend = await self._select(
            f"SELECT {self._STEP.format('time')}, sum(spend.tokens), string_agg(spend.cost, ' '),"
            " sum(spend.unpriced_calls) FROM quarterdeck.spend CROSS JOIN quarterdeck.runs"
            " WHERE id = run AND team = %(team)s AND time >= %(since)s GROUP BY 1",
            values,
            replan=True,
        )
        writes = await self._select(
            f"SELECT {self._STEP.format('time')}, count(*),"
            " count(*) FILTER (WHERE approvers != '[]') FROM quarterdeck.writes"
            " WHERE team = %(team)s AND time >= %(since)s AND outcome != 'not_done' GROUP BY 1",
            values,
            replan=True,
        )
        steps = {row[0]: Activity(since + row[0] * step) for row in (*runs, *spend, *writes)}
        for number, count in runs:
            steps[number] = steps[number]._replace(runs=count)
        for number, tokens, costs, unpriced in spend:
            cost = sum(map(Decimal, costs.split()), Decimal(0))
            steps[number] = steps[number]._replace(
                tokens=int(tokens), cost=cost, unpriced_calls=unpriced
            )
        for number, count, approved in writes:
            steps[number] = steps[number]._replace(writes=count, approved=approved)
        return sorted(steps.values())

    async def freezes(self) -> Sequence[Freeze]:
        query = f"SELECT {FREEZE_COLUMNS} FROM quarterdeck.freezes ORDER BY since, id"
        return [Freeze(*row) for row in await self._select(query, {})]

    async def writes(self, query: WriteQuery) -> Sequence[WriteRow]:
        tags = await self._rarest_first(wanted_tags(query))
        source = "quarterdeck.writes w"
        at = "w.time"
        number = "w.id"
        tests = []
        if tags:  # the first tag's rows are already in the page's order, so it is read from them
            source = f"quarterdeck.write_tags t CROSS JOIN {source}"
            at = "t.time"
            number = "t.write"
            tests.append("t.tag = %(tag0)s AND w.id = t.write")
        tests += [  # not EXISTS, which Postgres may turn into a join of all the tag's rows
            "(SELECT 1 FROM quarterdeck.write_tags"
            f" WHERE tag = %(tag{n})s AND time = w.time AND write = w.id) IS NOT NULL"
            for n in range(1, len(tags))
        ]
        beyond, order = ("<", "DESC") if query.newest_first else (">", "ASC")
        last = "(SELECT {} FROM quarterdeck.writes WHERE key = %(after)s)".format
        filters = {
            "since": f"{at} >= %(since)s",
            "until": f"{at} < %(until)s",
            "tool": "w.tool = %(tool)s",
            "outcome": "w.outcome = %(outcome)s",
            "run_id": "w.run_id = %(run_id)s",
            "caller": "w.caller_hash = %(caller)s",
            "version": "w.version = %(version)s",
            "due_by": "w.check_at <= %(due_by)s",
            "after": f"({at}, {number}) {beyond} ({last('time')}, {last('id')})",
        }
        if query.outcome != "ok":
            filters["outcome"] += " AND w.outcome != 'ok'"  # the condition of its index
        values = _numbered("tag", tags)
        tests += _given(query, filters, values)
        if query.is_unsettled:
            tests.append("w.outcome IN ('running', 'in_doubt', 'accepted') AND w.outcome != 'ok'")
            at = f"({at} + 0)"  # as below
        if query.is_watched:
            tests.append("w.check_at IS NOT NULL")
            at = f"({at} + 0)"  # they are few, so the whole ledger is not walked in its order
        if query.teams:
            tests.append(_one_of("w.team", "team", query.teams, values))
        if query.keys:
            tests.append(_one_of("w.key", "key", query.keys, values))
        rows = await self._select(
            f"SELECT {WRITE_COLUMNS_OF_W} FROM {source}"
            f" WHERE {' AND '.join(tests) or 'true'}"
            f" ORDER BY {at} {order}, {number} {order} LIMIT %(n)s",
            {**values, "n": min(query.limit, MAX_INT)},
            replan=True,
        )
        return [WriteRow._make(row) for row in rows]

    async def rejections(self) -> Sequence[Rejection]:
        query = "SELECT * FROM quarterdeck.rejections WHERE time > %(since)s ORDER BY time, subject"
        return list(map(read_rejection, await self._select(query, {"since": time.time() - RECENT})))

    async def decided_runs(self, since: float, until: float) -> Sequence[str]:
        # A decision leaves the row alone, but a run cannot end before its decisions.
        rows = await self._select(
            "SELECT DISTINCT runs.run_id FROM quarterdeck.items CROSS JOIN quarterdeck.runs"
            f" WHERE {self._ITEMS_RUN} AND state = 'decided' AND created_at < %(until)s"
            " AND (updated_at >= %(since)s OR status NOT IN ('completed', 'cancelled'))",
            {"since": since, "until": until},
            replan=True,
        )
        return [run_id for (run_id,) in rows]

    async def reservations(self, after: Reservation | None, limit: int) -> Sequence[Reservation]:
        key, bucket = after[:2] if after else ("", "")
        rows = await self._select(
            "SELECT key, bucket, time, amount, counted FROM quarterdeck.reservations"
            " WHERE (key, bucket) > (%(key)s, %(bucket)s) ORDER BY key, bucket LIMIT %(n)s",
            {"key": key, "bucket": bucket, "n": limit},
        )
        return [Reservation(k, b, time, Decimal(amount), bool(c)) for k, b, time, amount, c in rows]

    def _run_filters(self, query: RunQuery) -> dict[str, str]:
        """The test for each field of the query. Some repeat the condition of a partial index."""
        return {
            "team": "team = %(team)s",
            "status": "status = %(status)s",
            "origin": "origin = %(origin)s AND origin != ''" if query.origin else "origin = ''",
            "caller": "caller = %(caller)s AND caller != ''" if query.caller else "caller = ''",
            "after": "id < (SELECT id FROM quarterdeck.runs WHERE run_id = %(after)s)",
        }

    def _matching(self, query: RunQuery) -> tuple[str, dict[str, object]]:
        values: dict[str, object] = {}
        tests = _given(query, self._run_filters(query), values) + _has_fields(query.fields, values)
        if query.search:
            reach = RunQuery(team=query.team, origin=query.origin, caller=query.caller)
            among = _given(reach, Reads._run_filters(self, reach), values)
            tests.append(self._has_text(query.search, among, values))
        if query.standing:
            tests.append(self._stands(query.standing, values))
        return " AND ".join(tests) or "true", values

    def _stands(self, standing: Standing, values: dict[str, object]) -> str:
        values |= {"standing": str(standing), "now": time.time()}
        is_due = "coalesce(wake_at <= %(now)s, false)"
        # The subquery is not EXISTS, which Postgres may answer by reading every open item.
        is_frozen = (
            "frozen != '' AND (SELECT 1 FROM quarterdeck.items"
            f" WHERE {self._ITEMS_RUN} AND state = 'open' LIMIT 1) IS NULL"
        )
        return {
            Status.QUEUED: f"status IN ('queued', 'paused') AND (status = 'queued' OR {is_due})",
            Status.PAUSED: f"status = 'paused' AND NOT {is_due} AND NOT ({is_frozen})",
            "frozen": f"status = 'paused' AND NOT {is_due} AND {is_frozen}",
        }.get(standing, "status = %(standing)s")

    def _has_text(self, search: str, among: Sequence[str], values: dict[str, object]) -> str:
        """Only the runs that pass the tests `among` bear on it, so it tells nothing of others."""
        values["search"] = printable(" ".join(search.split())).casefold()
        names_caller = " AND ".join(_has_fields(wanted_fields(search), values, "named"))
        has = "strpos({}, %(search)s) > 0".format
        of_that_caller = " AND ".join([names_caller, *among])
        is_a_caller = f"EXISTS (SELECT 1 FROM quarterdeck.runs WHERE {of_that_caller})"
        return (
            f"({has(self._FOLDED)} AND (NOT {is_a_caller} OR {has(self._FOLDED_REQUEST)})"
            f" OR {names_caller}"
            f" OR id IN (SELECT run FROM quarterdeck.messages WHERE {has('messages.folded')}))"
        )

    def _removable(self, which: Removal) -> tuple[str, dict[str, object]]:
        values: dict[str, object] = {"now": time.time(), "age": float(which.age)}
        filters = {"team": "team = %(team)s", "caller": "caller = %(caller)s AND caller != ''"}
        has_ended = (
            f"{_one_of(self._UNINDEXED_STATUS, 'status', which.statuses, values)}"
            f" AND updated_at <= {self._NOW} - %(age)s AND wake_at IS NULL AND NOT EXISTS"
            f" (SELECT 1 FROM quarterdeck.items WHERE {self._ITEMS_RUN} AND state = 'open')"
            " AND NOT EXISTS (SELECT 1 FROM quarterdeck.writes w WHERE w.run_id = runs.run_id"
            " AND (outcome = 'accepted' OR attention IS NOT NULL))"
        )
        tests = [
            f"(custody != 'here' OR {has_ended})" if which.with_copies else has_ended,
            *_given(which, filters, values),
            *_has_fields(which.fields, values),
        ]
        return " AND ".join(tests), values

    async def _count(self, where: str, values: Mapping[str, object]) -> int:
        query = f"SELECT count(*) FROM quarterdeck.runs WHERE {where}"
        [(found,)] = await self._select(query, values, replan=True)
        return int(found)

    async def _rarest_first(self, tags: Sequence[str]) -> list[str]:
        """The rarer a tag is, the further back its latest few writes reach."""
        query = (
            "SELECT time FROM quarterdeck.write_tags WHERE tag = %(tag)s"
            " ORDER BY time DESC LIMIT 1 OFFSET 50"
        )
        if len(tags) < 2:
            return list(tags)
        reach = {tag: await self._select(query, {"tag": tag}, replan=True) for tag in tags}
        return sorted(tags, key=reach.__getitem__)


def _age(item: Pending) -> tuple[float, str]:
    return item.created_at, item.id


def _horizon(freezes: Sequence[Freeze]) -> float:
    """An item that was first to expire by this time has expired, even if every freeze held it."""
    now = time.time()
    return now - sum(max((each.until or now) - each.since, 0) for each in freezes)


def _given(query: object, filters: Mapping[str, str], values: dict[str, object]) -> list[str]:
    """The tests of the query's fields that are not None. Their values are added to `values`."""
    tests = []
    for name, test in filters.items():
        if (value := getattr(query, name)) is not None:
            values[name] = printable(str(value)) if isinstance(value, str) else value
            tests.append(test)
    return tests


def _numbered(name: str, texts: Sequence[str]) -> dict[str, object]:
    return {f"{name}{n}": printable(str(text)) for n, text in enumerate(texts)}


def _one_of(column: str, name: str, texts: Sequence[str], values: dict[str, object]) -> str:
    values |= (numbered := _numbered(name, texts))
    return f"{column} IN ({', '.join(f'%({each})s' for each in numbered)})"


def _has_fields(fields: Sequence[str], values: dict[str, object], name: str = "field") -> list[str]:
    values |= (numbered := _numbered(name, fields))
    return [
        f"id IN (SELECT run FROM quarterdeck.run_fields WHERE field = %({each})s)"
        for each in numbered
    ]
