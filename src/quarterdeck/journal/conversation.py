"""The journal as a model reads it: the earlier exchanges, and each reply and result in them."""

from __future__ import annotations

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from copy import deepcopy
from dataclasses import replace
from functools import cached_property
from typing import Any, overload

from quarterdeck.core.errors import without_private
from quarterdeck.core.model import Message, ToolCall
from quarterdeck.core.results import Exchange, Status
from quarterdeck.core.text import shortened
from quarterdeck.journal import attachments, payloads
from quarterdeck.journal.payloads import ModelReply, ToolResult
from quarterdeck.journal.record import Record
from quarterdeck.journal.slots import CallSlot, ReplySlot, Slot
from quarterdeck.journal.turns import Turn
from quarterdeck.values.codec import decode, for_model
from quarterdeck.values.kept import noted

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

    def given_to(self, owner: str, field: str) -> dict[str, Any]:
        """What these messages gave to a team's state. An input that is no dict went to `field`."""
        given = deepcopy(self._before.given.get(owner, {}))
        return {field if name is None else name: value for name, value in given.items()}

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


_REFUSALS = {
    "denied": "Denied, not done",
    "rejected": "Rejected, not done",
    "expired": "Not done",
    "not_done": "Not done",
    "invalid": "Invalid arguments",
}


def reply_message(reply: ModelReply) -> Message:
    """The assistant turn for a `model_reply` event."""
    calls = []
    for made in reply.get("calls", ()):
        calls.append(ToolCall(made["name"], made["arguments"], made["id"], made.get("opaque")))
    opaque, provider = reply.get("opaque"), reply.get("provider", "")
    return Message("assistant", reply["text"], tuple(calls), "", "", False, opaque, provider)


def result_message(result: ToolResult) -> Message:
    """The tool turn for a `tool_result` event: cut if it is long, and with nothing private."""
    failed = "error" in result
    if failed:
        text = f"{_REFUSALS.get(result['outcome'], 'Error')}: {without_private(result['error'])}"
    else:
        text = for_model(result["result"])
        if remark := noted(result.get("form"), "remark"):
            text = f"{text}\n{for_model(remark)}"
    if "note" in result:
        returned_nothing = not failed and result["result"] is None
        text = result["note"] if returned_nothing else f"{result['note']}\n{text}"
    return Message("tool", shortened(text), (), result["call_id"], result["tool"], failed)


def work_by_agent(slots: Collection[Slot]) -> dict[str, tuple[Message, ...]]:
    """Each agent's tool calls that have a result, each followed by that result."""
    results = {
        result["call_id"]: result
        for slot in slots
        if isinstance(slot, CallSlot) and (result := slot.latest_result())
    }
    work: defaultdict[str, list[Message]] = defaultdict(list)
    for slot in slots:
        if isinstance(slot, ReplySlot) and "calls" in slot.reply:
            reply = reply_message(slot.reply)
            if answered := tuple(made for made in reply.calls if made.id in results):
                if answered != reply.calls:
                    reply = replace(reply, calls=answered, opaque=None)
                work[slot.name] += [reply, *(result_message(results[c.id]) for c in answered)]
    return {agent: tuple(messages) for agent, messages in work.items()}
