"""People's approval. One covers only the arguments, reason, role, count and allowances shown."""

from __future__ import annotations

import re
import time
from typing import NoReturn

from quarterdeck.gate import admission, allowances, judging, policy
from quarterdeck.gate.call import Call, same
from quarterdeck.gate.words import NUMERAL, as_number, readings
from quarterdeck.journal import kinds, payloads
from quarterdeck.journal.evidence import leaves
from quarterdeck.journal.slots import Hold
from quarterdeck.kernel.signals import Paused
from quarterdeck.tools import arguments
from quarterdeck.tools.allowances import Allowance, Claim
from quarterdeck.tools.context import Arguments
from quarterdeck.tools.verdicts import Verdict, ask
from quarterdeck.values.codec import decode
from quarterdeck.values.kept import Kept


def consult(call: Call, verdict: Verdict) -> None:
    """Act on what people decided, or else ask them if the policy or the supervisor wants it."""
    if not call.slot.approvals:
        require(call, verdict)
        return
    hold = call.slot.approvals[-1]
    decision = wait_for(call, hold, "a person rejected this call")
    if "args" in decision and hold.edited is None:
        take_edit(call, hold, decode(decision["args"]))


def may_ask(call: Call) -> bool:
    """Whether `consult` could open an item: the first, or one after an edit that fails."""
    holds = call.slot.approvals
    return not holds or (holds[-1].edited is None and "args" in (holds[-1].decision or ()))


def wait_for(call: Call, hold: Hold, refusal: str, expires: bool = True) -> payloads.Decision:
    """A yes that can still be used. Otherwise the call pauses or is refused."""
    decision = hold.decision
    if decision is not None and decision["action"] == "reject":
        why = decision.get("reason")
        call.refuse("rejected", f"{refusal}: {why}" if why else refusal)
    if expires and has_expired(call, hold):
        whose = "a person's approval" if hold.item.kind == "approval" else "the user's confirmation"
        call.refuse("expired", f"the request for {whose} expired")
    if decision is None:
        raise Paused
    return decision


def has_expired(call: Call, hold: Hold) -> bool:
    return hold.item.expires_at is not None and hold.item.expires_at <= time.time()


def take_edit(call: Call, hold: Hold, changes: Arguments) -> None:
    """Make a person's version of the arguments the call's, if it means what they typed."""
    tool, again = call.tool, _asked_by(hold)
    try:
        args, converted = arguments.edit(
            tool, arguments.restore(tool, hold.shown, call.raw), changes
        )
        kept = arguments.keep(tool, args)
    except Exception as error:
        ask_people(call, again, f"the edit was not valid: {judging.why_invalid(error)}")
    if converted:
        note = f"the tool's validation changed the edit of {', '.join(converted)}"
        ask_people(call, again, note, kept)
    keys = admission.write_keys(call.ex, call.frame, tool, args)
    if isinstance(keys, judging.Refusal):
        ask_people(call, again, f"the edit was not valid: {keys.error}")
    edit = payloads.Edit(tool=tool.name, args=kept.data)
    if kept.form is not None:
        edit["form"] = kept.form
    call.add(kinds.EDIT, edit)
    call.args, call.write_keys = args, keys


def require(call: Call, verdict: Verdict) -> None:
    """Pause unless all that the policy and the supervisor ask for has been approved."""
    slot = call.slot
    last = slot.approvals[-1] if slot.approvals else None
    if last is not None and last.granted is None:  # one of several approvers made an edit
        now, before = verdict if verdict.action == "ask" else _asked_by(last), last.item
        need = ask(
            now.reason, role=now.role or before.role, approvals=max(now.approvals, before.approvals)
        )
        counts = need.role == before.role and covers(last, need.reason, decode(slot.args.data))
        note = "an edit starts the count again"
        ask_people(call, need, note, approved_by=last.approvers if counts else ())
    if verdict.action == "ask" and not is_approved(call, verdict):
        edited = last is not None and last.edited is not None
        why = (
            "gives another reason for the edited call" if edited else "now asks for something else"
        )
        ask_people(call, verdict, f"the policy {why}" if last else "")
    if slot.sign_off is not None and slot.sign_off["action"] == "ask":
        signed = policy.as_verdict(slot.sign_off)
        if not any(_is_enough(hold, signed) for hold in granted(call)):
            ask_people(call, signed)


def granted(call: Call) -> list[Hold]:
    """The approvals that stand for the call's arguments as they are."""
    return [
        hold
        for hold in call.slot.approvals
        if hold.granted is not None and same(hold.granted.data, call.slot.args.data)
    ]


def approvers(call: Call) -> list[str]:
    return list(dict.fromkeys(name for hold in granted(call) for name in hold.approvers))


def is_approved(call: Call, verdict: Verdict) -> bool:
    args = decode(call.slot.args.data)
    return any(
        _is_enough(hold, verdict) and covers(hold, verdict.reason, args) for hold in granted(call)
    )


def may_pass(call: Call, allowance: Allowance, claim: Claim) -> bool:
    """Whether people agreed to this allowance being passed, by at least this much."""
    need = ask("", role=allowance.role, approvals=allowance.approvals)
    return any(
        _is_enough(hold, need) and shown.bucket == claim.bucket and shown.adds >= claim.amount
        for hold in granted(call)
        for shown in hold.item.allowances
    )


def covers(hold: Hold, reason: str, args: Arguments) -> bool:
    if hold.decision is not None and hold.decision.get("covers") == reason:
        return True
    return is_same_reason(_asked_by(hold).reason, reason, hold.item.args, args)


def is_same_reason(shown: str, now: str, before: Arguments, after: Arguments) -> bool:
    """A reason that differs only by quoting the person's own edit is the same reason."""
    if shown == now:
        return True
    edited = dict(leaves(after))
    changes = [(old, edited[at]) for at, old in leaves(before) if edited.get(at, old) != old]
    for old, new in changes:
        if as_number(old) is None:
            whole = rf"(?<![\w.]){re.escape(str(old))}(?!\w)"
            shown = re.sub(whole, str(new).replace("\\", r"\\"), shown)
    numbers = [(as_number(old), as_number(new)) for old, new in changes]
    return NUMERAL.split(shown) == NUMERAL.split(now) and all(
        was == is_now or any(a in readings(was) and b in readings(is_now) for a, b in numbers)
        for was, is_now in zip(NUMERAL.findall(shown), NUMERAL.findall(now), strict=True)
    )


def ask_people(
    call: Call,
    need: Verdict,
    note: str = "",
    shown: Kept | None = None,
    approved_by: tuple[str, ...] = (),
) -> NoReturn:
    """`shown` stands in for the call's arguments, and the reason then says so too."""
    asked, exceeded = allowances.together(need, call.overdrafts)
    if approved_by:  # they said yes to no other allowance
        seen = {each.bucket for each in call.slot.approvals[-1].item.allowances}
        approved_by = approved_by if seen.issuperset(each.bucket for each in exceeded) else ()
    reason = asked.reason or ("it was over an allowance before the edit" if note else "")
    if note and call.slot.approvals[-1].edited is None and call.slot.approvals[-1].granted is None:
        reason = f"{reason} (asked again, because {note})"
    call.wait_for_person(
        "approval", reason, shown or call.slot.args, covers=need.reason, role=asked.role,
        approvals=asked.approvals, approved_by=approved_by, allowances=exceeded,
        note=note and f"Asked again, because {note}.",
    )  # fmt: skip


def _is_enough(hold: Hold, need: Verdict) -> bool:
    return need.role in (None, hold.item.role) and need.approvals <= hold.item.approvals


def _asked_by(hold: Hold) -> Verdict:
    item = hold.item
    reason = item.reason if item.covers is None else item.covers
    return ask(reason, role=item.role, approvals=item.approvals)
