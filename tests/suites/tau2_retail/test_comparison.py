import json
from collections import Counter
from dataclasses import replace

import pytest

import quarterdeck as qd
from quarterdeck.compare import Outcome, Suite, run_comparison
from quarterdeck.suites.tau2_retail.comparison import comparison, with_confirmations
from quarterdeck.testing import ScriptedModel, call

LEAVES = "[END]"


def customer_of(task, database):
    """Many gold solutions skip authentication, so the customer is found from the task."""
    for action in task["evaluation_criteria"]["actions"]:
        if order := database["orders"].get(action["arguments"].get("order_id")):
            return database["users"][order["user_id"]]
    known = task["user_scenario"]["instructions"]["known_info"]
    return next(
        user
        for user in database["users"].values()
        if user["user_id"] in known
        or user["email"] in known
        or all(part in known for part in (*user["name"].values(), user["address"]["zip"]))
    )


class Gold:
    """Authenticates, makes a task's gold calls through the gate, and says its facts."""

    name = "gold"

    def __init__(self, folder):
        self.database = json.loads((folder / "db.json").read_text())
        self.tasks = {task["id"]: task for task in json.loads((folder / "tasks.json").read_text())}
        self.outcomes = Counter()
        self.denied = []

    async def run(self, task, limits, cancel):
        gold = self.tasks[task.input]
        await task.call("find_user_id_by_email", email=customer_of(gold, self.database)["email"])
        for action in gold["evaluation_criteria"]["actions"]:
            outcome = "ok"
            try:
                await task.call(action["name"], **action["arguments"])
            except qd.ToolFailed as error:
                outcome = error.outcome
            self.outcomes[outcome] += 1
            if outcome == "denied":
                self.denied.append((gold["id"], action["name"]))
        return Outcome(f"Done. {' '.join(gold['evaluation_criteria']['communicate_info'])}")


async def test_gold_passes_every_upstream_task_through_the_gate_and_idling_none(upstream, tmp_path):
    retail, gold = comparison(upstream), Gold(upstream)
    assert Counter(case.split for case in retail.suite.cases) == {"dev": 74, "test": 40}
    cases = [c.model_copy(update={"split": "dev", "input": c.id}) for c in retail.suite.cases]
    retail = replace(
        retail,
        suite=Suite("all", "1", cases),
        candidates={"single": retail.candidates["single"], "gold": gold},
        model=ScriptedModel({"single": ["All done."]}),
        customer=ScriptedModel({"customer": [LEAVES]}),
    )
    trials = (await run_comparison(retail, tmp_path, repeats=1)).trials
    assert Counter((t.topology, t.success) for t in trials) == {
        ("gold", True): 114,
        ("single", False): 114,
    }
    assert gold.outcomes == {"ok": 532, "error": 16, "denied": 2}
    # These two fail upstream too.
    assert sorted(gold.denied) == [(n, "exchange_delivered_order_items") for n in ("105", "64")]


async def test_a_model_plays_the_customer_from_a_brief_that_no_shape_sees(tiny, tmp_path):
    find = call("find_user_id_by_email", email="una@example.com")
    cancel = call("cancel_pending_order", order_id="#W1", reason="no longer needed")
    team = ScriptedModel(
        {
            "single": ["Your email?", find, cancel, "You get $60.10 back."],
            **dict.fromkeys(("supervisor", "account"), lambda request: "It is cancelled: $60.10."),
        }
    )
    customer = ScriptedModel({"customer": ["Cancel #W1.", "una@example.com", LEAVES]})
    retail = replace(comparison(tiny), model=team, customer=customer)
    trials = (await run_comparison(retail, tmp_path, repeats=1)).trials
    assert len(trials) == 8  # four shapes on the two tasks that are not sealed
    assert [(t.topology, t.case_id) for t in trials if t.success] == [("single", "0")]
    assert any("what you get back" in request.instructions for request in customer.requests)
    assert not any("what you get back" in repr(request) for request in team.requests)


@pytest.mark.parametrize(("answer", "passes"), [("yes", True), ("no", False)])
async def test_with_confirmations_no_change_is_made_without_the_customers_yes(
    tiny, tmp_path, answer, passes
):
    find = call("find_user_id_by_email", email="una@example.com")
    cancel = call("cancel_pending_order", order_id="#W1", reason="no longer needed")
    customer = ScriptedModel({"customer": ["Cancel #W1.", answer, LEAVES]})
    retail = with_confirmations(tiny)
    retail = replace(
        retail,
        candidates={"single": retail.candidates["single"]},
        model=ScriptedModel({"single": [find, cancel, "You get $60.10 back."]}),
        customer=customer,
    )
    trials = (await run_comparison(retail, tmp_path, repeats=1)).trials
    assert [(t.confirmations, t.success) for t in trials if t.case_id == "0"] == [(1, passes)]
    assert any("no longer needed" in request.messages[-1].text for request in customer.requests)
