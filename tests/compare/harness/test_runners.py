"""A runner's trial ends, pauses and fails as a team's does."""

import asyncio

import pytest

import quarterdeck as qd
from quarterdeck.compare import CapReached, Outcome, run_comparison
from quarterdeck.models import ModelError, Price, Reply
from quarterdeck.testing import ScriptedModel

ASK = qd.Prompt("Answer."), [qd.Message("user", "Hi")]


class Custom:
    name = "custom"

    def __init__(self, run):
        self._run = run

    async def run(self, task, limits, cancel):
        return Outcome(await self._run(task))


async def thinks(task):
    return (await task.think(*ASK)).text


async def test_the_customer_confirms_and_two_people_approve_within_one_call(shop):
    @qd.write_tool(policy=lambda: qd.ask("large", approvals=2, confirm=""))
    def refund(ctx: qd.Context, order_id: str, amount: int) -> int:
        ctx.deps[order_id]["refunded"] += amount
        return amount

    async def run(task):
        return str(await task.call("refund", order_id="A2", amount=500))

    case = shop.case(approver="approve", expect={"changes": {"A2": {"refunded": 500}}})
    candidates = {"single": qd.Agent("single", "Pay.", tools=[refund]), "team": Custom(run)}
    results = await run_comparison(shop.comparison(["No."], [case], candidates), "out", repeats=1)
    (trial,) = (each for each in results.trials if each.topology == "team")
    assert (trial.success, trial.confirmations, trial.human_interventions) == (True, 1, 2)


async def test_a_write_whose_answer_was_lost_is_checked_and_not_made_again(shop):
    async def run(task):
        return str(await task.call("refund", order_id="A1", amount=25))

    lost = {"tool": "refund", "error": "the line dropped", "after": True}
    case = shop.case(faults=[lost], expect={"changes": {"A1": {"refunded": 25}}})
    trial = await shop.trial(["No."], case, Custom(run))
    assert (trial.detail, trial.artifact, trial.human_interventions) == (None, "25", 1)


async def test_questions_end_when_the_customer_has_had_enough(shop):
    async def run(task):
        while True:
            await task.ask("Which order?")

    trial = await shop.trial(["25"], shop.case(customer={"max_turns": 3}), Custom(run))
    assert (trial.terminal_reason, "max_turns=3" in trial.detail) == ("budget_exhausted", True)


@pytest.mark.parametrize(
    ("reply", "ending"),
    [
        (Reply(refusal="no"), "completed"),
        (ModelError("down"), "failed"),
        (lambda _: asyncio.sleep(600), "budget_exhausted"),
    ],
)
async def test_a_runner_can_get_past_a_refusal_but_not_an_outage_or_its_deadline(
    shop, reply, ending
):
    async def run(task):
        with pytest.raises(qd.StepFailed):
            await thinks(task)
        return "25"

    limits = qd.Limits(deadline=0.2 if callable(reply) else 300)
    trial = await shop.trial({"single": ["25"], "team": [reply]}, team=Custom(run), limits=limits)
    assert trial.terminal_reason == ending


async def test_the_comparisons_cap_stops_a_runner(shop):
    async def run(task):
        while True:
            await thinks(task)

    model = ScriptedModel({"single": ["25"], "team": lambda _: "Hm."}, price=Price(10_000, 0))
    made = shop.comparison([], None, {"single": shop.single, "team": Custom(run)}, model=model)
    with pytest.raises(CapReached):
        await run_comparison(made, "out", repeats=1, cap=2, concurrency=1)
    assert any(request.agent == "team" for request in model.requests)


async def test_a_runner_and_the_baseline_get_instructions_that_come_from_a_function(shop):
    async def run(task):
        return task.instructions["lookup"]

    lookup = qd.Agent("lookup", lambda ctx: f"Tell {ctx.caller} 25.", tools=[shop.find_order])
    script = {"single": lambda request: request.instructions, "supervisor": ["25"]}
    candidates = {"supervisor": qd.Supervisor([lookup]), "team": Custom(run)}
    results = await run_comparison(shop.comparison(script, None, candidates), "out", repeats=1)
    told = {each.topology for each in results.trials if "Tell ada 25." in each.artifact}
    assert told == {"single", "team"}
