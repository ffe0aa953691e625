"""Freezes, on every store."""

import asyncio
import time
from dataclasses import replace

import pytest

import quarterdeck as qd
from quarterdeck.core.results import Status
from quarterdeck.core.store import Closing, Freeze, extended
from quarterdeck.errors import AlreadyDecided, Conflict, UsageError
from quarterdeck.testing import ScriptedModel
from tests.stores.samples import decide, entry, held, intent, item, paused, paying
from tests.till import Till, pay, raising


async def test_a_frozen_write_waits_with_its_approval_and_is_due_once_lifted(store):
    till, runtime = Till(), paying(store)
    large = await runtime.run(till.agent, "500")
    assert await runtime.freeze("refund", by="ops", reason="incident") == []
    await runtime.approve(large.pending[0].id, by="maria")
    results = [await runtime.resume(till.agent, large.run_id), await runtime.run(till.agent, "5")]
    assert {(r.status, r.reason, r.pending) for r in results} == {
        ("paused", "'refund' is frozen by ops: incident", ())
    }
    assert (till.paid, await runtime.writes(), await runtime.due(till.agent)) == ([], [], [])

    met = (await runtime.events(large.run_id))[-2]
    assert (met.kind, met.data) == ("frozen", {"tool": "refund", "by": "ops", "reason": "incident"})

    assert await runtime.unfreeze(till.refund, by="omar", reason="fixed") == []
    for run_id in await runtime.due(till.agent):
        assert (await runtime.resume(till.agent, run_id)).status == "completed"
    assert sorted(till.paid) == [5, 500]
    [past] = await runtime.freezes(lifted=True)
    assert (past.by, past.reason, past.lifted_by, past.lifted_reason) == (
        "ops",
        "incident",
        "omar",
        "fixed",
    )


async def test_a_guarded_call_waits_for_a_freeze_and_then_meets_its_allowance(store):
    till, runtime = Till(allowances=[qd.Allowance("all", 1)], asked_for=False), qd.Runtime(store)
    await runtime.freeze(by="ops")
    async with runtime.guard([till.refund], run_id="chat") as guard:

        async def call(amount):
            return await guard.call("refund", {"order": "A", "amount": amount}, call_id=str(amount))

        frozen = await call(5)
        assert (frozen.status, till.paid) == ("pending", [])
        await runtime.unfreeze(by="ops")
        assert (await call(5)).status == "ok"
        assert (await call(6)).pending.allowances[0].used == 1
    assert [write.outcome for write in await runtime.writes()] == ["ok"]


async def test_a_message_is_answered_while_a_write_is_frozen():
    till = Till()
    runtime = qd.Runtime(model=ScriptedModel({"action": [pay(5), "Soon.", "Done."]}))
    await runtime.freeze(by="ops")
    await runtime.run(till.agent, "Refund me.", run_id="r")
    answer = await runtime.follow_up(till.agent, "r", "Well?", while_waiting=True)
    assert (answer.status, answer.output, await runtime.due(till.agent)) == ("paused", "Soon.", [])
    await runtime.unfreeze(by="ops")
    assert await runtime.due(till.agent) == ["r"]
    assert ((await runtime.resume(till.agent, "r")).status, till.paid) == ("completed", [5])


async def test_each_freeze_is_lifted_by_itself(store):
    till, runtime = Till(), paying(store)
    await runtime.freeze("other", by="ops", force=True)
    assert (await runtime.run(till.agent, "5")).status == "completed"
    for tool in (None, "refund", "refund"):
        await runtime.freeze(tool, by="ops")
    run_id = (await runtime.run(till.agent, "6")).run_id
    assert [f.tool for f in await runtime.unfreeze(by="ops")] == ["other", "refund"]
    assert await runtime.due(till.agent) == []
    await runtime.unfreeze("refund", by="ops")
    assert await runtime.due(till.agent) == [run_id]


async def test_reads_and_answers_go_on():
    @qd.read_tool
    def look() -> str:
        return "shipped"

    runtime = qd.Runtime(model=ScriptedModel({"a": [qd.call("look"), "It has shipped."]}))
    await runtime.freeze(by="ops")
    assert (await runtime.run(qd.Agent("a", "Help.", tools=[look]), "?")).status == "completed"


async def test_the_call_lists_a_write_in_flight_and_its_retry_waits(store):
    began, fail, keys = asyncio.Event(), asyncio.Event(), []

    @qd.write_tool(policy=lambda: qd.allow(), idempotent=True, allowances=[qd.Allowance("once", 1)])
    async def refund(ctx: qd.Context, order: str, amount: int) -> None:
        keys.append(ctx.idempotency_key)
        if not began.is_set():
            began.set()
            await fail.wait()
            raise OSError

    agent, runtime = qd.Agent("action", "Pay.", tools=[refund]), paying(store)
    running = asyncio.create_task(runtime.run(agent, "5", run_id="r"))
    await began.wait()
    [in_flight] = await runtime.freeze(by="ops")
    assert (in_flight.idempotency_key, in_flight.outcome) == (keys[0], "running")
    fail.set()
    assert ((await running).status, (await runtime.resume(agent, "r")).status) == ("paused",) * 2
    assert (len(keys), (await runtime.writes())[0].outcome) == (1, "in_doubt")

    await runtime.unfreeze(by="ops")
    assert await runtime.due(agent) == ["r"]
    assert (await runtime.resume(agent, "r")).status == "completed"
    assert (keys, [w.outcome for w in await runtime.writes()]) == ([keys[0]] * 2, ["ok"])


async def test_a_retry_that_fails_again_is_in_doubt_and_can_be_resolved(store):
    till, runtime = (
        Till(raising(OSError(), *[qd.NotDone("no")] * 5), idempotent=True),
        paying(store),
    )
    first = await runtime.run(till.agent, "5")
    await runtime.resume(till.agent, first.run_id)
    assert (await runtime.writes())[0].outcome == "in_doubt"
    await runtime.resolve(first.pending[0].id, happened=False, by="ops")
    assert (await runtime.writes())[0].outcome == "not_done"


async def test_unfreezing_lifts_one_persons_freeze_and_never_a_colleagues_unnamed(store):
    runtime = paying(store)

    async def left(by, **whose):
        return [each.by for each in await runtime.unfreeze(by=by, **whose)]

    for name in ("lena", "omar", "pat"):
        await runtime.freeze(by=name)
    with pytest.raises(Conflict, match="lena, omar, pat"):
        await left("sam")
    assert await left("Lena") == ["omar", "pat"]
    assert await left("sam", frozen_by="pat") == ["omar"]
    assert await left("lena") == ["omar"]  # as when a request is sent twice
    assert await left("sam") == []


async def test_a_freeze_lifted_while_its_run_is_still_held_is_not_slept_through(store):
    lease = await held(store)
    await store.freeze(None, "ops", "")
    assert (await store.intend(lease, [intent()], [])).by == "ops"
    await store.unfreeze(Freeze(None, "ops", "", 0), "ops", "")
    await store.release(lease, [], Closing(Status.PAUSED, frozen=["refund"]))
    assert await store.due("team", 10) == ["r"]


async def test_a_run_that_waits_for_several_freezes_is_due_once_one_is_lifted(store):
    for tool in ("refund", "wire"):
        await store.freeze(tool, "ops", "")
    await store.release(await held(store), [], Closing(Status.PAUSED, frozen=["refund", "wire"]))
    await store.freeze("other", "ops", "")
    await store.unfreeze(Freeze("other", "ops", "", 0), "ops", "")

    lease, before = await store.acquire("r", "b", 60)
    put_back = Closing(Status.PAUSED, frozen=before.frozen, updated_at=before.updated_at)
    await store.release(lease, [], put_back)
    assert (await store.run("r"), before.frozen) == (before, ("refund", "wire"))
    assert await store.due("team", 10) == []

    await store.unfreeze(Freeze("wire", "ops", "", 0), "ops", "")
    assert (await store.due("team", 10), (await store.run("r")).frozen) == (["r"], ())


async def test_a_run_that_no_longer_waits_for_a_freeze_is_not_woken_by_it(store):
    await store.freeze("refund", "ops", "")
    await store.release(await held(store), [], Closing(Status.PAUSED, frozen=["refund"]))
    lease, _ = await store.acquire("r", "b", 60)
    await store.unfreeze(Freeze("refund", "ops", "", 0), "ops", "")
    await store.release(lease, [], Closing(Status.PAUSED))
    assert (await store.due("team", 10), (await store.run("r")).frozen) == ([], ())


async def test_no_release_that_races_an_unfreeze_sleeps_through_it(store):
    closing = Closing(Status.PAUSED, frozen=["refund"])
    for round in range(10):
        await store.freeze("refund", "ops", "")
        leases = [await held(store, f"r{round}.{n}") for n in range(8)]
        work = [store.release(lease, [], closing) for lease in leases]
        work.insert(round % 8, store.unfreeze(Freeze("refund", "ops", "", 0), "ops", ""))
        await asyncio.gather(*work)
        assert len(await store.due("team", 100)) == 8 * (round + 1)


async def test_pages_of_items_are_full_however_many_have_expired(store):
    now = time.time()
    late = item("", created_at=now - 1000, expires_at=now - 400)
    tools = ["other", "refund", "other", "other", "other", "refund", "refund", "other"]
    await paused(store, *(replace(late, id=str(n), tool=tool) for n, tool in enumerate(tools)))
    assert await store.pending() == []

    await store.add_freezes([Freeze("refund", "ops", "", now - 900, now - 100, "ops", "")])
    assert [each.id for each in await store.pending(limit=2)] == ["1", "5"]
    assert [each.id for each in await store.pending("r", after="5", limit=2)] == ["6"]


async def test_an_item_can_be_decided_for_as_much_longer_as_it_was_frozen(store):
    now = time.time()
    late = item("p", created_at=now - 1000, expires_at=now - 400)
    await paused(store, late, replace(late, id="q", tool="other"), replace(late, id="s"))
    await store.add_freezes([Freeze("refund", "ops", "", now - 900, now - 100, "ops", "")])
    assert [round(each.expires_at - now) for each in await store.pending()] == [400, 400]
    assert [each.item_id for each in await store.open_items("team")] == ["p", "s"]
    await decide(store, "p", entry(9))
    seen = await store.item("s")
    endorsed = replace(seen, approved_by=("li",))
    assert await store.change_item(seen, endorsed, entry(9), False)
    assert await store.item("s") == endorsed
    with pytest.raises(AlreadyDecided, match="expired"):
        await decide(store, "q", entry(9))


@pytest.mark.parametrize(
    ("spans", "expires_at"),
    [
        ([(0, 50)], 200), ([(50, 130)], 230), ([(110, 150), (120, 160), (130, 140)], 250),
        ([(110, 150), (230, 300)], 310), ([(200, 900)], 200),
    ],
)  # fmt: skip
def test_only_time_frozen_within_an_items_life_is_added_and_only_once(spans, expires_at):
    freezes = [Freeze(None, "ops", "", since, until) for since, until in spans]
    assert extended(item("p", created_at=100, expires_at=200), freezes).expires_at == expires_at


async def test_an_approval_outlasts_a_freeze_longer_than_its_ttl(monkeypatch):
    till, runtime, real = Till(approval_ttl=600), paying(), time.time
    used, unused, undecided = [await runtime.run(till.agent, n) for n in ("501", "502", "503")]
    await runtime.freeze(by="ops")
    await runtime.approve(used.pending[0].id, by="maria")
    monkeypatch.setattr(time, "time", lambda: real() + 5000)
    for result in (used, undecided):
        assert (await runtime.resume(till.agent, result.run_id)).status == "paused"
    await runtime.approve(unused.pending[0].id, by="maria")
    assert await runtime.due(till.agent) == [unused.run_id]
    await runtime.unfreeze(by="ops")
    await runtime.resume(till.agent, used.run_id)
    monkeypatch.setattr(time, "time", lambda: real() + 5700)
    for result in (unused, undecided):
        assert (await runtime.resume(till.agent, result.run_id)).problems[0].outcome == "expired"
    assert till.paid == [501]


async def test_a_freeze_moves_with_the_whole_store_and_not_with_one_run(store, tmp_path):
    till, old, whole, part = Till(), paying(), paying(store), paying()
    await old.freeze(till.refund, by="ops", reason="incident")
    await old.run(till.agent, "5", run_id="r")
    await old.export_runs(tmp_path / "whole")
    await old.export_runs(tmp_path / "part", ["r"])
    await part.import_runs(tmp_path / "part", take_over=True)
    for _ in range(2):
        await whole.import_runs(tmp_path / "whole", take_over=True)
    assert (await whole.freezes(), await whole.due(till.agent)) == (await old.freezes(), [])
    await whole.unfreeze("refund", by="ops")
    assert await whole.due(till.agent) == await part.due(till.agent) == ["r"]


async def test_parallel_writes_wait_and_a_frozen_run_can_be_cancelled(store):
    till = Till()
    runtime = qd.Runtime(store, model=ScriptedModel({"action": [[pay(5), pay(500)], "Done."]}))
    await runtime.freeze(by="ops")
    result = await runtime.run(till.agent, "go")
    assert "frozen by ops" in result.reason and len(result.pending) == 1
    await runtime.cancel(result.run_id)
    await runtime.unfreeze(by="ops")
    assert (await runtime.due(till.agent), await runtime.prune(0), till.paid) == ([], 1, [])


@pytest.mark.parametrize(
    ("tool", "by"), [("*", "ops"), ("", "ops"), (["refund"], "ops"), (None, "")]
)
async def test_a_freeze_needs_a_tools_name_and_a_person(tool, by):
    with pytest.raises(UsageError):
        await qd.Runtime().freeze(tool, by=by)


async def test_a_program_may_freeze_a_tool_of_its_own_before_any_run():
    till, runtime = Till(name="brand_new"), qd.Runtime("memory://")
    await runtime.freeze(till.refund.name, by="ops")
    assert [each.tool for each in await runtime.freezes()] == ["brand_new"]


async def test_a_name_that_no_write_tool_has_freezes_nothing(store, monkeypatch):
    monkeypatch.setattr("quarterdeck.stores.controls.DEFINED_WRITES", set())  # as in the CLI

    @qd.read_tool
    def find() -> str:
        return "found"

    till = Till()
    team = qd.Agent("action", "Help.", tools=[find, till.refund])
    runtime = qd.Runtime(store, model=ScriptedModel({"action": ["Hello."]}))
    with pytest.raises(UsageError, match=r"Nothing was frozen.*tools: none"):
        await runtime.freeze("refund", by="ops")
    await runtime.run(team, "Hello.")
    for name in ("refunds", "Refund", "find", "action"):
        with pytest.raises(UsageError, match=r"Nothing was frozen.*tools: refund\."):
            await runtime.freeze(name, by="ops")
    with pytest.raises(UsageError, match="only reads"):
        await runtime.freeze(find, by="ops")
    assert await runtime.freezes(lifted=True) == []

    await runtime.freeze("refund", by="ops")  # it has never written
    assert ((await paying(store).run(till.agent, "5")).status, till.paid) == ("paused", [])
