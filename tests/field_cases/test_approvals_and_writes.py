"""Writes that wait for a person, are cut short, or outlast their process's hold on the run."""

import asyncio
import functools
import signal
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest

import quarterdeck as qd
from quarterdeck.errors import LeaseLost, RunBusy
from quarterdeck.testing import ScriptedModel, call, delegate, sign_off
from tests.conformance.shapes import World
from tests.field_cases import killed
from tests.till import Code, Till, pay, script, told


async def test_across_restarts_a_free_write_and_an_edited_one_each_run_once(desk):
    big = call("refund", order_id="A", amount=500)
    (item,) = (await desk.run([[call("credit"), big], big, "done"])).pending
    await desk.restart().approve(item.id, by="ops", args={"amount": "fifty"})
    (item,) = (await desk.resume()).pending
    assert "the edit was not valid" in item.reason
    await desk.restart().approve(item.id, by="ops", args={"amount": 50})
    (item,) = (await desk.resume()).pending
    assert item.args == {"order_id": "A", "amount": 500}
    assert '{"order_id":"A","amount":50}' in desk.model.told()[1]
    await desk.restart().reject(item.id, by="ops")
    assert (await desk.resume()).status == "completed"
    assert (len(desk.world.did("credit")), desk.world.did("refund")) == (1, ["refund 50"])
    assert max(Counter(desk.world.did("model")).values()) == 1


async def test_an_approval_two_supervisors_down_surfaces_with_its_path(start, run_id):
    till = Till()
    team = qd.Supervisor([qd.Supervisor([till.agent], name="lead")])
    replies = {
        "supervisor": [delegate("lead", "settle it"), "Settled."],
        "lead": [delegate("action", "pay"), sign_off(True), "Paid."],
        "action": [pay(500), "paid"],
    }
    before, after = ScriptedModel(replies), ScriptedModel(replies)
    (item,) = (await start(model=before).run(team, "help", run_id=run_id)).pending
    assert item.path == ("supervisor", "lead", "action")
    runtime = start(model=after)
    await runtime.approve(item.id, by="ops")
    assert ((await runtime.resume(team, run_id)).output, till.paid) == ("Settled.", [500])
    assert (len(before.requests), len(after.requests)) == (4, 3)


class Bodies:
    def __init__(self):
        self.entered = []

    def sync(self, order: str) -> None:
        self.entered.append(order)

    async def on_loop(self, ctx: qd.Context, order: str) -> None:
        self.entered.append(order)

    __call__ = on_loop


GATES = {
    "write": qd.write_tool,
    "idempotent": functools.partial(qd.write_tool, idempotent=True),
    "repeatable": functools.partial(qd.write_tool, repeatable=True),
    "guarded read": functools.partial(qd.read_tool, policy=lambda: qd.ask("it is private")),
}


@pytest.mark.parametrize("gate", GATES)
@pytest.mark.parametrize("caller", ["model", "code"])
async def test_a_rejected_tool_of_any_kind_is_never_entered(gate, caller):
    bodies = Bodies()
    for body in (bodies.sync, bodies.on_loop, bodies, functools.partial(bodies.sync)):
        tool, model = GATES[gate](body, name="act"), script(call("act", order="A"), "done")
        team = qd.Agent("action", "", tools=[tool])
        if caller == "code":
            team = Code(lambda run, _, tool=tool: run.call(tool, order="A"))
        runtime = qd.Runtime(model=model)
        (item,) = (await runtime.run(team, "go", run_id="r")).pending
        await runtime.reject(item.id, by="ops", reason="not today")
        result = await runtime.resume(team, "r")
        heard = told(model)[0] if caller == "model" else result.reason
        assert "rejected this request: not today" in heard
    assert bodies.entered == []


@pytest.mark.parametrize("store", ["sqlite", "postgres"], indirect=True)
@pytest.mark.parametrize("idempotent", [False, True])
async def test_the_write_that_a_kill_cut_short_runs_again_only_if_idempotent(
    store, start, run_id, tmp_path, idempotent
):
    command = [sys.executable, "-m", "tests.field_cases.killed", store, run_id, tmp_path]
    died = subprocess.run([*command, str(idempotent)], cwd=Path(__file__).parents[2])
    assert died.returncode == -signal.SIGKILL
    world = World(tmp_path)
    first, second, third = world.did("pay")
    result = await start(deps=world).resume(killed.clerk(idempotent), run_id)
    assert world.did("pay") == [first, second, third, *[third] * idempotent]
    doubts = [f"pay {item.args['amount']} {item.idempotency_key}" for item in result.pending]
    assert (result.status, doubts) == (("completed", []) if idempotent else ("paused", [third]))


class Slow:
    """An agent that reads for as long as it is left to, and then pays."""

    def __init__(self):
        self.till, self.reading, self.finish = Till(), asyncio.Event(), asyncio.Event()

        @qd.read_tool
        async def read() -> None:
            self.reading.set()
            await self.finish.wait()

        model = script(call("read"), pay(5), "done")
        self.agent = qd.Agent("action", "", tools=[read, self.till.refund], model=model)

    async def begin(self, runtime, run_id):
        task = asyncio.create_task(runtime.run(self.agent, "go", run_id=run_id))
        await self.reading.wait()
        return task


@pytest.mark.parametrize("store", ["memory", "postgres"], indirect=True)
async def test_a_tool_that_takes_three_leases_keeps_its_run(start, run_id):
    slow = Slow()
    task = await slow.begin(start(lease=0.8), run_id)
    await asyncio.sleep(2.4)
    with pytest.raises(RunBusy):
        await start().resume(slow.agent, run_id)
    slow.finish.set()
    assert ((await task).status, slow.till.paid) == ("completed", [5])


async def test_a_runtime_whose_run_was_taken_stores_and_pays_nothing_more(start, run_id):
    slow, rival = Slow(), start()
    task = await slow.begin(start(), run_id)
    stored = await rival.events(run_id)
    await rival.store.acquire(run_id, "rival", 30, evict=(await rival.store.run(run_id)).holder)
    slow.finish.set()
    with pytest.raises(LeaseLost):
        await task
    assert (await rival.events(run_id), slow.till.paid) == (stored, [])
