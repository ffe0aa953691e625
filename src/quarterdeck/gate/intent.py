"""The point of no return. In one transaction: not frozen, allowances reserved, intent stored."""

from __future__ import annotations

import uuid
from typing import NoReturn

from quarterdeck.core.errors import QuarterdeckError, UsageError
from quarterdeck.core.results import Status
from quarterdeck.core.store import Freeze, Overdrawn
from quarterdeck.gate import allowances, approval
from quarterdeck.gate.call import Call, Closed
from quarterdeck.journal import kinds, payloads
from quarterdeck.kernel.signals import Aborted, Halted
from quarterdeck.tools.allowances import check_terms
from quarterdeck.tools.verdicts import Verdict, ask


async def foresee(call: Call, verdict: Verdict) -> None:
    """If people may be asked about the call, have their item show the allowances it would pass."""
    slot = call.slot
    signed = slot.sign_off is not None and slot.sign_off["action"] == "ask"
    if not call.tool.allowances or not (verdict.action == "ask" or signed or slot.approvals):
        return
    drawn = await _draws(call)
    try:
        used = await call.ex.journal.store.used([each.claim for each in drawn])
    except QuarterdeckError as error:
        raise call.ex.halt(Aborted(error)) from error
    call.overdrafts = allowances.overdrafts(drawn, used)


async def store(call: Call) -> None:
    ex, slot = call.ex, call.slot
    drawn = await _draws(call) if call.tool.allowances else []
    claims = [
        each.claim._replace(approved=approval.may_pass(call, each.allowance, each.claim))
        for each in drawn
    ]
    await ex.ready(commit=False)  # the intent's commit takes the last verdict along
    try:
        refusal = await ex.journal.intend(slot.key, call.frame.author, _intent(call), claims)
        if refusal is None:
            await ex.ready()
    except BaseException:
        if slot.key in ex.record.unsettled:
            call.add(kinds.INTENT_WITHDRAWN, payloads.IntentWithdrawn(tool=call.tool.name))
        raise
    if isinstance(refusal, Freeze):
        _wait_for_unfreeze(call, refusal)
    if isinstance(refusal, Overdrawn):
        unapproved = [n for n, claim in enumerate(claims) if not claim.approved]
        call.overdrafts = allowances.overdrafts(
            [drawn[n] for n in unapproved], [refusal.used[n] for n in unapproved]
        )
        approval.ask_people(call, ask(""), "it needs more than was approved" * bool(slot.approvals))


async def retry(call: Call) -> None:
    """An idempotent write keeps its intent and its reservations, but it waits for a freeze."""
    if freeze := await call.ex.journal.retry(call.slot.key, call.tool.name):
        _wait_for_unfreeze(call, freeze)


async def _draws(call: Call) -> list[allowances.Draw]:
    ex, tool = call.ex, call.tool
    await ex.ready()
    try:
        for bound in tool.allowances:
            check_terms(bound.allowance, ex.services.allowances)
    except UsageError as error:
        raise ex.halt(Halted(Status.FAILED, f"'{tool.name}' was not run. {error}")) from None
    try:
        return await allowances.draws(tool, call.context(), call.args, ex.services.threads)
    except UsageError as error:
        call.keep_approval(str(error))
        raise Closed({**call.slot.finished("denied", error=str(error)), "failed": True}) from None


def _wait_for_unfreeze(call: Call, freeze: Freeze) -> NoReturn:
    call.add(kinds.FROZEN, payloads.Frozen(tool=call.tool.name, by=freeze.by, reason=freeze.reason))
    why = f": {freeze.reason}" if freeze.reason else "."
    call.ex.leftovers.wait_for_unfreeze(f"'{call.tool.name}' is frozen by {freeze.by}{why}")


def _intent(call: Call) -> payloads.Intent:
    slot, approvers = call.slot, approval.approvers(call)
    intent: payloads.Intent = {
        "tool": slot.name,
        "args": slot.args.data,
        "idempotency_key": slot.idempotency_key or str(uuid.uuid4()),
        "write_key": call.write_keys[0] if call.write_keys else None,
        "approved_by": approvers[-1] if approvers else None,
        "idempotent": call.tool.idempotent,
    }
    if approvers:
        intent["approvers"] = approvers
    if slot.args.form is not None:
        intent["form"] = slot.args.form
    return intent
