"""Orchestrator and workers: a model splits the job, and one worker runs for each part."""

import os
from typing import Annotated

from pydantic import BaseModel, Field

import quarterdeck as qd
from quarterdeck.teams import Node
from quarterdeck.testing import ScriptedModel


class Plan(BaseModel):
    headings: Annotated[list[str], Field(min_length=1, max_length=4)]


class Guide(BaseModel):
    subject: str
    headings: list[str] = []
    sections: list[str] = []


planner = qd.Agent("planner", "Choose the headings of a short guide.", returns=Plan)
writer = qd.Agent("writer", "Write one sentence for this part of a guide.")

team = qd.Graph(
    Guide,
    nodes={
        "plan": Node(planner, task="subject"),  # a Plan's fields are fields of the state
        "write": Node(
            writer,
            each="headings",
            task=lambda guide, heading: f"{guide.subject}: {heading}",
            output="sections",
        ),
    },
    start="plan",
    edges={"plan": "write", "write": qd.END},
    output=lambda guide: "\n".join(map("{}: {}".format, guide.headings, guide.sections)),
)

REQUEST = "Returning a parcel"
SCRIPT = {
    "planner": ['{"headings": ["Pack", "Post"]}'],
    "writer": ["Use the box that it came in.", "Keep the receipt."],
}

if __name__ == "__main__":
    if not (model := os.environ.get("QUARTERDECK_MODEL")):
        print("The model is scripted. Set QUARTERDECK_MODEL to use a real one.")
    result = qd.Runtime(model=model or ScriptedModel(SCRIPT)).run_sync(team, REQUEST)
    print(f"{result.status}: {result.reason}" if result.reason else result.status)
    print(result.output)
