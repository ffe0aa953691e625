import asyncio
import threading

import pytest

import quarterdeck as qd
from quarterdeck.testing import call
from tests.till import Code, Till, at_once, pay, raising, script, told


async def late_result(runtime, run_id):
    async with asyncio.timeout(20):
        while not (late := [e for e in await runtime.events(run_id) if e.kind == "settled"]):
            await asyncio.sleep(0.01)
    return late[0]


async def test_a_refund_that_raises_after_paying_is_in_doubt_and_not_paid_again(store):
    till = Till(after=raising(OSError("reset")), subject="order")
    model = script([pay(5), pay(6, "B")], "done")
    runtime = qd.Runtime(store, model=model)
    result = await runtime.run(till.agent, "go")
    result = await runtime.resume(till.agent, result.run_id)
    (item,) = result.pending
    assert (result.status, item.kind, till.paid) == ("paused", "in_doubt", [5])
    assert (item.idempotency_key, "reset" in item.reason) == (till.keys[0], True)
    await runtime.resolve(item.id, happened=True, result="receipt 9", by="ops")
    result = await runtime.resume(till.agent, result.run_id)
    assert (result.status, till.paid, len(result.writes)) == ("completed", [5, 6], 2)
    assert told(model)[0].endswith("receipt 9")


@pytest.mark.parametrize(("retry", "paid"), [(True, [5]), (False, [])])
async def test_a_write_that_did_not_happen_is_tried_again_unless_told_not_to(retry, paid):
    till = Till(before=raising(OSError()))
    runtime = qd.Runtime(model=script(pay(5), "done"))
    result = await runtime.run(till.agent, "go")
    await runtime.resolve(result.pending[0].id, happened=False, retry=retry, by="ops")
    result = await runtime.resume(till.agent, result.run_id)
    assert (result.status, till.paid, len(set(till.keys))) == ("completed", paid, 1)


async def test_not_done_is_an_ordinary_failure():
    till, model = Till(before=raising(qd.NotDone("card expired"))), script(pay(5), pay(5), "done")
    result = await qd.Runtime(model=model).run(till.agent, "go")
    assert (result.status, till.paid, result.problems) == ("completed", [5], ())
    assert told(model)[0] == "Not done: card expired"


async def test_an_idempotent_write_is_retried_under_one_key():
    till = Till(before=raising(OSError()), idempotent=True)
    result = await qd.Runtime(model=script(pay(5), "done")).run(till.agent, "go")
    assert (result.status, len(till.keys), len(set(till.keys))) == ("completed", 2, 1)


async def test_not_done_on_a_retry_does_not_clear_the_first_try():
    errors = (OSError(), qd.NotDone("down"), qd.NotDone("down"))
    till = Till(before=raising(*errors), idempotent=True, subject="order")
    runtime = qd.Runtime(model=script([pay(5), pay(6, "B")], "done"))
    result = await runtime.run(till.agent, "go")
    assert [item.kind for item in result.pending] == ["in_doubt"]
    result = await runtime.resume(till.agent, result.run_id)
    assert (result.status, till.paid, await runtime.pending()) == ("completed", [5, 6], [])


@pytest.mark.parametrize("idempotent", [True, False])
async def test_a_write_is_not_retried_while_its_thread_lives(store, idempotent):
    gate = threading.Event()
    till = Till(before=gate.wait, timeout=0.2, policy=at_once, idempotent=idempotent)
    runtime = qd.Runtime(store, model=script(pay(5), "done"))
    result = await runtime.run(till.agent, "go")
    await runtime.resolve(result.pending[0].id, happened=False, by="hasty")
    result = await runtime.resume(till.agent, result.run_id)
    assert (result.pending[0].kind, len(till.keys)) == ("in_doubt", 1)
    gate.set()
    assert (await late_result(runtime, result.run_id)).data["result"] == "paid 5"
    assert (await runtime.result(result.run_id)).status == "paused"
    with pytest.raises(qd.errors.AlreadyDecided):
        await runtime.resolve(result.pending[0].id, happened=False, by="mistaken")
    result = await runtime.resume(till.agent, result.run_id)
    assert (result.status, till.paid, len(result.writes)) == ("completed", [5], 1)


async def test_a_write_cut_by_the_deadline_is_in_doubt():
    gate = threading.Event()
    till = Till(before=gate.wait)
    runtime = qd.Runtime(model=script(pay(5), "done"))
    result = await runtime.run(till.agent, "go", limits=qd.Limits(deadline=0.5))
    gate.set()
    assert (result.status, result.pending[0].kind) == ("budget_exhausted", "in_doubt")


async def test_a_write_in_doubt_outlives_a_cancel(store):
    till = Till(after=raising(OSError()))
    runtime = qd.Runtime(store, model=script(pay(5)))
    run_id = (await runtime.run(till.agent, "go")).run_id
    await runtime.cancel(run_id)
    result = await runtime.resume(till.agent, run_id)
    assert (result.status, result.pending[0].kind) == ("cancelled", "in_doubt")
    await runtime.resolve(result.pending[0].id, happened=True, by="ops")
    result = await runtime.resume(till.agent, run_id)
    assert (result.status, result.pending, len(result.writes)) == ("cancelled", (), 1)


async def test_a_write_in_doubt_of_a_stopped_message_holds_up_the_next_one(store):
    till = Till(after=raising(OSError()), subject="order")

    async def lead(run, amount):
        if amount == 6:
            return await run.call(till.refund, order="B", amount=6)
        paying = run.call(till.refund, order="A", amount=5)
        return await run.gather(paying, give_up(run), in_order=True)

    async def give_up(run):
        run.escalate("enough")

    runtime, team = qd.Runtime(store), Code(lead)
    assert (await runtime.run(team, 5, run_id="r")).status == "blocked"
    result = await runtime.follow_up(team, "r", 6)
    assert (result.status, till.paid) == ("paused", [5])
    await runtime.resolve(result.pending[0].id, happened=True, by="ops")
    assert ((await runtime.resume(team, "r")).status, till.paid) == ("completed", [5, 6])


async def test_a_result_that_cannot_be_stored_names_its_field_and_is_not_rerun():
    runs = []

    @qd.write_tool(policy=lambda: qd.allow())
    def save() -> dict:
        runs.append(1)
        return {"rows": [{"handle": object()}]}

    async def lead(run, _):
        await run.call(save)

    runtime, team = qd.Runtime("memory://"), Code(lead)
    result = await runtime.resume(team, (await runtime.run(team, "go")).run_id)
    assert "result.rows[0].handle" in result.reason
    assert (result.status, runs, len(result.writes)) == ("failed", [1], 1)


async def test_a_retried_worker_knows_what_it_has_written():
    till, stalls = Till(), [True]

    @qd.read_tool
    async def confirm() -> str:
        if stalls and stalls.pop():
            await asyncio.sleep(60)
        return "confirmed"

    agent = qd.Agent("action", "", tools=[till.refund, confirm], timeout=1)
    model = script(pay(5), call("confirm"), "done")
    result = await qd.Runtime(model=model).run(agent, "go")
    calls = result.usage.by_agent["action"].model_calls
    assert (result.status, till.paid, calls) == ("completed", [5], 3)
    assert told(model) == ["paid 5", "confirmed"]
