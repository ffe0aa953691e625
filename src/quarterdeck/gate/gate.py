"""The gate that every tool call passes. `write` is the whole path of a write."""

from __future__ import annotations

from collections.abc import Awaitable, Mapping

from quarterdeck.gate import bodies, facts, judge, stages, turns
from quarterdeck.gate.call import Call, Closed, admit, check_same_call, take_up
from quarterdeck.journal.payloads import ToolResult
from quarterdeck.journal.slots import CallSlot
from quarterdeck.kernel import branching
from quarterdeck.kernel.execution import Execution, Frame
from quarterdeck.tools.tool import Tool
from quarterdeck.tools.verdicts import Verdict


def call_tool(
    ex: Execution,
    key: str,
    frame: Frame,
    name: str,
    held: Mapping[str, Tool],
    raw: facts.Raw,
    call_id: str,
    by_code: bool = False,
) -> Awaitable[ToolResult]:
    """Take one call through the gate. Returns its one result, or pauses."""
    if (slot := ex.recorded(key, CallSlot, name)) is None:
        return see_through(admit(ex, key, frame, name, held, raw, call_id, by_code))
    check_same_call(ex, slot, held, raw)
    return see_through(take_up(ex, slot, frame, held, raw))


async def see_through(call: Call | ToolResult) -> ToolResult:
    if not isinstance(call, Call):
        return call
    try:
        return await (write(call) if call.tool.writes else read(call))
    except Closed as closed:
        return call.finish(closed.result)


async def write(call: Call) -> ToolResult:
    """The arguments are valid and the budget has room. A stage that is not met pauses or closes."""
    if result := await bodies.settle_earlier_try(call):
        return result
    stages.refuse_if_already_done(call)
    stages.heed_people(call)
    verdict = await stages.first_verdict(call)
    await _judge_and_sign_off(call, verdict)
    await stages.ask_people(call, verdict)
    await call.ex.ready()
    async with call.ex.write_lock:
        stages.wait_while_another_write_is_in_doubt(call)
        stages.refuse_if_already_done(call)
        while True:  # again only if the check took so long that another write took the turn
            async with turns.taken(call):
                found, outside = await stages.check_live(call)
                await stages.wait_if_it_happened_after_all(call)
                if await stages.store_intent(call, found, outside):
                    return await bodies.run_write(call, untried=True)


async def _judge_and_sign_off(call: Call, verdict: Verdict) -> None:
    """Neither sees the other's answer, so a write waits for one model call here, and not two."""
    if not judge.is_due(call):
        await stages.sign_off(call, verdict)
    elif call.frame.signer is None or call.slot.sign_off is not None:
        await judge.put_on_record(call)
    else:
        await branching.beside(call.ex, judge.put_on_record(call), stages.sign_off(call, verdict))


async def read(call: Call) -> ToolResult:
    was_paused = call.slot.verdict is not None
    if was_paused or call.slot.withdrawn:
        stages.heed_people(call)
    if call.tool.policy is not None:
        await stages.ask_people(call, await stages.first_verdict(call))
        if was_paused:
            await stages.check_live(call)
    return call.finish(await bodies.run_read(call))
