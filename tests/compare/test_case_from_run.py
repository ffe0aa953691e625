from datetime import date
from decimal import Decimal

import pytest

import quarterdeck as qd
from quarterdeck.compare import Case, Comparison, Suite, load_suite, run_comparison
from quarterdeck.compare.suite.from_run import case_of, case_yaml
from quarterdeck.journal.record import Record
from quarterdeck.testing import ScriptedModel


async def test_a_trial_of_the_case_hears_what_the_run_heard(tmp_path):
    heard = []

    def policy(ctx, amount):
        heard.append((ctx.caller, ctx.said, amount))
        return qd.ask("always")

    @qd.write_tool(policy=policy)
    def refund(amount: int) -> str:
        return "paid"

    script = [qd.call("ask_user", question="Which order?"), "Found.", qd.call("refund", amount=5)]
    model = ScriptedModel({"desk": [*script, "Paid."]})
    desk = qd.Agent("desk", "Help.", tools=[refund], ask_user=True)
    async with qd.Runtime(model=model) as runtime:
        [question] = (await runtime.run(desk, "Hello.", caller="ada", run_id="r")).pending
        await runtime.answer(question.id, "007", by="ada")
        await runtime.resume(desk, "r")
        [approval] = (await runtime.follow_up(desk, "r", "Refund it.")).pending
        await runtime.approve(approval.id, by="maria")
        await runtime.resume(desk, "r")
        data = case_of(Record.load("r", await runtime.events("r")), "a model")

    suite = Suite("one", "1", [Case.model_validate(data | {"expect": {"tools": ["refund"]}})])
    made = Comparison(suite, {"desk": desk}, model=model)
    [trial] = (await run_comparison(made, tmp_path, repeats=1)).trials
    assert trial.success and heard == [("ada", ("Hello.", "007", "Refund it."), 5)] * 4


@pytest.mark.parametrize(
    "found",
    [
        {"paid": Decimal("25.50"), "on": date(2026, 1, 2), 7: (1.5, None), "$": "no", "id": "007"},
        {"rate": 1e-07, "count": 10**20},
        {"<<": "tRue", "text": "a: b\n\x85 # \u2028 \x1b"},
        None,
    ],
)
async def test_a_read_comes_back_from_the_file_exactly_as_the_policy_saw_it(found, tmp_path):
    seen, made = [], []

    @qd.read_tool
    def look(order: str):
        made.append(order)
        return found

    @qd.write_tool(policy=lambda ctx: seen.append(repr(ctx.reads[0].result)) or qd.confirm())
    def refund(order: str) -> str:
        made.append("refund")
        return "paid"

    calls = [qd.call("look", order="007"), qd.call("refund", order="007")]
    model = ScriptedModel({"desk": [*calls, "Paid."]})
    desk = qd.Agent("desk", "Help.", tools=[look, refund])
    async with qd.Runtime(model=model) as runtime:
        [confirmation] = (await runtime.run(desk, "Refund it.", run_id="r")).pending
        await runtime.approve(confirmation.id, by="ada")
        await runtime.resume(desk, "r")
        record = Record.load("r", await runtime.events("r"))

    file = tmp_path / "case.yaml"
    file.write_text(case_yaml(record, case_of(record, "a model")) + "    tools: refund\n", "utf-8")
    comparison = Comparison(load_suite(file), {"desk": desk}, model=model)
    [trial] = (await run_comparison(comparison, tmp_path / "out", repeats=1)).trials
    assert trial.success and made == ["007", "refund"]
    assert len(seen) == 4 and len(set(seen)) == 1
