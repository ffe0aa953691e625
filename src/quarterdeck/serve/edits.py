"""What the gate would make of a waiting call now, or of an approver's edit. Nothing is stored."""

from __future__ import annotations

from dataclasses import replace
from decimal import Decimal

from quarterdeck.core.errors import BadValue, UsageError
from quarterdeck.core.results import Pending
from quarterdeck.core.text import count
from quarterdeck.gate import facts, repeats, rules
from quarterdeck.gate.allowances import Draw, draws, overdrafts
from quarterdeck.gate.facts import Outside, Proposed, Revision
from quarterdeck.gate.rules import Confirmation, Need, Refusal
from quarterdeck.gate.sources import SourceIndex
from quarterdeck.guard.guarded import Guarded
from quarterdeck.journal import payloads, views
from quarterdeck.journal.record import Record
from quarterdeck.journal.slots import CallSlot, Item
from quarterdeck.kernel import roster
from quarterdeck.kernel.roster import Team
from quarterdeck.kernel.threads import Threads
from quarterdeck.serve.service import Service
from quarterdeck.serve.shapes import EditCheck
from quarterdeck.tools import arguments
from quarterdeck.tools.context import Arguments, Context
from quarterdeck.tools.tool import Tool
from quarterdeck.values.codec import Json, decode, encode, shown

_THREADS = Threads()


def tool_of(team: Team, item: Pending) -> Tool | None:
    """None for a tool that the team's code calls without declaring it."""
    # A server that has a team does not know its guards' tools.
    holder = team if item.path[0] == team.name or isinstance(team, Guarded) else None
    for name in item.path[1:]:
        holder = holder and next((m for m in roster.members(holder) if m.name == name), None)
    held = roster.tools_of(holder) if holder else ()
    return next((tool for tool in held if tool.name == item.tool), None)


async def use_json(service: Service, record: Record, item: Pending, tool: Tool | None) -> Json:
    """How a call stands against its allowances now. None if that cannot be told here."""
    if tool is None or not tool.allowances or item.kind == "in_doubt":
        return None
    context = views.context(record, service.runtime.deps, item.agent, tool.name)
    try:
        args = arguments.restore(tool, record.items[item.id].shown)
        drawn, used = await _drawn(service, tool, context, args)
    except (BadValue, UsageError):
        return None
    return [
        shown({"name": each.name, "limit": c.limit, "used": sum_, "adds": c.amount, "per": c.per})
        for (each, c, _), sum_ in zip(drawn, used, strict=True)
    ]


async def check_edit(service: Service, item: Pending, changes: Arguments) -> None:
    """Refuse an edit that does not fit the tool."""
    _revised(tool_of(service.team, item), await service.record(item.run_id), item, changes)


async def judge_edit(service: Service, item: Pending, changes: Arguments) -> EditCheck:
    """Ask the gate's rules what the call would still need, were it approved with these changes."""
    if item.kind != "approval":
        raise UsageError(f"'{item.id}' is of kind {item.kind}. Only an approval can be edited.")
    record, tool = await service.record(item.run_id), tool_of(service.team, item)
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
    drawn, used = await _drawn(service, tool, context, args)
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


async def _drawn(
    service: Service, tool: Tool, context: Context, args: Arguments
) -> tuple[list[Draw], list[Decimal]]:
    """What a call would take from each allowance, and what is used of that."""
    drawn = await draws(tool, context, args, _THREADS)
    claims = [each.claim for each in drawn]
    return drawn, list(await service.runtime.store.used(claims)) if claims else []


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
