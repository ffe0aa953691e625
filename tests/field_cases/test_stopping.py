"""Cancels and deadlines that arrive while a tool is at work."""

import asyncio
import threading

import pytest

import quarterdeck as qd
from quarterdeck.testing import call
from tests.conformance.shapes import World, build
from tests.models.loopback import Says


@pytest.mark.parametrize("shape", ["nested", "parallel"])
async def test_a_cancel_from_elsewhere_closes_a_nested_workers_call(desk, start):
    running = asyncio.create_task(desk.run([call("wait"), "hello"]))
    await desk.world.entered.wait()
    await start().cancel(desk.run_id)
    assert (await running).status == "cancelled" and desk.world.did("stopped waiting")
    closed = [event.data for event in await desk.events("tool_result") if event.agent == "clerk"]
    assert [data["outcome"] for data in closed] == ["cancelled"]
    assert (await desk.restart().resume(desk.team, desk.run_id)).status == "cancelled"


async def test_a_server_accepts_the_message_after_a_call_was_cut_short(server, model, tmp_path):
    world, clerk = World(tmp_path), build("agent")
    server.script(Says(calls=[("whoami", "{}"), ("wait", "{}")], opaque="sig"), Says("Hello."))
    async with qd.Runtime("memory://", model=model, deps=world) as runtime:
        # The way to the tool is not on the clock, however slow the machine.
        ready = await runtime.run(clerk, "help", run_id="r", limits=qd.Limits(max_tool_calls=0))
        limits = qd.Limits(max_tool_calls=2, deadline=ready.usage.seconds + 1)
        assert "deadline" in (await runtime.resume(clerk, "r", limits=limits)).reason
        result = await runtime.follow_up(clerk, "r", "Hi?", limits=qd.Limits(deadline=60))
    assert result.output == "Hello." and "the run stopped first" in server.seen[1].text


@pytest.mark.parametrize(
    ("shape", "store", "writes"),
    [
        ("agent", "memory", False),
        ("nested", "sqlite", False),
        ("supervisor", "memory", True),
        ("parallel", "sqlite", True),
        ("nested", "postgres", True),
    ],
    indirect=["store"],
)
async def test_a_deadline_leaves_a_blocked_thread_behind_and_its_result_moves_nothing(desk, writes):
    gate, ended = threading.Event(), threading.Event()
    make = qd.write_tool(policy=lambda: qd.allow()) if writes else qd.read_tool

    @make
    def block() -> str:
        gate.wait()
        ended.set()
        return "late"

    desk.give(block)
    # The way to the tool is not on the clock, however slow the machine.
    ready = await desk.run([call("block"), "done"], limits=qd.Limits(max_tool_calls=0))
    limits = qd.Limits(max_tool_calls=1, deadline=ready.usage.seconds + 1)
    try:
        stopped = await desk.resume(limits=limits)
    finally:
        gate.set()
    assert stopped.status == "budget_exhausted" and "deadline" in stopped.reason
    assert [item.kind for item in stopped.pending] == ["in_doubt"] * writes
    await asyncio.to_thread(ended.wait, 30)
    while writes and not await desk.events("settled"):
        await asyncio.sleep(0.01)
    after = await desk.runtime.result(desk.run_id)
    assert (after.status, after.reason, after.pending) == (stopped.status, stopped.reason, ())
    assert len(after.writes) == writes
    assert "late" not in str(await desk.events("tool_result"))
