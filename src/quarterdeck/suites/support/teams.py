"""The desk's three specialists, in four shapes. Only `action` holds tools that write.

In the graph, a model reads the ticket once, and code chooses every step.
"""

from __future__ import annotations

from typing import Literal

from pydantic import BaseModel

import quarterdeck as qd
from quarterdeck.suites.support import examples, tools
from quarterdeck.suites.support.tools import Amount, OrderId, check_refund
from quarterdeck.teams import Node, labelled

lookup = qd.Agent(
    "lookup",
    "You look up a shop customer's orders. Use a tool, then repeat what it said.",
    description="answers questions about an order: its status, address, price or past refunds",
    tools=[tools.find_order, tools.list_orders],
    examples=examples.LOOKUP,
)

policy = qd.Agent(
    "policy",
    "You check refunds against a shop's returns policy. Use a tool, then repeat what it said. "
    "Of the written policy, give only the rule that answers the question. "
    "The amount is null unless the customer names one.",
    description="checks whether a refund is allowed, and knows the returns policy",
    tools=[tools.check_refund, tools.read_policy],
    examples=examples.POLICY,
)

action = qd.Agent(
    "action",
    "You change a shop customer's orders. Make each change that the customer asks for, then repeat "
    "what the tools said. Never guess an amount: check_refund gives it. "
    "If you do not know the order's number, give its item.",
    description="pays an allowed refund, cancels an order or changes its address",
    tools=[tools.check_refund, tools.refund, tools.cancel_order, tools.change_address],
    examples=examples.ACTION,
)


_DESK = (
    "This is a shop's help desk. A refund goes to policy, then to action if allowed. "
    "A cancellation or a new address goes straight to action. A question changes nothing. "
    "Your answer is sent to the customer: tell them what was done or found, not what they wrote."
)

supervisor = qd.Supervisor(
    [lookup, policy, action],
    instructions=_DESK,
    examples=examples.SUPERVISOR,
    sign_off_examples=examples.SIGN_OFF,
)


def _handing_on(specialist: qd.Agent) -> qd.Agent:
    """The same specialist, whose examples end in a handoff where the ticket is not yet settled."""
    return qd.Agent(
        specialist.name,
        f"{specialist.instructions} If the customer's request needs another step, hand off.",
        description=specialist.description,
        tools=specialist.tools,
        examples=examples.HANDING_ON[specialist.name],
        max_repeats=specialist.max_repeats,
    )


_triage = qd.Agent(
    "triage",
    f"Hand each ticket to the right specialist. {_DESK}",
    examples=examples.TRIAGE,
)

handoffs = qd.Handoffs(
    [_triage, _handing_on(lookup), _handing_on(policy), action],
    edges={
        "triage": ["lookup", "policy", "action"],
        "lookup": ["policy", "action"],
        "policy": ["action"],
    },
)

single = qd.Agent(
    "single",
    "You are a shop's help desk. Use the tools, then answer with what they said. Check a refund "
    "before you pay it, with a null amount unless the customer names one. If a change is denied, "
    "say so and do not try again.",
    tools=list(dict.fromkeys([*lookup.tools, *policy.tools, *action.tools])),
    examples=examples.SINGLE,
)


class Request(BaseModel):
    wants: Literal["news", "policy", "refund", "cancel", "address"]
    order_id: OrderId | None
    amount: Amount | None


class DeskState(BaseModel):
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


async def check(run: qd.Run, ticket: DeskState) -> dict[str, str]:
    asked = ticket.request
    return {"ruling": await run.call(check_refund, order_id=asked.order_id, amount=asked.amount)}


def after_intake(ticket: DeskState) -> Literal["lookup", "policy", "check", "action", "no_order"]:
    if ticket.request.wants == "policy":
        return "policy"
    if ticket.request.wants == "news" or not ticket.request.order_id:
        return "no_order" if ticket.found else "lookup"
    return "check" if ticket.request.wants == "refund" else "action"


def after_lookup(ticket: DeskState) -> Literal["answered", "intake"]:
    return "answered" if ticket.request.wants == "news" else "intake"


def after_check(ticket: DeskState) -> Literal["action", "policy"]:
    return "action" if ticket.ruling.startswith("Allowed") else "policy"


def _facts(ticket: DeskState) -> str:
    known = {"user": ticket.text, "lookup": ticket.found, "policy": ticket.ruling}
    return "\n".join(labelled(source, text) for source, text in known.items() if text)


def _lookup_task(ticket: DeskState) -> str:
    return f"{_facts(ticket)}\n{examples.LOOK_UP}"


def _policy_task(ticket: DeskState) -> str:
    task = f"Check the refund of order {ticket.request.order_id}."
    return f"{_facts(ticket)}\n{task if ticket.ruling else 'Explain the returns policy.'}"


def _action_task(ticket: DeskState) -> str:
    verbs = {"refund": "Refund that for", "cancel": "Cancel", "address": "Change the address of"}
    return f"{_facts(ticket)}\n{verbs[ticket.request.wants]} order {ticket.request.order_id}."


graph = qd.Graph(
    DeskState,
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
