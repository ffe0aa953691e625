"""Quarterdeck's own past runs, as conversations."""

from __future__ import annotations

import math
from collections.abc import Generator, Iterator, Sequence
from typing import get_args

from quarterdeck.core.chat_logs import Called, Rejected, Replied, Said, Step
from quarterdeck.core.errors import CorruptJournal, NotFound
from quarterdeck.core.events import Event
from quarterdeck.core.results import Status
from quarterdeck.files import BadFile
from quarterdeck.gate.rules import Circumstance
from quarterdeck.journal import evidence, kinds
from quarterdeck.journal.positions import BEFORE_THE_RUN, numbers, turn_of
from quarterdeck.journal.record import Record
from quarterdeck.journal.slots import CallSlot, result_of
from quarterdeck.kernel.blocking import BlockingLoop
from quarterdeck.runtime import Runtime
from quarterdeck.stores import open_store
from quarterdeck.testing.backtests.logs import Conversation
from quarterdeck.values.codec import decode, to_text

_PAGE = 200


def read_store(url: str, team: str) -> Generator[Conversation | BadFile]:
    """The runs of the team with this name, or all runs if it is empty, oldest first."""
    runtime, wait = Runtime(open_store(url).reader()), BlockingLoop().run
    ids: list[str] = []
    try:
        last = None
        while page := wait(runtime.runs(team=team or None, after=last, limit=_PAGE)):
            ids += (info.run_id for info in page)
            last = ids[-1]
        for run_id in reversed(ids):
            try:
                yield _conversation(run_id, wait(runtime.events(run_id)))
            except (CorruptJournal, NotFound) as error:
                yield BadFile(str(error))
    finally:
        wait(runtime.aclose())


def _conversation(run_id: str, events: Sequence[Event]) -> Conversation:
    record = Record.load(run_id, events)
    row = {"id": run_id, "team": record.team, "caller": decode(record.caller)}
    placed = sorted(_steps(record, events), key=lambda each: each[0])
    return Conversation(run_id, row, steps=[step for _, step in placed])


def _steps(record: Record, events: Sequence[Event]) -> Iterator[tuple[tuple[float, ...], Step]]:
    """Each step with its place in the order of the team's code."""
    heard = -1
    for utterance in record.utterances:
        for text in evidence.said(record, [utterance]) or [""]:
            yield (
                numbers(utterance.key),
                Said(text, turn_of(utterance.key) > heard, utterance.key == BEFORE_THE_RUN),
            )
            heard = turn_of(utterance.key)
    written = {
        call["id"]: call["arguments"]
        for _, reply in kinds.MODEL_REPLY.among(events)
        for call in reply.get("calls", ())
    }
    times = {event.key: event.time for event, _ in kinds.TOOL_REQUEST.among(events)}
    decided = {data["item"]: event.time for event, data in kinds.DECISION.among(events)}
    ended = {e.key: e.time for e, data in kinds.SETTLED.among(events) if "outcome" in data}
    for call in record.calls:
        if call.write or record.slot(call.key) is call:
            called = _called(call, written.get(call.request["call_id"]))
            called.time = times[call.key]
            if call.write is not None:
                called.has_failed_since = not call.stands
                if call.stands and not call.write.is_final:
                    called.open_until = math.inf
                elif called.has_failed_since or "accepted" in (call.result or ()):
                    called.open_until = ended.get(call.key, 0.0)
            if call.approvals and call.approvals[-1].is_rejected:
                item = call.approvals[-1].pending
                called.rejection = Rejected(decided[item.id], item.role, item.approvals)
            yield numbers(call.key), called
    for turn in record.turns:
        if turn.status is Status.COMPLETED:
            yield (turn.number, float("inf")), Replied(to_text(turn.output.data))


def _called(call: CallSlot, written: str | None) -> Called:
    """A model's own text meets today's validation. What code gave is known only as validated."""
    called = Called(call.name, written or call.request["args"] or {}, agent=call.agent)
    called.is_waiting = call.is_waiting
    called.by_code = "by_code" in call.request
    outcome = call.result["outcome"] if call.result else None
    if written is None and outcome not in ("invalid", "unknown_tool"):
        called.kept = call.proposed
    if call.confirmation is not None and call.confirmation.pending.cause in get_args(Circumstance):
        called.circumstances = (call.confirmation.pending.cause,)
    if call.write:
        called.outcome, called.write, called.result = "ok", call.write, call.write.result
    elif call.settled and "may_have" not in call.settled:
        called.outcome, called.result = "failed", call.settled.get("reason")
    elif call.result and outcome == "ok":
        called.outcome, called.result = "ok", decode(result_of(call.result).data)
    elif call.result and outcome != "in_doubt":
        called.outcome, called.result = "failed", call.result.get("error", outcome)
    return called
