"""Telling an approver what the gate will make of an edit, while they are still there to fix it."""

from __future__ import annotations

from collections.abc import Sequence
from decimal import Decimal

from quarterdeck.core.errors import UsageError
from quarterdeck.core.results import Pending
from quarterdeck.core.text import count
from quarterdeck.gate import approval, judging
from quarterdeck.gate.allowances import Draw, overdrafts
from quarterdeck.journal import views
from quarterdeck.journal.record import Record
from quarterdeck.serve.allowances import THREADS, drawn
from quarterdeck.serve.cases import tool_of
from quarterdeck.serve.service import Service
from quarterdeck.serve.shapes import EditCheck
from quarterdeck.tools import arguments
from quarterdeck.tools.allowances import Exceeded
from quarterdeck.tools.context import Arguments
from quarterdeck.tools.tool import Tool
from quarterdeck.tools.verdicts import Verdict
from quarterdeck.values.codec import decode


async def check_edit(service: Service, item: Pending, changes: Arguments) -> None:
    """Refuse an edit that does not fit the tool."""
    _edited(tool_of(service.team, item), await service.record(item.run_id), item, changes)


async def judge_edit(service: Service, item: Pending, changes: Arguments) -> EditCheck:
    """Ask the tool's policy about an edit. Nothing is stored, and the gate will ask it again."""
    if item.kind != "approval":
        raise UsageError(f"'{item.id}' is of kind {item.kind}. Only an approval can be edited.")
    record, tool = await service.record(item.run_id), tool_of(service.team, item)
    args, converted = _edited(tool, record, item, changes)
    if tool is None:
        return EditCheck(action="unknown", reason="the team does not declare this tool")
    context = views.context(record, service.runtime.deps, item.agent, tool.name)
    verdict, failed = await judging.ask_policy(tool, context, args, THREADS)
    if failed:
        return EditCheck(action="unknown", reason=verdict.reason)
    if verdict.action == "deny":
        return EditCheck(action="deny", reason=verdict.reason)
    shown = item.reason if item.covers is None else item.covers
    after = decode(arguments.keep(tool, args).data)
    is_covered = approval.is_same_reason(shown, verdict.reason, item.args, after)
    passed = _passed_further(item, await drawn(service, record, item, tool, args))
    return EditCheck(
        action=verdict.action,
        reason=verdict.reason,
        is_new=verdict.action == "ask" and not is_covered,
        asks_again=f"it is {passed}" if passed else _why_asked_again(item, verdict, converted),
    )


def _passed_further(item: Pending, draws: Sequence[tuple[Draw, Decimal]]) -> Exceeded | None:
    """An allowance that the edited call would pass by more than the item shows."""
    over = overdrafts([draw for draw, _ in draws], [used for _, used in draws])
    agreed = {each.bucket: each.adds for each in item.allowances}
    return next((o.shown for o in over if o.shown.adds > agreed.get(o.shown.bucket, -1)), None)


def _edited(
    tool: Tool | None, record: Record, item: Pending, changes: Arguments
) -> arguments.Edited:
    try:
        if tool is not None:
            shown = arguments.restore(tool, record.holds[item.id].shown)
            return arguments.edit(tool, shown, changes)
        if unknown := [name for name in changes if name not in item.args]:
            raise ValueError(f"the call has no argument {unknown[0]!r:.80}")
        return arguments.Edited({**item.args, **changes}, ())
    except Exception as error:
        why = judging.why_invalid(error)
        raise UsageError(
            f"The edit does not fit '{item.tool}': {why}. Nothing was approved."
        ) from None


def _why_asked_again(item: Pending, verdict: Verdict, converted: tuple[str, ...]) -> str:
    if converted:
        return f"the tool changes what you typed for {', '.join(converted)}"
    if verdict.action == "confirm":
        return "the customer must confirm it"
    if verdict.role not in (None, item.role) or verdict.approvals > item.approvals:
        role = f" with the role {verdict.role}" if verdict.role else ""
        return f"it needs {count(verdict.approvals, 'approver')}{role}"
    return "an edit starts the count of approvals again" if item.approvals > 1 else ""
