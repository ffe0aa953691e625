"""Parallelization: two reviewers read at once, and a join waits for both."""

import operator
import os
from typing import Annotated

from pydantic import BaseModel

import quarterdeck as qd
from quarterdeck.teams import Node
from quarterdeck.testing import ScriptedModel


class Review(BaseModel):
    text: str
    comments: Annotated[list[str], operator.add] = []  # both branches write it, so it has a merge
    report: str = ""


def reviewer(aspect: str) -> Node:
    agent = qd.Agent(aspect, f"In one sentence, comment on the {aspect} of this notice.")
    return Node(agent, task="text", output=lambda said: {"comments": [f"{aspect}: {said}"]})


def report(review: Review) -> dict:
    return {"report": "\n".join(review.comments)}


team = qd.Graph(
    Review,
    nodes={"tone": reviewer("tone"), "clarity": reviewer("clarity"), "report": report},
    start=["tone", "clarity"],
    edges={"tone": "report", "clarity": "report", "report": qd.END},
    output="report",
)

REQUEST = "Prices go up soon. Deal with it."
SCRIPT = {"tone": ["It is rude."], "clarity": ["It gives no date and no amount."]}

if __name__ == "__main__":
    if not (model := os.environ.get("QUARTERDECK_MODEL")):
        print("The model is scripted. Set QUARTERDECK_MODEL to use a real one.")
    result = qd.Runtime(model=model or ScriptedModel(SCRIPT)).run_sync(team, REQUEST)
    print(f"{result.status}: {result.reason}" if result.reason else result.status)
    print(result.output)
