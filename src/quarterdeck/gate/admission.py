"""The way into the gate. A new call is validated and charged; a recorded one is taken up again."""

from __future__ import annotations

import contextlib
import hashlib
from collections.abc import Mapping
from dataclasses import replace

from quarterdeck.core.errors import BadValue, describe
from quarterdeck.gate import judging
from quarterdeck.gate.call import UNUSED, Call, Closed, same
from quarterdeck.gate.judging import Refusal, Valid
from quarterdeck.journal import kinds
from quarterdeck.journal.payloads import ToolRequest, ToolResult
from quarterdeck.journal.slots import CallSlot
from quarterdeck.kernel.execution import Execution, Frame
from quarterdeck.kernel.signals import Halted
from quarterdeck.tools import arguments
from quarterdeck.tools.context import Arguments
from quarterdeck.tools.tool import Tool
from quarterdeck.values.codec import Json, encode, fingerprint, to_text

Raw = str | Arguments
"""Arguments as they were given: a model's text, or code's values."""


def admit(
    ex: Execution, key: str, frame: Frame, name: str, held: Mapping[str, Tool], raw: Raw, id: str
) -> Call | ToolResult:
    """Validate a new call, see whether it is a repeat, and charge it to the budget."""
    if ex.stop is not None:
        raise ex.stop
    valid, writes = judging.validate(name, held, raw), name in held and held[name].writes
    request: ToolRequest = {
        "call_id": id,
        "tool": name,
        "args": _stored(valid, raw),
        "writes": writes,
        "charged": False,
        "given": digest(raw),
    }
    if isinstance(valid, Refusal):
        return _refuse(ex, frame, _enter(ex, key, frame, request), valid)
    tool, args, kept = valid
    if kept.form is not None:
        request["form"] = kept.form
    keys = write_keys(ex, frame, tool, args) if writes else ()
    if isinstance(keys, Refusal):
        return _refuse(ex, frame, _enter(ex, key, frame, request), keys)
    if not keys or ex.record.turn.done.keys().isdisjoint(keys):
        try:
            ex.budget.check_tool_call()
        except Halted as stop:
            raise ex.halt(stop) from None
        request["charged"] = True
    slot = _enter(ex, key, frame, request)
    if (instruments := ex.services.instruments) is not None:
        tool = instruments.tool(tool, key, ex.context(frame.author, name), args)
    return Call(ex, frame, slot, tool, args, raw, keys)


def take_up(
    ex: Execution, slot: CallSlot, frame: Frame, held: Mapping[str, Tool], raw: Raw
) -> Call | ToolResult:
    """A recorded call's result, or else the call with the arguments that the journal holds."""
    if slot.result is not None:
        return slot.result
    if (tool := held.get(slot.name)) is None:
        ex.mismatch(slot.key, f"a call of {slot.name}", "no such tool")
    if ex.stop is not None:
        raise ex.stop
    try:
        args = arguments.restore(tool, slot.args, raw)
    except BadValue as error:
        ex.mismatch(slot.key, f"a call of {slot.name}", f"a tool that cannot take it: {error}")
    # Once a write may have happened, no error can close it.
    keys = () if slot.key in ex.record.unsettled else write_keys(ex, frame, tool, args)
    if isinstance(keys, Refusal):
        return _refuse(ex, frame, slot, keys)
    if (instruments := ex.services.instruments) is not None:
        proposed = arguments.restore(tool, slot.proposed, raw)
        tool = instruments.tool(tool, slot.key, ex.context(frame.author, slot.name), proposed)
    return Call(ex, frame, slot, tool, args, raw, keys)


def write_keys(
    ex: Execution, frame: Frame, tool: Tool, args: Arguments
) -> tuple[str, ...] | Refusal:
    try:
        context = UNUSED if tool.key is None else ex.context(frame.author, tool.name)
        return judging.write_keys(tool, context, args, ex.record.has_old_write_keys)
    except Exception as error:
        return Refusal("error", f"its key function failed: {describe(error)}")


def refuse_if_already_done(call: Call) -> None:
    done = call.ex.record.turn.done
    for key in call.write_keys:
        if key in done:
            note = "This was already done for this request, so it was not run again. The result:"
            raise Closed(call.slot.finished("duplicate", done[key], note=note))


def _enter(ex: Execution, key: str, frame: Frame, request: ToolRequest) -> CallSlot:
    ex.journal.add(kinds.TOOL_REQUEST, key, frame.author, request)
    return ex.record.calls[-1]


def _refuse(ex: Execution, frame: Frame, slot: CallSlot, refusal: Refusal) -> ToolResult:
    result = slot.finished(refusal.outcome, error=refusal.error)
    if refusal.outcome == "error":
        result["failed"] = True
    ex.journal.add(kinds.TOOL_RESULT, slot.key, frame.author, result)
    return result


def check_same_call(ex: Execution, slot: CallSlot, held: Mapping[str, Tool], raw: Raw) -> None:
    """The same text or values are the same call, whatever validation would make of them today."""
    given = slot.request.get("given")
    if isinstance(raw, str) if given is None else given and given == digest(raw):
        return  # release 1 kept no digest, but a model's text comes from the journal itself
    valid = judging.validate(slot.name, held, raw)
    was, now = slot.request["args"], _stored(valid, raw)
    if same(was, now):
        return
    if isinstance(valid, Valid) and isinstance(was, dict):
        tool = replace(valid.tool, key=None)  # all the arguments, bar their defaults
        with contextlib.suppress(BadValue):
            before = arguments.restore(tool, slot.proposed, raw)
            if same(arguments.identity(tool, before), arguments.identity(tool, valid.args)):
                return
    ex.mismatch(slot.key, f"{slot.name} with {to_text(was)}", f"{slot.name} with {to_text(now)}")


def _stored(valid: Valid | Refusal, raw: Raw) -> Json:
    if isinstance(valid, Valid):
        return valid.kept.data
    return raw[:2000] if isinstance(raw, str) else None


def digest(raw: Raw) -> str:
    if isinstance(raw, str):
        return hashlib.blake2s(raw.encode(errors="surrogatepass")).hexdigest()[:16]
    try:
        return fingerprint(encode(raw))[:16]
    except BadValue:
        return ""
