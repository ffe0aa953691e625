"""Requests and transcripts for the provider tests."""

from dataclasses import replace

from pydantic import TypeAdapter

from quarterdeck.models import Message, Request, ToolSpec
from quarterdeck.values.schema import json_schema

FIND = ToolSpec(
    "find_order",
    "Find an order.",
    {"type": "object", "properties": {"order_id": {"type": "string"}}, "required": ["order_id"]},
)
QUESTION = Message("user", "Where is order 7?")
FIND_7 = ("find_order", '{"order_id":"7"}')


def ask(*messages, instructions="Be brief.", **fields):
    return Request("clerk", instructions, messages or (QUESTION,), **fields)


def returning(kind):
    return ToolSpec("answer", "", json_schema(TypeAdapter(kind)))


def answered(reply, first_id=1):
    """The turns that the kernel adds for a reply: the calls under its own ids, then results."""
    calls = tuple(replace(c, id=f"call_{n}") for n, c in enumerate(reply.calls, first_id))
    turn = Message("assistant", reply.text, calls, opaque=reply.opaque, provider=reply.provider)
    return turn, *(Message("tool", "shipped", call_id=c.id, name=c.name) for c in calls)
