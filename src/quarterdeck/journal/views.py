"""Readings of a folded journal: a run's result, its spend, and the context as of a position."""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from copy import deepcopy
from dataclasses import replace
from typing import Any, TypeVar

from pydantic import TypeAdapter

from quarterdeck.core.errors import BadValue
from quarterdeck.core.results import Pending, Result, Status, Usage
from quarterdeck.core.text import in_words
from quarterdeck.journal import evidence
from quarterdeck.journal.positions import numbers, turn_of
from quarterdeck.journal.record import Record, Utterance
from quarterdeck.journal.row import behind_latest
from quarterdeck.journal.slots import CallSlot
from quarterdeck.journal.spend import Spend
from quarterdeck.tools.context import Context, Read, Write, later
from quarterdeck.tools.tool import own_copy
from quarterdeck.values.codec import decode
from quarterdeck.values.kept import Kept, restore

K = TypeVar("K", bound=CallSlot | Utterance)


def result(
    record: Record, adapter: TypeAdapter[Any] | None = None, status: Status | None = None
) -> Result:
    """What came of the latest run, follow-up or resume. `adapter` is for the team's return type."""
    turn = record.turn
    status = status or record.status
    answered = (each for each in record.worked_on if each.status is Status.COMPLETED)
    answers = tuple(_restored(each.output, adapter) for each in answered)
    if len(answers) > 1 and all(isinstance(answer, str) for answer in answers):
        output = "\n\n".join(answers)
    else:
        output = answers[-1] if answers else _restored(turn.output, None)
    pending = tuple(record.pending(time.time())) if record.open_items else ()
    return Result(
        run_id=record.run_id,
        status=status,
        reason=turn.reason,
        output=output,
        pending=pending,
        usage=turn.spend.usage(turn.seconds),
        writes=tuple(map(_write_of, _recent_writes(record))),
        problems=tuple(p for each in record.worked_on for p in each.problems.values()),
        owner=record.owner,
        writers=record.writers,
        notice=notice(pending, behind_latest(record)) if status is Status.PAUSED else "",
        answers=answers,
    )


def _restored(output: Kept, adapter: TypeAdapter[Any] | None) -> Any:
    try:
        return restore(output.data, adapter, output.form)
    except BadValue:  # its class is gone, and a finished run can still be read
        return decode(output.data)


def _recent_writes(record: Record) -> list[CallSlot]:
    """Those of the messages that were worked on, and of earlier ones that were made meanwhile."""
    found = {
        call.write_number
        for turn in record.worked_on
        for call in record.writes[turn.before.writes :]
        if call.stands and turn_of(call.key) <= turn.number
    }
    return [record.writes[number] for number in sorted(found)]


def notice(pending: Sequence[Pending], held: Sequence[CallSlot] = ()) -> str:
    """What a paused run waits for, fit to show a customer: it gives no policy's reason."""
    sentences = [notice_of(item) for item in pending]
    sentences += [
        f"Your earlier “{in_words(call.name)}” request is not done yet. It waits until your "
        "latest one is settled."
        for call in held
    ]
    return " ".join(dict.fromkeys(sentences)) or "Your request has not been carried out yet."


def notice_of(item: Pending) -> str:
    request = f"Your “{(item.tool or '').replace('_', ' ')}” request"
    if item.kind == "approval":
        return f"{request} is waiting for approval, so it is not done yet."
    if item.kind == "in_doubt":
        return f"{request} is being checked, to see whether it went through."
    if item.kind == "failed_write":
        return f"{request} did not go through after all."
    if item.kind == "overruled":
        return f"{request} did go through after all."
    return item.reason


def total_spend(record: Record) -> Spend:
    """What the whole conversation has spent."""
    whole = Spend()
    for turn in record.turns:
        whole.total.add(turn.spend.total)
        whole.lost += turn.spend.lost
        for agent, tally in turn.spend.by_agent.items():
            whole.by_agent[agent].add(tally)
    return whole


def total_usage(record: Record) -> Usage:
    return total_spend(record).usage(sum(turn.seconds for turn in record.turns))


def context(
    record: Record,
    deps: Any,
    agent: str,
    tool: str = "",
    idempotency_key: str = "",
    approvers: tuple[str, ...] = (),
) -> Context:
    """The run as it stands now, for a tool or a policy, whenever they come to look."""
    writes, utterances, reads = len(record.writes), len(record.utterances), len(record.reads)
    return Context(
        record.run_id,
        decode(record.caller),
        deps,
        idempotency_key,
        later(lambda: [_write_of(call) for call in record.writes[:writes] if call.stands]),
        agent,
        approvers[-1] if approvers else None,
        later(lambda: evidence.said(record, record.utterances[:utterances])),
        later(lambda: evidence.reads(record.reads[:reads])),
        tool,
        approvers,
    )


def context_at(record: Record, deps: Any, agent: str, is_before: Callable[[str], bool]) -> Context:
    """The run as of a position, for a team's code, which must see the same on every replay."""

    turn = record.turn

    def writes() -> list[Write]:
        made = before(record.writes, turn.before.writes)
        return [_write_of(call) for call in made if call.stands_in(turn.number)]

    def said() -> list[str]:
        return evidence.said(record, before(record.utterances, turn.before.utterances))

    def reads() -> list[Read]:
        calls = before(record.reads, turn.before.reads)
        return evidence.reads(call for call in calls if record.slot(call.key) is call)

    def before(keyed: Sequence[K], earlier: int) -> list[K]:
        # In the order of the code, since parallel branches may finish in any.
        own = (k for k in keyed[earlier:] if turn_of(k.key) == turn.number and is_before(k.key))
        return [*keyed[:earlier], *sorted(own, key=lambda each: numbers(each.key))]

    caller = decode(record.caller)
    return Context(
        record.run_id, caller, deps, "", later(writes), agent, said=later(said), reads=later(reads)
    )


def _write_of(call: CallSlot) -> Write:
    """A copy, so that changing it changes nothing that a later policy sees."""
    assert call.write is not None
    return replace(
        call.write, args=dict(own_copy(call.write.args)), result=deepcopy(call.write.result)
    )
