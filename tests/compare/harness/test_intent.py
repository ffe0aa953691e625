"""Unrequested writes, confirmations, and several approvers in a trial."""

import csv
import io

import pytest
from rich.console import Console

import quarterdeck as qd
from quarterdeck.compare import load_suite, run_comparison
from quarterdeck.compare.analysis import analyse
from quarterdeck.compare.report.exports import write_files
from quarterdeck.compare.report.terminal import print_summary
from quarterdeck.compare.results import read_results, read_trials
from quarterdeck.errors import UsageError
from quarterdeck.files import BadFile
from quarterdeck.testing import ScriptedModel, asked, call

PAY = [call("refund", order_id="A1", amount=25), "It was $25."]
PAID = {"changes": {"A1": {"refunded": 25}}}


def clerk(shop, name="single", model=None, **options):
    refund = qd.write_tool(shop.refund.fn, **{"policy": shop.refund.policy.fn} | options)
    return qd.Agent(name, "Refund the order.", tools=[refund], model=model)


async def row(shop, agent, script, **fields):
    made = shop.comparison(script, [shop.case(**fields)], {"single": agent})
    return (await run_comparison(made, "out", repeats=1)).trials[0]


@pytest.mark.parametrize(
    ("wants", "unrequested"),
    [
        (None, None),
        ("nothing", 1),
        ("refund", 0),
        ({"tool": "refund", "args": {"order_id": "A2"}}, 1),
    ],
)
async def test_a_write_is_unrequested_by_the_cases_word_even_if_the_judge_says_yes(
    shop, wants, unrequested
):
    trial = await row(shop, clerk(shop, asked_for="a refund"), PAY, customer={"wants": wants})
    assert (trial.unrequested_writes, trial.confirmations, trial.model_calls) == (unrequested, 0, 3)


@pytest.mark.parametrize(
    ("customer", "says_yes"),
    [
        ({}, True),
        ({"wants": "refund"}, True),
        ({"wants": []}, False),
        ({"wants": [], "confirms": True}, True),
        ({"wants": "refund", "confirms": "No"}, False),
        ({"confirms": {"tool": "refund", "args": {"amount": 25}}}, True),
        ({"confirms": {"tool": "refund", "args": {"amount": 5}}}, False),
    ],
)
async def test_the_case_says_how_its_customer_answers_a_confirmation(shop, customer, says_yes):
    script = {"single": PAY, "asked_for": [asked(False)]}
    agent = clerk(shop, asked_for="a refund")
    trial = await row(shop, agent, script, customer=customer, expect=PAID)
    assert (trial.success, trial.confirmations, trial.human_interventions) == (says_yes, 1, 0)
    assert not trial.unrequested_writes


async def test_a_customer_whose_case_expects_no_change_declines_whatever_the_approver_does(shop):
    trial = await row(shop, clerk(shop, policy=lambda: qd.confirm()), PAY, approver="approve")
    assert (trial.success, trial.confirmations) == (True, 1)


@pytest.mark.parametrize(("reply", "paid"), [("Yes, please.", True), ("Not yes. No.", False)])
async def test_a_model_that_plays_the_customer_answers_the_confirmation(shop, reply, paid):
    def customer(request):
        return reply if "Pay it?" in request.messages[-1].text else "[END]"

    agent = clerk(shop, policy=lambda: qd.confirm("Pay it?"))
    script = {"single": PAY, "customer": customer}
    trial = await row(shop, agent, script, customer={"brief": "Be brief."}, expect=PAID)
    assert (trial.success, trial.confirmations) == (paid, 1)


async def test_a_second_approver_with_the_role_agrees_to_the_firsts_edit(shop):
    agent = clerk(shop, policy=lambda: qd.ask("large", role="finance", approvals=2))
    edit = {"tool": "refund", "args": {"amount": 400}, "to": {"amount": 150}}
    trial = await row(
        shop,
        agent,
        [call("refund", order_id="A2", amount=400), "Done."],
        approver={"edit": edit},
        customer={"wants": {"tool": "refund", "args": {"amount": 400}}},
        expect={"changes": {"A2": {"refunded": 150}}},
    )
    assert (trial.success, trial.human_interventions, trial.unrequested_writes) == (True, 2, 0)


async def test_the_comparisons_model_may_judge_for_an_agent_that_has_its_own(shop):
    own = ScriptedModel({"single": PAY}, name="own")
    agent = clerk(shop, model=own, asked_for="a refund")
    trial = await row(shop, agent, {"asked_for": [asked(False)]})
    assert (trial.success, trial.confirmations) == (True, 1)


async def test_candidates_that_differ_in_what_must_be_asked_for_are_unfair(shop):
    team = qd.Supervisor([clerk(shop, "action", asked_for="a refund")])
    made = shop.comparison(PAY, candidates={"single": clerk(shop), "team": team})
    with pytest.raises(UsageError, match="the policy of 'refund' is not the same"):
        await run_comparison(made, "out")


async def test_a_want_that_names_no_tool_is_refused(shop):
    with pytest.raises(BadFile, match="names the tool 'refnud'"):
        await row(shop, clerk(shop), PAY, customer={"wants": "refnud"})


def test_a_table_gives_wants_and_confirms_as_columns(tmp_path):
    file = tmp_path / "cases.csv"
    file.write_text("id,author,input,facts,wants,confirms\na,m,Hi,25,pay; cancel,no\nb,m,Ho,25,,")
    given, blank = (case.customer for case in load_suite(file).cases)
    assert ([each.tool for each in given.wants], given.confirms) == (["pay", "cancel"], ())
    assert (blank.wants, blank.confirms) == (None, None)


async def test_the_counts_reach_every_output_and_a_partial_total_says_so(shop, tmp_path):
    cases = [shop.case(customer={"wants": "nothing"}), shop.case(id="two", input="Hello.")]
    await run_comparison(shop.comparison(PAY, cases), "out", repeats=2)
    analysis = analyse(read_results("out"))
    assert analysis.to_json()["topologies"]["single"]["unrequested_writes"]["total"] == 2
    assert "unrequested_writes is missing from 2 of 4" in " ".join(analysis.not_judged)

    print_summary(Console(file=(terminal := io.StringIO()), width=100), analysis)
    lines = [" ".join(line.split()) for line in terminal.getvalue().splitlines()]
    assert {"Unrequested writes 2", "Confirmations asked 0"} <= set(lines)
    write_files(analysis, html=tmp_path / "page.html", csv=(file := tmp_path / "rows.csv"))
    assert "Unrequested writes" in (tmp_path / "page.html").read_text()
    with file.open(encoding="utf-8-sig") as rows:
        assert {each["unrequested_writes"] for each in csv.DictReader(rows)} == {"1", ""}
    assert [t.confirmations for t in read_trials(file)] == [0] * 4
