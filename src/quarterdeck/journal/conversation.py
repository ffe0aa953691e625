"""The conversation before a message: what was imported, the earlier messages, and summaries."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import overload

from quarterdeck.core.model import Message, ToolCall
from quarterdeck.core.results import Exchange, Status
from quarterdeck.journal import attachments, payloads
from quarterdeck.journal.record import Record
from quarterdeck.journal.slots import ReplySlot
from quarterdeck.journal.transcript import work_by_agent
from quarterdeck.journal.turns import Turn
from quarterdeck.values.codec import decode

ANYONE = "*"
"""The key in an imported exchange's `work`, whose calls belong to no agent of this team."""


class Exchanges(Sequence[Exchange]):
    """The earlier messages as they stood when this one came, in the order in which they ended.

    Each is built when it is first asked for, so a long conversation costs only what is read of it.
    """

    def __init__(self, record: Record) -> None:
        self._record = record
        self._before = record.turn.before
        self._built: dict[int, Exchange] = {}

    def __len__(self) -> int:
        return len(self._imported) + self._before.exchanges

    @overload
    def __getitem__(self, index: int) -> Exchange: ...

    @overload
    def __getitem__(self, index: slice) -> tuple[Exchange, ...]: ...

    def __getitem__(self, index: int | slice) -> Exchange | tuple[Exchange, ...]:
        if isinstance(index, slice):
            return tuple(self[each] for each in range(len(self))[index])
        place = self.place(range(len(self))[index])
        if place < 0:
            return self._imported[place]
        if place not in self._built:
            self._built[place] = _exchange(self._record, self._record.left[place])
        return self._built[place]

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Sequence) and tuple(self) == tuple(other)

    def __repr__(self) -> str:
        return repr(tuple(self))

    def place(self, index: int) -> int:
        """A number that rises with the index, and is the same in every later message.

        The index would not do: a message that was set aside moves to the end when it is taken up.
        """
        own = index - len(self._imported)
        return own if own < 0 else self._before.order[own]

    def last_summary(self, agent: str) -> tuple[str, int]:
        """An agent's summary from an earlier message, and how many of these it covers."""
        for number in reversed(range(self._record.turn.number)):
            for slot in self._record.turns[number].slots.values():
                if not isinstance(slot, ReplySlot) or slot.name != agent:
                    continue
                if "summarises" in slot.reply:
                    last = slot.reply["summarises"]
                    return slot.reply["text"], bisect_right(range(len(self)), last, key=self.place)
        return "", 0

    @cached_property
    def _imported(self) -> list[Exchange]:
        return list(_imported(self._record.imported))


def _exchange(record: Record, turn: Turn) -> Exchange:
    was_refused = turn.file_refused and turn.status is Status.FAILED
    return Exchange(
        input=decode(turn.message["input"]),
        output=decode(turn.output.data),
        status=turn.status,
        owner=turn.owner,
        work=work_by_agent(turn.slots.values()),
        files=() if was_refused else attachments.files_of(record, turn),
    )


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
