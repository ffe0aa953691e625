"""What the user said, and what the run has read: the evidence that a write is judged on."""

from __future__ import annotations

import zlib
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from quarterdeck.journal.positions import BEFORE_THE_RUN, turn_of
from quarterdeck.journal.record import Record, Utterance
from quarterdeck.journal.slots import CallSlot, result_of
from quarterdeck.tools.context import Read
from quarterdeck.values.codec import decode

NOT_ASKED = "not asked"
"""How the key of an item's concern begins, if the item shows that the judge did not say yes."""

_LONGEST_PATH = 200


def said(record: Record, utterances: Iterable[Utterance]) -> list[str]:
    """The user's own texts in these utterances.

    An application may send a whole state back with each message, models' answers and all. So of a
    structured follow-up, only strings that no earlier input or output held are the user's.
    """
    texts: list[str] = []
    known: set[str] = set()
    turns_known = 0
    for key, stored in utterances:
        if isinstance(value := decode(stored), str):
            texts += [value] if value else []  # a file may come with no words
            continue
        for turn in record.turns[turns_known : turn_of(key)]:
            known.update(_strings(decode([turn.message["input"], turn.output.data])))
        turns_known = turn_of(key)
        texts += [text for text in _strings(value) if text not in known]
    return texts


def said_for(record: Record, call: CallSlot, phrase: str) -> list[str]:
    """What the user said that may ask for this call, in its own message or any other.

    A request is used up once another message has made the write, before this call was proposed.
    """
    # A person's yes stands for the request, unless the user has taken it back since.
    shown = (key for item in call.approvals for key in item.pending.concerns)
    if call.confirmation is not None or any(key.startswith(NOT_ASKED) for key in shown):
        settled_in = call.confirmation.decided_in if call.confirmation else call.judged_in
        since = (each for each in record.utterances if turn_of(each.key) > settled_in)
        return [f"I am asking {phrase}.", *said(record, since)]
    own = turn_of(call.key)
    used_up = turn_of(BEFORE_THE_RUN)  # an imported request may have been carried out already
    for other in (*record.standing_writes(), *record.unsettled.values()):
        is_alike = other.asked["phrase"] == phrase if other.asked else other.name == call.name
        if not is_alike or other.intent_seq > call.seq:
            continue
        # Words about a write that was still waiting do not ask for a second one.
        if turn_of(other.key) < own:
            used_up = max(used_up, min(other.begun_in, own - 1))
        elif turn_of(other.key) > own:
            used_up = max(used_up, other.begun_in)
    return said(record, (each for each in record.utterances if turn_of(each.key) > used_up))


def reads(calls: Iterable[CallSlot]) -> list[Read]:
    return [
        Read(call.name, decode(call.args.data), decode(result_of(call.result).data), call.agent)
        for call in calls
        if call.result is not None
    ]


def leaves(value: Any, path: str = "") -> Iterator[tuple[str, Any]]:
    """Each value inside plain data that is neither a container nor None, with its path."""
    if len(path) > _LONGEST_PATH and isinstance(value, Mapping | list | tuple | set | frozenset):
        # Each part's path repeats this one. The checksum keeps two long paths apart.
        path = f"{path[:_LONGEST_PATH]}…{zlib.crc32(path.encode(errors='replace')):x}"
    if isinstance(value, Mapping):
        for name, part in value.items():
            yield from leaves(part, f"{path}.{name}" if path else str(name))
    elif isinstance(value, list | tuple | set | frozenset):
        parts = sorted(value, key=repr) if isinstance(value, set | frozenset) else value
        for number, part in enumerate(parts):
            yield from leaves(part, f"{path}[{number}]")
    elif value is not None:
        yield path, value


def _strings(value: Any) -> Iterator[str]:
    return (leaf for _, leaf in leaves(value) if isinstance(leaf, str))
