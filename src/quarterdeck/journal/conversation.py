"""The conversation before a message: what was imported, the earlier messages, and summaries."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import replace

from quarterdeck.core.model import Message, ToolCall
from quarterdeck.core.results import Exchange, Status
from quarterdeck.journal import attachments, payloads
from quarterdeck.journal.record import Record
from quarterdeck.journal.slots import ReplySlot
from quarterdeck.journal.turns import Turn
from quarterdeck.values.codec import decode

ANYONE = "*"
"""The key in an imported exchange's `work`, whose calls belong to no agent of this team."""


def exchanges(record: Record) -> tuple[Exchange, ...]:
    own = (_exchange(record, turn) for turn in _earlier(record).values())
    return (*_imported(record.imported), *own)


def places(record: Record) -> list[int]:
    """A rising number for each of the `exchanges`, which is the same in every later message.

    Counting them would not do: one that was set aside moves to the end when it is taken up again.
    """
    return [*range(-sum(1 for _ in _imported(record.imported)), 0), *_earlier(record)]


def last_summary(record: Record, agent: str) -> tuple[str, int]:
    """An agent's summary from an earlier message, and how many of the `exchanges` it covers."""
    for turn in reversed(record.turns[: record.turn.number]):
        for slot in turn.slots.values():
            if isinstance(slot, ReplySlot) and slot.name == agent and "summarises" in slot.reply:
                return slot.reply["text"], bisect_right(places(record), slot.reply["summarises"])
    return "", 0


def _earlier(record: Record) -> dict[int, Turn]:
    """The earlier messages as they stood when this one came, in the order in which they ended."""
    left = record.left[: record.turn.began.left]
    latest = {turn.number: place for place, turn in enumerate(left)}
    return {place: left[place] for place in sorted(latest.values())}


def _exchange(record: Record, turn: Turn) -> Exchange:
    exchange = turn.exchange()
    if "files" not in turn.message or (turn.file_refused and turn.status is Status.FAILED):
        return exchange
    return replace(exchange, files=attachments.files_of(record, turn))


def _imported(steps: Sequence[payloads.Imported]) -> Iterator[Exchange]:
    asked: str | None = None
    replies: list[str] = []
    work: list[Message] = []

    def exchange() -> Exchange:
        return Exchange(asked, "\n".join(replies) or None, Status.COMPLETED, "", {ANYONE: (*work,)})

    for number, step in enumerate(steps):
        text = decode(step["text"])
        if step["role"] == "user":
            if number:
                yield exchange()
            asked, replies, work = text, [], []
        elif step["role"] == "assistant":
            replies.append(text)
        else:
            made = ToolCall(step["tool"], decode(step["arguments"]), f"imported_{number}")
            work.append(Message("assistant", "\n".join(replies), (made,)))
            work.append(Message("tool", text, (), made.id, made.name))
            replies = []
    if steps:
        yield exchange()
