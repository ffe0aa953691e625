"""A researcher, an analyst and a reviewer answer from synthetic documents, in four shapes.

python examples/research_team.py [supervisor] [handoffs] [graph] [single]
"""

import os
import sys

import quarterdeck as qd
from quarterdeck.models import open_model
from quarterdeck.suites import research
from quarterdeck.testing import ScriptedModel, call, delegate, hand_off

QUESTION = "How many passengers can the Guillemot and the Kittiwake carry together?"
SEARCH = call("search", query="Guillemot Kittiwake passengers")
ADD = call("calculate", expression="412 + 280")
FACTS = "The Guillemot carries 412 [D01] and the Kittiwake 280 [D02]."
ANSWER = f"692. {FACTS}"

WORKERS = {"researcher": [SEARCH, FACTS], "analyst": [ADD, ANSWER], "reviewer": [ANSWER]}
SCRIPTS = {
    "supervisor": {
        "supervisor": [
            delegate("researcher", "Find how many passengers each ship carries."),
            delegate("analyst", "Add them up."),
            delegate("reviewer", "Check the draft."),
            call("finish", reason="checked", answer_from="reviewer"),
        ],
        **WORKERS,
    },
    "handoffs": {
        "researcher": [SEARCH, hand_off("analyst", FACTS)],
        "analyst": [ADD, hand_off("reviewer", ANSWER)],
        "reviewer": [ANSWER],
    },
    "graph": WORKERS,
    "single": {"single": [SEARCH, ADD, ANSWER]},
}

if __name__ == "__main__":
    if not set(shapes := sys.argv[1:] or SCRIPTS) <= SCRIPTS.keys():
        sys.exit(f"The shapes are: {', '.join(SCRIPTS)}.")
    if not (name := os.environ.get("QUARTERDECK_MODEL")):
        print("The model is scripted. Set QUARTERDECK_MODEL to use a real one.")
    model = name and open_model(name)  # once, for all the shapes
    corpus = research.Corpus.sample()
    for shape in shapes:
        runtime = qd.Runtime("memory://", model=model or ScriptedModel(SCRIPTS[shape]), deps=corpus)
        result = runtime.run_sync(getattr(research, shape), QUESTION)
        print(f"\n{shape}: {result.status} after {result.usage.model_calls} model calls")
        print(f"  answer: {result.output or result.reason}")
        for problem in result.problems:
            print(f"  not done: {problem}")
