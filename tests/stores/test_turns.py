"""Turns, the fence that they put around an intent, and the precedents of a call."""

import asyncio
import time

import pytest

from quarterdeck.core.errors import LeaseLost
from quarterdeck.core.results import Pending, Status
from quarterdeck.core.store import (
    RECENT,
    Appended,
    Closing,
    OutOfTurn,
    Rejection,
    Removal,
    WriteQuery,
    WriteRow,
)
from quarterdeck.stores.sqlite import SQLiteStore
from quarterdeck.values.codec import dumps
from tests.stores.samples import decide, entry, held, intent, item, numbers, paused, result


def decision(action):
    return entry(kind="decision")._replace(data=dumps({"n": 3, "action": action}))


def row(key, at, outcome="ok", run_id="other", subjects=("s",), turns=("t",)):
    marks = {"subjects": dumps(subjects), "turns": dumps(turns)}
    return WriteRow(
        key, at, "refund", outcome, None, "[]", "team", run_id, "0.0", "", None, "{}", None, **marks
    )


async def keys(store, subjects=(), turns=(), since=0.0, run_id="me"):
    found = await store.precedents(run_id, subjects, turns, (), since)
    return [write.key for write in found.writes]


async def count(store, table):
    return (await store._select(f"SELECT count(*) FROM quarterdeck.{table}", {}))[0][0]


async def two(store):
    return await held(store, "a", holder="A"), await held(store, "b", holder="B")


async def test_a_turn_is_taken_whole_or_not_at_all(store):
    a, b = await two(store)
    c = await held(store, "c", holder="C")
    assert await store.take_turn(a, ["x", "y", "x"], 60) is None
    assert await store.take_turn(a, ["y"], 60) is None
    assert await store.take_turn(b, ["w", "y", "z"], 60) == "A"
    assert await store.take_turn(c, ["w", "z"], 60) is None
    assert await store.take_turn(b, [], 60) is None
    await store.end_turn(b, ["x", "y"])
    assert await store.take_turn(b, ["x"], 60) == "A"
    await store.end_turn(a, ["x", "y"])
    assert await store.take_turn(b, ["x", "y"], 60) is None


async def test_of_many_who_race_for_marks_in_any_order_one_wins(store):
    leases = [await held(store, f"r{n}", holder=f"h{n}") for n in range(10)]
    for marks in (["x", "y", "z"], ["p", "q"], ["k"]):
        taking = (store.take_turn(each, marks[:: (-1) ** n], 60) for n, each in enumerate(leases))
        found = await asyncio.gather(*taking)
        assert set(found) == {None, f"h{found.index(None)}"}
        assert found.count(None) == 1


@pytest.mark.parametrize("end", ["time", "lease", "evicted", "released", "taken over"])
async def test_a_turn_lasts_no_longer_than_its_time_or_its_lease(store, end):
    a, b = await two(store)
    await store.take_turn(a, ["x"], 0 if end == "time" else 60)
    if end == "lease":
        await store.renew([a], 0)
    elif end == "released":
        await store.release(a, [], Closing(Status.COMPLETED))
    elif end == "taken over":
        await store.acquire("a", "A", 60, evict="A")
    assert await store.take_turn(b, ["x"], 60, evict="A" if end == "evicted" else "Z") is None


async def test_two_dead_holders_are_evicted_one_after_the_other(store):
    a, b = await two(store)
    await store.take_turn(a, ["x"], 60)
    await store.take_turn(b, ["y"], 60)
    c = await held(store, "c", holder="C")
    assert await store.take_turn(c, ["x", "y"], 60, evict="A") == "B"
    assert await store.take_turn(c, ["x", "y"], 60, evict="B") is None


async def test_a_lost_lease_takes_no_turn_and_does_not_end_its_successors(store):
    a, b = await two(store)
    successor, _ = await store.acquire("a", "A2", 60, evict="A")
    await store.take_turn(successor, ["x"], 60)
    with pytest.raises(LeaseLost):
        await store.take_turn(a, ["y"], 60)
    await store.end_turn(a, ["x"])
    assert await store.take_turn(b, ["x"], 60) == "A2"


async def test_an_intent_needs_all_of_its_turns(store):
    a, b = await two(store)
    mine = intent(turns=["x", "y"])
    assert await store.intend(a, [entry(5), mine], []) == OutOfTurn()
    await store.take_turn(a, ["x", "y"], 0)
    await store.take_turn(b, ["y"], 60)
    assert await store.intend(a, [entry(5), mine], []) == OutOfTurn()
    await store.end_turn(b, ["y"])
    assert await store.intend(a, [entry(5), mine], []) == OutOfTurn()
    assert (await numbers(store, "a"), await store.writes(WriteQuery())) == ([0], [])

    await store.take_turn(a, ["x", "y"], 0)  # its time is up, but no one else has come
    assert await store.intend(a, [entry(5), mine], []) == Appended(3, False)
    assert await store.take_turn(b, ["y"], 60) is None
    assert await keys(store, turns=["y"]) == ["k"]


async def test_the_late_result_of_an_earlier_write_does_not_end_a_later_turn(store):
    a, b = await two(store)
    await store.take_turn(a, ["x"], 60)
    await store.intend(a, [intent(turns=["x"])], [])
    successor, _ = await store.acquire("a", "A2", 60, evict="A")
    await store.take_turn(successor, ["x"], 60)
    await store.annotate("a", result()._replace(kind="late_result"))
    assert await store.take_turn(b, ["x"], 60) == "A2"


async def test_crashes_leave_no_turns_behind(store):
    a, b = await two(store)
    await store.take_turn(a, ["x"], 60)
    await store.take_turn(b, ["y"], 0)
    await store.renew([b], 0)
    successor, _ = await store.acquire("a", "A2", 60, evict="A")
    await store.release(successor, [], Closing(Status.FAILED))
    assert await count(store, "turns") == 1
    await store.remove(Removal(), 10)
    assert await count(store, "turns") == 0


@pytest.mark.parametrize(
    ("outcome", "recently", "long_after"),
    [("ok", ["k"], []), ("in_doubt", ["k"], ["k"]), ("not_done", [], [])],
)
async def test_precedents_follow_a_write_to_its_outcome(store, outcome, recently, long_after):
    lease = await held(store)
    await store.take_turn(lease, ["t"], 60)
    await store.intend(lease, [intent(subjects=["s", "s2"], turns=["t"])], [])
    later = time.time() + 1
    assert await keys(store, ["s", "s2"], ["t"], since=later) == ["k"]
    assert await keys(store, ["s"], ["t"], run_id="r") == []
    assert await keys(store, ["t"], ["s"]) == await keys(store) == []
    await store.append(lease, [result(outcome)], durable=False)
    assert await keys(store, ["s2"]) == recently
    assert await keys(store, ["s2"], since=later) == long_after
    assert await keys(store, turns=["t"]) == long_after


@pytest.mark.parametrize("how", ["retry", "new intent"])
async def test_a_write_that_is_tried_again_is_recent_again(store, how):
    lease = await held(store)
    await store.intend(lease, [intent(subjects=["s"])._replace(time=5.0)], [])
    await store.append(lease, [result("in_doubt")], durable=False)
    if how == "retry":
        await store.retry(lease, "0.0", "refund")
    else:
        await store.intend(lease, [intent(subjects=["s"])], [])
    await store.append(lease, [result()], durable=False)
    [write] = (await store.precedents("me", ["s"], [], [], time.time() - 60)).writes
    assert (write.time, write.outcome, await count(store, "write_marks")) == (5.0, "ok", 1)


async def test_open_writes_come_first_and_a_runs_own_crowd_out_none(store):
    rows = [row(f"ok{n}", 100.0 + n, subjects=[f"s{n % 2}"]) for n in range(120)]
    rows += [row(f"mine{n}", 500.0 + n, run_id="me", subjects=["s0"]) for n in range(60)]
    await store.put_writes([row("doubt", 1.0, "in_doubt"), row("runs", 2.0, "running"), *rows])
    found = await keys(store, ["s0", "s1"], ["t"])
    assert found == ["runs", "doubt", *(f"ok{n}" for n in range(119, 71, -1))]
    assert await keys(store, ["s0", "s1"], since=218.0) == ["ok119", "ok118"]


async def test_marks_outlast_erasure(store):
    await store.put_writes([row("k", 5.0)])
    assert await store.erase_writes(["k"]) == 1
    assert (await store.precedents("me", ["s"], [], [], 0)).writes == [row("k", 5.0).erased()]


async def test_only_a_rejected_approval_leaves_rejections(store):
    await paused(
        store,
        item("no", subjects=("s1", "s2"), role="finance", approvals=2),
        item("plain", subjects=("s3",)),
        item("yes", subjects=("s4",)),
        Pending("declined", "confirmation", "r", "why", subjects=("s5",)),
    )
    no = decision("reject")
    for name in ("no", "plain", "declined"):
        await decide(store, name, no)
    await decide(store, "yes", decision("approve"))
    lease, _ = await store.acquire("r", "a", 60)
    await store.release(lease, [], Closing(Status.COMPLETED))
    assert await store.remove(Removal(), 10) == 1
    found = await store.precedents("me", [], [], ["s2", "s3", "s4", "s5"], 0)
    expected = [Rejection("s2", no.time, "finance", 2), Rejection("s3", no.time, None, 1)]
    assert sorted(found.rejections) == expected


async def test_a_rejection_counts_for_a_day_and_is_then_cleared_away(store):
    fading = Rejection("s", time.time() - RECENT + 0.3, None, 1)
    fresh = Rejection("s", time.time() - RECENT + 600, None, 1)
    await store.add_rejections([fading, fresh, fresh])
    await asyncio.sleep(0.31)
    assert (await store.precedents("me", [], [], ["s"], 0)).rejections == [fresh]
    assert await store.rejections() == [fresh]
    await store.remove(Removal(), 10)
    assert await count(store, "rejections") == 1


async def test_on_sqlite_a_writes_turn_adds_one_commit_and_keeps_appends_quick():
    store = SQLiteStore()
    lease = await held(store)
    statements = []
    store._file._db.set_trace_callback(statements.append)
    await store.take_turn(lease, ["t"], 60)
    await store.precedents("r", ["s"], ["t"], ["s"], 0)
    store.append_now(lease, [entry(1)])  # one statement, with no transaction around it
    await store.intend(lease, [intent(subjects=["s"], turns=["t"])], [])
    store.append_now(lease, [result()])
    await store.end_turn(lease, ["t"])
    assert (statements.count("COMMIT"), await count(store, "turns")) == (3, 0)
