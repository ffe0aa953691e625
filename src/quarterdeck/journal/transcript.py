"""Journal records as the messages that a model reads. Live and replayed text is made here alike."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection
from dataclasses import replace

from quarterdeck.core.model import Message, ToolCall
from quarterdeck.journal.payloads import ModelReply, ToolResult
from quarterdeck.journal.slots import CallSlot, ReplySlot, Slot
from quarterdeck.values.codec import to_text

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
    """The tool turn for a `tool_result` event."""
    failed = "error" in result
    if failed:
        text = f"{_REFUSALS.get(result['outcome'], 'Error')}: {result['error']}"
    else:
        text = to_text(result["result"])
    if "note" in result:
        text = f"{result['note']}\n{text}"
    return Message("tool", text, (), result["call_id"], result["tool"], failed)


def work_by_agent(slots: Collection[Slot]) -> dict[str, tuple[Message, ...]]:
    """Each agent's tool calls that have a result, each followed by that result."""
    results = {
        slot.result["call_id"]: _settled(slot, slot.result)
        for slot in slots
        if isinstance(slot, CallSlot) and slot.result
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


def _settled(slot: CallSlot, result: ToolResult) -> ToolResult:
    """A call's result, or what was found out about it after its message had stopped."""
    if result["outcome"] not in ("in_doubt", "cancelled"):
        return result
    if slot.returned is not None:
        return slot.finished("ok", slot.returned)
    if slot.resolution is not None:
        return slot.finished("not_done", error="a person found that it did not happen")
    return result
