import quarterdeck as qd
from quarterdeck.compare import Case, Comparison, Suite, World, run_comparison
from quarterdeck.compare.suite.from_run import case_of
from quarterdeck.journal.record import Record
from quarterdeck.testing import ScriptedModel


async def test_a_trial_of_the_case_hears_what_the_run_heard(tmp_path):
    heard = []

    @qd.write_tool(policy=lambda: qd.ask("always"))
    def refund(ctx: qd.Context, amount: int) -> str:
        heard.append((ctx.caller, ctx.said, amount))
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
    made = Comparison(suite, {"desk": desk}, world=World(dict), model=model)
    [trial] = (await run_comparison(made, tmp_path, repeats=1)).trials
    assert trial.success and heard == [("ada", ("Hello.", "007", "Refund it."), 5)] * 2
