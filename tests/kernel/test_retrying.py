"""What a resume does with the failure that ended a run, and with what the code did about it."""

import asyncio
from collections import Counter
from uuid import UUID, uuid4

import pytest
from pydantic import BaseModel, Field

import quarterdeck as qd
from quarterdeck.testing import ScriptedModel, call
from tests.till import Code, Till, pay, raising, script


@qd.read_tool
async def echo(text: str) -> str:
    return text


@pytest.mark.parametrize("place", ["alone", "in a step", "in a branch"])
async def test_a_failure_that_was_noted_and_raised_again_is_retried(store, place):
    till, writer = Till(before=raising(qd.NotDone("the bank is shut"))), qd.Agent("writer", "")

    async def lead(run, _):
        async def refund():
            return await run.call(till.refund, order="A", amount=5)

        try:
            if place == "in a branch":
                await run.gather(run.call(echo, text="beside"), refund())
            else:
                await (refund() if place == "alone" else run.step(refund))
        except qd.StepFailed:
            await run.delegate(writer, "apologise")
            await run.call(echo, text="failed")
            raise
        return [await run.delegate(writer, "confirm"), await run.call(echo, text="paid")]

    model, team = ScriptedModel({"writer": lambda r: r.messages[-1].text}), Code(lead, [writer])
    async with qd.Runtime(store, model=model) as runtime:
        assert (await runtime.run(team, "go", run_id="r")).status == "failed"
        result = await runtime.resume(team, "r")
        assert (result.output, result.problems, till.paid) == (["confirm", "paid"], (), [5])
        assert await runtime.result("r") == result
        ids = [e.data["call_id"] for e in await runtime.events("r") if e.kind == "tool_result"]
        assert max(Counter(ids).values()) == 1


async def test_a_failure_that_the_code_answered_with_a_write_stands():
    shipping, till = raising(OSError("out of stock")), Till()

    async def lead(run, _):
        try:
            await run.step(shipping, name="ship")
        except qd.StepFailed:
            await run.call(till.refund, order="A", amount=5)
            raise
        return await run.call(echo, text="shipped")

    runtime, team = qd.Runtime("memory://"), Code(lead)
    first = await runtime.run(team, "go", run_id="r")
    again = await runtime.resume(team, "r")
    assert (again.status, again.reason, till.paid) == ("failed", first.reason, [5])
    assert [e.kind for e in await runtime.events("r")].count("step") == 1


async def test_a_write_in_another_branch_does_not_make_a_failure_stand():
    shipping, till = raising(OSError("out of stock")), Till(repeatable=True)

    async def lead(run, _):
        await run.gather(run.step(shipping), run.call(till.refund, order="A", amount=5))

    runtime, team = qd.Runtime("memory://"), Code(lead)
    assert (await runtime.run(team, "go", run_id="r")).status == "failed"
    assert ((await runtime.resume(team, "r")).status, till.paid) == ("completed", [5])


async def test_branches_that_share_a_lock_can_be_resumed():
    till = Till()

    async def lead(run, _):
        turns = asyncio.Semaphore(1)

        async def refund(amount):
            async with turns:
                return await run.call(till.refund, order="A", amount=amount)

        return await run.gather(refund(200), refund(300))

    runtime, team = qd.Runtime("memory://", limits=qd.Limits(deadline=8)), Code(lead)
    for item in (await runtime.run(team, "go", run_id="r")).pending:
        await runtime.approve(item.id, by="ops")
    assert (await runtime.resume(team, "r")).output == ["paid 200", "paid 300"]


class Note(BaseModel):
    text: str
    id: UUID = Field(default_factory=uuid4)


async def test_a_default_that_is_made_afresh_keeps_the_value_that_was_approved(store):
    filed = []

    @qd.write_tool
    def file(notes: list[Note], batch: UUID = Field(default_factory=uuid4)) -> None:  # noqa: B008
        filed.append((notes[0].id, batch))

    agent, shown = qd.Agent("action", "", tools=[file]), []
    model = script(call("file", notes=[{"text": "a"}]), call("file", notes=[{"text": "b"}]), "done")
    async with qd.Runtime(store, model=model) as runtime:
        result = await runtime.run(agent, "go")
        for _ in range(2):
            (item,) = result.pending
            shown.append((item.args["notes"][0]["id"], item.args["batch"]))
            await runtime.approve(item.id, by="ops")
            result = await runtime.resume(agent, result.run_id)
    assert (result.status, filed) == ("completed", shown)


async def test_a_key_function_that_fails_on_resume_leaves_a_write_in_doubt():
    looked_up = []

    def key(order):
        looked_up.append(order)
        if len(looked_up) == 2:
            raise ConnectionError("the database is down")
        return order

    till = Till(after=raising(OSError("hung up")), key=key)
    runtime = qd.Runtime(model=script(pay(5), pay(5), "done"))
    first = await runtime.run(till.agent, "go", run_id="r")
    assert ((await runtime.resume(till.agent, "r")).pending, till.paid) == (first.pending, [5])


async def test_a_limit_raised_while_a_run_waits_is_kept():
    till, runtime = Till(), qd.Runtime(model=script(pay(500), "done"))
    paused = await runtime.run(till.agent, "go", run_id="r", limits=qd.Limits(max_model_calls=2))
    still = await runtime.resume(till.agent, "r", limits=qd.Limits(max_model_calls=4))
    assert still.pending == paused.pending
    await runtime.approve(paused.pending[0].id, by="ops")
    assert (await runtime.resume(till.agent, "r")).output == "done"


async def test_a_report_says_how_its_worker_stopped():
    async def gives_up(run, _):
        raise qd.StepFailed("no more turns", status="budget_exhausted")

    async def lead(run, _):
        workers = Code(gives_up, name="a"), Code(lambda run, _: run.now(), name="b")
        return [(await run.assign(worker, "go")).status for worker in workers]

    assert (await qd.Runtime("memory://").run(Code(lead), "go")).output == [
        "budget_exhausted",
        "completed",
    ]
