"""Readings of a folded journal: a run's result, its spend, and the context as of a position."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from copy import deepcopy
from typing import Any, TypeVar

from pydantic import TypeAdapter

from quarterdeck.core.errors import BadValue
from quarterdeck.core.results import Pending, Result, Status, Usage
from quarterdeck.journal import evidence
from quarterdeck.journal.positions import numbers, turn_of
from quarterdeck.journal.record import Record
from quarterdeck.journal.spend import Spend
from quarterdeck.tools.context import Context, Read, Write, later
from quarterdeck.tools.tool import own_copy
from quarterdeck.values.codec import decode
from quarterdeck.values.kept import restore

K = TypeVar("K", bound=tuple[str, Any])


def result(
    record: Record, adapter: TypeAdapter[Any] | None = None, status: Status | None = None
) -> Result:
    """How the latest message stands. `adapter` is for the team's return type."""
    turn, status = record.turn, status or record.status
    (data, form), recent = turn.output, record.writes[turn.began.writes :]
    try:
        output = restore(data, adapter if turn.status is Status.COMPLETED else None, form)
    except BadValue:  # its class is gone, and a finished run can still be read
        output = decode(data)
    return Result(
        run_id=record.run_id,
        status=status,
        reason=turn.reason,
        output=output,
        pending=tuple(record.items.values()),
        usage=turn.spend.usage(turn.seconds),
        writes=tuple(_copy_of(write) for at, write in recent if turn_of(at) <= turn.number),
        problems=tuple(turn.problems.values()),
        owner=record.owner,
        writers=record.writers,
        notice=notice(record) if status is Status.PAUSED else "",
    )


def notice(record: Record) -> str:
    """What a paused run waits for, fit to show a customer: it gives no policy's reason."""
    sentences = dict.fromkeys(map(notice_of, record.items.values()))
    return " ".join(sentences) or "Your request has not been carried out yet."


def notice_of(item: Pending) -> str:
    request = f"Your “{(item.tool or '').replace('_', ' ')}” request"
    if item.kind == "approval":
        return f"{request} is waiting for approval, so it is not done yet."
    if item.kind == "in_doubt":
        return f"{request} is being checked, to see whether it went through."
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
        later(lambda: [_copy_of(write) for _, write in record.writes[:writes]]),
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
        return [_copy_of(write) for _, write in before(record.writes, turn.began.writes)]

    def said() -> list[str]:
        return evidence.said(record, before(record.utterances, turn.began.utterances))

    def reads() -> list[Read]:
        calls = before([(call.key, call) for call in record.reads], turn.began.reads)
        return evidence.reads(call for key, call in calls if record.slot(key) is call)

    def before(keyed: Sequence[K], earlier: int) -> list[K]:
        # In the order of the code, since parallel branches may finish in any.
        own = (k for k in keyed[earlier:] if turn_of(k[0]) == turn.number and is_before(k[0]))
        return [*keyed[:earlier], *sorted(own, key=lambda each: numbers(each[0]))]

    caller = decode(record.caller)
    return Context(
        record.run_id, caller, deps, "", later(writes), agent, said=later(said), reads=later(reads)
    )


def _copy_of(write: Write) -> Write:
    args, result = dict(own_copy(write.args)), deepcopy(write.result)
    return Write(write.tool, args, result, write.agent, write.approved_by, write.approvers)
