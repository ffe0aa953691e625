"""The gate that every tool call passes. `write` is the whole path of a write."""

from __future__ import annotations

from collections.abc import Awaitable, Mapping

from quarterdeck.gate import admission, approval, bodies, confirmation, doubt, intent, judge, policy
from quarterdeck.gate.call import Call, Closed, NeedsPerson
from quarterdeck.journal.payloads import ToolResult
from quarterdeck.journal.slots import CallSlot
from quarterdeck.kernel.execution import Execution, Frame
from quarterdeck.tools.tool import Tool


def call_tool(
    ex: Execution,
    key: str,
    frame: Frame,
    name: str,
    held: Mapping[str, Tool],
    raw: admission.Raw,
    call_id: str,
) -> Awaitable[ToolResult]:
    """Take one call through the gate. Returns its one result, or pauses."""
    if (slot := ex.recorded(key, CallSlot, name)) is None:
        call = admission.admit(ex, key, frame, name, held, raw, call_id)
    else:
        admission.check_same_call(ex, slot, held, raw)
        call = admission.take_up(ex, slot, frame, held, raw)
    return see_through(call)


async def see_through(call: Call | ToolResult) -> ToolResult:
    if not isinstance(call, Call):
        return call
    try:
        if call.slot.withdrawn:
            call.refuse("rejected", "the user withdrew this call, so do not try it again")
        if call.tool.writes:
            return await write(call)
        if call.tool.policy is not None:
            await check_read(call)
        return call.finish(await bodies.run_read(call))
    except Closed as closed:
        return call.finish(closed.result)
    except NeedsPerson as needed:
        await call.open_item(needed.item, needed.shown)


async def write(call: Call) -> ToolResult:
    """The arguments are valid and the budget has room. What remains, in order:"""
    if result := await doubt.settle_earlier_try(call):
        return result
    admission.refuse_if_already_done(call)
    verdict = await policy.first_verdict(call)
    await judge.judge(call)
    await policy.sign_off(call, verdict)
    await confirmation.consult(call, verdict)
    if approval.may_ask(call):
        await intent.foresee(call, verdict)
    approval.consult(call, verdict)
    await call.ex.ready()
    async with call.ex.write_lock:
        doubt.wait_while_another_write_is_in_doubt(call)
        admission.refuse_if_already_done(call)
        await check_live(call)
        await intent.store(call)
        return await bodies.run_write(call, untried=True)


async def check_read(call: Call) -> None:
    replayed = call.slot.verdict is not None
    verdict = await policy.first_verdict(call)
    await confirmation.consult(call, verdict)
    approval.consult(call, verdict)
    if replayed:
        await check_live(call)


async def check_live(call: Call) -> None:
    """The policy again, on today's world. A yes covers only what the person was shown."""
    verdict = await policy.live_verdict(call)
    await confirmation.require(call, verdict)
    await intent.foresee(call, verdict)
    approval.require(call, verdict)
