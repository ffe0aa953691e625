"""Evaluator and optimizer: one agent drafts and another judges, for at most three rounds."""

import os
from typing import Literal

from pydantic import BaseModel

import quarterdeck as qd
from quarterdeck.teams import Node
from quarterdeck.testing import ScriptedModel


class Judgement(BaseModel):
    feedback: str
    good: bool


class Work(BaseModel):
    brief: str
    draft: str = ""
    judgement: Judgement | None = None  # the judge's answer goes to the field of its type


def after_judging(work: Work) -> Literal["accepted", "write"]:
    return "accepted" if work.judgement.good else "write"


writer = qd.Agent("writer", "Write what the brief asks for. Act on any feedback.")
judge = qd.Agent("judge", "Say whether the draft meets the brief.", returns=Judgement)

team = qd.Graph(
    Work,
    nodes={"write": Node(writer, output="draft"), "judge": judge},
    start="write",
    edges={"write": "judge", "judge": after_judging},
    stops=["accepted"],
    max_visits=3,
    output="draft",
)

REQUEST = "One sentence that apologises for a late parcel and says that it arrives on Friday."
SCRIPT = {
    "writer": ["Sorry that it is late.", "Sorry that it is late: it arrives on Friday."],
    "judge": ['{"feedback": "No day.", "good": false}', '{"feedback": "Fine.", "good": true}'],
}

if __name__ == "__main__":
    if not (model := os.environ.get("QUARTERDECK_MODEL")):
        print("The model is scripted. Set QUARTERDECK_MODEL to use a real one.")
    result = qd.Runtime(model=model or ScriptedModel(SCRIPT)).run_sync(team, REQUEST)
    print(f"{result.status}: {result.reason}" if result.reason else result.status)
    print(result.output)
