"""What every store must do."""

import asyncio
import time
from dataclasses import replace
from decimal import Decimal

import pytest

from quarterdeck.core.callers import wanted_fields
from quarterdeck.core.results import Status
from quarterdeck.core.store import Closing, Details, RunInfo, RunQuery, Spent
from quarterdeck.errors import AlreadyDecided, LeaseLost, NotFound, RunBusy
from tests.stores.samples import decide, ended, entry, for_caller, held, item, numbers, paused


async def test_a_row_comes_back_as_it_was_given(store):
    run = RunInfo(
        "r'; --%s", "équipe", Status.QUEUED, "id", "caller", "origin", "ünï", 1.5, 2.5, "why",
        2**40, Decimal("0.10"), wake_at=3.25,
    )  # fmt: skip
    await store.create(run, entry(), 60)
    assert repr(await store.run(run.run_id)) == repr(run)


async def test_an_id_is_created_once(store):
    leases = await asyncio.gather(*(held(store, holder=f"h{n}") for n in range(8)))
    assert sum(lease is not None for lease in leases) == 1
    assert await numbers(store) == [0]


async def test_events_are_numbered_in_order_whoever_adds_them(store):
    lease = await held(store)
    assert await store.append(lease, [entry(1), entry(2)], False) == (3, False)
    await store.annotate("r", entry(3))
    assert await store.append(lease, [], True) == (4, False)
    appended = store.append_now(lease, [entry(4)]) or await store.append(lease, [entry(4)], False)
    assert appended == (5, False)
    assert await store.release(lease, [entry(5)], Closing(Status.COMPLETED)) == (6, False)
    assert await numbers(store) == [0, 1, 2, 3, 4, 5]
    assert [event.seq for event in await store.events("r", after=4)] == [5, 6]
    assert await store.events("r", after=10**30) == []


async def test_racing_writers_leave_no_gap_and_no_repeat(store):
    lease = await held(store)

    async def holder():
        for n in range(1, 21):
            await store.append(lease, [entry(n)], False)

    await asyncio.gather(holder(), *(store.annotate("r", entry(-n)) for n in range(1, 21)))
    found = await numbers(store)
    assert sorted(found) == list(range(-20, 21))
    assert [n for n in found if n > 0] == list(range(1, 21))


@pytest.mark.parametrize("text", ["\x00", "\udc00", "😀\u2028\\u0000'%s", "x" * 2_000_000], ids=len)
async def test_any_text_and_time_survive(store, text):
    lease, sent = await held(store), entry(text)
    opened = [item("p", args={"note": text, "amount": Decimal("19.90")})]
    await store.release(lease, [sent], Closing(Status.PAUSED, opened=opened))
    stored = (await store.events("r"))[-1]
    assert (stored.data["n"], stored.time) == (text, sent.time)
    assert await store.pending() == opened


async def test_a_live_lease_keeps_others_out_unless_its_holder_is_evicted(store):
    await held(store)
    for evict in (None, "c"):
        with pytest.raises(RunBusy, match="lease ends in"):
            await store.acquire("r", "b", 60, evict)
    lease, before = await store.acquire("r", "b", 60, evict="a")
    assert (lease.token, before.holder, (await store.run("r")).holder) == (2, "a", "b")


async def test_one_of_many_takes_a_lapsed_lease(store):
    await held(store, seconds=-1)
    tries = [store.acquire("r", f"h{n}", 60) for n in range(8)]
    outcomes = await asyncio.gather(*tries, return_exceptions=True)
    assert sorted(type(outcome).__name__ for outcome in outcomes) == ["RunBusy"] * 7 + ["tuple"]


async def test_a_holder_that_was_replaced_can_change_nothing(store):
    old = await held(store, seconds=-1)
    new, _ = await store.acquire("r", "b", 60)
    assert await store.renew([old, new], 60) == [old]
    with pytest.raises(LeaseLost):
        await store.append(old, [entry(1)], True)
    with pytest.raises(LeaseLost):
        await store.release(old, [], Closing(Status.PAUSED, opened=[item("p")]))
    assert (await numbers(store), await store.pending()) == ([0], [])
    assert (await store.run("r")).holder == "b"


async def test_a_released_lease_is_spent(store):
    lease = await held(store)
    await store.release(lease, [], Closing(Status.FAILED, "why", 7, Decimal("1.50")))
    run = await store.run("r")
    assert (run.status, run.reason, run.tokens, str(run.cost)) == ("failed", "why", 7, "1.50")
    assert (run.holder, run.lease_until) == (None, None)
    assert await store.renew([lease], 60) == [lease]
    with pytest.raises(LeaseLost):
        await store.append(lease, [entry(1)], False)
    with pytest.raises(LeaseLost):
        await store.release(lease, [], Closing(Status.COMPLETED))


async def test_renewing_revives_a_lapsed_lease_that_no_one_took(store):
    lease = await held(store, seconds=-1)
    assert await store.due("team", 10) == ["r"]
    assert await store.renew([lease], 60) == []
    assert await store.renew([], 60) == []
    assert await store.due("team", 10) == []


async def test_an_item_is_decided_once_and_makes_its_run_due(store):
    await paused(store, item("p"))
    assert await store.due("team", 10) == []
    same = entry(9)
    tries = [decide(store, "p", same) for _ in range(8)]
    outcomes = await asyncio.gather(*tries, return_exceptions=True)
    assert sorted(type(o).__name__ for o in outcomes) == ["AlreadyDecided"] * 7 + ["NoneType"]
    assert await numbers(store) == [0, 1, 9]
    assert (await store.pending(), (await store.item("p")).id) == ([], "p")
    assert (await store.due("team", 10), await store.due("other", 10)) == (["r"], [])


async def test_of_those_who_endorse_what_they_saw_one_succeeds(store):
    seen = item("p", args={"amount": Decimal("9.50")}, expires_at=time.time() + 600)
    await paused(store, seen)
    versions = [replace(seen, reason=f"by {n}") for n in range(8)]
    won = await asyncio.gather(*(store.change_item(seen, now, entry(9), False) for now in versions))
    assert sorted(won) == [False] * 7 + [True]
    first = versions[won.index(True)]
    assert (await store.pending(), await store.due("team", 10)) == ([first], [])

    last = replace(first, reason="both")
    assert await store.change_item(first, last, entry(10), True)
    assert (await store.pending(), await store.item("p")) == ([], last)
    assert (await numbers(store), await store.due("team", 10)) == ([0, 1, 9, 10], ["r"])
    with pytest.raises(AlreadyDecided):
        await store.change_item(last, last, entry(11), False)


async def test_events_are_read_in_pages(store):
    await store.append(await held(store), [entry(n) for n in range(1, 5)], False)
    assert [event.seq for event in await store.events("r", 1, 2)] == [2, 3]
    assert (len(await store.events("r", 3, 10**30)), await store.events("r", 0, 0)) == (2, [])


async def test_runs_are_found_and_counted_by_some_of_their_callers_fields(store):
    callers = {"a": {"id": 7, "shop": "Süd"}, "b": {"id": "7"}, "c": {"id": 70}, "d": "ada"}
    for run_id, caller in callers.items():
        await for_caller(store, run_id, caller)

    async def ids(caller=None, **query):
        query = RunQuery(fields=wanted_fields(caller), **query)
        found = await store.runs(query)
        assert await store.count_runs(replace(query, limit=1, after="b")) == len(found)
        return "".join(run.run_id for run in found)

    assert (await ids({"id": 7}), await ids({"shop": "Süd", "id": "7"})) == ("ba", "a")
    assert (await ids("ada"), await ids({"name": "ada"}), await ids(search="SÜD")) == ("d", "", "a")
    assert {run.run_id: run.caller_value for run in await store.runs(RunQuery())} == callers


async def test_a_runs_totals_stay_until_a_closing_gives_new_ones(store):
    totals = {"total_tokens": 30, "total_cost": Decimal("0.10"), "unpriced_calls": 1}
    totals["details"] = Details([Spent(2, 121.0, 30, 1, Decimal("0.10"))])
    await store.release(await held(store, created_at=105.0), [], Closing(Status.PAUSED, **totals))
    await store.release((await store.acquire("r", "b", 60))[0], [], Closing(Status.QUEUED))
    run = await store.run("r")
    assert (run.total_tokens, str(run.total_cost), run.unpriced_calls) == (30, "0.10", 1)
    await store.release(
        await held(store, "s", created_at=109.0), [], Closing(Status.FAILED, total_tokens=5)
    )
    await held(store, "t", created_at=125.0)
    assert await store.activity("team", 100.0, 10.0) == [
        (100.0, 2, 0, 0, 0, 0, 0),
        (120.0, 1, 30, Decimal("0.10"), 1, 0, 0),
    ]


async def test_a_teams_open_items_come_with_their_runs(store):
    await paused(store, item("p"), item("old", expires_at=1.0), preview="Help")
    await paused(store, item("q", "s"), run_id="s", team="other")
    assert [(i.item_id, i.preview) for i in await store.open_items("team")] == [("p", "Help")]


async def test_a_decision_made_while_the_run_is_held_is_not_slept_through(store):
    await paused(store, item("p"))
    lease, _ = await store.acquire("r", "b", 60)
    await decide(store, "p", entry(9))
    assert await store.due("team", 10) == []
    await store.release(lease, [], Closing(Status.PAUSED, wake_at=time.time() + 1000))
    assert await store.due("team", 10) == ["r"]


async def test_expired_and_withdrawn_items_cannot_be_decided(store):
    await paused(store, item("old", expires_at=time.time() - 1), item("gone"))
    lease, _ = await store.acquire("r", "b", 60)
    closing = Closing(Status.PAUSED, opened=[item("brief")], withdrawn=["gone", "brief"])
    await store.release(lease, [], closing)
    for item_id, why in [("old", "expired"), ("gone", "withdrawn"), ("brief", "withdrawn")]:
        with pytest.raises(AlreadyDecided, match=why):
            await decide(store, item_id, entry(9))
    assert await numbers(store) == [0, 1]


async def test_a_cancel_reaches_the_holder_and_is_cleared_by_the_ending(store):
    lease = await held(store)
    await store.request_cancel("r", entry(1))
    assert (await store.cancel_requests("a"), await store.cancel_requests("b")) == (["r"], [])
    assert await store.append(lease, [entry(2)], False) == (3, True)
    assert await store.release(lease, [], Closing(Status.CANCELLED)) == (3, False)
    await store.request_cancel("r", entry(3))
    assert (await numbers(store), (await store.run("r")).cancel_requested) == ([0, 1, 2], False)


async def test_runs_are_filtered_and_paged_newest_first(store):
    await ended(store, "a", preview="Große ÉTAGÈRE")
    await ended(store, "b", Status.FAILED, origin="api")
    await ended(store, "c", team="other", preview="100% off")

    async def ids(**query):
        return "".join(run.run_id for run in await store.runs(RunQuery(**query)))

    assert (await ids(), await ids(limit=2), await ids(after="b")) == ("cba", "cb", "a")
    assert (await ids(team="team"), await ids(status=Status.COMPLETED)) == ("ba", "ca")
    assert (await ids(origin="api"), await ids(origin="")) == ("b", "ca")
    assert (await ids(search="grosse étagère"), await ids(search="%")) == ("a", "c")
    assert (await ids(search="\x00\udc00"), await ids(after="?"), await ids(limit=0)) == ("",) * 3


async def test_pending_items_are_paged_oldest_first(store):
    await paused(store, item("z"), item("y"))
    await paused(store, item("x", "s"), run_id="s")

    async def ids(*args, **query):
        return "".join(found.id for found in await store.pending(*args, **query))

    assert [await ids(), await ids("s"), await ids(after="z", limit=1)] == ["zyx", "x", "y"]


async def test_recent_spend_is_of_the_teams_latest_completed_runs(store):
    for n, status in enumerate([Status.COMPLETED] * 3 + [Status.FAILED]):
        closing = Closing(status, tokens=n, cost=Decimal(n) if n % 2 else None)
        await store.release(await held(store, f"r{n}"), [entry(1)], closing)
    assert await store.recent_spend("team", 2) == [(2, None), (1, Decimal(1))]
    assert await store.recent_spend("other", 2) == []


@pytest.mark.parametrize("name", ["missing", "\x00\udc00"], ids=["plain", "unprintable"])
async def test_an_unknown_id_is_not_found(store, name):
    for call in (store.run, store.events, store.item):
        with pytest.raises(NotFound):
            await call(name)
    with pytest.raises(NotFound):
        await store.request_cancel(name, entry())
    with pytest.raises(NotFound):
        await store.change_item(item(name), item(name), entry(), closes=True)
    with pytest.raises(NotFound):
        await store.acquire(name, "a", 60)
