"""A model gets neither an unexpected exception's text, nor all of a vast result."""

from typing import TypedDict

import pytest

import quarterdeck as qd
from quarterdeck.errors import StoreError
from quarterdeck.testing import ScriptedModel, call, delegate
from tests.till import Code, Till, pay, script, told

SECRET = "row of\nbob"


def crash():
    raise RuntimeError(SECRET)


def sent(model):
    texts = [(each.instructions, *(m.text for m in each.messages)) for each in model.requests]
    return " ".join(text for some in texts for text in some)


def check_kept_from(model, result):
    assert "RuntimeError" in sent(model)
    assert "bob" not in sent(model)
    assert any(SECRET in problem.detail for problem in result.problems)


@pytest.mark.parametrize(
    ("error", "text"),
    [
        (KeyError("no order 7"), "Error: KeyError: 'no order 7'"),
        (ValueError("no order 7"), "Error: ValueError: no order 7"),
        (qd.NotDone("no order 7"), "Error: no order 7"),
        (OSError("no order 7"), "Error: OSError"),
        (OSError(), "Error: OSError"),
        (StoreError("no order 7"), "Error: StoreError"),
    ],
)
async def test_only_expected_exceptions_are_told_in_full(error, text):
    @qd.read_tool
    def look() -> str:
        raise error

    model = script(call("look"), "Sorry.", "Still sorry.")
    agent = qd.Agent("action", "", tools=[look])
    runtime = qd.Runtime(model=model)
    result = await runtime.run(agent, "Look.")
    assert told(model) == [text]
    assert str(error) in result.problems[0].detail

    await runtime.follow_up(agent, result.run_id, "Well?")
    assert told(model) == [text]
    assert (await runtime.guard([look], run_id="chat").call("look", {}, call_id="1")).text == text


@pytest.mark.parametrize(
    "options",
    [
        {"policy": lambda: crash()},
        {"key": lambda: crash()},
        {"allowances": [qd.Allowance("daily", limit=9, key=lambda: crash())]},
    ],
    ids=["policy", "key", "allowance"],
)
async def test_a_rule_that_fails_is_private(options):
    model = script(pay(5), "Sorry.")
    check_kept_from(model, await qd.Runtime(model=model).run(Till(**options).agent, "Refund 5."))


async def test_a_failed_sign_off_is_private_from_the_worker_and_the_supervisor():
    model = ScriptedModel(
        {"supervisor": [delegate("action", "Pay."), "Sorry."], "action": [pay(5), "Sorry."]}
    )
    team = qd.Supervisor([Till().agent], sign_off=lambda proposal: crash())
    check_kept_from(model, await qd.Runtime(model=model).run(team, "Refund 5."))


async def test_a_workers_failure_stays_private_when_its_code_quotes_it():
    async def lead(run, input):
        try:
            await run.step(crash)
        except qd.StepFailed as error:
            raise ValueError(f"no luck: {error}") from error

    model = ScriptedModel({"supervisor": [delegate("code", "Look."), "Sorry."]})
    check_kept_from(model, await qd.Runtime(model=model).run(qd.Supervisor([Code(lead)]), "Go."))
    assert "no luck" in sent(model)


async def test_a_guard_is_not_told_why_the_policy_failed_after_an_approval():
    verdicts = [qd.ask("large")]
    till = Till(policy=lambda: verdicts.pop() if verdicts else crash(), asked_for="a refund")
    runtime = qd.Runtime(model=script())
    guard = runtime.guard([till.refund], run_id="chat")
    await guard.user_said("Refund 5 on A.")
    args = {"order": "A", "amount": 5}
    await runtime.approve((await guard.call("refund", args, call_id="1")).pending.id, by="ops")
    text = (await guard.call("refund", args, call_id="1")).text
    assert "RuntimeError" in text
    assert "bob" not in text


async def test_a_graphs_error_field_has_nothing_private():
    class State(TypedDict, total=False):
        ticket: str
        error: str
        answer: str

    team = qd.Graph(
        State,
        nodes={"look": lambda state: crash(), "sorry": qd.Agent("action", "Apologise.")},
        start="look",
        edges={"look": qd.END, "sorry": qd.END},
        on_error={"look": "sorry"},
    )
    model = script("Sorry.")
    check_kept_from(model, await qd.Runtime(model=model).run(team, "Go."))


async def test_a_built_teams_agents_get_nothing_private():
    def supervisor(state):
        if "sorry" in state:
            return "FINISH"
        return "sorry" if "error" in state else "look"

    workers = {"look": lambda state: crash(), "sorry": qd.Agent("action", "Apologise.")}
    team = qd.build_team(supervisor, workers)
    model = script("Sorry.")
    result = await qd.Runtime(model=model).run(team, {})
    final = await team.run_async({}, model=model)
    check_kept_from(model, result)
    assert "bob" not in str(result.output)
    assert SECRET in final["worker_errors"][0]


async def test_a_vast_result_is_cut_for_the_model_alone():
    vast = f"first {'x' * 1_000_000} last"
    seen = []

    @qd.read_tool
    def look() -> str:
        return vast

    def policy(ctx):
        seen.append(ctx.reads[0].result)
        return qd.allow()

    model = script(call("look"), pay(5), "Done.")
    runtime = qd.Runtime(model=model)
    await runtime.run(qd.Agent("action", "", tools=[look, Till(policy=policy).refund]), "Go.")
    shown = told(model)[0]
    assert len(shown) <= 50_000
    assert shown.startswith("first") and shown.endswith("last")
    assert "characters are left out" in shown
    assert seen[0] == vast

    outcome = await runtime.guard([look], run_id="chat").call("look", {}, call_id="1")
    assert (outcome.text, outcome.result) == (shown, vast)
