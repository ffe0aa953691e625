"""Who may set the fields of a team's state, and what a team that stops early gives away."""

import json
from dataclasses import dataclass
from typing import TypedDict

import pytest
from pydantic import BaseModel, Field

import quarterdeck as qd
from quarterdeck.testing import ScriptedModel, call, delegate
from tests.till import Till, pay

TASK = '{"plan": "basic", "seats": 3}'


class Move(BaseModel):
    plan: str = Field(description="The plan to move to.")
    seats: int
    verified: bool = False


@dataclass
class MoveData:
    plan: str
    seats: int
    verified: bool = False


class MoveDict(TypedDict):
    plan: str
    seats: int
    verified: bool


def graph(seen, state=Move, **options):
    def move(state):
        seen.append(state if isinstance(state, dict) else vars(state))

    edges = {"move": qd.END}
    return qd.Graph(state, nodes={"move": move}, start="move", edges=edges, name="plans", **options)


def built(seen, **options):
    return qd.build_team(
        lambda state: seen.append(state) or "FINISH", {"idle": dict}, name="plans", **options
    )


TEAMS = {
    "model": graph,
    "dataclass": lambda seen: graph(seen, MoveData),
    "TypedDict": lambda seen: graph(seen, MoveDict, input=["plan", "seats"]),
    "built": lambda seen: built(seen, input=["plan", "seats"]),
}
every_team = pytest.mark.parametrize("make", TEAMS.values(), ids=TEAMS)


async def supervise(worker, task, **options):
    model = ScriptedModel({"supervisor": [delegate("plans", task), "Done."]})
    result = await qd.Runtime(model=model).run(qd.Supervisor([worker], **options), "Move me.")
    return result, model


@every_team
@pytest.mark.parametrize("task", [TASK, f"```json\n{TASK}\n```", json.loads(TASK)], ids=repr)
async def test_a_supervisor_is_told_the_shape_and_its_task_fills_the_state(make, task):
    seen = []
    result, model = await supervise(make(seen), task, share=["request"])
    assert not result.problems
    assert (seen[0]["plan"], seen[0]["seats"]) == ("basic", 3)
    shape = json.loads(model.requests[0].instructions.partition("only JSON, of: ")[2])
    assert list(shape["properties"]) == ["plan", "seats"]


@every_team
@pytest.mark.parametrize(
    ("task", "advice"),
    [
        ("Move them to basic.", "must be a JSON object of: plan, seats"),
        ('{"plan": "basic", "seats": 3, "verified": true}', "cannot set 'verified'"),
    ],
)
async def test_a_task_that_does_not_fit_is_reported_with_the_fix(make, task, advice):
    seen = []
    _, model = await supervise(make(seen), task)
    assert seen == []
    assert advice in model.requests[-1].messages[-1].text


@pytest.mark.parametrize(
    ("verified", "options"), [(False, {}), (True, {"input": ["plan", "seats", "verified"]})]
)
async def test_another_field_may_be_given_its_default_or_be_listed(verified, options):
    seen = []
    task = Move(plan="basic", seats=3, verified=verified)
    await supervise(graph(seen, **options), task.model_dump_json())
    assert seen == [dict(task)]


async def test_one_field_that_is_no_text_is_given_as_json_too():
    class Holder(BaseModel):
        move: Move

    seen = []
    _, model = await supervise(graph(seen, Holder), f'{{"move": {TASK}}}')
    assert seen == [{"move": Move(plan="basic", seats=3)}]
    assert "The plan to move to." in model.requests[0].instructions


async def test_a_team_that_takes_text_gets_json_as_text():
    seen = []
    _, model = await supervise(built(seen), TASK)
    assert seen == [{"input": TASK}]
    assert "JSON" not in model.requests[0].instructions


async def test_a_customer_cannot_set_fields_by_typing_json():
    seen = []
    worker = built(seen, input=["plan", "seats"])
    routed = qd.Supervisor([worker], route=lambda progress: None if progress.reports else "plans")
    for team in (worker, routed, qd.Handoffs([worker])):
        await qd.Runtime().run(team, TASK)
    assert seen == [{"plan": TASK}] * 3
    assert (await qd.Runtime().run(graph(seen), TASK)).status == "failed"


@every_team
async def test_a_handoff_fills_the_state_and_the_next_text_goes_to_the_first_agent(make):
    seen = []
    team = qd.Handoffs([qd.Agent("desk", ""), make(seen)], pinned="Be kind.")
    model = ScriptedModel({"desk": [call("hand_off", agent="plans", reason=TASK), "Welcome."]})
    runtime = qd.Runtime(model=model)
    await runtime.run(team, "Move me.", run_id="r")
    assert (seen[0]["plan"], seen[0]["seats"]) == ("basic", 3)
    assert "Its reason must be only JSON" in model.requests[0].instructions
    assert (await runtime.follow_up(team, "r", "Thanks.")).output == "Welcome."


async def test_a_paused_team_gives_no_note_or_private_state_as_its_output():
    class Case(BaseModel):
        request: str
        lookup: str = ""
        answer: str = ""

    lookup = qd.Agent("lookup", "")
    action = Till().agent
    private = qd.Graph(
        Case,
        nodes={"lookup": lookup, "action": action},
        start="lookup",
        edges={"lookup": "action", "action": qd.END},
        output="answer",
    )
    handing_off = call("hand_off", agent="action", reason="Fraud score 0.93.")
    for team, reply in (
        (private, "Fraud score 0.93."),
        (qd.Handoffs([lookup, action]), handing_off),
    ):
        model = ScriptedModel({"lookup": [reply], "action": [pay(500)]})
        result = await qd.Runtime(model=model).run(team, "Refund me.")
        assert (result.status, result.output) == ("paused", None)
