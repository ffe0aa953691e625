"""A Researcher and a Writer made with `build_team`: one a plain function, one an agent."""

import os

import quarterdeck as qd
from quarterdeck.testing import ScriptedModel

NOTES = {"tides": ["The Moon's pull causes them.", "Most coasts have two a day."]}


def supervisor(state):
    if "notes" not in state:
        return "Researcher"
    return "FINISH" if "Writer" in state else "Writer"


def researcher(state):
    return {"notes": NOTES.get(state["topic"], [])}


writer = qd.Agent("Writer", "Write one sentence on the topic, from the notes alone.")
team = qd.build_team(supervisor, {"Researcher": researcher, "Writer": writer})

SCRIPT = {"Writer": ["The Moon gives most coasts two tides a day."]}

if __name__ == "__main__":
    if not (model := os.environ.get("QUARTERDECK_MODEL")):
        print("The model is scripted. Set QUARTERDECK_MODEL to use a real one.")
    final = team({"topic": "tides"}, model=model or ScriptedModel(SCRIPT))
    print(f"{final['finish_reason']}: {final.get('Writer') or final['error']}")
    print(team.mermaid(style=False))
