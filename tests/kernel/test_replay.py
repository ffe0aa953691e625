import asyncio
import sqlite3
from datetime import UTC, datetime
from decimal import Decimal
from uuid import UUID

import pytest
from pydantic import BaseModel

import quarterdeck as qd
from quarterdeck.errors import CorruptJournal, StoreError, TeamChanged
from quarterdeck.testing import call
from tests.till import Code, Till, pay, raising, script, told


class Order(BaseModel):
    total: Decimal
    placed: datetime
    id: UUID
    note: str


ORDER = Order.model_construct(
    total=Decimal("19.90"), placed=datetime(2026, 1, 2, tzinfo=UTC), id=UUID(int=7), note="\udc00\0"
)


@qd.read_tool
def find() -> Order:
    return ORDER


async def test_the_model_sees_the_same_text_live_and_on_resume(on_disk):
    agent = qd.Agent("action", "", tools=[find, Till().refund])
    live, later = (script(call("find"), pay(500), "done") for _ in range(2))
    result = await qd.Runtime(on_disk, model=live).run(agent, "go")
    runtime = qd.Runtime(on_disk, model=later)
    await runtime.approve(result.pending[0].id, by="ops")
    await runtime.resume(agent, result.run_id)
    before, after = ([r for r in each.requests if r.agent == "action"] for each in (live, later))
    assert len(after) == 1
    assert after[0].messages[:3] == before[-1].messages
    assert '"total":"19.90"' in told(later)[0]


async def test_code_sees_the_same_values_live_and_on_resume(store):
    seen, steps = [], []

    def once():
        steps.append(1)
        return {"price": Decimal("0.10"), "$": "decimal"}

    async def lead(run, _):
        seen.append((await run.call(find), await run.step(once), await run.now()))
        return await run.ask("Go on?")

    runtime, team = qd.Runtime(store), Code(lead)
    result = await runtime.run(team, "go")
    await runtime.answer(result.pending[0].id, "yes", by="customer")
    assert (await runtime.resume(team, result.run_id)).output == "yes"
    assert (seen[0], steps) == (seen[1], [1])
    assert seen[0][:2] == (ORDER, {"price": Decimal("0.10"), "$": "decimal"})


async def test_a_changed_prompt_resumes_and_a_changed_tool_is_refused(store):
    till = Till()

    @qd.write_tool
    def refund(order: str, cents: int) -> str:
        return "paid"

    runtime = qd.Runtime(store, model=script(pay(500), "done"))
    result = await runtime.run(till.agent, "go")
    await runtime.approve(result.pending[0].id, by="ops")
    with pytest.raises(TeamChanged, match="write tool 'refund' changed"):
        await runtime.resume(qd.Agent("action", "Pay.", tools=[refund]), result.run_id)
    assert (await runtime.runs())[0].status == "paused"
    reworded = qd.Agent("action", "Pay politely.", tools=[till.refund])
    assert (await runtime.resume(reworded, result.run_id)).status == "completed"


async def test_changed_arguments_in_one_branch_stop_every_branch_before_anything_runs(store):
    till = Till()

    def team(amount):
        async def slow_to_replay(run):
            await asyncio.sleep(0.02)
            await run.call(till.refund, order="B", amount=amount)

        async def lead(run, _):
            await run.gather(run.call(till.refund, order="A", amount=500), slow_to_replay(run))

        return Code(lead)

    runtime = qd.Runtime(store)
    result = await runtime.run(team(5), "go")
    await runtime.approve(result.pending[0].id, by="ops")
    before = await runtime.events(result.run_id)
    with pytest.raises(TeamChanged, match=r'"amount":"5".*"amount":"6"'):
        await runtime.resume(team(6), result.run_id)
    assert (till.paid, await runtime.events(result.run_id)) == ([5], before)
    assert (await runtime.resume(team(5), result.run_id)).status == "completed"
    assert till.paid == [5, 500]


async def test_resuming_a_failed_run_retries_only_the_failures_that_ended_it():
    handled, first, second = (raising(OSError(name)) for name in ("handled", "first", "second"))

    async def lead(run, _):
        try:
            await run.step(handled)
            path = "no failure"
        except qd.StepFailed:
            path = "recovered"
        await run.gather(run.step(first), run.step(second))
        return path

    runtime, team = qd.Runtime("memory://"), Code(lead)
    result = await runtime.run(team, "go")
    assert (result.status, "first" in result.reason) == ("failed", True)
    result = await runtime.resume(team, result.run_id)
    assert (result.output, [p.detail for p in result.problems]) == (
        "recovered",
        ["[private] OSError: handled"],
    )


async def test_a_pause_passes_through_a_broad_except():
    till = Till()

    async def lead(run, _):
        try:
            await run.call(till.refund, order="A", amount=500)
        except Exception:
            return "swallowed"

    assert (await qd.Runtime("memory://").run(Code(lead), "go")).status == "paused"


async def test_effects_from_a_stray_task_are_refused():
    async def lead(run, _):
        await asyncio.gather(run.call(find))

    result = await qd.Runtime("memory://").run(Code(lead), "go")
    assert (result.status, "run.gather" in result.reason) == ("failed", True)


async def test_code_cannot_bring_in_a_second_writer():
    first, second = Till().agent, qd.Agent("billing", "", tools=[Till().refund])

    async def lead(run, _):
        await run.delegate(second, "pay")

    result = await qd.Runtime(model=script()).run(Code(lead, [first]), "go")
    assert "'action' and 'billing' both hold write tools" in result.reason


async def test_the_journal_grows_with_what_happened(tmp_path):
    sizes = []
    for turns in (40, 80):
        agent, path = qd.Agent("action", "", tools=[find]), tmp_path / f"{turns}.db"
        model = script(*[call("find")] * turns, "done")
        await qd.Runtime(f"sqlite:///{path}", model=model).run(agent, "go")
        sizes += sqlite3.connect(path).execute("SELECT sum(length(data)) FROM events").fetchone()
    assert 1.8 < sizes[1] / sizes[0] < 2.1


@pytest.mark.parametrize(
    ("damage", "error"),
    [
        ("UPDATE events SET data = 'not json' WHERE kind = 'model_reply'", CorruptJournal),
        ("UPDATE events SET data = '{}' WHERE kind = 'model_reply'", CorruptJournal),
        ("DELETE FROM events WHERE kind = 'verdict'", CorruptJournal),
        ("""UPDATE events SET data = replace(data, '"format":2', '"format":99')""", StoreError),
        ("PRAGMA user_version = 99", StoreError),
    ],
)
async def test_a_corrupt_or_newer_journal_is_refused(on_disk, tmp_path, damage, error):
    till = Till()
    async with qd.Runtime(on_disk, model=script(pay(500))) as runtime:
        result = await runtime.run(till.agent, "go")
        await runtime.approve(result.pending[0].id, by="ops")
    with sqlite3.connect(tmp_path / "runs.db") as db:
        db.execute(damage)
    with pytest.raises(error, match="backup|Upgrade"):
        await qd.Runtime(on_disk, model=script()).resume(till.agent, result.run_id)
    assert till.paid == []
