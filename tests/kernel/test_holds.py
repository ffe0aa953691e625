"""Only a person lifts a hold, and one run's trouble stays its own."""

import asyncio
import contextlib
import threading
import time
from datetime import UTC, datetime, timedelta

import pytest
from pydantic import FutureDatetime

import quarterdeck as qd
from quarterdeck.errors import StoreError
from quarterdeck.models import Reply, Tokens
from quarterdeck.stores.sqlite import SQLiteStore
from quarterdeck.testing import ScriptedModel, call
from tests.till import Code, Till, pay, raising, script


def escalating(till):
    async def lead(run, _):
        run.escalate("A person must look.")
        await run.call(till.refund, order="A", amount=5)

    return Code(lead)


async def test_only_a_resume_lifts_an_escalation(store):
    till, runtime = Till(), qd.Runtime(store)
    team = escalating(till)
    for deliver in (runtime.run, runtime.run, runtime.submit):
        assert (await deliver(team, "go", run_id="r")).status == "blocked"
    assert till.paid == []
    await runtime.resume(team, "r")
    assert till.paid == [5]


async def test_an_escalation_whose_ending_was_lost_still_holds():
    class Failing(SQLiteStore):
        async def release(self, lease, entries, closing):
            if closing.status == "blocked" and not lost:
                lost.append(await self.append(lease, entries[:-1], False))
                raise StoreError("the disk is full")
            return await super().release(lease, entries, closing)

    lost, till = [], Till()
    runtime = qd.Runtime(Failing())
    with pytest.raises(StoreError):
        await runtime.run(escalating(till), "go", run_id="r")
    result = await runtime.resume(escalating(till), "r", retry=False)
    assert (result.status, till.paid) == ("blocked", [])


@pytest.mark.parametrize(("then", "now"), [(False, True), (True, False)])
async def test_a_retry_needs_the_tool_to_have_been_idempotent_all_along(then, now):
    first, second = Till(after=raising(*[OSError()] * 3), idempotent=then), Till(idempotent=now)
    runtime = qd.Runtime(model=script(pay(5), "done"))
    await runtime.run(first.agent, "go", run_id="r")
    result = await runtime.resume(second.agent, "r")
    assert (result.pending[0].kind, second.keys) == ("in_doubt", [])


async def test_a_second_try_keeps_its_key_though_its_intent_was_once_withdrawn():
    till, runtime = Till(before=raising(OSError())), qd.Runtime(model=script(pay(5), "done"))
    result = await runtime.run(till.agent, "go", run_id="r")
    await runtime.resolve(result.pending[0].id, happened=False, by="ops")
    await runtime.resume(
        till.agent, "r", on_event=lambda event: event.kind == "intent" and runtime.hand_back()
    )
    assert "intent_withdrawn" in [event.kind for event in await runtime.events("r")]
    await runtime.resume(till.agent, "r")
    assert (till.paid, len(till.keys), len(set(till.keys))) == ([5], 2, 1)


async def test_a_finished_call_is_not_validated_again():
    @qd.read_tool
    async def book(at: FutureDatetime) -> str:
        return "booked"

    async def lead(run, _):
        await run.call(book, at=soon)
        return await run.ask("More?")

    soon, runtime = datetime.now(UTC) + timedelta(seconds=1), qd.Runtime("memory://")
    result = await runtime.run(Code(lead), "go")
    await asyncio.sleep((soon - datetime.now(UTC)).total_seconds() + 0.01)
    await runtime.answer(result.pending[0].id, "no", by="kim")
    assert (await runtime.resume(Code(lead), result.run_id)).output == "no"


async def test_code_sees_the_same_context_on_every_replay():
    till, seen = Till(), []

    async def branch(run, order):
        await run.call(till.refund, order=order, amount=1)
        seen.append((order, [write.args["order"] for write in run.context.writes]))

    async def lead(run, _):
        before = run.context
        await run.gather(branch(run, "A"), branch(run, "B"))
        seen.append(("after", len(before.writes), len(run.context.writes), run.context.said))
        await run.ask("More?")

    runtime = qd.Runtime("memory://")
    result = await runtime.run(Code(lead), "go")
    await runtime.answer(result.pending[0].id, "no", by="kim")
    await runtime.resume(Code(lead), result.run_id)
    assert sorted(seen) == sorted([("A", ["A"]), ("B", ["B"]), ("after", 0, 2, ("go",))] * 2)


async def test_hung_threads_in_other_runs_do_not_time_out_a_write():
    hung, never = [], threading.Event()

    @qd.read_tool
    def hang() -> None:
        hung.append(1)
        never.wait()

    till, runtime = Till(timeout=20), qd.Runtime(model=script(pay(5), "done"))
    others = asyncio.gather(
        *(runtime.run(Code(lambda run, _: run.call(hang)), "go") for _ in range(100))
    )
    try:
        while len(hung) < 64:
            await asyncio.sleep(0.01)
        await runtime.run(till.agent, "go")
        assert (till.paid, others.done()) == ([5], False)
    finally:
        never.set()
        await others


@pytest.mark.parametrize("how", ["leave the stream", "close the runtime"])
async def test_a_write_in_flight_finishes(on_disk, how):
    began = threading.Event()
    till = Till(before=lambda: began.set() or time.sleep(0.2))
    runtime = qd.Runtime(on_disk, model=script(pay(5), "done"))
    async with contextlib.aclosing(runtime.stream(till.agent, "go", run_id="r")) as events:
        await anext(events)
        await asyncio.to_thread(began.wait)
        if how == "close the runtime":
            await runtime.aclose()
    result = await runtime.result("r")
    assert (len(result.writes), result.pending) == (1, ())
    assert ((await runtime.resume(till.agent, "r")).status, till.paid) == ("completed", [5])


@qd.read_tool
async def look() -> str:
    return "seen"


def spending(tokens):
    """Each message says how many calls it takes."""

    def reply(request):
        last = max(n for n, message in enumerate(request.messages) if message.role == "user")
        more = len(request.messages[last:]) // 2 + 1 < int(request.messages[last].text)
        return Reply("done", (call("look"),) * more, Tokens(tokens(request), 1))

    runtime = qd.Runtime(model=ScriptedModel({"a": reply}, keep_requests=False))
    return runtime, qd.Agent("a", "", tools=[look])


async def test_tiny_runs_do_not_lock_out_a_teams_real_work():
    runtime, agent = spending(lambda request: 10 if request.messages[0].text == "1" else 1000)
    for _ in range(30):
        await runtime.run(agent, "1")
    assert (await runtime.run(agent, "4")).status == "completed"
    long_ones = [(await runtime.run(agent, "15")).status for _ in range(12)]
    assert (long_ones[0], long_ones[-1]) == ("budget_exhausted", "completed")


async def test_a_conversation_is_not_stopped_for_being_long_but_a_runaway_in_it_is():
    runtime, agent = spending(lambda request: 200 * len(request.messages))
    for _ in range(11):  # ten besides the conversation
        result = await runtime.run(agent, "2")
    for _ in range(25):
        assert (await runtime.follow_up(agent, result.run_id, "2")).status == "completed"
    assert "cost_guard" in (await runtime.follow_up(agent, result.run_id, "50")).reason


async def test_a_next_message_reads_only_new_events_whoever_added_them():
    class Counting(SQLiteStore):
        async def events(self, *args):
            sizes.append(len(found := await super().events(*args)))
            return found

    async def lead(run, text):
        return "".join(each.input for each in run.history) + text

    sizes, store, team = [], Counting(), Code(lead)
    here, there = qd.Runtime(store), qd.Runtime(store)
    await here.run(team, "a", run_id="r")
    for runtime, text in zip([here, here, here, there, here], "bcdef", strict=True):
        result = await runtime.follow_up(team, "r", text)
    assert (result.output, sizes) == ("abcdef", [2, 1, 1, 8, 3])
