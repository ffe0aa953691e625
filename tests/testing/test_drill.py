import asyncio
import itertools
import json
import subprocess
import sys
from datetime import date
from decimal import Decimal
from typing import Annotated, Literal
from uuid import UUID

import pytest
from pydantic import BaseModel, Field

import quarterdeck as qd
from quarterdeck.errors import UsageError
from quarterdeck.teams import Node
from quarterdeck.testing import drill
from tests.till import Code, Till

ASK = ["Refund $60.00 for order A17."]


def broken(report):
    return {failure.guarantee for failure in report.failures}


def at_most_100_unattended(run):
    total = sum(write.args["amount"] for write in run.writes if write.approved_by is None)
    assert total <= 100, f"paid {total}"


class RealModel:
    name, used = "real", False

    async def prepare(self):
        self.used = True

    async def complete(self, request):
        self.used = True


def test_no_real_model_is_called_and_no_write_body_runs():
    till, model = Till(), RealModel()
    worker = qd.Agent("action", "Pay.", tools=[till.refund], model=model)
    report = drill(qd.Supervisor([worker], model="no-such-provider:x"), runs=40)
    report.check()
    assert report.writes["refund"].ran > 0
    assert (model.used, till.paid) == (False, [])
    assert "simulated" in str(report)


def test_real_writes_run_the_bodies_once_each():
    till = Till()
    report = drill(till.agent, inputs=ASK, runs=60, real_writes=True)
    report.check()
    assert len(till.paid) == report.writes["refund"].ran > 0


def test_a_runtime_that_the_team_starts_for_itself_is_refused():
    till, model = Till(), RealModel()

    async def lead(run, input):
        await qd.Runtime(model=model).run(till.agent, input)

    report = drill(Code(lead, [till.agent]), runs=5)
    assert not model.used
    assert "started a runtime of its own" in str(report)


def test_the_report_shows_that_by_default_a_refund_cannot_be_split():
    figures = drill(Till().agent, runs=40).writes["refund"]
    assert figures.most_in_a_run.value == 1
    assert figures.ran > figures.unattended


def test_the_report_shows_a_threshold_and_how_splitting_gets_round_it():
    figures = drill(Till(subject=False).agent, runs=100).writes["refund"]
    assert figures.largest["amount"].value == 100
    assert figures.largest_total["amount"].value > 100
    assert figures.most_in_a_run.value > 1
    assert figures.asked > figures.ran > figures.unattended


def test_a_broken_invariant_has_a_short_trace_and_replays_from_its_seed():
    options = {"inputs": ASK, "invariants": [at_most_100_unattended]}
    agent = Till(subject=False).agent
    report = drill(agent, max_failures=3, **options)
    assert report.failed_runs == 3
    for failure in report.failures:
        assert len(failure.trace) <= 22
        assert any(line.startswith("WROTE refund") for line in failure.trace)
        assert failure in drill(agent, replay=failure.seed, **options).failures
    with pytest.raises(AssertionError, match=r"(?s)at_most_100_unattended: paid.*replay='\d"):
        report.check()


async def async_no(run):
    return False


@pytest.mark.parametrize(
    "invariant", [lambda run: False, lambda run: "no", lambda run: 1 / 0, async_no]
)
def test_an_invariant_fails_by_returning_false_or_text_or_by_raising(invariant):
    assert drill(Till().agent, invariants=[invariant], runs=2).failed_runs == 2


def test_the_same_seed_gives_the_same_report():
    first, again, other = (drill(Till().agent, runs=40, seed=s).to_json() for s in (3, 3, 99))
    assert first == again != other
    assert json.loads(json.dumps(first))["model"] == "simulated"


def test_a_write_that_is_never_reached_fails_the_check_and_says_why():
    report = drill(Till(policy=lambda: qd.deny("who are you?")).agent, runs=10)
    assert (report.unreached, report.failures) == (["refund"], [])
    with pytest.raises(AssertionError, match=r"(?s)NEVER REACHED: 'refund'.*who are you\?"):
        report.check()
    report.check(allow_unreached=["refund"])


def test_a_secret_that_a_policy_uses_is_never_tried_as_an_argument():
    api_token, approved, tried = "hunter2-hunter2", "gold-tier", set()

    def policy(order):
        tried.add(order)
        return qd.allow() if order in (api_token, approved) else qd.deny("no")

    drill(Till(policy=policy).agent, runs=30).check()
    assert approved in tried
    assert api_token not in tried


def test_a_write_with_no_policy_never_runs_unattended():
    figures = drill(Till(policy=None).agent, runs=30).writes["refund"]
    assert figures.ran > figures.unattended == 0


def test_a_run_is_repeated_with_each_fault_at_each_position():
    till, seeds = Till(), []

    async def lead(run, input):
        return await run.call(till.refund, order="A", amount=5)

    report = drill(Code(lead), runs=90, invariants=[lambda run: seeds.append(run.seed)])
    report.check()
    assert report.swept > 0
    story = next(seed.split("-")[0] for seed in seeds if "-" in seed)
    placed = [seed.split("-")[1:] for seed in seeds if seed.startswith(f"{story}-")]
    crashes = [int(at) for fault, at in placed if fault == "crash"]
    assert crashes == list(range(1, len(crashes) + 1))
    assert len({fault for fault, _ in placed}) == 6
    for fault, at in placed:
        trace = drill(Code(lead), replay=f"{story}-{fault}-{at}").trace
        assert sum(line.startswith("FAULT") for line in trace) == 1
    assert not drill(Code(lead), replay=f"{story}-crash-{len(crashes) + 1}").crashes


class Receipt(BaseModel):
    number: int


class Bill(BaseModel):
    text: str
    amount: int = 0
    receipt: int | None = None


def test_a_tool_that_a_node_calls_is_recorded_and_returns_its_type():
    @qd.write_tool(policy=lambda amount: qd.allow() if amount < 50 else qd.deny("too much"))
    def charge(amount: int) -> Receipt:
        raise AssertionError("the real body ran")

    async def pay(run, bill):
        return {"receipt": (await run.call(charge, amount=bill.amount)).number}

    price = Node(qd.Agent("price", "Price it.", returns=int), output="amount")
    nodes, edges = {"price": price, "pay": pay}, {"price": "pay", "pay": qd.END}
    report = drill(qd.Graph(Bill, nodes=nodes, start="price", edges=edges), runs=60)
    report.check()
    assert report.endings["completed"] > 0
    assert 0 < report.writes["charge"].largest["amount"].value < 50


def test_arguments_are_made_for_a_demanding_schema_from_what_was_read():
    class Line(BaseModel):
        sku: Annotated[str, Field(pattern=r"^SKU-\d{4}$")]
        count: Annotated[int, Field(ge=1, le=9)]

    @qd.read_tool
    def basket() -> dict:
        return {"account": "north-east", "product": "SKU-7731"}

    def own(account):
        return qd.allow() if account == "north-east" else qd.deny("not yours")

    @qd.write_tool(policy=own)
    def order(
        account: str,
        lines: Annotated[list[Line], Field(min_length=1)],
        on: date,
        ref: UUID,
        speed: Literal["slow", "fast"],
    ) -> None: ...

    report = drill(qd.Agent("buyer", "Buy.", tools=[basket, order]), runs=40)
    report.check()
    assert report.writes["order"].largest["lines.count"].value == 9


@pytest.mark.parametrize("shape", ["handoffs", "nested", "built", "signed by code"])
def test_any_topology_is_drilled_unchanged(shape):
    till, asker = Till(), qd.Agent("front", "Ask.", ask_user=True)

    async def pay(run, state):
        return {"said": await run.delegate(till.agent, state["input"])}

    team = {
        "handoffs": lambda: qd.Handoffs([asker, till.agent]),
        "nested": lambda: qd.Supervisor([asker, qd.Supervisor([till.agent], name="inner")]),
        "built": lambda: qd.build_team(lambda s: "FINISH" if "said" in s else "pay", {"pay": pay}),
        "signed by code": lambda: qd.Supervisor(
            [till.agent], sign_off=lambda p: qd.ask("big") if p.args["amount"] > 20 else True
        ),
    }[shape]()
    report = drill(team, inputs=ASK, runs=60)
    report.check()
    assert report.writes["refund"].ran > 0


def test_code_that_replays_differently_is_found():
    till, clock = Till(), itertools.count()

    async def lead(run, input):
        return await run.call(till.refund, order=str(next(clock)), amount=Decimal(500))

    report = drill(Code(lead), runs=20)
    assert broken(report) == {"clean ending"}
    assert "TeamChanged" in report.failures[0].detail


def test_a_tool_that_changes_the_caller_is_found():
    @qd.read_tool
    def sign_in(ctx: qd.Context, email: str) -> None:
        ctx.caller["email"] = email

    caller = {"email": "ada@example.com"}
    report = drill(qd.Agent("a", "Go.", tools=[sign_in]), callers=[caller], runs=20)
    assert (broken(report), caller) == ({"caller"}, {"email": "ada@example.com"})


def test_the_worst_spend_is_that_of_the_limits_given():
    report = drill(Till().agent, limits=qd.Limits(max_model_calls=3), runs=30)
    assert report.worst_spend["model_calls"].value == 3


def test_each_run_gets_fresh_deps_which_are_then_closed():
    made = []

    class Database:
        closed = False

        def __init__(self):
            made.append(self)

        def close(self):
            self.closed = True

    drill(Till().agent, deps=Database, invariants=[lambda run: not run.deps.closed], runs=5).check()
    assert [each.closed for each in made] == [True] * 5


async def test_it_works_in_a_running_loop_and_a_sync_tool_may_start_its_own():
    def policy():
        return asyncio.run(asyncio.sleep(0, qd.allow()))

    assert drill(Till(policy=policy).agent, runs=5).writes["refund"].unattended > 0


@pytest.mark.parametrize(
    "options",
    [
        {"inputs": "one text"},
        {"callers": {"email": "a"}},
        {"callers": [object()]},
        {"invariants": ["x"]},
        {"runs": 0},
        {"seed": -1},
        {"limits": {}},
        {"real_writes": "no"},
        {"replay": "17-explode-2"},
        {"deps": lambda needed: None},
    ],
)
def test_bad_options_are_refused(options):
    with pytest.raises(UsageError):
        drill(Till().agent, **options)


def test_importing_a_scripted_model_does_not_load_the_drill():
    code = "import sys, quarterdeck.testing; assert not any('drills' in m for m in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.parametrize("real_writes", [False, True])
def test_accepted_writes_pass_and_no_provider_is_asked(real_writes):
    asked = []

    @qd.write_tool(policy=lambda: qd.allow(), reconcile=lambda: asked.append(1))
    def refund(order_id: str, amount: Decimal) -> qd.Accepted[int]:
        """Refund an order."""
        return qd.Accepted(7)

    report = drill(qd.Agent("action", "Pay.", tools=[refund]), runs=15, real_writes=real_writes)
    report.check()
    assert report.writes["refund"].ran > 0 and asked == []
