"""The stages of the gate. Each gathers facts or acts on what `rules.py` makes of them.

A stage returns if the call may go on. Otherwise it closes the call, or pauses its branch.
"""

from __future__ import annotations

import time
import uuid
from collections.abc import Sequence
from typing import Any, Literal, NoReturn

from quarterdeck.core.errors import QuarterdeckError, UsageError, describe_failure
from quarterdeck.core.results import Status
from quarterdeck.core.store import Freeze
from quarterdeck.gate import allowances, facts, rules, sentences
from quarterdeck.gate.allowances import Draw, Overdraft
from quarterdeck.gate.call import Call, Closed
from quarterdeck.gate.facts import Ruling
from quarterdeck.gate.rules import Approval, Confirmation, Facts, Refusal
from quarterdeck.journal import kinds, payloads
from quarterdeck.journal.slots import Item, result_of
from quarterdeck.kernel.ending import new_item
from quarterdeck.kernel.signals import Aborted, Halted, Paused
from quarterdeck.tools.allowances import check_terms
from quarterdeck.tools.verdicts import Proposal, Verdict, deny
from quarterdeck.values.codec import decode
from quarterdeck.values.kept import Kept


def refuse_if_already_done(call: Call) -> None:
    record = call.ex.record
    earlier = facts.earlier_write(record, call.tool, call.write_key, call.context)
    if earlier is not None and facts.is_duplicate(record, earlier):
        note = "This was already done for this request, so it was not run again. The result:"
        raise Closed(call.slot.finished("duplicate", earlier.returned, note=note))


def heed_people(call: Call) -> None:
    """Go no further if people have said no, have run out of time, or have yet to decide."""
    now, slot = time.time(), call.slot
    if not slot.latest_items and (other := facts.unreported_no(call.ex.record, slot)):
        slot = other
    if refusal := rules.refusal(slot, now):
        call.refuse(refusal)
    if rules.is_with_people(slot, now):
        raise Paused


async def first_verdict(call: Call) -> Verdict:
    recorded = call.slot.verdict
    verdict = rules.as_verdict(recorded) if recorded else (await _ask_policy(call)).verdict
    if denial := rules.denial(call.slot, verdict):
        call.refuse(denial)
    return verdict


async def sign_off(call: Call, verdict: Verdict) -> None:
    ex, slot = call.ex, call.slot
    if slot.sign_off is not None or call.frame.signer is None:
        return
    signer, supervisor = call.frame.signer
    proposal = Proposal(slot.agent, slot.name, decode(slot.args.data), verdict)
    try:
        answer = await ex.within(slot.key, supervisor, signer, proposal)
        ruling = facts.checked(answer, "sign-off", ex.secrets())
    except Exception as error:
        ruling = Ruling(deny(describe_failure(error)), failed=True)
    ex.journal.add(kinds.SIGN_OFF, slot.key, supervisor.author, _verdict_data(call, ruling))


async def ask_people(call: Call, verdict: Verdict) -> None:
    """Ask for what the first verdict needs. Once approvers have answered, the live check asks."""
    if not call.slot.approvals:
        await require(call, verdict)
    elif (item := call.slot.approvals[-1]).changes:
        await take_edit(call, item, verdict)


async def take_edit(call: Call, item: Item, verdict: Verdict) -> None:
    """Make a person's version of the arguments the call's, if it means what they typed."""

    async def ask_again(why: str, shown: Kept) -> NoReturn:
        need = rules.after_bad_edit(item, why, await _overdrafts(call, verdict))
        await _open_approval(call, need, shown)

    revision = facts.revise(call.tool, item, decode(item.changes), call.raw)
    if isinstance(revision, Refusal):
        await ask_again(f"the edit was not valid: {revision.error}", call.slot.args)
    args, kept, converted = revision
    if converted:
        await ask_again(f"the tool's validation changed the edit of {', '.join(converted)}", kept)
    write_key = facts.write_key(call.tool, call.context, args)
    if isinstance(write_key, Refusal):
        await ask_again(f"the edit was not valid: {write_key.error}", call.slot.args)
    edit = payloads.Edit(tool=call.tool.name, args=kept.data)
    if kept.form is not None:
        edit["form"] = kept.form
    call.add(kinds.EDIT, edit)
    call.args = args
    call.write_key = write_key


def wait_while_another_write_is_in_doubt(call: Call) -> None:
    if call.ex.record.unsettled:
        call.ex.leftovers.hold_back()


async def check_live(call: Call) -> Verdict:
    """The policy again, on today's world. A yes covers only what the person was shown."""
    verdict, failed = await _ask_policy(call)
    if failed:
        call.keep_approval(verdict.reason)
    await require(call, verdict)
    return verdict


async def require(call: Call, verdict: Verdict, over: Sequence[Overdraft] = ()) -> None:
    """Act on the first thing that the call still needs, if it needs any."""
    over = over or await _overdrafts(call, verdict)
    ex, slot, tool = call.ex, call.slot, call.tool
    not_given: Sequence[str] = ()
    if tool.from_user:
        not_given = await ex.sources.not_given(tool, slot.args.data, call.context().said)
    found = facts.gather(
        ex.record, slot, tool, verdict, call.context, call.write_key, not_given, over
    )
    for need in rules.needs(found):
        match need:
            case Refusal():
                call.refuse(need)
            case Confirmation():
                await _open_confirmation(call, need, found)
            case Approval():
                await _open_approval(call, need, slot.args)


async def store_intent(call: Call, verdict: Verdict) -> None:
    """The point of no return. One transaction: not frozen, allowances reserved, intent stored."""
    ex, slot = call.ex, call.slot
    drawn = await _draws(call) if call.tool.allowances else []
    await ex.ready(commit=False)  # the intent's commit takes the last verdict along
    now = time.time()
    if slot.latest_items and rules.needs(Facts(slot, verdict, now)):  # a yes has just expired
        await require(call, verdict)
    claims = [each.claim._replace(approved=rules.may_pass(slot, each, now)) for each in drawn]
    try:
        refusal = await ex.journal.intend(slot.key, call.frame.author, _intent(call, now), claims)
        if refusal is None:
            await ex.ready()
            return
    except BaseException:
        if slot.key in ex.record.unsettled:
            call.add(kinds.INTENT_WITHDRAWN, payloads.IntentWithdrawn(tool=call.tool.name))
        raise
    if isinstance(refusal, Freeze):
        wait_for_unfreeze(call, refusal)
    await require(call, verdict, allowances.overdrafts(drawn, refusal.used))
    raise AssertionError("the store refused a claim that the rules allow")


def wait_for_unfreeze(call: Call, freeze: Freeze) -> NoReturn:
    call.add(kinds.FROZEN, payloads.Frozen(tool=call.tool.name, by=freeze.by, reason=freeze.reason))
    why = f": {freeze.reason}" if freeze.reason else "."
    call.ex.leftovers.wait_for_unfreeze(f"'{call.tool.name}' is frozen by {freeze.by}{why}")


async def _ask_policy(call: Call) -> Ruling:
    await call.ex.ready()
    context = call.context_for(call.tool.policy)
    ruling = await facts.ask_policy(call.tool, context, call.args, call.ex.services.threads)
    call.add(kinds.VERDICT, _verdict_data(call, ruling))
    return ruling


def _verdict_data(call: Call, ruling: Ruling) -> payloads.Verdict:
    verdict = ruling.verdict
    data = payloads.Verdict(tool=call.slot.name, action=verdict.action, reason=verdict.reason)
    if verdict.role is not None:
        data["role"] = verdict.role
    if verdict.approvals > 1:
        data["approvals"] = verdict.approvals
    if verdict.confirm is not None:
        data["confirm"] = verdict.confirm
    if ruling.failed:
        data["failed"] = True
    return data


async def _overdrafts(call: Call, verdict: Verdict) -> list[Overdraft]:
    """The allowances that approvers must be shown. For any other call, the intent checks them."""
    if not call.tool.allowances or not rules.may_ask_approvers(call.slot, verdict):
        return []
    if rules.denial(call.slot, verdict):
        return []
    drawn = await _draws(call)
    try:
        used = await call.ex.journal.store.used([each.claim for each in drawn])
    except QuarterdeckError as error:
        raise call.ex.halt(Aborted(error)) from error
    return allowances.overdrafts(drawn, used)


async def _draws(call: Call) -> list[Draw]:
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
        call.refuse(Refusal("denied", str(error), failed=True))


def _intent(call: Call, now: float) -> payloads.Intent:
    slot = call.slot
    approvers = rules.approvers(slot, now)
    intent: payloads.Intent = {
        "tool": slot.name,
        "args": slot.args.data,
        "idempotency_key": slot.idempotency_key or str(uuid.uuid4()),
        "write_key": call.write_key,
        "approved_by": approvers[-1] if approvers else None,
        "approvers": approvers,
        "idempotent": call.tool.idempotent,
    }
    if slot.args.form is not None:
        intent["form"] = slot.args.form
    return intent


async def _open_confirmation(call: Call, need: Confirmation, found: Facts) -> NoReturn:
    shown = call.slot.args
    text = sentences.sentence(
        call.tool, call.context(), call.args, shown.data, need.text, found.not_given
    )
    if "another_waits" in found.circumstances:
        text = f"An earlier request of this kind is still waiting, and this is another. {text}"
    elif "repeat" in found.circumstances:
        text = f"This has been done once already, and this is another. {text}"
    details = {"cause": need.cause, "covers": need.text, "note": need.note}
    await _open(call, "confirmation", text, shown, **details)


async def _open_approval(call: Call, need: Approval, shown: Kept) -> NoReturn:
    await _open(
        call,
        "approval",
        need.reason,
        shown,
        covers=need.covers,
        role=need.role,
        approvals=need.approvals,
        approved_by=need.approved_by,
        allowances=need.allowances,
        note=need.again and f"Asked again, because {need.again}.",
    )


async def _open(
    call: Call, kind: Literal["approval", "confirmation"], reason: str, shown: Kept, **details: Any
) -> NoReturn:
    slot, record = call.slot, call.ex.record
    reads = [(read.name, result_of(read.result).data) for read in record.reads if read.result]
    sources = await call.ex.sources.sources_of(
        call.tool, shown.data, call.context().said, record.caller, reads
    )
    item = new_item(
        kind,
        record.run_id,
        slot.key,
        slot.path,
        reason,
        ttl=call.tool.approval_ttl,
        tool=slot.name,
        args=decode(shown.data),
        sign_off=slot.sign_off and slot.sign_off["reason"],
        sources=sources,
        **details,
    )
    call.ex.leftovers.wait_for_person(item, shown.form)
