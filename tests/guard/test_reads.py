"""A conversation's reads run side by side, and its writes alone."""

import asyncio

import pytest

import quarterdeck as qd


class Shelf:
    def __init__(self):
        self.log = []
        self.slow_began = asyncio.Event()
        self.slow_may_end = asyncio.Event()


def private(name: str):
    return qd.ask("it is private") if name == "private" else qd.allow()


@qd.read_tool(policy=private)
async def look(ctx: qd.Context, name: str):
    if name == "slow":
        ctx.deps.slow_began.set()
        await ctx.deps.slow_may_end.wait()
    ctx.deps.log.append(name)
    return name


@qd.write_tool(policy=lambda: qd.allow(), asked_for=False)
async def move(ctx: qd.Context):
    ctx.deps.log.append("move")


@pytest.fixture
async def runtime():
    limits = qd.Limits(max_tool_calls=4)
    async with qd.Runtime("memory://", deps=Shelf(), limits=limits) as opened:
        yield opened


def start(runtime, tool, call_id=None, **args):
    """Each call has a guard of its own, as each request of an application has."""
    guard = runtime.guard([look, move], run_id="chat")
    return asyncio.create_task(guard.call(tool, args, call_id=call_id))


async def test_a_read_does_not_wait_for_a_slow_one_but_a_write_and_what_follows_it_do(runtime):
    shelf = runtime.deps
    slow = start(runtime, "look", "1", name="slow")
    await shelf.slow_began.wait()
    assert (await start(runtime, "look", name="quick")).result == "quick"
    stored = [e.data["result"] for e in await runtime.events("chat") if e.kind == "tool_result"]
    assert stored == ["quick"]
    later = [
        start(runtime, "look", "1", name="slow"),
        start(runtime, "move"),
        start(runtime, "look", name="last"),
    ]
    shelf.slow_may_end.set()
    assert all(outcome.ok for outcome in await asyncio.gather(slow, *later))
    assert shelf.log == ["quick", "slow", "move", "last"]
    assert (await runtime.result("chat")).status == "completed"


async def test_a_read_that_waits_or_passes_the_limit_cuts_no_other_short(runtime):
    names = ["slow", "private", "a", "b", "c"]
    calls = [start(runtime, "look", name=name) for name in names]
    await runtime.deps.slow_began.wait()
    runtime.deps.slow_may_end.set()
    outcomes = await asyncio.gather(*calls)
    assert [each.status for each in outcomes] == ["ok", "pending", "ok", "ok", "budget_exhausted"]
    assert [outcomes[1].pending] == await runtime.pending()


async def test_cancelling_the_run_ends_all_of_its_reads(runtime):
    reads = [start(runtime, "look", name="slow") for _ in range(3)]
    await runtime.deps.slow_began.wait()
    await runtime.cancel("chat")
    assert {each.status for each in await asyncio.gather(*reads)} == {"cancelled"}
    assert not runtime.deps.log
