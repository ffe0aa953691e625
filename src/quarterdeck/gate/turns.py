"""Writes to the same thing take turns, from the last policy check to the result.

So each policy sees the world as the write before it left it, in whichever run or process. The
intent's transaction checks that the turn is still the call's own, and so that no write to its
subject has begun since the call looked for one.
"""

from __future__ import annotations

import asyncio
import contextlib
import random
from collections.abc import AsyncIterator

from quarterdeck.core.errors import QuarterdeckError
from quarterdeck.core.store import WriteQuery
from quarterdeck.gate.call import Call
from quarterdeck.gate.stages import from_store
from quarterdeck.kernel.leases import has_died
from quarterdeck.values.codec import fingerprint, loads

_SECONDS_TO_CHECK = 30.0  # a turn lasts this, and the tool's timeout
_FIRST_WAIT = 0.002
_LONGEST_WAIT = 0.1


@contextlib.asynccontextmanager
async def taken(call: Call) -> AsyncIterator[None]:
    journal = call.ex.journal
    call.turns = await _marks_to_take(call)
    try:
        if (holder := await _try_to_take(call, None)) is not None:
            with call.ex.off_the_clock():
                await _wait_for_turn(call, holder)
        yield
    finally:
        with contextlib.suppress(QuarterdeckError):  # then it ends with the lease
            await journal.store.end_turn(journal.lease, call.turns)


async def _marks_to_take(call: Call) -> tuple[str, ...]:
    """A call that carries out a running write is in that write's turn, so it must not wait for it.

    It takes the marks that the other lacks, and one more, so that two calls never share a turn.
    """
    if call.within is None:
        return call.marks.turns
    running = WriteQuery(keys=[call.within], outcome="running")
    rows = await from_store(call, call.ex.journal.store.writes(running))
    lent = {mark for row in rows for mark in loads(row.turns)}
    own = (mark for mark in call.marks.turns if mark not in lent)
    return *own, fingerprint(["within", call.within])


async def _wait_for_turn(call: Call, holder: str | None) -> None:
    wait = _FIRST_WAIT
    while holder is not None:
        dead = holder if has_died(holder) else None
        if dead is None:
            await asyncio.sleep(wait * random.uniform(0.5, 1))
            wait = min(2 * wait, _LONGEST_WAIT)
        await call.ex.ready()
        holder = await _try_to_take(call, dead)


async def _try_to_take(call: Call, dead: str | None) -> str | None:
    """None if the call now has its turn, or else who has it."""
    journal, seconds = call.ex.journal, _SECONDS_TO_CHECK + call.tool.timeout
    return await from_store(call, journal.store.take_turn(journal.lease, call.turns, seconds, dead))
