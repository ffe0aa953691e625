"""The ledger of writes, and erasing from it, on every store."""

import asyncio
import threading
from datetime import UTC, date, datetime
from decimal import Decimal

import pytest

import quarterdeck as qd
from quarterdeck.errors import UsageError
from quarterdeck.stores.sqlite import SQLiteStore
from tests.stores.samples import paying
from tests.till import Till, at_once, raising

U1, U1_WEB, U2 = {"user_id": "u1"}, {"user_id": "u1", "via": "web"}, {"user_id": "u2", "via": "web"}


async def test_it_has_each_write_whose_intent_was_stored_and_outlives_pruning(store):
    till, runtime = Till(), paying(store)
    await runtime.run(till.agent, "5.10", caller=U1, run_id="r")
    await runtime.run(till.agent, "500")
    await runtime.run(till.agent, "5000")
    assert await runtime.prune(0) == 2
    [write] = await runtime.writes()
    assert (write.tool, write.outcome, write.idempotency_key) == ("refund", "ok", till.keys[0])
    assert (write.run_id, write.team, write.caller, write.result) == (
        "r",
        "action",
        U1,
        "paid 5.10",
    )
    assert write.args == {"order": "A", "amount": Decimal("5.10")}


async def test_it_is_filtered_and_paged(store):
    till, runtime = Till(), paying(store)
    for amount, caller in [(1, U1), (200, U1_WEB), (300, U2), (4, None)]:
        result = await runtime.run(till.agent, str(amount), caller=caller, run_id=f"r{amount}")
        for item in result.pending:
            await runtime.approve(item.id, by="maria")
            await runtime.resume(till.agent, result.run_id)
    every = await runtime.writes()

    async def amounts(**query):
        return [write.args["amount"] for write in await runtime.writes(**query)]

    assert await amounts(since=every[1].time, until=every[3].time) == [200, 300]
    assert await amounts(since=date(2001, 1, 1), until=datetime.max, tool="refund") == [
        1,
        200,
        300,
        4,
    ]
    assert await amounts(until=datetime(2001, 1, 1, tzinfo=UTC)) == await amounts(tool="x") == []
    assert (await amounts(caller=U1), await amounts(caller=U1_WEB)) == ([1, 200], [200])
    assert await amounts(approved_by="maria") == await amounts(caller={"via": "web"}) == [200, 300]
    assert await amounts(approved_by="maria", caller=U1) == await amounts(run_id="r200") == [200]
    assert await amounts(after=every[0].id, limit=2) == [200, 300]
    assert await amounts(after=every[2].id, newest_first=True, caller=U1) == [200, 1]
    for none in ({"after": "\0"}, {"outcome": "in_doubt"}, {"team": "other"}, {"limit": 0}):
        assert await amounts(**none) == []


async def test_a_late_result_and_a_persons_word_settle_a_write(store):
    slow, runtime = threading.Event(), paying(store)
    till = Till(slow.wait, timeout=0.05, policy=at_once, allowances=[qd.Allowance("all", 2)])
    late = await runtime.run(till.agent, "5")
    await runtime.resolve(late.pending[0].id, happened=False, by="ops")
    assert (await runtime.writes())[0].outcome == "not_done"
    slow.set()
    async with asyncio.timeout(60):
        while not await runtime.writes(outcome="ok"):
            await asyncio.sleep(0.01)

    till = Till(raising(OSError()), allowances=[qd.Allowance("all", 2)])
    doubt = await runtime.run(till.agent, "6")
    await runtime.resolve(doubt.pending[0].id, happened=True, result="re_1", by="ops")
    assert [(w.outcome, w.result) for w in await runtime.writes()] == [
        ("ok", "paid 5"),
        ("ok", "re_1"),
    ]
    assert (await runtime.run(till.agent, "7")).pending[0].allowances[0].used == 2


@pytest.mark.parametrize(
    ("how", "outcomes"), [("stored", ["not_done"]), ("frozen", []), ("after its turn", [])]
)
async def test_a_run_that_is_cancelled_as_its_intent_is_stored_has_no_write(how, outcomes):
    class Slow(SQLiteStore):
        async def intend(self, *args):
            early = None if how == "after its turn" else await super().intend(*args)
            began.set()
            await asyncio.sleep(0.6)  # longer than a cancel waits for the team's code
            return early or await super().intend(*args)

    began, till, runtime = asyncio.Event(), Till(), paying(Slow())
    if how == "frozen":
        await runtime.freeze(by="ops")
    running = asyncio.create_task(runtime.run(till.agent, "5", run_id="r"))
    await began.wait()
    await runtime.cancel("r")
    assert ((await running).status, (await runtime.result("r")).pending) == ("cancelled", ())
    assert [w.outcome for w in await runtime.writes()] == outcomes
    assert till.paid == []


async def test_erasing_says_what_an_exact_match_left_and_partial_takes_it(store):
    till, runtime = Till(), paying(store)
    await runtime.run(till.agent, "1", caller=U1_WEB, run_id="pruned")
    await runtime.prune(0)
    for run_id, caller in {"exact": U1, "near": U1_WEB, "other": U2}.items():
        result = await runtime.run(till.agent, "200", caller=caller, run_id=run_id)
        await runtime.approve(result.pending[0].id, by="maria")
        await runtime.resume(till.agent, run_id)
    doubt = await runtime.run(
        Till(raising(OSError()), repeatable=True).agent, "5", caller=U1_WEB, run_id="doubt"
    )
    before = await runtime.writes()

    async def erase(**options):
        erased = await runtime.erase(U1, **options)
        return erased.removed, erased.kept, erased.writes, erased.near

    assert await erase(leave_near=True) == (1, (), 1, 3)
    assert [run.run_id for run in await runtime.runs(caller=U1)] == ["doubt", "near"]
    assert await erase(partial=True) == (1, ("doubt",), 2, 0)
    await runtime.resolve(doubt.pending[0].id, happened=True, by="ops")
    assert await erase(partial=True) == (1, (), 1, 0)

    def facts(writes):
        return [(w.tool, w.time, w.approvers, w.idempotency_key) for w in writes]

    after = await runtime.writes()
    assert (facts(after), [w.run_id for w in after if not w.erased]) == (facts(before), ["other"])
    assert {(w.caller, w.args, w.result) for w in after if w.erased} == {(None, None, None)}
    assert await runtime.writes(caller=U1) == []
    assert len(await runtime.writes(approved_by="maria")) == 3


async def test_erased_writes_are_gone_from_a_sqlite_stores_files(tmp_path):
    async with paying(f"sqlite:///{tmp_path}/runs.db") as runtime:
        await runtime.run(
            Till().agent, "77.125", caller={"email": "ada@example.com"}, run_id="ada-1"
        )
        await runtime.prune(0)
        await runtime.erase({"email": "ada@example.com"})
        on_disk = b"".join(path.read_bytes() for path in tmp_path.glob("runs.db*"))
    assert b"refund" in on_disk and not any(t in on_disk for t in (b"ada@", b"ada-1", b"77.125"))


async def test_an_export_carries_it_whole_and_an_old_export_undoes_no_erasure(store, tmp_path):
    till, old, new = Till(raising(qd.NotDone("no")), repeatable=True), paying(), paying(store)
    for caller in (U1, U2, U2):
        await old.run(till.agent, "5", caller=caller)
    await old.erase(U1)
    await old.prune(0)
    await old.run(till.agent, "6", caller=U2)
    await old.export_runs(tmp_path / "all")
    await new.import_runs(tmp_path / "all", take_over=True)
    assert await new.writes() == await old.writes()
    assert (await new.erase(U2)).writes == 3
    await new.import_runs(tmp_path / "all", take_over=True)
    assert [write.erased for write in await new.writes()] == [True] * 4


@pytest.mark.parametrize(
    "query",
    [
        {"since": "today"},
        {"until": float("nan")},
        {"outcome": "paid"},
        {"caller": {}},
        {"after": 3},
    ],
    ids=str,
)
async def test_a_bad_filter_is_refused(query):
    with pytest.raises(UsageError, match=next(iter(query))):
        await qd.Runtime().writes(**query)


async def test_erasing_by_no_fields_is_refused():
    with pytest.raises(UsageError, match="at least one field"):
        await qd.Runtime().erase({}, partial=True)
