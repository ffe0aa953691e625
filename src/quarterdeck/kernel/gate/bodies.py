"""Running a tool's body once the gate has let it through, and settling a write left in doubt."""

from __future__ import annotations

import asyncio
import contextlib
import inspect
import uuid
from dataclasses import dataclass, replace
from typing import Any, NoReturn

from quarterdeck.core.codec import Json, decode, dumps, encode, fingerprint, loads, to_text
from quarterdeck.core.context import Arguments
from quarterdeck.core.errors import BadValue, NotDone, QuarterdeckError, describe
from quarterdeck.core.secrets import HIDDEN
from quarterdeck.core.tools import Tool, own_copy
from quarterdeck.journal.record import Slot
from quarterdeck.kernel.execution import Execution
from quarterdeck.kernel.signals import Aborted, Paused
from quarterdeck.kernel.threads import Returned
from quarterdeck.kernel.timeouts import Timeout
from quarterdeck.kernel.writer import Author

_IDEMPOTENT_TRIES = 3


@dataclass(slots=True)
class Finished:
    """How a call came out: the data of its `tool_result` event."""

    outcome: str
    result: Json = None
    error: str | None = None
    note: str | None = None

    def data(self, slot: Slot) -> Json:
        data = {"call_id": slot.request["call_id"], "tool": slot.name, "outcome": self.outcome}
        if self.error is None:
            data["result"] = self.result
        else:
            data["error"] = self.error
        if self.note is not None:
            data["note"] = self.note
        return data


@dataclass(slots=True)
class Call:
    ex: Execution
    key: str
    author: Author
    slot: Slot
    tool: Tool
    args: Arguments
    stored: Json
    write_key: str | None
    approved_by: str | None = None

    def finish(self, finished: Finished) -> Json:
        ran, asked = self.stored, self.slot.request["args"]
        if ran is not asked and fingerprint(ran) != fingerprint(asked):
            edit = f"A person changed the arguments to {to_text(ran)}."
            finished.note = f"{edit} {finished.note or ''}".strip()
        return self.finish_slot(self.ex, self.key, self.author, finished)

    @staticmethod
    def finish_slot(ex: Execution, key: str, author: Author, finished: Finished) -> Json:
        data = finished.data(ex.record.slots[key])
        ex.journal.add("tool_result", key, author, data)
        return data


async def run_read(call: Call) -> Finished:
    ex, tool = call.ex, call.tool
    await ex.ready()
    clock = Timeout(ex.timeouts, tool.timeout)
    try:
        with clock:
            context = ex.context(call.author)
            value = await ex.invoke(tool.body, tool.body.is_async, context, call.args)
    except Exception as error:
        if clock.expired:
            return Finished("timeout", error=f"no result in {tool.timeout:g} s")
        return Finished("error", error=describe(error))
    return _returned(call, value)


async def run_write(call: Call) -> None:
    """Journal the intent durably, execute, and journal the result. Holds the write lock."""
    ex, earlier = call.ex, call.slot.intent
    await ex.ready()
    intent = {
        "tool": call.tool.name,
        "args": call.stored,
        "idempotency_key": earlier["idempotency_key"] if earlier else str(uuid.uuid4()),
        "write_key": call.write_key,
        "approved_by": call.approved_by,
    }
    ex.journal.add("intent", call.key, call.author, intent)
    try:
        await ex.journal.commit(durable=True)
        await ex.ready()
    except BaseException:
        ex.journal.add("intent_withdrawn", call.key, call.author, {"tool": call.tool.name})
        raise
    await _execute(call, untried=True)


async def settle_earlier_try(call: Call) -> bool:
    """Deal with a write whose intent is on record. False if it must go through the gate again."""
    ex, slot, tool = call.ex, call.slot, call.tool
    resolution, late = slot.resolution, slot.late
    if resolution is not None and resolution["action"] == "happened":
        finished = Finished("ok", resolution["result"], note="A person confirmed that it happened.")
    elif slot.intent["idempotency_key"] in ex.services.writing:
        if resolution is not None:  # they cannot know yet, so it is in doubt again
            ex.journal.add("intent", call.key, call.author, slot.intent)
        _in_doubt(call, "its first try is still running")
    elif resolution is None and tool.idempotent:
        # The intent is the point of no return. Asking the policy again could deny a write
        # that has already happened.
        call.stored = slot.intent["args"]
        if fingerprint(call.stored) != fingerprint(slot.request["args"]):
            call.args = tool.validate(decode(call.stored))
        await ex.ready()
        async with ex.write_lock:
            await _execute(call, untried=False)
        return True
    elif resolution is None:
        raise Paused
    elif late is not None and late["outcome"] == "ok":
        finished = Finished("ok", late["result"], note="It turned out to have happened.")
    elif resolution["retry"]:
        return False
    else:
        finished = Finished("rejected", error="a person found that it did not happen")
    call.stored = slot.intent["args"]
    call.finish(finished)
    return True


async def _execute(call: Call, untried: bool) -> None:
    ex, tool = call.ex, call.tool
    idempotency_key = call.slot.intent["idempotency_key"]
    for attempt in range(_IDEMPOTENT_TRIES if tool.idempotent else 1):
        if attempt:
            await asyncio.sleep(0.05 * 4**attempt)
            await ex.ready()
        ex.doubts[call.key] = "it was cut short"
        clock = Timeout(ex.timeouts, tool.timeout)
        try:
            with clock:
                finished = _returned(call, await _write_body(call, idempotency_key))
            break
        except NotDone as error:
            why = describe(error)
            # After a try of unknown outcome, this speaks only for the latest one.
            if untried:
                finished = Finished("not_done", error=why)
                break
        except Exception as error:
            timed_out = f"it gave no result in {tool.timeout:g} s"
            why = timed_out if clock.expired else f"it raised {describe(error)}"
        untried = False
        if idempotency_key in ex.services.writing:
            _in_doubt(call, why)
    else:
        _in_doubt(call, why)
    if ex.over.is_set():  # the body ignored a cancel, and the run has ended without it
        await _record_late(call, finished)
        raise Paused
    call.finish(finished)
    try:
        await ex.journal.commit()
    except Aborted:
        await _record_late(call, finished)
        raise


async def _write_body(call: Call, idempotency_key: str) -> Any:
    services, body = call.ex.services, call.tool.body
    context = call.ex.context(call.author, idempotency_key)
    if approved_by := call.slot.intent["approved_by"]:
        context = replace(context, approved_by=approved_by)
    args = own_copy(call.args) if call.tool.idempotent else call.args  # each try gets the same
    if body.is_async:
        return await body(context, args)

    def on_late_return(thread: asyncio.Future[Returned]) -> None:
        value, error = thread.result()
        outcome = "not_done" if isinstance(error, NotDone) else "error"
        finished = Finished(outcome, error=describe(error)) if error else _returned(call, value)
        services.spawn(_record_late(call, finished))

    async with services.thread_turns:
        services.writing.add(idempotency_key)
        thread = services.threads.start(
            body, context, args, then=lambda: services.writing.discard(idempotency_key)
        )
        try:
            value = (await asyncio.shield(thread)).unwrap()
        except asyncio.CancelledError:
            thread.add_done_callback(on_late_return)
            raise
    return await value if inspect.isawaitable(value) else value


async def _record_late(call: Call, finished: Finished) -> None:
    """Evidence for whoever resolves the write. It needs no lease, and does not advance the run."""
    entry = call.author.entry("late_result", call.key, finished.data(call.slot))
    with contextlib.suppress(QuarterdeckError):
        await call.ex.journal.store.annotate(call.ex.record.run_id, entry)


def _in_doubt(call: Call, why: str) -> NoReturn:
    call.ex.doubts[call.key] = why
    raise Paused


def _returned(call: Call, value: object) -> Finished:
    try:
        result = encode(value, "result")
        for key in call.ex.provider_keys:  # as in the text of an error that the tool caught
            if key in (text := dumps(result)):
                result = loads(text.replace(key, HIDDEN))
        return Finished("ok", result)
    except BadValue as error:
        tool = call.tool
        ran = f"'{tool.name}' ran{' and its write happened' if tool.writes else ''}"
        return Finished("unreadable", error=f"{ran}, but its {error}")
