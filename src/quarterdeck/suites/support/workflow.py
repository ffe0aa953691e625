"""The desk as a graph: a model reads the ticket once, and code chooses every step."""

from __future__ import annotations

from typing import Literal

from pydantic import BaseModel

import quarterdeck as qd
from quarterdeck.suites.support import examples
from quarterdeck.suites.support.agents import action, lookup, policy
from quarterdeck.suites.support.tools import Amount, OrderId, check_refund
from quarterdeck.teams import Node, labelled


class Request(BaseModel):
    wants: Literal["news", "policy", "refund", "cancel", "address"]
    order_id: OrderId | None
    amount: Amount | None


class Ticket(BaseModel):
    text: str
    request: Request = Request(wants="news", order_id=None, amount=None)
    found: str = ""
    ruling: str = ""
    answer: str = ""


intake = qd.Agent(
    "intake",
    "Say what a shop's customer wants. order_id and amount are null unless they are written there.",
    returns=Request,
    examples=examples.INTAKE,
)


async def check(run: qd.Run, ticket: Ticket) -> dict[str, str]:
    asked = ticket.request
    return {"ruling": await run.call(check_refund, order_id=asked.order_id, amount=asked.amount)}


def after_intake(ticket: Ticket) -> Literal["lookup", "policy", "check", "action", "no_order"]:
    if ticket.request.wants == "policy":
        return "policy"
    if ticket.request.wants == "news" or not ticket.request.order_id:
        return "no_order" if ticket.found else "lookup"
    return "check" if ticket.request.wants == "refund" else "action"


def after_lookup(ticket: Ticket) -> Literal["answered", "intake"]:
    return "answered" if ticket.request.wants == "news" else "intake"


def after_check(ticket: Ticket) -> Literal["action", "policy"]:
    return "action" if ticket.ruling.startswith("Allowed") else "policy"


def _facts(ticket: Ticket) -> str:
    known = {"user": ticket.text, "lookup": ticket.found, "policy": ticket.ruling}
    return "\n".join(labelled(source, text) for source, text in known.items() if text)


def _lookup_task(ticket: Ticket) -> str:
    return f"{_facts(ticket)}\n{examples.LOOK_UP}"


def _policy_task(ticket: Ticket) -> str:
    task = f"Check the refund of order {ticket.request.order_id}."
    return f"{_facts(ticket)}\n{task if ticket.ruling else 'Explain the returns policy.'}"


def _action_task(ticket: Ticket) -> str:
    verbs = {"refund": "Refund that for", "cancel": "Cancel", "address": "Change the address of"}
    return f"{_facts(ticket)}\n{verbs[ticket.request.wants]} order {ticket.request.order_id}."


graph = qd.Graph(
    Ticket,
    nodes={
        "intake": Node(intake, task=_facts, output="request"),
        "lookup": Node(lookup, task=_lookup_task, output=lambda a: {"found": a, "answer": a}),
        "check": check,
        "policy": Node(policy, task=_policy_task, output="answer"),
        "action": Node(action, task=_action_task, output="answer"),
    },
    start="intake",
    edges={
        "intake": after_intake,
        "lookup": after_lookup,
        "check": after_check,
        "policy": "answered",
        "action": "answered",
    },
    stops=["answered", "no_order"],
    tools=[check_refund],
    output="answer",
)
