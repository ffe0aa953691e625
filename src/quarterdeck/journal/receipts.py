"""The receipt: what was and was not done, in words for the customer, from the journal alone.

It shows a call's ids and numbers and no other argument, since free text is a model's, and may
repeat a policy's reason or the very claim that the receipt corrects.
"""

from __future__ import annotations

import re
from collections.abc import Collection, Sequence
from datetime import UTC, datetime
from decimal import Decimal

from quarterdeck.core.store import RECENT, LedgerEntry
from quarterdeck.core.text import figure, in_words
from quarterdeck.journal.record import Record
from quarterdeck.journal.slots import CallSlot, same
from quarterdeck.tools.subjects import ID_NAME
from quarterdeck.values.codec import decode

_MOST_LISTED = 10
_STATES = {"ok": "done", "accepted": "accepted and not final yet"}
_ID = re.compile(r"[\w#./:-]{1,40}")


def receipt(record: Record, refused: Collection[str], earlier: Sequence[LedgerEntry]) -> str:
    """`earlier` are the caller's writes in other conversations, oldest first.

    `refused` has the positions of calls that will never run, though they may have no result yet.
    """
    calls = [call for call in record.calls if call.request["writes"]]
    unwritten = [call for call in calls if not call.stands]
    written = record.standing_writes()
    done = [call for call in written if call.write and call.write.is_final]
    accepted = [call for call in written if call.write and not call.write.is_final]
    # A provider that did not list a write may do so yet, and is asked again for a day.
    unlisted = [call for call in record.unlisted.values() if record.time < call.time + RECENT]
    in_doubt = [*record.unsettled.values(), *unlisted]
    unended = [call for call in unwritten if call.is_waiting and record.slot(call.key) is call]
    waiting = [call for call in unended if call.key not in refused]
    live = [*written, *in_doubt, *waiting]
    not_done = [call for call in unwritten if not _is_accounted_for(call, live)]

    where = _scope(record)
    nothing = "Nothing else" if written or in_doubt else "Nothing"
    sentences = [
        _listed(f"Done {where}", list(map(_call, done))),
        _listed("Accepted, and not final yet", list(map(_call, accepted))),
        _listed("Being checked, to see whether it went through", list(map(_call, in_doubt))),
        f"{nothing} has been changed {where}.",
        _listed("Waiting, and not done yet", list(map(_call, waiting))),
        _listed("Not done", _told_apart(not_done, live)),
        _listed("From before", list(map(_entry, earlier))),
    ]
    return " ".join(["For the record:", *filter(None, sentences)])


def _scope(record: Record) -> str:
    """The journal cannot speak for what was done in imported history."""
    if not record.imported:
        return "in this conversation"
    if record.latest == 0:
        return "since your last message"
    return f"over your last {len(record.turns)} messages"


def _is_accounted_for(call: CallSlot, live: Sequence[CallSlot]) -> bool:
    """Whether the call is one of these, or only a repeat or a garbled first try of one."""
    outcome = call.result["outcome"] if call.result else None
    of_its_tool = [other for other in live if other.name == call.name]
    if outcome == "duplicate" or (outcome == "invalid" and of_its_tool):
        return True
    return any(same(other.args.data, call.args.data) for other in of_its_tool)


def _told_apart(not_done: Sequence[CallSlot], live: Sequence[CallSlot]) -> list[str]:
    """Two calls that differ only in what is not shown must not read as one."""
    taken = set(map(_call, live))
    lines = dict.fromkeys(map(_call, not_done))
    return [f"another {line}" if line in taken else line for line in lines]


def _listed(heading: str, lines: Sequence[str]) -> str:
    if not lines:
        return ""
    left_out = len(lines) - _MOST_LISTED
    more = f"; and {left_out} before those" if left_out > 0 else ""
    return f"{heading}: {'; '.join(lines[-_MOST_LISTED:])}{more}."


def _call(call: CallSlot) -> str:
    return _described(call.name, decode(call.args.data))


def _entry(entry: LedgerEntry) -> str:
    state = _STATES.get(entry.outcome, "not yet known to be done")
    day = datetime.fromtimestamp(entry.time, UTC).date()
    return f"{_described(entry.tool, entry.args)} of {day}, {state}"


def _described(tool: str, args: object) -> str:
    named = args.items() if isinstance(args, dict) else ()  # an invalid call's may be anything
    shown = [
        f"{in_words(name)} {value if isinstance(value, str) else figure(value)}"
        for name, value in named
        if _is_shown(name, value)
    ]
    details = f" ({', '.join(shown)})" if shown else ""
    return f"“{in_words(tool)}”{details}"


def _is_shown(name: object, value: object) -> bool:
    if not isinstance(name, str) or not name.isidentifier() or isinstance(value, bool):
        return False
    if isinstance(value, str):
        return bool(ID_NAME.fullmatch(name) and _ID.fullmatch(value))
    return isinstance(value, int | float | Decimal)
