"""What a call still needs before it may run. Facts go in, and needs come out.

Nothing here waits, stores or calls a user's function. The gate acts on the first need, a backtest
reports them all, and the server asks what an edit would need, so the three cannot disagree.
"""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from decimal import Decimal
from itertools import product
from typing import Literal, NamedTuple

from quarterdeck.core.results import EarlierWrite
from quarterdeck.core.text import figure, one_line
from quarterdeck.gate.allowances import Draw, Overdraft
from quarterdeck.gate.numerals import NUMERAL, as_number, readings
from quarterdeck.journal import payloads
from quarterdeck.journal.evidence import NOT_ASKED, leaves
from quarterdeck.journal.slots import CallSlot, Item, same
from quarterdeck.tools.allowances import Exceeded
from quarterdeck.tools.context import Arguments
from quarterdeck.tools.verdicts import Verdict, ask
from quarterdeck.values.codec import decode, dumps, shown

_HAS_GONE = {
    "ok": "has already been done",
    "accepted": "has already been accepted",
    "running": "has begun, and may have happened",
    "in_doubt": "may have happened",
    "waiting": "is waiting too",
}
_MOST_SHOWN = 10  # earlier writes in one item; its reason counts the others
_MOST_QUOTED = 50  # edited texts; with more, a changed reason is simply shown again

Circumstance = Literal[
    "another_waits",  # a call of this tool from an earlier message still waits
    "declined",  # the user has taken back a call of this tool
    "overtaken",  # the user had written again when this write was proposed
]
"""What in the conversation makes the user's words too little for a call."""


class Precedent(NamedTuple):
    """Another write to the same thing. An approval that showed it has its `key`."""

    key: str
    shown: EarlierWrite


@dataclass(slots=True)
class Facts:
    """All that bears on a call. `facts.py` gathers them from a run's record."""

    # Its arguments, and what the judge, the supervisor and people have said of it.
    call: CallSlot
    verdict: Verdict
    now: float
    # Those of its `from_user` arguments that do not stand in the user's words.
    not_given: Sequence[str] = ()
    circumstances: Sequence[str] = ()
    overdrafts: Sequence[Overdraft] = ()
    # The writes to its subject that happened or may have, and the calls to it that wait.
    precedents: Sequence[Precedent] = ()
    # The role and the count of each approval that was rejected, for this tool or this subject.
    rejections: Collection[tuple[str | None, int]] = ()
    negative: Sequence[str] = ()  # its amounts that are below zero


class Refusal(NamedTuple):
    """The call must not run. It has `failed` if the user's own code gave no answer.

    A model may copy `error` into its answer, so word it as a fact that the user could be sent.
    """

    outcome: payloads.Outcome
    error: str
    failed: bool = False


class Confirmation(NamedTuple):
    """The user must say yes: to `text`, if a verdict gave one, or else to the tool's sentence."""

    cause: str
    text: str | None
    note: str = ""


class Approval(NamedTuple):
    """So many people with the `role` must say yes, of whom `approved_by` already have.

    `reason` is all that they are shown. `covers` is the part of it that is a verdict's own. `again`
    says why people are asked once more.
    """

    reason: str
    covers: str
    role: str | None
    approvals: int
    allowances: tuple[Exceeded, ...]
    again: str = ""
    approved_by: tuple[str, ...] = ()
    earlier: tuple[EarlierWrite, ...] = ()
    concerns: tuple[str, ...] = ()  # the keys of all that it shows


class _Concern(NamedTuple):
    """What an approver must see beside the verdicts. One that only `informs` asks nobody."""

    key: str
    need: Verdict
    exceeded: Exceeded | None = None
    earlier: EarlierWrite | None = None
    informs: bool = False


Need = Refusal | Confirmation | Approval

_STAYS_UNDONE = "so it will not go ahead unless it is asked for again"


def needs(facts: Facts) -> list[Need]:
    """A refusal alone, or else all that people must still give, in the order of asking."""
    if refused := refusal(facts.call, facts.now) or denial(facts.call, facts.verdict):
        return [refused]
    confirmation = _confirmation(facts)
    return [*([confirmation] if confirmation else []), *_approvals(facts)]


def refusal(call: CallSlot, now: float) -> Refusal | None:
    """A person's no, or the end of the time that people had. It needs no policy to be asked."""
    if call.withdrawn:
        return Refusal("rejected", f"this request was withdrawn, {_STAYS_UNDONE}")
    if call.resolution is not None and not call.resolution["retry"]:
        return Refusal("rejected", "a person found that it did not happen")
    if (item := call.confirmation) is not None:
        if item.is_rejected:
            return _rejected(item, f"this was declined at confirmation, {_STAYS_UNDONE}")
        # Once it is given and approvers have the call, it is their item's time that runs.
        if item.has_expired(now) and (item.decision is None or not call.approvals):
            return Refusal("expired", "this request expired before it was confirmed")
    if call.approvals:
        if call.approvals[-1].is_rejected:
            return _rejected(call.approvals[-1], "a person rejected this request")
        if call.approvals[-1].has_expired(now):
            return Refusal("expired", "this request expired before it was approved")
    return None


def denial(call: CallSlot, verdict: Verdict) -> Refusal | None:
    """The policy's no, or the supervisor's."""
    if verdict.action == "deny":
        return Refusal("denied", verdict.reason)
    if call.sign_off is not None and call.sign_off["action"] == "deny":
        return Refusal("denied", f"this request did not pass review: {call.sign_off['reason']}")
    return None


def is_with_people(call: CallSlot, now: float) -> bool:
    """Whether the call can do nothing but wait for a decision that it has already asked for."""
    return any(item.is_open for item in call.latest_items) and refusal(call, now) is None


def approvers(call: CallSlot, now: float) -> list[str]:
    return list(dict.fromkeys(name for item in _granted(call, now) for name in item.approvers))


def may_pass(call: CallSlot, draw: Draw, now: float) -> bool:
    """Whether people agreed to this allowance being passed, by at least this much."""
    return any(
        shown.bucket == draw.claim.bucket and shown.adds >= draw.claim.amount
        for item in _granted(call, now)
        if _is_enough(item.pending.role, item.pending.approvals, draw.need)
        for shown in item.pending.allowances
    )


def after_bad_edit(facts: Facts, why: str) -> Approval:
    """An edit that cannot be used as it was typed goes back to the same people."""
    approval = _together(_asked_by(facts.call.approvals[-1]), list(_concerns(facts)), why)
    return approval._replace(reason=f"{approval.reason} (asked again, because {why})")


def as_verdict(data: payloads.Verdict) -> Verdict:
    return Verdict(
        data["action"],
        data["reason"],
        role=data.get("role"),
        approvals=data.get("approvals", 1),
        confirm=data.get("confirm"),
    )


def _rejected(item: Item, no: str) -> Refusal:
    why = item.decision.get("reason") if item.decision else None
    return Refusal("rejected", f"{no}: {why}" if why else no)


def _confirmation(facts: Facts) -> Confirmation | None:
    call = facts.call
    text = _text_to_confirm(facts.verdict)
    if text is None and call.sign_off is not None:
        text = _text_to_confirm(as_verdict(call.sign_off))
    cause = _doubt(facts)
    if cause is None and text is None:
        return None
    need = Confirmation(cause or "policy", text)
    if (item := call.confirmation) is None or item.granted is None:
        return need
    if not same(item.granted.data, call.args.data):
        return need._replace(note="An approver changed the call after it was confirmed.")
    if cause in ("not_asked", "no_judge") and call.judged_in > item.decided_in:
        return need._replace(note="The user has written again since they confirmed it.")
    if text and text != item.pending.covers:
        return need._replace(note="The policy now asks for something else to be confirmed.")
    return None


def _text_to_confirm(verdict: Verdict) -> str | None:
    """None if it wants nothing confirmed, and no text if it wants the tool's own sentence."""
    return verdict.reason if verdict.action == "confirm" else verdict.confirm


def _doubt(facts: Facts) -> str | None:
    """Why the user's own words are not enough for this call, if they are not."""
    asked = facts.call.asked
    if asked is not None and "by_default" in asked:  # its no is for an approver
        asked = None
    if asked is not None and not asked["yes"]:
        return "no_judge" if "error" in asked else "not_asked"
    if facts.not_given:
        return "not_given"
    # The judge of a phrase has read the later messages too, so its yes answers for them.
    unanswered = (each for each in facts.circumstances if each != "overtaken" or asked is None)
    return next(unanswered, None)


def _approvals(facts: Facts) -> Iterator[Approval]:
    """An item asks for one role, so a call may need several, one after another."""
    call = facts.call
    left = list(_concerns(facts))
    given = [(item.pending.role, item.pending.approvals) for item in _granted(call, facts.now)]

    def noted(approval: Approval) -> Approval:
        given.append((approval.role, approval.approvals))
        left[:] = [each for each in left if each.key not in approval.concerns]
        return approval

    if first := _for_the_policy(facts, left):
        yield noted(first)
    if call.sign_off is not None and call.sign_off["action"] == "ask":
        signed = as_verdict(call.sign_off)
        if not any(_is_enough(role, count, signed) for role, count in given):
            yield noted(_together(signed, left))
    while not all(each.informs for each in left):
        again = ""
        if call.approvals:
            is_more = any(each.exceeded for each in left)
            again = "it needs more than was approved" if is_more else "there is more to be seen"
        yield noted(_together(ask(""), left, again))


def _concerns(facts: Facts) -> Iterator[_Concern]:
    """Those that no approval of these arguments has covered."""
    call, asked = facts.call, facts.call.asked
    granted = [item.pending for item in _granted(call, facts.now)]
    seen = {key for item in granted for key in item.concerns}
    for each in facts.overdrafts:
        if not may_pass(call, each.draw, facts.now):
            need = replace(each.draw.need, reason=str(each.shown))
            yield _Concern(f"allowance {each.shown.bucket}", need, exceeded=each.shown)
    is_unasked = asked is not None and "by_default" in asked and not asked["yes"]
    if asked is not None and is_unasked:
        key, why = NOT_ASKED, "the user does not seem to have asked for this"
        if "error" in asked:
            why = "it could not be judged whether the user asked for this"
        elif "again" in asked:  # no earlier approval can have covered the user's new words
            key, why = f"{key} {call.judged_in}", f"{why}, going by what they have written since"
        if key not in seen:
            yield _Concern(key, ask(why))
    if facts.negative and "negative" not in seen:
        yield _Concern("negative", ask(f"an amount is negative: {', '.join(facts.negative[:5])}"))
    for role, count in sorted(facts.rejections, key=str):
        need = ask("an earlier call of this tool was rejected", role=role, approvals=count)
        if not any(_is_enough(item.role, item.approvals, need) for item in granted):
            yield _Concern(f"rejected {role} {count}", need)
    for key, earlier in facts.precedents:
        if key not in seen:
            yield _Concern(key, ask(""), earlier=earlier, informs=earlier.outcome == "waiting")


def _for_the_policy(facts: Facts, over: Sequence[_Concern]) -> Approval | None:
    call, verdict = facts.call, facts.verdict
    last = call.approvals[-1] if call.approvals else None
    if last is not None and last.granted is None:
        return _after_edit(facts, last, over)
    if verdict.action != "ask":
        return None
    args = decode(call.args.data)
    fitting = [
        item
        for item in _agreed(call)
        if _is_enough(item.pending.role, item.pending.approvals, verdict)
        and covers(item, verdict.reason, args)
    ]
    if any(not item.has_expired(facts.now) for item in fitting):
        return None
    if last is None:
        again = ""
    elif fitting:
        again = "the earlier approval has expired"
    elif last.edited is not None:
        again = "the policy gives another reason for the edited call"
    else:
        again = "the policy now asks for something else"
    return _together(verdict, over, again)


def _after_edit(facts: Facts, last: Item, over: Sequence[_Concern]) -> Approval:
    """One of several approvers made an edit. Their yes counts, if they saw all that is asked."""
    before = last.pending
    wanted = facts.verdict if facts.verdict.action == "ask" else _asked_by(last)
    need = ask(
        wanted.reason,
        role=wanted.role or before.role,
        approvals=max(wanted.approvals, before.approvals),
    )
    approval = _together(need, over, "an edit starts the count again")
    seen = {*before.concerns, *(f"allowance {each.bucket}" for each in before.allowances)}
    saw_it_all = (
        approval.role == before.role
        and covers(last, need.reason, decode(facts.call.args.data))
        and seen.issuperset(approval.concerns)
    )
    return approval._replace(approved_by=last.approvers) if saw_it_all else approval


def _together(need: Verdict, concerns: Sequence[_Concern], again: str = "") -> Approval:
    """One request for `need` and the concerns that ask for the same role, or for none."""
    role = need.role or next(filter(None, (each.need.role for each in concerns)), None)
    fitting = [each for each in concerns if each.need.role in (None, role)]
    needs = [need, *(each.need for each in fitting)]
    earlier = [each.earlier for each in fitting if each.earlier is not None]
    reasons = dict.fromkeys((*(each.reason for each in needs), _told(earlier)))
    reason = "; ".join(filter(None, reasons))
    if again and not reason:
        reason = "it needed an approval before the edit"
    return Approval(
        reason=reason,
        covers=need.reason,
        role=role,
        approvals=max(each.approvals for each in needs),
        allowances=tuple(each.exceeded for each in fitting if each.exceeded is not None),
        again=again,
        earlier=tuple(earlier[:_MOST_SHOWN]),
        concerns=tuple(each.key for each in fitting),
    )


def _told(earlier: Sequence[EarlierWrite]) -> str:
    sentences = [
        f"{each.tool}({'…' if each.args is None else _listed(each.args)}) "
        + _HAS_GONE[each.outcome]
        for each in earlier[:3]
    ]
    more = f", and so on for {len(earlier) - 3} more" if len(earlier) > 3 else ""
    return f"for the same thing, {', and '.join(sentences)}{more}" if earlier else ""


def _listed(args: Arguments) -> str:
    def spelled(value: object) -> str:
        return figure(value) if isinstance(value, float | Decimal) else dumps(shown(value))

    return one_line(", ".join(f"{name}={spelled(value)}" for name, value in args.items()), 200)


def _agreed(call: CallSlot) -> list[Item]:
    """The approvals that were given for the call's arguments as they are."""
    return [i for i in call.approvals if i.granted and same(i.granted.data, call.args.data)]


def _granted(call: CallSlot, now: float) -> list[Item]:
    return [item for item in _agreed(call) if not item.has_expired(now)]


def _is_enough(role: str | None, approvals: int, need: Verdict) -> bool:
    return need.role in (None, role) and need.approvals <= approvals


def _asked_by(item: Item) -> Verdict:
    return ask(item.pending.covers or "", role=item.pending.role, approvals=item.pending.approvals)


def covers(item: Item, reason: str, args: Arguments) -> bool:
    """Whether a yes to this item answers the reason that the policy gives for these arguments."""
    if item.decision is not None and item.decision.get("covers") == reason:
        return True
    return _is_same_reason(item.pending.covers or "", reason, item.pending.args, args)


def _is_same_reason(shown: str, now: str, before: Arguments, after: Arguments) -> bool:
    """A reason that differs only by quoting the person's own edit is the same reason."""
    if shown == now:
        return True
    edited = dict(leaves(after))
    changes = [(old, edited[at]) for at, old in leaves(before) if edited.get(at, old) != old]
    texts = {str(old): str(new) for old, new in changes if as_number(old) is None and old != ""}
    if len(texts) > _MOST_QUOTED:
        return False
    if texts:  # in one pass, so that no replacement is replaced again
        olds = "|".join(map(re.escape, sorted(texts, key=len, reverse=True)))
        shown = re.sub(rf"(?<![\w.])(?:{olds})(?!\w)", lambda found: texts[found[0]], shown)
    numbers = {(as_number(old), as_number(new)) for old, new in changes}
    return NUMERAL.split(shown) == NUMERAL.split(now) and all(
        was == is_now or not numbers.isdisjoint(product(readings(was)[:9], readings(is_now)[:9]))
        for was, is_now in zip(NUMERAL.findall(shown), NUMERAL.findall(now), strict=True)
    )
