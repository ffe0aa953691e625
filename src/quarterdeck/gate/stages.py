"""The stages of the gate. Each gathers facts or acts on what `rules.py` makes of them.

A stage returns if the call may go on. Otherwise it closes the call, or pauses its branch.
"""

from __future__ import annotations

import time
import uuid
from collections.abc import Awaitable, Callable, Sequence
from typing import Any, NoReturn, TypeVar

from quarterdeck.core.errors import QuarterdeckError, UsageError, describe_failure
from quarterdeck.core.results import Pending, Status
from quarterdeck.core.store import HAPPENED, Freeze, OutOfTurn, Precedents
from quarterdeck.gate import allowances, facts, repeats, rules, sentences
from quarterdeck.gate.allowances import Draw
from quarterdeck.gate.call import Call, Closed
from quarterdeck.gate.facts import Outside, Ruling
from quarterdeck.gate.rules import Approval, Confirmation, Facts, Refusal
from quarterdeck.journal import kinds, payloads
from quarterdeck.journal.slots import Item
from quarterdeck.kernel import settling
from quarterdeck.kernel.ending import new_item
from quarterdeck.kernel.signals import Aborted, Halted, Paused
from quarterdeck.tools.allowances import check_terms
from quarterdeck.tools.subjects import describe_subject
from quarterdeck.tools.verdicts import Proposal, Verdict, deny
from quarterdeck.values.codec import decode
from quarterdeck.values.kept import Kept

T = TypeVar("T")


def refuse_if_already_done(call: Call) -> None:
    record, slot = call.record, call.slot
    is_new = slot.verdict is None
    if earlier := repeats.answering_write(
        record, call.tool, slot.request, call.equal_write(), is_new
    ):
        raise Closed(repeats.duplicate_of(record, slot, earlier))


def heed_people(call: Call) -> None:
    """Go no further if people have said no, have run out of time, or have yet to decide."""
    now, slot = time.time(), call.slot
    if not slot.latest_items and (other := repeats.unreported_no(call.ex.record, slot)):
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
        await require(call, verdict, Outside(await _not_given(call)))
    elif (item := call.slot.approvals[-1]).changes:
        await take_edit(call, item, verdict)


async def take_edit(call: Call, item: Item, verdict: Verdict) -> None:
    """Make a person's version of the arguments the call's, if it means what they typed."""

    async def ask_again(why: str, shown: Kept) -> NoReturn:
        outside = await _for_approvers(call, Outside(), has_turn=False)
        need = rules.after_bad_edit(facts.gather(call, verdict, outside), why)
        await _open(call, shown, lambda: _approval_details(call, need))

    revision = facts.revise(call.tool, item, decode(item.changes), call.raw)
    if isinstance(revision, Refusal):
        await ask_again(f"the edit was not valid: {revision.error}", call.slot.args)
    args, kept, converted = revision
    if converted:
        await ask_again(f"the tool's validation changed the edit of {', '.join(converted)}", kept)
    write_key = repeats.write_key(call.tool, call.context, args)
    if isinstance(write_key, Refusal):
        await ask_again(f"the edit was not valid: {write_key.error}", call.slot.args)
    edit = payloads.Edit(tool=call.tool.name, args=kept.data)
    if kept.form is not None:
        edit["form"] = kept.form
    call.add(kinds.EDIT, edit)
    call.args = args
    call.write_key = write_key
    call.marks = repeats.marks_for(call.record, call.tool, kept)


def wait_while_another_write_is_in_doubt(call: Call) -> None:
    if call.ex.record.unsettled:
        call.ex.leftovers.hold_back()


async def wait_if_it_happened_after_all(call: Call) -> None:
    """Word may have come since the run was taken. It has made the run due, so this soon goes on."""
    if key := call.slot.idempotency_key:
        row = await from_store(call, settling.row_of(call.ex.journal.store, key))
        if row.outcome in HAPPENED:
            raise Paused


async def check_live(call: Call) -> tuple[Facts, Outside]:
    """The policy again, on today's world. A yes covers only what the person was shown."""
    verdict, failed = await _ask_policy(call)
    if failed:
        call.keep_approval(verdict.reason)
    if denial := rules.denial(call.slot, verdict):
        call.refuse(denial)
    outside = Outside(await _not_given(call), await _precedents(call), await _draws(call))
    await call.ex.ready(commit=False)  # the intent's commit takes the last verdict along
    return await require(call, verdict, outside, has_turn=True), outside


async def require(call: Call, verdict: Verdict, outside: Outside, has_turn: bool = False) -> Facts:
    """Act on the first thing that the call still needs. If it needs none, give the facts."""
    found = facts.gather(call, verdict, outside)
    for need in rules.needs(found):
        match need:
            case Refusal():
                call.refuse(need)
            case Confirmation():
                details = _confirmation_details(call, need, found)
                await _open(call, call.slot.args, details.copy)
            case Approval():
                shown = await _for_approvers(call, outside, has_turn)
                await _ask_approvers(call, verdict, shown, need)
    return found


async def store_intent(call: Call, found: Facts, outside: Outside) -> bool:
    """The point of no return. One transaction: in turn, not frozen, allowances reserved, stored.

    False if the call has lost its turn, and so must be checked again.
    """
    ex, slot = call.ex, call.slot
    drawn, now = outside.drawn, found.now
    claims = [each.claim._replace(approved=rules.may_pass(slot, each, now)) for each in drawn]
    try:
        refusal = await ex.journal.intend(slot.key, call.frame.author, _intent(call, now), claims)
        if refusal is None:
            await ex.ready()
            return True
    except BaseException:
        if slot.key in ex.record.unsettled:
            call.add(kinds.INTENT_WITHDRAWN, payloads.IntentWithdrawn(tool=call.tool.name))
        raise
    if isinstance(refusal, Freeze):
        wait_for_unfreeze(call, refusal)
    if not isinstance(refusal, OutOfTurn):
        over = allowances.overdrafts(drawn, refusal.used)
        await require(call, found.verdict, outside._replace(overdrafts=over), has_turn=True)
    return False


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


async def _not_given(call: Call) -> Sequence[str]:
    if not call.tool.from_user:
        return ()
    return await call.ex.sources.not_given(call.tool, call.slot.args.data, call.context().said)


async def _precedents(call: Call) -> Precedents:
    store = call.ex.journal.store
    marks = call.marks._replace(turns=tuple(dict.fromkeys(call.marks.turns + call.turns)))
    finding = repeats.in_other_runs(store, call.record, call.slot, call.tool, marks)
    found = await from_store(call, finding)
    # The write that a call carries out is that very call, and not an earlier one.
    others = [row for row in found.writes if not (row.is_open and row.key == call.within)]
    return found._replace(writes=others)


async def _for_approvers(call: Call, outside: Outside, has_turn: bool) -> Outside:
    """All that approvers must be shown, so that one item asks for it all."""
    precedents, drawn, over = outside.precedents, outside.drawn, outside.overdrafts
    if not has_turn:
        precedents, drawn = await _precedents(call), await _draws(call)
        # A write that is running has the turn. If it is to another subject, it is only waited for.
        writes = [
            w for w in precedents.writes if w.outcome != "running" or w.tool == call.tool.name
        ]
        precedents = precedents._replace(writes=writes)
    if drawn and not over:
        used = await from_store(call, call.ex.journal.store.used([each.claim for each in drawn]))
        over = allowances.overdrafts(drawn, used)
    return Outside(outside.not_given, precedents, drawn, over, is_for_approvers=True)


async def from_store(call: Call, reading: Awaitable[T]) -> T:
    try:
        return await reading
    except QuarterdeckError as error:
        raise call.ex.halt(Aborted(error)) from error


async def _draws(call: Call) -> list[Draw]:
    ex, tool = call.ex, call.tool
    if not tool.allowances:
        return []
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
        "subjects": list(call.marks.subjects),
        "turns": list(call.turns),
    }
    if slot.args.form is not None:
        intent["form"] = slot.args.form
    if slot.confirmation is not None and slot.confirmation.approvers:
        intent["confirmed_by"] = slot.confirmation.approvers[-1]
    if version := call.ex.services.version:
        intent["version"] = version
    if "prompts" in slot.request:
        intent["model"] = slot.request["model"]
        intent["prompts"] = slot.request["prompts"]
    return intent


def _confirmation_details(call: Call, need: Confirmation, found: Facts) -> dict[str, Any]:
    stored = call.slot.args.data
    text = sentences.sentence(
        call.tool, call.context(), call.args, stored, need.text, found.not_given
    )
    if "another_waits" in found.circumstances:
        text = f"An earlier request of this kind is still waiting, and this is another. {text}"
    return {
        "kind": "confirmation",
        "reason": text,
        "cause": need.cause,
        "covers": need.text,
        "note": need.note,
    }


async def _ask_approvers(
    call: Call, verdict: Verdict, outside: Outside, need: Approval
) -> NoReturn:
    def details() -> dict[str, Any]:
        needs = rules.needs(facts.gather(call, verdict, outside))
        return _approval_details(call, next((n for n in needs if isinstance(n, Approval)), need))

    await _open(call, call.slot.args, details)


def _approval_details(call: Call, need: Approval) -> dict[str, Any]:
    notes = [f"Asked again, because {need.again}."] if need.again else []
    if any(each.outcome in HAPPENED for each in need.earlier):
        notes.append(
            f"Two calls of '{call.tool.name}' are for the same thing if they have "
            f"{describe_subject(call.tool)}. Its developer can change that with subject=."
        )
    return {
        "kind": "approval",
        "reason": need.reason,
        "covers": need.covers,
        "role": need.role,
        "approvals": need.approvals,
        "approved_by": need.approved_by,
        "allowances": need.allowances,
        "earlier": need.earlier,
        "concerns": need.concerns,
        "subjects": call.marks.subjects,
        "note": " ".join(notes),
    }


async def _open(call: Call, shown: Kept, details: Callable[[], dict[str, Any]]) -> NoReturn:
    slot, record = call.slot, call.record
    said = call.context().said
    sources = await call.ex.sources.sources_of(call.tool, shown.data, said, record, slot)

    def item() -> Pending:
        return new_item(
            run_id=record.run_id,
            key=slot.key,
            path=slot.path,
            ttl=call.tool.approval_ttl,
            tool=slot.name,
            args=decode(shown.data),
            sign_off=slot.sign_off and slot.sign_off["reason"],
            sources=sources,
            **details(),
        )

    call.ex.leftovers.wait_for_person(slot.key, item, shown.form)
