"""A write whose intent is on record and whose outcome is not."""

from __future__ import annotations

from quarterdeck.gate import bodies
from quarterdeck.gate.call import Call
from quarterdeck.journal import kinds
from quarterdeck.journal.payloads import ToolResult
from quarterdeck.journal.slots import result_of
from quarterdeck.kernel.signals import Paused


async def settle_earlier_try(call: Call) -> ToolResult | None:
    """The write's result, or None if it must go through the gate, for the first time or again."""
    ex, slot = call.ex, call.slot
    intent, resolution, late = slot.intent, slot.resolution, slot.late
    if intent is None:
        return None
    if resolution is not None and resolution["action"] == "happened":
        note = "A person confirmed that it happened."
        return call.finish(slot.finished("ok", result_of(resolution), note=note))
    if slot.idempotency_key in ex.services.writing:
        if resolution is not None:  # they cannot know yet, so it is in doubt again
            call.add(kinds.INTENT, intent)
        ex.leftovers.doubt(slot.key, "its first try is still running")
        raise Paused
    if resolution is None:
        # A tool that has become idempotent since may not have passed its key on the first try.
        if not (intent.get("idempotent") and call.tool.idempotent):
            raise Paused
        # The policy is not asked again, since it could deny a write that has already happened.
        await ex.ready()
        async with ex.write_lock:
            return await bodies.run_write(call, untried=False)
    if late is not None and late["outcome"] == "ok":
        note = "It turned out to have happened."
        return call.finish(slot.finished("ok", result_of(late), note=note))
    if not resolution["retry"]:
        call.refuse("rejected", "a person found that it did not happen")
    return None


def wait_while_another_write_is_in_doubt(call: Call) -> None:
    if call.ex.record.unsettled:
        call.ex.leftovers.hold_back()
