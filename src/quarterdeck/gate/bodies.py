"""Running a tool's body once the gate has let it through, and settling a write in doubt."""

from __future__ import annotations

import asyncio
import contextlib
import inspect
import time
from typing import Any

from quarterdeck.core.errors import BadValue, NotDone, QuarterdeckError, describe_failure
from quarterdeck.core.secrets import HIDDEN
from quarterdeck.core.store import Change, WriteOutcome
from quarterdeck.gate import stages, turns
from quarterdeck.gate.call import UNUSED, Call
from quarterdeck.journal import kinds, words
from quarterdeck.journal.payloads import Outcome, ToolResult
from quarterdeck.journal.slots import accepted, result_of
from quarterdeck.kernel import reconciling, settling
from quarterdeck.kernel.reconciling import Found
from quarterdeck.kernel.signals import Aborted, Paused
from quarterdeck.kernel.threads import Returned, timed
from quarterdeck.tools.tool import Accepted, outcome_of, own_copy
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
    if found := slot.found_out():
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
        return call.finish(await _find_out(call))
    # The policy is not asked again, since it could deny a write that has already happened.
    await ex.ready()
    async with ex.write_lock, turns.taken(call):
        return await run_write(call, untried=False)


async def run_write(call: Call, untried: bool) -> ToolResult:
    """Execute a write whose intent is stored, and store its result. If that is unknown, pause."""
    ex = call.ex
    with ex.writing():
        result = await _try_write(call, untried)
        if result is not None:
            if ex.is_over:  # the body ignored a cancel, and the run has ended without it
                await _record_late(call, result)
                raise Paused
            try:
                finished = call.finish(result)
                await ex.journal.commit()
            except Aborted:
                await _record_late(call, result)
                raise
            return finished
    return call.finish(await _find_out(call))


async def _find_out(call: Call) -> ToolResult:
    """How a write in doubt ended, by the word of its provider. Without that, a person must say."""
    ex, slot = call.ex, call.slot
    if slot.idempotency_key in ex.services.writing or ex.is_over:
        raise Paused
    row = await stages.from_store(call, settling.row_of(ex.journal.store, slot.idempotency_key))
    if (word := words.standing(row)) is not None:
        result = Kept(loads(row.result or "null"))
        return _as_result(call, Found(word.outcome, result, word.reason))
    if call.tool.reconcile is None or slot.doubt is not None:  # after that, sweeps ask
        raise Paused
    await ex.ready()
    context = reconciling.context_of(ex.record, ex.services, slot)
    with ex.off_the_clock():
        found = await reconciling.ask(ex.services, call.tool, context, call.args)
    if found is None:
        raise Paused
    return {**_as_result(call, found), "reconciled": True}


def _as_result(call: Call, found: Found) -> ToolResult:
    if found.outcome == "not_done":
        return call.slot.finished("not_done", error=found.reason or "the provider did not do it")
    result = call.slot.finished("ok", found.result)
    return accepted(result) if found.outcome == "accepted" else result


async def _try_write(call: Call, untried: bool) -> ToolResult | None:
    """None if its outcome is unknown."""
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
            value, error, late = await timed(tool.timeout, _write_body, call)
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
    return None


async def _write_body(call: Call) -> Any:
    services, slot, body = call.ex.services, call.slot, call.tool.body
    context = (
        reconciling.context_of(call.ex.record, services, slot) if body.takes_context else UNUSED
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

    services.writing.add(slot.idempotency_key)
    thread = services.threads.start(
        body, context, args, then=lambda: services.writing.discard(slot.idempotency_key)
    )
    try:
        value = (await asyncio.shield(thread)).unwrap()
    except asyncio.CancelledError:
        thread.add_done_callback(on_late_return)
        raise
    return await outcome_of(call.tool, value)


async def _record_late(call: Call, result: ToolResult) -> None:
    """What a tool said once nobody waited for it. A mere error is evidence for whoever resolves."""
    store, slot = call.ex.journal.store, call.slot
    with contextlib.suppress(QuarterdeckError):
        if result["outcome"] == "error":
            entry = call.frame.author.entry(kinds.LATE_RESULT, slot.key, result)
            await store.annotate(call.ex.record.run_id, entry)
            return
        has_failed = result["outcome"] == "not_done"
        outcome: WriteOutcome = "accepted" if "accepted" in result else "ok"
        now = time.time()
        word = Change(
            outcome="not_done" if has_failed else outcome,
            source="tool",
            by=slot.name,
            reason=settling.reason_text(result.get("error")),
            time=now,
            at=now,
        )
        value = None if has_failed else result_of(result)
        await settling.tell(store, slot.idempotency_key, word, value)


def _returned(call: Call, value: object) -> ToolResult:
    tool = call.tool
    if isinstance(value, Accepted) and tool.writes:
        result = _returned(call, value.result)
        return accepted(result) if "result" in result else {**result, "accepted": True}
    try:
        kept = keep_result(value, tool.returns)
    except BadValue as error:
        ran = f"'{tool.name}' ran{' and its write happened' if tool.writes else ''}"
        return call.slot.finished("unreadable", error=f"{ran}, but its {error}")
    for key in call.ex.provider_keys():  # as in the text of an error that the tool caught
        if key in (text := dumps(list(kept))):
            kept = Kept(*loads(text.replace(key, HIDDEN)))
    return call.slot.finished("ok", kept)
