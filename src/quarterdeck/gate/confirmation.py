"""The user's own yes, for a call that their words do not clearly ask for."""

from __future__ import annotations

from typing import NamedTuple

from quarterdeck.gate import approval, policy
from quarterdeck.gate.call import Call, same
from quarterdeck.gate.sentences import sentence
from quarterdeck.tools.verdicts import Verdict


class Need(NamedTuple):
    """Why a confirmation is needed, and the verdict's own text for it, if it gave one."""

    cause: str
    text: str | None = None


async def consult(call: Call, verdict: Verdict) -> None:
    """Act on the user's answer, or else ask for it if it is needed."""
    slot = call.slot
    if slot.confirmation is not None:
        # Once it is given and approvers have the call, it is their item's time that runs.
        expires = slot.confirmation.decision is None or not slot.approvals
        refusal = "the user declined this call, so do not try it again. Answer what they did ask"
        approval.wait_for(call, slot.confirmation, refusal, expires)
    elif not any(hold.decision for hold in slot.approvals):  # else the live check sees to it
        await require(call, verdict)


async def require(call: Call, verdict: Verdict) -> None:
    """Pause unless the call needs no confirmation, or has one for these very arguments."""
    not_given = await call.not_given()
    need, hold, kept = _need(call, verdict, not_given), call.slot.confirmation, call.slot.args
    if need is None:
        return
    note = ""
    if hold is not None and hold.granted is not None:
        if not same(hold.granted.data, kept.data):
            note = "An approver changed the call after it was confirmed."
        elif need.text and need.text != hold.item.covers:
            note = "The policy now asks for something else to be confirmed."
        else:
            return
    text = sentence(call.tool, call.context(), call.args, kept.data, need.text, not_given)
    if _another_waits(call):
        text = f"An earlier request of this kind is still waiting, and this is another. {text}"
    call.wait_for_person("confirmation", text, kept, cause=need.cause, covers=need.text, note=note)


def _need(call: Call, verdict: Verdict, not_given: list[str]) -> Need | None:
    slot, record = call.slot, call.ex.record
    text = text_of(verdict)
    signed = slot.sign_off
    if text is None and signed and (signed["action"] != "allow" or "confirm" in signed):
        text = text_of(policy.as_verdict(signed))
    if slot.asked is not None and not slot.asked["yes"]:
        return Need("no_judge" if "error" in slot.asked else "not_asked", text)
    if not_given:
        return Need("not_given", text)
    if record.turn.found_waiting and _another_waits(call):
        return Need("another_waits", text)
    if record.declined and _was_declined(call):
        return Need("declined", text)
    return None if text is None else Need("policy", text)


def _another_waits(call: Call) -> bool:
    earlier = call.ex.record.turn.found_waiting
    return any(each.name == call.tool.name and each.is_waiting for each in earlier)


def _was_declined(call: Call) -> bool:
    """A no is for the tool, except for what another message had asked for already."""
    record, slot = call.ex.record, call.slot
    return any(
        no.tool == slot.name and (no.turn == record.turn.number or slot in record.calls[no.calls :])
        for no in record.declined
    )


def text_of(verdict: Verdict) -> str | None:
    """What a verdict wants confirmed: None for nothing, and no text for the tool's own sentence."""
    return verdict.reason if verdict.action == "confirm" else verdict.confirm
