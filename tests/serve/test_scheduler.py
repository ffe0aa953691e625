"""One run's trouble stays its own."""

import contextlib

import pytest

import quarterdeck as qd
from quarterdeck.errors import TeamChanged
from quarterdeck.testing import ScriptedModel, call
from tests.serve import desk
from tests.serve.serving import serving, until


async def leave_stuck_runs(store, count):
    """Approved calls of a tool that the desk no longer has."""

    @qd.write_tool
    def retired() -> str:
        return "done"

    older = qd.Agent("desk", "Help.", tools=[retired])
    async with qd.Runtime(store, model=ScriptedModel({"desk": [call("retired")]})) as runtime:
        paused = [await runtime.run(older, "hello") for _ in range(count)]
        return [(await runtime.approve(run.pending[0].id, by="ops")).run_id for run in paused]


async def accepted(served):
    async def send():
        response = await served["shop"].post("/api/runs", json={"input": "hello"})
        return response.status_code == 202 and response.json()["run_id"]

    return await until(send, 25)


async def test_runs_that_cannot_resume_hold_no_place_in_the_queue(tmp_path):
    store = f"sqlite:///{tmp_path}/runs.db"
    stuck = await leave_stuck_runs(store, 8)
    async with serving(store, max_running=1, max_queued=2) as served:
        assert (await served["shop"].settled(await accepted(served)))["status"] == "completed"
        assert (
            "team has changed" in (await served["maria"].read(f"/api/runs/{stuck[0]}"))["setback"]
        )


async def test_runs_that_the_workers_put_back_hold_no_place_in_the_queue(tmp_path):
    store = f"sqlite:///{tmp_path}/runs.db"
    stuck = await leave_stuck_runs(store, 8)
    async with qd.Runtime(store, model=desk.model, deps=desk.Shop()) as worker:

        async def hand_over(run_id):
            with contextlib.suppress(TeamChanged):
                await worker.resume(desk.team, run_id, retry=False)

        async with serving(store, max_queued=2, hand_over=hand_over) as served:
            assert (await served["shop"].settled(await accepted(served)))["status"] == "completed"
            runs = [await served["maria"].read(f"/api/runs/{run_id}") for run_id in stuck]
    assert any("A worker took this run up" in (run["setback"] or "") for run in runs)


@pytest.mark.parametrize("workers", ["idle", "unreachable"])
async def test_the_queue_still_fills_when_no_worker_takes_anything(workers):
    tries = []

    async def hand_over(run_id):
        tries.append(run_id)
        if workers == "unreachable":
            raise ConnectionError("no workers")

    async with serving(max_queued=2, hand_over=hand_over) as served:
        for count in (1, 2):
            await served["shop"].submit("hello")
            await until(lambda count=count: len(set(tries)) == count)
        assert (await served["shop"].post("/api/runs", json={"input": "hi"})).status_code == 429


async def test_a_call_at_the_limit_of_depth_leaves_the_inbox_readable():
    @qd.write_tool
    def update(fields: list) -> str:
        return "done"

    deep = 0
    for _ in range(63):
        deep = [deep]
    model = ScriptedModel({"clerk": [call("update", fields=deep)]})
    async with serving(team=qd.Agent("clerk", "Help.", tools=[update], model=model)) as served:
        await served["shop"].submit("hello")
        await until(served.runtime.pending)
        [item] = (await served["maria"].read("/api/pending"))["pending"]
    assert item["args"] == {"fields": deep}
