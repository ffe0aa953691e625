"""What the gate would make of a waiting call now, or of an approver's edit. Nothing is stored."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import replace
from decimal import Decimal
from functools import reduce

from quarterdeck.core.errors import BadValue, CorruptJournal, NotFound, UsageError
from quarterdeck.core.results import Pending
from quarterdeck.core.text import count
from quarterdeck.gate import facts, repeats, rules
from quarterdeck.gate.allowances import Draw, draws, overdrafts
from quarterdeck.gate.facts import Outside, Proposed, Revision
from quarterdeck.gate.rules import Confirmation, Need, Refusal
from quarterdeck.gate.sources import SourceIndex
from quarterdeck.journal import payloads, views
from quarterdeck.journal.record import Record
from quarterdeck.journal.slots import CallSlot, Item
from quarterdeck.kernel import roster
from quarterdeck.kernel.threads import Threads
from quarterdeck.serve.service import Service
from quarterdeck.serve.shapes import EditCheck
from quarterdeck.tools import arguments
from quarterdeck.tools.allowances import EXACT, Claim
from quarterdeck.tools.context import Arguments
from quarterdeck.tools.tool import Tool
from quarterdeck.values.codec import Json, decode, encode, shown
from quarterdeck.values.kept import Kept

_THREADS = Threads()


def tool_of(service: Service, call: Pending | CallSlot) -> Tool | None:
    """None for a tool that the team's code calls without declaring it."""
    holder = service.team_of(call.path[0])
    for name in call.path[1:]:
        holder = holder and next((m for m in roster.members(holder) if m.name == name), None)
    held = roster.tools_of(holder) if holder else ()
    wanted = call.tool if isinstance(call, Pending) else call.name
    return next((tool for tool in held if tool.name == wanted), None)


class Meters:
    """How waiting calls stand against their allowances now.

    The store counts a write once it begins. One that is approved, or that only a freeze holds, is
    as good as spent to the next approver, so it is counted here as `held`.
    """

    def __init__(self, service: Service) -> None:
        self._service = service
        self._held: dict[tuple[str, Hashable], list[Claim]] = {}  # by a run's id and its mark

    async def of(self, record: Record, item: Pending) -> Json:
        """None if it has no allowance, or if that cannot be told here."""
        if item.kind not in ("approval", "confirmation"):
            return None
        call = record.at(item.key, CallSlot)
        drawn = await self._draws(record, call, record.items[item.id].shown)
        if not drawn:
            return None
        # In this order, a write that begins meanwhile is counted twice for a moment, not missed.
        held = await self._held_claims()
        used = await self._service.runtime.store.used([each.claim for each in drawn])
        meters = []
        for (allowance, claim, _), so_far in zip(drawn, used, strict=True):
            amounts = (each.amount for each in held if each.bucket == claim.bucket)
            meter = {
                "name": allowance.name,
                "limit": claim.limit,
                "used": so_far,
                "held": reduce(EXACT.add, amounts, Decimal(0)),
                "adds": claim.amount,
                "per": claim.per,
            }
            meters.append(shown(meter))
        return meters

    async def _held_claims(self) -> list[Claim]:
        """Each run is read once for as long as it stands still."""
        found = {}
        for run_id, mark in await self._service.runtime.store.cleared_runs():
            known = None if mark is None else self._held.get((run_id, mark))
            found[run_id, mark] = await self._claims_in(run_id) if known is None else known
        self._held = found
        return [claim for claims in found.values() for claim in claims]

    async def _claims_in(self, run_id: str) -> list[Claim]:
        try:
            record = await self._service.record(run_id)
        except (NotFound, CorruptJournal):  # one run must not hide every card
            return []
        claims = []
        for call in record.calls:
            if (args := _cleared_arguments(call, tool_of(self._service, call))) is not None:
                claims += [each.claim for each in await self._draws(record, call, args)]
        return claims

    async def _draws(self, record: Record, call: CallSlot, kept: Kept) -> list[Draw]:
        tool = tool_of(self._service, call)
        if tool is None or not tool.allowances:
            return []
        context = views.context(record, self._service.runtime.deps, call.agent, tool.name)
        try:
            return await draws(tool, context, arguments.restore(tool, kept), _THREADS)
        except (BadValue, UsageError):
            return []


def _cleared_arguments(call: CallSlot, tool: Tool | None) -> Kept | None:
    """What a write will run with, if it has not begun and waits for no person."""
    if tool is None or not call.is_waiting or call.intent is not None:
        return None
    items = call.latest_items
    if any(each.is_open or each.is_rejected for each in items):
        return None
    if items and (changes := items[-1].changes):  # an edit that its run has yet to take up
        revision = facts.revise(tool, items[-1], decode(changes))
        return None if isinstance(revision, Refusal) else revision.kept
    return call.args if items or call.frozen else None


async def check_edit(service: Service, item: Pending, changes: Arguments) -> None:
    """Refuse an edit that does not fit the tool, or that the policy denies."""
    record = await service.record(item.run_id)
    # Once the item is decided, the policy may deny the edit only because it has been carried out.
    if not record.items[item.id].is_open:
        return
    said = await _judged(service, record, item, changes)
    if said.action == "deny":
        reason = said.reason.rstrip(".")
        raise UsageError(f"The policy refuses this edit: {reason}. Nothing was approved.")


async def judge_edit(service: Service, item: Pending, changes: Arguments) -> EditCheck:
    """Ask the gate's rules what the call would still need, were it approved with these changes."""
    if item.kind != "approval":
        raise UsageError(f"'{item.id}' is of kind {item.kind}. Only an approval can be edited.")
    return await _judged(service, await service.record(item.run_id), item, changes)


async def _judged(service: Service, record: Record, item: Pending, changes: Arguments) -> EditCheck:
    tool = tool_of(service, item)
    revision = _revised(tool, record, item, changes)
    if tool is None or revision is None:
        return EditCheck(action="unknown", reason="the team does not declare this tool")
    args, kept, converted = revision
    context = views.context(record, service.runtime.deps, item.agent, tool.name)
    verdict, failed = await facts.ask_policy(tool, context, args, _THREADS)
    if failed or verdict.action == "deny":
        return EditCheck(action="unknown" if failed else "deny", reason=verdict.reason)

    # The approver is shown a new reason before they send the edit, so their yes will cover it.
    before = record.items[item.id]
    is_new = verdict.action == "ask" and not rules.covers(before, verdict.reason, decode(kept.data))
    decision = payloads.Decision(
        item=item.id, tool=item.tool, by="", action="approve", covers=verdict.reason
    )
    decision["args"] = encode(changes, "args")
    call = record.at(item.key, CallSlot)
    approved = Item(item, before.shown, decision=decision, edited=kept)
    call = replace(call, args=kept, approvals=[*call.approvals[:-1], approved])
    if isinstance(key := repeats.write_key(tool, lambda: context, args), Refusal):
        return EditCheck(action="unknown", reason=key.error)
    marks = repeats.marks_for(record, tool, kept)
    drawn = await draws(tool, context, args, _THREADS)
    used = await service.runtime.store.used([each.claim for each in drawn]) if drawn else []
    outside = Outside(
        not_given=await SourceIndex().not_given(tool, kept.data, context.said),
        precedents=await repeats.in_other_runs(service.runtime.store, record, call, tool, marks),
        drawn=drawn,
        overdrafts=overdrafts(drawn, used),
    )
    edited = Proposed(record, call, tool, args, lambda: context, key, marks)
    needs = rules.needs(facts.gather(edited, verdict, outside))
    whys = [f"the tool changes what you typed for {', '.join(converted)}"] if converted else []
    whys += [_why_asked_again(need, item) for need in needs]
    return EditCheck(
        action=verdict.action, reason=verdict.reason, is_new=is_new, asks_again=", and ".join(whys)
    )


def _revised(
    tool: Tool | None, record: Record, item: Pending, changes: Arguments
) -> Revision | None:
    """None for a tool that the team does not declare, of which only the names can be checked."""
    revision: Revision | Refusal | None = None
    if tool is not None:
        revision = facts.revise(tool, record.items[item.id], changes)
    elif unknown := [name for name in changes if name not in item.args]:
        revision = Refusal("invalid", f"the call has no argument {unknown[0]!r:.80}")
    if isinstance(revision, Refusal):
        raise UsageError(
            f"The edit does not fit '{item.tool}': {revision.error}. Nothing was approved."
        )
    return revision


def _why_asked_again(need: Need, item: Pending) -> str:
    if isinstance(need, Refusal):
        return need.error
    if isinstance(need, Confirmation):
        return "the customer must confirm it"
    agreed = {each.bucket: each.adds for each in item.allowances}
    if passed := [each for each in need.allowances if each.adds > agreed.get(each.bucket, -1)]:
        return f"it is {passed[0]}"
    if not set(need.concerns) <= set(item.concerns):
        return need.reason.removeprefix(need.covers).removeprefix("; ")
    if (need.role, need.approvals) == (item.role, item.approvals):
        return "an edit starts the count of approvals again"
    role = f" with the role {need.role}" if need.role else ""
    return f"it needs {count(need.approvals, 'approver')}{role}"
