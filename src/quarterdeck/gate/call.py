"""One call on its way through the gate, and its way in: a new call, or a recorded one again."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NoReturn

from quarterdeck.core.errors import BadValue
from quarterdeck.core.results import Status
from quarterdeck.gate import facts, repeats
from quarterdeck.gate.facts import Proposed, Raw, Valid
from quarterdeck.gate.rules import Refusal
from quarterdeck.journal import kinds
from quarterdeck.journal.kinds import Kind, P
from quarterdeck.journal.payloads import ToolRequest, ToolResult
from quarterdeck.journal.slots import CallSlot, digest_of, same
from quarterdeck.kernel import prompts
from quarterdeck.kernel.execution import Execution, Frame
from quarterdeck.kernel.signals import Halted
from quarterdeck.tools import arguments
from quarterdeck.tools.context import Context
from quarterdeck.tools.tool import Bound, Tool
from quarterdeck.values.codec import Json, to_text

UNUSED = Context()


class Closed(Exception):
    """The call goes no further, and this is its result."""

    def __init__(self, result: ToolResult) -> None:
        self.result = result


@dataclass(slots=True)
class Call(Proposed):
    ex: Execution
    frame: Frame
    raw: Raw | None  # None if a gateway goes on with the call by itself
    turns: tuple[str, ...] = ()  # the marks that it has taken, or waits to take

    @property
    def within(self) -> str | None:
        """The key of the write that it carries out. Once edited, it is a write of its own."""
        key = self.slot.request.get("within")
        return key if key and same(self.slot.args.data, self.slot.proposed.data) else None

    def context_for(self, fn: Bound | None) -> Context:
        """The context, which is made only for a function that takes it."""
        return self.context() if fn is not None and fn.takes_context else UNUSED

    def add(self, kind: Kind[P], data: P) -> None:
        self.ex.journal.add(kind, self.slot.key, self.frame.author, data)

    def refuse(self, refusal: Refusal) -> NoReturn:
        raise Closed(refused(self.slot, refusal))

    def keep_approval(self, fault: str) -> None:
        """Fail the run if a person has said yes: a denial would use that up for a passing fault."""
        if self.slot.latest_items:
            reason = f"'{self.tool.name}' was not run, because {fault}. Resume to try again."
            raise self.ex.halt(Halted(Status.FAILED, reason)) from None

    def finish(self, result: ToolResult) -> ToolResult:
        self.add(kinds.TOOL_RESULT, result := with_edit_noted(self.slot, result))
        return result


def refused(slot: CallSlot, refusal: Refusal) -> ToolResult:
    result = slot.finished(refusal.outcome, error=refusal.error)
    if refusal.failed:
        result["failed"] = True
    return result


def with_edit_noted(slot: CallSlot, result: ToolResult) -> ToolResult:
    if same(slot.args.data, slot.request["args"]):
        return result
    edit = f"A person changed the arguments to {to_text(slot.args.data)}."
    return {**result, "note": f"{edit} {result.get('note', '')}".strip()}


def admit(
    ex: Execution,
    key: str,
    frame: Frame,
    name: str,
    held: Mapping[str, Tool],
    raw: Raw,
    id: str,
    by_code: bool = False,
    within: str | None = None,
) -> Call | ToolResult:
    """Validate a new call, and charge it to the budget unless it is a duplicate.

    `within` is the idempotency key of a running write, which this call is known to carry out.
    """
    if ex.stop is not None:
        raise ex.stop

    def context() -> Context:
        return ex.context(frame.author, name)

    valid = facts.validate(name, held, raw)
    request = request_for(name, held, raw, valid, id)
    if by_code:
        request["by_code"] = True
    if within is not None:
        request["within"] = within
    if isinstance(valid, Refusal):
        return _refuse(ex, frame, _enter(ex, key, frame, request), valid)
    record, (tool, args, kept) = ex.record, valid
    if tool.writes:
        ex.check_store_for(tool)
    write_key = repeats.write_key(tool, context, args)
    if isinstance(write_key, Refusal):
        return _refuse(ex, frame, _enter(ex, key, frame, request), write_key)
    marks = repeats.marks_for(record, tool, kept)
    if marks.subjects:
        request["subjects"] = list(marks.subjects)
    equal = repeats.earlier_write(record, tool, write_key, context)
    if repeats.answering_write(record, tool, request, equal, is_new=True) is None:
        try:
            ex.budget.check_tool_call()
        except Halted as stop:
            raise ex.halt(stop) from None
        request["charged"] = True
        if tool.writes:
            prompts.note(request, ex.prompts, frame.author.path[-1], record.prompts)
    slot = _enter(ex, key, frame, request)
    if (instruments := ex.services.instruments) is not None:
        tool = instruments.tool(tool, key, context(), args)
    return Call(record, slot, tool, args, context, write_key, marks, ex, frame, raw)


def take_up(
    ex: Execution, slot: CallSlot, frame: Frame, held: Mapping[str, Tool], raw: Raw | None
) -> Call | ToolResult:
    """A recorded call's result, or else the call with the arguments that the journal holds."""
    if slot.result is not None:
        return slot.result
    if (tool := held.get(slot.name)) is None:
        ex.mismatch(slot.key, f"a call of {slot.name}", "no such tool")
    if ex.stop is not None:
        raise ex.stop

    def context() -> Context:
        return ex.context(frame.author, slot.name)

    try:
        args = arguments.restore(tool, slot.args, raw)
    except BadValue as error:
        ex.mismatch(slot.key, f"a call of {slot.name}", f"a tool that cannot take it: {error}")
    # Once a write may have happened, no error can close it.
    may_have_happened = slot.key in ex.record.unsettled or slot.write is not None
    write_key = None if may_have_happened else repeats.write_key(tool, context, args)
    if isinstance(write_key, Refusal):
        return _refuse(ex, frame, slot, write_key)
    if (instruments := ex.services.instruments) is not None:
        proposed = arguments.restore(tool, slot.proposed, raw)
        tool = instruments.tool(tool, slot.key, context(), proposed)
    marks = repeats.marks_for(ex.record, tool, slot.args)
    return Call(ex.record, slot, tool, args, context, write_key, marks, ex, frame, raw)


def check_same_call(ex: Execution, slot: CallSlot, held: Mapping[str, Tool], raw: Raw) -> None:
    """The same text or values are the same call, whatever validation would make of them today."""
    given = slot.request["given"]
    if given and given == digest_of(raw):
        return
    valid = facts.validate(slot.name, held, raw)
    was, now = slot.request["args"], _stored(valid, raw)
    if same(was, now) or (isinstance(valid, Valid) and facts.is_equal(valid, slot.proposed, raw)):
        return
    ex.mismatch(slot.key, f"{slot.name} with {to_text(was)}", f"{slot.name} with {to_text(now)}")


def request_for(
    name: str, held: Mapping[str, Tool], raw: Raw, valid: Valid | Refusal, id: str
) -> ToolRequest:
    request: ToolRequest = {
        "call_id": id,
        "tool": name,
        "args": _stored(valid, raw),
        "writes": name in held and held[name].writes,
        "charged": False,
        "given": digest_of(raw),
    }
    if isinstance(valid, Valid) and valid.kept.form is not None:
        request["form"] = valid.kept.form
    return request


def _enter(ex: Execution, key: str, frame: Frame, request: ToolRequest) -> CallSlot:
    ex.journal.add(kinds.TOOL_REQUEST, key, frame.author, request)
    return ex.record.calls[-1]


def _refuse(ex: Execution, frame: Frame, slot: CallSlot, refusal: Refusal) -> ToolResult:
    ex.journal.add(kinds.TOOL_RESULT, slot.key, frame.author, result := refused(slot, refusal))
    return result


def _stored(valid: Valid | Refusal, raw: Raw) -> Json:
    if isinstance(valid, Valid):
        return valid.kept.data
    return raw[:2000] if isinstance(raw, str) else None
