"""Routing: a model sorts the message, and code sends it to one specialist."""

import os
from typing import Literal

from pydantic import BaseModel

import quarterdeck as qd
from quarterdeck.teams import Node
from quarterdeck.testing import ScriptedModel

Topic = Literal["billing", "technical"]


class Ticket(BaseModel):
    text: str
    topic: Topic = "technical"
    answer: str = ""


def by_topic(ticket: Ticket) -> Topic:
    return ticket.topic


sorter = qd.Agent(
    "sorter",
    "Say what the message is about.",
    returns=Topic,
    examples=[("The app won't open.", '"technical"'), ("Why was I billed?", '"billing"')],
)
team = qd.Graph(
    Ticket,
    nodes={
        "sort": Node(sorter, task="text", output="topic"),
        "billing": Node(qd.Agent("billing", "Answer a billing question briefly."), task="text"),
        "technical": Node(qd.Agent("technical", "Suggest one fix, briefly."), task="text"),
    },
    start="sort",
    edges={"sort": by_topic, "billing": qd.END, "technical": qd.END},
    output="answer",
)

REQUEST = "I was charged twice this month."
SCRIPT = {"sorter": ['"billing"'], "billing": ["Sorry about that. Which invoice was it?"]}

if __name__ == "__main__":
    if not (model := os.environ.get("QUARTERDECK_MODEL")):
        print("The model is scripted. Set QUARTERDECK_MODEL to use a real one.")
    result = qd.Runtime(model=model or ScriptedModel(SCRIPT)).run_sync(team, REQUEST)
    print(f"{result.status}: {result.reason}" if result.reason else result.status)
    print(result.output)
