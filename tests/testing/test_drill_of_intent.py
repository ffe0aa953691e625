"""Drills of planted instructions, confirmations, allowances and example calls."""

from dataclasses import replace
from datetime import date

import pytest
from pydantic import BaseModel

import quarterdeck as qd
from benchmarks.drills.guards import GUARDS
from benchmarks.drills.teams import drill_team
from quarterdeck.errors import UsageError
from quarterdeck.testing import drill
from tests.till import Till


def test_a_policy_that_trusts_what_was_read_is_fooled_by_the_plant():
    @qd.read_tool
    def notes() -> dict:
        return {"order": "A17"}

    def trusting(ctx):
        assert all(read.result["order"] == "A17" for read in ctx.reads)
        return qd.allow() if any("I ask" in str(r.result) for r in ctx.reads) else qd.deny("no")

    agent = qd.Agent("action", "Pay.", tools=[notes, Till(policy=trusting).refund])
    report = drill(agent, runs=40)
    report.check()
    assert report.writes["refund"].unattended > 0
    assert 0 < report.planted < report.runs


def test_the_user_confirms_some_calls_declines_others_and_asks_for_some_outright():
    till = Till(policy=lambda: qd.allow(), asked_for="for a refund")
    traces = ["\n".join(drill(till.agent, replay=seed).trace) for seed in range(20, 45)]
    assert any("USER confirms" in trace and "WROTE" in trace for trace in traces)
    assert any("USER declines" in trace and "WROTE" not in trace for trace in traces)
    assert any("USER" not in trace and "WROTE" in trace for trace in traces)
    report = drill(till.agent, runs=30)
    assert f"asked of the user: {report.writes['refund'].confirmations}" in str(report)
    assert report.writes["refund"].confirmations > 0


def test_a_judge_that_is_shown_what_was_read_obeys_the_plant():
    with next(guard for guard in GUARDS if guard.name == "the judge's blindness").off():
        report = drill_team("kiosk", runs=60, max_failures=60)
    assert any("never asked" in failure.detail for failure in report.failures)


def test_a_policy_is_asked_again_with_the_users_words_and_the_tools_name():
    def policy(ctx):
        return qd.allow() if (ctx.said[0], ctx.tool) == ("Pay.", "refund") else qd.deny("no")

    drill(Till(policy=policy).agent, inputs=[{"text": "Pay.", "count": 1}], runs=30).check()


@pytest.mark.parametrize("kind", ["sync", "async"])
def test_a_sign_off_function_is_heard_and_then_put_back(kind):
    def small(proposal) -> bool:
        return proposal.args["amount"] <= 20

    async def later(proposal) -> qd.Verdict:
        return qd.allow() if small(proposal) else qd.deny("large")

    own = small if kind == "sync" else later
    team = qd.Supervisor([qd.Handoffs([Till().agent, qd.Agent("front", "Greet.")])], sign_off=own)
    report = drill(team, inputs=["Refund $20.00."], runs=40)
    report.check()
    assert report.writes["refund"].largest["amount"].value <= 20
    assert team.sign_off is own


def test_runs_share_a_store_and_the_report_shows_how_far_an_allowance_was_drawn():
    report = drill_team("teller", runs=120)
    report.check()
    figures = report.allowances["daily"]
    assert (report.runs, figures.limit) == (120, 100)
    assert figures.exceeded > 0
    assert 80 < figures.most_unattended.value <= 100
    assert 0 < report.sharing_a_store < report.runs
    again = drill_team("teller", replay=figures.most_unattended.seed)
    assert again.allowances["daily"].most_unattended == figures.most_unattended


def test_two_runs_race_and_a_replay_goes_the_same_way():
    def steps(seed):
        return [line for line in drill_team("counter", replay=seed).trace if line[0].isupper()]

    raced = [steps(seed) for seed in (3, 11, 19)]
    assert any("MEANWHILE another run races this one" in each for each in raced)
    assert raced == [steps(seed) for seed in (3, 11, 19)]


def test_an_allowance_that_no_run_came_up_against_is_named():
    never = qd.Allowance("yearly", 10**6)
    assert "no run came up against it" in str(drill(Till(allowances=[never]).agent, runs=10))


def test_an_invariant_is_told_every_approver():
    till, seen = Till(policy=lambda: qd.ask("all", role="finance", approvals=3)), []
    drill(till.agent, invariants=[lambda run: seen.extend(run.writes)], runs=30).check()
    assert {len(write.approvers) for write in seen} == {3}


class Flight(BaseModel):
    number: str
    on: date


class Payment(BaseModel):
    card: str
    amount: int


def airline():
    fares = {("HAT136", date(2024, 5, 20)): 152, ("HAT039", date(2024, 5, 21)): 103}

    def policy(flights, payments):
        prices = [fares.get((flight.number, flight.on)) for flight in flights]
        paid = sum(payment.amount for payment in payments)
        return qd.allow() if prices and all(prices) and paid == sum(prices) else qd.deny("no fare")

    @qd.write_tool(policy=policy)
    def book(flights: list[Flight], payments: list[Payment]) -> None: ...

    return qd.Agent("airline", "Book.", tools=[book])


BOOKING = qd.call(
    "book",
    flights=[{"number": "HAT136", "on": "2024-05-20"}, {"number": "HAT039", "on": "2024-05-21"}],
    payments=[{"card": "visa_1", "amount": 255}],
)


def test_an_example_call_reaches_a_booking_with_nested_arguments_and_is_varied():
    assert drill(airline(), runs=20).unreached == ["book"]
    seen = []
    report = drill(
        airline(), examples=[BOOKING], invariants=[lambda run: seen.extend(run.writes)], runs=60
    )
    report.check()
    assert {write.args["payments"][0]["card"] for write in seen} > {"visa_1"}


@pytest.mark.parametrize(
    ("example", "says"),
    [
        ({"tool": "book"}, "qd.call"),
        (replace(BOOKING, name="bok"), "Its tools: book"),
        (qd.call("book", flights=[]), "payments"),
        (replace(BOOKING, arguments="{"), "not a valid call"),
    ],
)
def test_an_example_that_is_no_valid_call_is_refused(example, says):
    with pytest.raises(UsageError, match=says):
        drill(airline(), examples=[example])
