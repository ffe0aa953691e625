"""What a model must be told of the conversation's other messages, whatever history it is shown.

Its history is the conversation as its message found it, and a supervisor's holds only answers. So
neither has what was said and written since, nor what an unanswered message has already done.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from quarterdeck.core.errors import without_private
from quarterdeck.core.results import Status
from quarterdeck.core.text import labelled, one_line
from quarterdeck.journal.positions import turn_of
from quarterdeck.journal.record import Record
from quarterdeck.journal.slots import CallSlot, QuestionSlot
from quarterdeck.journal.turns import Turn
from quarterdeck.values.codec import Json, to_text

_MOST_LINES = 100
_LONGEST_TEXT = 2000
_EARLIER = (
    "Earlier messages that have no answer yet led to these outcomes. Do not make these calls "
    "again, unless the user asks for another."
)
_ENDED = "This is how these earlier writes stand now, whatever was said of them before."
_LATER = (
    "This message had to wait, and the conversation went on. Do nothing that the user has since "
    "taken back, or that has since been done."
)


def briefing(record: Record) -> str:
    """Empty if there is nothing to tell, as there is not for most messages."""
    turn = record.turn
    if turn.number == record.latest and not turn.before.unanswered and not record.late:
        return ""
    earlier = [
        f"{call_text(call)} {outcome}"
        for each in turn.before.unanswered
        for call in each.calls()
        if (outcome := _outcome(call))
    ]
    later = [line for each in record.turns[turn.number + 1 :] for line in _lines(each)]
    ended = [
        f"{call_text(call)} {_outcome(call)}"
        for call in record.late.values()
        if call.result is not None and (call.settled or turn_of(call.key) != turn.number)
    ]
    sections = ((_EARLIER, "earlier", earlier), (_LATER, "since", later), (_ENDED, "ledger", ended))
    parts = [
        f"{opening}\n{labelled(source, _shortened(lines))}"
        for opening, source, lines in sections
        if lines
    ]
    return "\n".join(parts)


def call_text(call: CallSlot) -> str:
    return f"{call.name}({_text(call.args.data)})"


def _lines(turn: Turn) -> Iterator[str]:
    yield f"The user wrote: {_text(turn.message['input'])}"
    for slot in turn.slots.values():
        if isinstance(slot, QuestionSlot) and slot.item.decision is not None:
            question, answer = slot.item.pending.reason, slot.item.decision["text"]
            yield f"Asked {_text(question)}, the user answered: {_text(answer)}"
        elif isinstance(slot, CallSlot) and slot.request["writes"]:
            outcome = _outcome(slot) or ("is waiting." if slot.is_waiting else "was not done.")
            yield f"{call_text(slot)} {outcome}"
    if turn.status is Status.COMPLETED:
        yield f"The user was answered: {_text(turn.output.data)}"


def _outcome(call: CallSlot) -> str:
    """What a write did, or what people decided against. Empty for any other call."""
    if call.write is not None and call.returned is not None and call.stands:
        how = "was done" if call.write.is_final else "was accepted, is not final yet"
        return f"{how}, and returned: {_text(call.returned.data)}"
    if call.settled is not None:
        why = without_private(call.settled.get("reason", ""))
        return "turned out not to have happened" + (f": {_text(why)}" if why else ".")
    if call.is_taken_back:
        return "was declined or withdrawn, and was not done."
    if any(item.is_rejected for item in call.approvals):
        return "was rejected by a person, and was not done."
    if call.intent is not None and call.resolution is None:
        is_open = call.result is None or call.result["outcome"] == "in_doubt"
        return "may or may not have happened. A person is checking." if is_open else ""
    return ""


def _text(value: Json) -> str:
    return one_line(to_text(value), _LONGEST_TEXT)


def _shortened(lines: Sequence[str]) -> str:
    """The latest lines. The gate, which sees them all, stands in for the others."""
    left_out = len(lines) - _MOST_LINES
    gap = [f"({left_out} earlier lines are left out.)"] if left_out > 0 else []
    return "\n".join([*gap, *lines[-_MOST_LINES:]])
