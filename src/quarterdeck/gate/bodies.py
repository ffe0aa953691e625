"""Running a tool's body once the gate has let it through, and settling a write in doubt."""

from __future__ import annotations

import asyncio
import contextlib
import inspect
from typing import Any

from quarterdeck.core.errors import BadValue, NotDone, QuarterdeckError, describe_failure
from quarterdeck.core.secrets import HIDDEN
from quarterdeck.gate import stages, turns
from quarterdeck.gate.call import UNUSED, Call
from quarterdeck.journal import kinds, views
from quarterdeck.journal.payloads import Outcome, ToolResult
from quarterdeck.kernel.signals import Aborted, Paused
from quarterdeck.kernel.threads import Returned, timed
from quarterdeck.tools.tool import outcome_of, own_copy
from quarterdeck.values.codec import dumps, loads
from quarterdeck.values.kept import Kept, keep_result

_IDEMPOTENT_TRIES = 3


async def run_read(call: Call) -> ToolResult:
    ex, tool = call.ex, call.tool
    await ex.ready()
    context = call.context_for(tool.body)
    value, error, late = await ex.services.threads.call(tool.body, context, call.args, tool.timeout)
    if error is None:
        return _returned(call, value)
    if late:
        return call.slot.finished("timeout", error=f"no result in {tool.timeout:g} s")
    return call.slot.finished("error", error=describe_failure(error))


async def settle_earlier_try(call: Call) -> ToolResult | None:
    """The write's result, or None if it must go through the gate, for the first time or again."""
    ex, slot = call.ex, call.slot
    if slot.intent is None:
        return None
    if found := slot.found_done():
        return call.finish(found)
    if slot.idempotency_key in ex.services.writing:
        if slot.resolution is not None:  # they cannot know yet, so it is in doubt again
            call.add(kinds.INTENT, slot.intent)
        ex.leftovers.doubts[slot.key] = "its first try is still running"
        raise Paused
    if slot.resolution is not None:
        return None
    # A tool that has become idempotent since may not have passed its key on the first try.
    if not (slot.intent["idempotent"] and call.tool.idempotent):
        raise Paused
    # The policy is not asked again, since it could deny a write that has already happened.
    await ex.ready()
    async with ex.write_lock, turns.taken(call):
        return await run_write(call, untried=False)


async def run_write(call: Call, untried: bool) -> ToolResult:
    """Execute a write whose intent is stored, and store its result. If that is unknown, pause."""
    ex = call.ex
    with ex.writing():
        result = await _try_write(call, untried)
        if ex.is_over:  # the body ignored a cancel, and the run has ended without it
            await _record_late(call, result)
            raise Paused
        result = call.finish(result)
        try:
            await ex.journal.commit()
        except Aborted:
            await _record_late(call, result)
            raise
    return result


async def _try_write(call: Call, untried: bool) -> ToolResult:
    ex, tool, slot = call.ex, call.tool, call.slot
    for attempt in range(_IDEMPOTENT_TRIES if tool.idempotent else 1):
        if attempt:
            await asyncio.sleep(0.05 * 4**attempt)
            await ex.ready()
        # An idempotent write keeps its intent and its reservations, but it waits for a freeze.
        if not untried and (freeze := await ex.journal.retry(slot.key, tool.name)):
            stages.wait_for_unfreeze(call, freeze)
        ex.leftovers.doubts[slot.key] = "it was cut short"
        async with contextlib.nullcontext() if tool.body.is_async else ex.services.threads.turn():
            value, error, late = await timed(tool.timeout, write_body, call, slot.idempotency_key)
        if error is None:
            return _returned(call, value)
        failure = describe_failure(error)
        why = f"it gave no result in {tool.timeout:g} s" if late else f"it raised {failure}"
        if isinstance(error, NotDone):
            why = failure
            if untried:  # after a try of unknown outcome, this speaks only for the latest one
                return slot.finished("not_done", error=why)
        ex.leftovers.doubts[slot.key] = why
        untried = False
        if slot.idempotency_key in ex.services.writing:
            break
    raise Paused


async def write_body(call: Call, idempotency_key: str) -> Any:
    services, slot, body = call.ex.services, call.slot, call.tool.body
    context = UNUSED
    if body.takes_context:
        approvers = tuple(slot.intent["approvers"]) if slot.intent else ()
        context = views.context(
            call.ex.record, services.deps, slot.agent, slot.name, idempotency_key, approvers
        )
    args = own_copy(call.args) if call.tool.idempotent else call.args  # each try gets the same
    if body.is_async:
        return await outcome_of(call.tool, body(context, args))

    def on_late_return(thread: asyncio.Future[Returned]) -> None:
        value, error = thread.result()
        if error is not None:
            outcome: Outcome = "not_done" if isinstance(error, NotDone) else "error"
            failed = slot.finished(outcome, error=describe_failure(error))
            services.spawn(_record_late(call, failed))
        elif not inspect.isawaitable(value):  # or else its work has not been done
            services.spawn(_record_late(call, _returned(call, value)))

    services.writing.add(idempotency_key)
    thread = services.threads.start(
        body, context, args, then=lambda: services.writing.discard(idempotency_key)
    )
    try:
        value = (await asyncio.shield(thread)).unwrap()
    except asyncio.CancelledError:
        thread.add_done_callback(on_late_return)
        raise
    return await outcome_of(call.tool, value)


async def _record_late(call: Call, result: ToolResult) -> None:
    """Evidence for whoever resolves the write. It needs no lease, and does not advance the run."""
    entry = call.frame.author.entry(kinds.LATE_RESULT, call.slot.key, result)
    with contextlib.suppress(QuarterdeckError):
        await call.ex.journal.store.annotate(call.ex.record.run_id, entry)


def _returned(call: Call, value: object) -> ToolResult:
    tool = call.tool
    try:
        kept = keep_result(value, tool.returns)
    except BadValue as error:
        ran = f"'{tool.name}' ran{' and its write happened' if tool.writes else ''}"
        return call.slot.finished("unreadable", error=f"{ran}, but its {error}")
    for key in call.ex.provider_keys():  # as in the text of an error that the tool caught
        if key in (text := dumps(list(kept))):
            kept = Kept(*loads(text.replace(key, HIDDEN)))
    return call.slot.finished("ok", kept)
