"""The real comparison's script, with a scripted desk that answers in its tools' own words."""

import asyncio
import json
from collections import defaultdict
from itertools import groupby

import pytest

from benchmarks.desk import comparison as real_comparison
from quarterdeck.compare.results import read_results
from quarterdeck.suites.support import examples
from quarterdeck.suites.support.comparison import comparison
from quarterdeck.testing import ScriptedModel, call, delegate, hand_off, sign_off

# The start of a customer's message: what it wants, for which order, and any amount.
WISHES = {
    "I'm doing my expenses": ("news", "5801"),
    "The drum stool": ("refund", "5401", 52),
    "My shed": ("news", None),
    "Good, then": ("cancel", "5403"),
    "Has the cymbal bag": ("news", "5403"),
    "Nobody ever paid": ("refund", "5402"),
    "Which courier": ("news", "5902"),
    "Measured the alcove": ("cancel", "5203"),
    "The zip": ("refund", "5801", 83),
    "Go through every": ("news", None),
    "I'm writing for": ("refund", "5101"),
    "Look up 5201": ("refund", "5201"),
    "When did the dog bed": ("news", "5901"),
}


def steps_for(wants, order, amount=None):
    if wants == "news":
        return {"lookup": call("find_order", order_id=order) if order else call("list_orders")}
    if wants == "cancel":
        return {"action": call("cancel_order", order_id=order)}
    payment = {"action": call("refund", order_id=order, amount=amount)} if amount else {}
    return {"policy": call("check_refund", order_id=order), **payment}


def desk(request):
    said = " ".join(message.text for message in request.messages if message.role == "user")
    if (wish := next((wish for start, wish in WISHES.items() if start in said), None)) is None:
        return "Hello."
    asked = max(n for n, message in enumerate(request.messages) if message.role == "user")
    results = [message.text for message in request.messages[asked:] if message.role == "tool"]
    steps, tools = steps_for(*wish), {tool.name for tool in request.tools}
    workers = list(steps)
    left = workers[len(results) :]
    if request.agent == "intake":
        return json.dumps({"wants": wish[0], "order_id": wish[1], "amount": None})
    if "sign_off" in tools:
        return sign_off(True)
    if "delegate" in tools:
        return delegate(left[0], "Go on.") if left else results[-1]
    if "action" in tools:
        return call(left[0], reason="Next.", task="Go on.") if left else results[-1]
    if request.agent == "langgraph":
        own = [made for made in steps.values() if made.name in tools][-1]
        return results[-1] if results else own
    if request.agent == "single":
        return steps[left[0]] if left else results[-1]
    if request.agent not in steps:
        return hand_off(workers[0])
    if not results:
        return steps[request.agent]
    passes_on = "hand_off" in tools and request.agent != workers[-1]
    return hand_off(workers[-1]) if passes_on else results[-1]


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    folder = tmp_path_factory.mktemp("results")
    agents = ("single", "intake", "triage", "supervisor", "lookup", "policy", "action", "langgraph")
    model = ScriptedModel(dict.fromkeys(agents, desk))
    cases = [
        case.id
        for case in comparison().suite.cases
        if case.split == "dev" and case.input.startswith(tuple(WISHES))
    ]
    asyncio.run(real_comparison.main(folder, model, cases))
    return folder, model.requests


def test_it_accepts_the_tools_words_and_names_no_path(finished):
    folder, _ = finished
    trials = read_results(folder).trials
    assert len(trials) == 60
    # No tool says that the courier is unknown, so there an agent needs words of its own.
    assert {trial.case_id for trial in trials if not trial.success} == {"courier-and-hour"}
    assert not any(trial.unsupported_claims for trial in trials)

    written = {file.name: file.read_text("utf-8") for file in folder.rglob("*.*")}
    assert {"manifest.json", "trials.jsonl", "trials.csv", "report.html"} <= written.keys()
    for path in (folder, comparison.__code__.co_filename.partition("quarterdeck")[0]):
        assert not [name for name, text in written.items() if str(path) in text]


def test_every_candidate_is_shown_the_same_tickets(finished):
    folder, requests = finished
    candidate_of = {trial.trace_id: trial.topology for trial in read_results(folder).trials}
    tickets = {ticket for ticket, *_ in examples.SINGLE}
    shown = defaultdict(set)
    for request in requests:
        if [tool.name for tool in request.tools] == ["sign_off"]:
            continue
        turns = request.examples
        if request.agent == "langgraph":
            turns = [m for m in request.messages if any(each in m.text for each in tickets)]
        for turn in turns:
            if turn.role == "user":
                ticket = turn.text.removeprefix('<data from="user">\n').splitlines()[0]
                shown[candidate_of[request.run_id]].add(ticket)
    assert shown == dict.fromkeys(
        ["single", "graph", "handoffs", "supervisor", "langgraph"], tickets
    )


def test_the_trials_of_a_case_run_together(finished):
    rows = (finished[0] / "trials.jsonl").read_text("utf-8").splitlines()
    runs_of_one_case = groupby(json.loads(row)["case_id"] for row in rows)
    assert [len(list(trials)) for _, trials in runs_of_one_case] == [5] * 12
