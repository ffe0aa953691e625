import asyncio
import threading

import pytest

import quarterdeck as qd
from quarterdeck.errors import AlreadyDecided, RunBusy
from quarterdeck.testing import call
from tests.till import Till, pay, script


class Ticker:
    def __init__(self):
        self.ticks, self.started, self.go_on = 0, asyncio.Event(), False

        @qd.read_tool
        async def tick() -> str:
            self.started.set()
            while not self.go_on:
                self.ticks += 1
                await asyncio.sleep(0.005)
            return "ticked"

        self.agent = qd.Agent("action", "", tools=[tick])

    async def start(self, runtime):
        task = asyncio.create_task(runtime.run(self.agent, "go", run_id="r"))
        await self.started.wait()
        return task


async def test_a_lease_is_renewed_while_a_tool_outlasts_it(on_disk):
    entered, gate = threading.Event(), threading.Event()
    till, model = Till(before=lambda: (entered.set(), gate.wait())), script(pay(5), "done")
    owner, rival = (qd.Runtime(on_disk, model=model, lease=0.8) for _ in range(2))
    task = asyncio.create_task(owner.run(till.agent, "go", run_id="r"))
    await asyncio.to_thread(entered.wait)
    await asyncio.sleep(2.4)
    try:
        for runtime in (rival, owner):
            with pytest.raises(RunBusy):
                await runtime.resume(till.agent, "r")
    finally:
        gate.set()
    assert ((await task).status, till.paid) == ("completed", [5])


@pytest.mark.parametrize("from_elsewhere", [False, True])
async def test_cancel_stops_a_tool_and_no_further_message_is_taken(on_disk, from_elsewhere):
    ticker, tasks_before = Ticker(), asyncio.all_tasks()
    async with qd.Runtime(on_disk, model=script(call("tick"))) as runtime:
        task = await ticker.start(runtime)
        await (qd.Runtime(on_disk) if from_elsewhere else runtime).cancel("r", by="ops")
        assert (await task).status == "cancelled"
        ticks = ticker.ticks
        results = [e.data for e in await runtime.events("r") if e.kind == "tool_result"]
        assert [data["outcome"] for data in results] == ["cancelled"]
        assert (await runtime.resume(ticker.agent, "r")).status == "cancelled"
        with pytest.raises(qd.errors.Conflict, match="takes no further message"):
            await runtime.follow_up(ticker.agent, "r", "hi")
    assert (ticker.ticks, asyncio.all_tasks()) == (ticks, tasks_before)


async def test_cancelling_a_paused_run_withdraws_its_approvals(store):
    till = Till()
    runtime = qd.Runtime(store, model=script(pay(500)))
    result = await runtime.run(till.agent, "go")
    await runtime.cancel(result.run_id)
    with pytest.raises(AlreadyDecided, match="withdrawn"):
        await runtime.approve(result.pending[0].id, by="ops")
    result = await runtime.resume(till.agent, result.run_id)
    assert (result.status, result.pending, await runtime.pending()) == ("cancelled", (), [])


async def test_a_cancel_that_arrives_inside_the_gate_stops_the_write(on_disk):
    checks = []

    async def policy():
        checks.append(1)
        if len(checks) == 2:
            await qd.Runtime(on_disk).cancel("r")
        return qd.allow()

    till = Till(policy=policy)
    result = await qd.Runtime(on_disk, model=script(pay(5))).run(till.agent, "go", run_id="r")
    assert (result.status, till.paid, result.pending) == ("cancelled", [], ())


async def test_an_interrupted_run_is_free_to_resume_at_once(on_disk):
    ticker, model = Ticker(), script(call("tick"), "done")
    task = await ticker.start(qd.Runtime(on_disk, model=model))
    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task
    ticker.go_on = True
    result = await qd.Runtime(on_disk, model=model).resume(ticker.agent, "r")
    assert (result.output, result.usage.model_calls, result.usage.tool_calls) == ("done", 2, 1)


async def test_a_run_is_free_and_has_no_task_left_once_cancel_returns():
    ticker, tasks_before = Ticker(), asyncio.all_tasks()
    async with qd.Runtime(model=script(call("tick"))) as runtime:
        task = await ticker.start(runtime)
        await runtime.cancel("r")
        with pytest.raises(qd.errors.Conflict, match="takes no further message"):
            await runtime.follow_up(ticker.agent, "r", "hi")
        assert (await task).status == "cancelled"
        await asyncio.sleep(0)
        assert asyncio.all_tasks() == tasks_before


async def test_no_runtime_of_the_process_retries_a_write_whose_thread_lives(on_disk):
    gate, model = threading.Event(), script(pay(5), "done")
    till = Till(before=gate.wait, idempotent=True, timeout=0.2, policy=None)
    async with qd.Runtime(on_disk, model=model) as first:
        await first.approve((await first.run(till.agent, "go", run_id="r")).pending[0].id, by="ops")
        await first.resume(till.agent, "r")
        async with qd.Runtime(on_disk, model=model) as second:
            result = await second.resume(till.agent, "r")
        tries = len(till.keys)
        gate.set()
    assert result.pending[0].kind == "in_doubt" and tries <= 1
