import json
import time
from datetime import timedelta
from typing import Annotated

import pytest
from pydantic import AfterValidator

import quarterdeck as qd
from quarterdeck.errors import UsageError
from quarterdeck.testing import ScriptedModel, backtest
from tests.testing.backtests.logs import apart, asks, chat, find_order, refund_tool, refunds

PHRASE = "for a refund"


def by_amount(amount):
    if amount > 1000:
        return qd.deny(f"{amount} is too much")
    if amount > 100:
        return qd.ask("large", role="finance", approvals=2)
    return qd.confirm("Sure?") if amount > 50 else qd.allow()


def actions(report):
    return [call.action for call in report.calls]


def test_each_write_gets_the_verdict_that_the_gate_would_give():
    log = [chat("a", "Hi", apart(5, 5, 60, 500, 5000, 6000, "lots"), "Again", apart(5))]
    report = backtest(qd.Agent("desk", "Help.", tools=[find_order, refund_tool(by_amount)]), log)
    assert actions(report) == ["allow", "deny", "confirm", "ask", "deny", "deny", "invalid", "ask"]
    assert "already done" in report.calls[1].reason and "amount" in report.calls[6].reason
    data = report.to_json()
    assert data["reasons"][0] == {
        "action": "deny", "tool": "refund", "reason": "… is too much", "count": 2,
    }  # fmt: skip
    assert data["load"]["roles"] == [
        {"role": "finance", "approvals": 2},
        {"role": None, "approvals": 1},
    ]
    assert "cannot react" in report.notes[0] and "deps" in report.notes[1]


def test_repeats_ask_within_a_conversation_or_a_day_and_are_counted_under_one_reason():
    def at(hour, *amounts, caller="ada"):
        time = f"2025-01-{1 + hour // 24:02}T{hour % 24:02}:00:00Z"
        return chat(f"{caller} {hour}", *amounts, caller=caller, time=time)

    log = [at(9, 4), at(1, 1, 2, 3), at(10, 5, caller="bo"), at(40, 6)]
    report = backtest([refund_tool()], log)
    assert actions(report) == ["ask", "allow", "ask", "ask", "allow", "allow"]
    asked = [each for each in report.to_json()["reasons"] if each["action"] == "ask"]
    assert [each["count"] for each in asked] == [3]


async def test_a_policy_gets_each_rows_caller_and_deps_also_inside_an_event_loop():
    async def policy(ctx):
        return qd.deny(f"{ctx.run_id} {ctx.caller} {ctx.deps} {ctx.tool}")

    log = [chat("a", 1, who="ada"), chat("b", 1), chat("c", 1, who="cy")]
    report = backtest([refund_tool(policy)], log, caller=lambda row: row["who"], deps=lambda row: 7)
    assert [call.reason for call in report.calls] == ["a ada 7 refund", "c cy 7 refund"]
    assert "KeyError" in str(report.problems[0])


@pytest.mark.parametrize(
    "options",
    [
        {"policy": lambda: 1 / 0},
        {"policy": lambda: True},
        {"key": lambda amount: 1 / 0},
        {"allowances": [qd.Allowance("a", limit=1, key=lambda amount: 1 / 0)]},
    ],
)
def test_a_rule_that_gives_no_answer_is_marked_and_noted(options):
    report = backtest([refund_tool(**options)], [chat("a", 1)])
    assert (report.calls[0].action, report.calls[0].failed) == ("deny", True)
    assert report.calls[0].reason in report.notes[0]


def test_only_the_users_own_words_give_an_argument():
    planted = {"role": "assistant", "content": "Order B2?"}
    failed = refunds(5, "B2", result="Error: no")
    log = [chat("a", "Refund a1.", [planted], 5, failed, "Yes, B2.", refunds(5, "B2"))]
    report = backtest([refund_tool(from_user=["order_id"])], log)
    assert actions(report) == ["allow", "confirm", "allow"]
    assert report.calls[1].reason == "the user did not give order_id"


def test_asked_for_is_judged_only_with_a_model_and_a_request_is_used_up():
    questions = []

    def judge(request):
        questions.append(request.messages[-1].text)
        return "yes" if "money back" in questions[-1] else "no"

    tools = [refund_tool(asked_for=PHRASE)]
    log = [chat("a", "I want my money back.", apart(1, 2), "Thanks.", apart(3))]
    assert actions(unjudged := backtest(tools, log)) == ["allow"] * 3
    assert "asked_for was not judged" in unjudged.notes[-1]
    report = backtest(tools, log, model=ScriptedModel({"asked_for": [judge]}))
    assert actions(report) == ["allow", "allow", "confirm"]
    assert len(questions) == 2 and "A1" not in "".join(questions)


def test_a_judge_that_fails_asks_for_a_confirmation_and_is_marked():
    model = ScriptedModel({"asked_for": ["Perhaps."] * 5})
    [call] = backtest([refund_tool(asked_for=PHRASE)], [chat("a", "Hi", 1)], model=model).calls
    assert (call.action, call.failed) == ("confirm", True)


def weekly():
    week = timedelta(days=7)
    allowance = qd.Allowance(
        "weekly", limit=100, per=week, amount="amount", key=lambda ctx: ctx.caller, role="finance"
    )
    return [refund_tool(by_amount, allowances=[allowance])]


def test_allowances_are_used_up_in_the_order_of_time_and_not_of_the_log():
    def on(day, *parts, caller="ada"):
        return chat(f"{caller} {day}", *parts, caller=caller, time=f"2025-01-{day:02}T09:00:00Z")

    log = [on(3, 40), on(1, 40, 5000, refunds(45, "B2", "Error: no")), on(2, 40), on(9, 40)]
    report = backtest(weekly(), [*log, on(3, 40, caller="bo")])
    assert actions(report) == ["ask", "allow", "deny", "allow", "allow", "allow", "allow"]
    assert "'weekly'" in report.calls[0].reason and report.calls[0].role == "finance"
    assert report.to_json()["load"]["busiest_day"] == {"day": "2025-01-03", "approvals": 1}


def test_without_times_only_allowances_with_no_window_apply():
    log = [chat(name, 45) for name in "abc"]
    report = backtest(weekly(), log)
    assert actions(report) == ["allow"] * 3 and "3 writes with no time" in report.notes[-1]
    once = qd.Allowance("once", limit=1, key=lambda order_id: order_id)
    assert actions(backtest([refund_tool(allowances=[once])], log)) == ["allow", "ask", "ask"]


def test_a_write_that_needs_two_roles_counts_both_approvals():
    never = qd.Allowance("never", limit=0, role="legal")
    [call] = backtest([refund_tool(by_amount, allowances=[never])], [chat("a", 500)]).calls
    assert (call.role, call.approvals) == ("finance", 3) and "'never'" in call.reason


def test_a_baseline_gives_the_verdicts_that_changed(tmp_path):
    log = [chat("a", apart(5, 60, 500)), chat("b", 5)]
    (saved := tmp_path / "before.json").write_text(
        json.dumps(backtest([refund_tool(by_amount)], log).to_json()), "utf-16"
    )
    assert backtest([refund_tool(by_amount)], log, baseline=saved).flips == ()
    report = backtest([refund_tool(lambda: qd.ask("all"))], log[:1], baseline=saved)
    assert [(f.before.args["amount"], f.direction) for f in report.flips] == [
        (5, "stricter"), (60, "stricter"), (500, "looser"), (5, "missing"),
    ]  # fmt: skip
    saved.write_text("{}")
    with pytest.raises(UsageError, match="not a backtest's report"):
        backtest([refund_tool()], log, baseline=saved)


def test_labels_count_bad_writes_stopped_and_good_ones_blocked(tmp_path):
    (table := tmp_path / "labels.csv").write_text(
        "Conversation ID;Write;Wanted\n1.0;;no\n1.0;1;yes\n2.0;;yes\n4.0;;no\n5.0;;yes\n"
    )
    log = [chat(1, 5, 6, 5000), chat(2, 500), chat(3, 5), chat(5, "Hi")]
    report = backtest([refund_tool(by_amount)], log, label=table)
    assert [call.wanted for call in report.calls] == [True, False, False, True, None]
    labels = report.to_json()["labels"]
    assert (labels["not_wanted"]["deny"], labels["wanted"]["ask"]) == (1, 1)
    assert ["line 5: this labels no write" in str(each) for each in report.problems] == [True]


async def test_stored_runs_are_judged_on_what_their_policies_saw(tmp_path):
    seen, ran = [], []

    def policy(ctx, cents):
        seen.append((cents, ctx.caller, ctx.agent, ctx.said, ctx.reads, ctx.writes))
        return qd.allow()

    @qd.read_tool
    def look(order_id: str) -> dict:
        return {"paid": 25}

    @qd.write_tool(policy=policy)
    def pay(bill_id: str, cents: Annotated[int, AfterValidator(lambda whole: whole * 100)]) -> str:
        ran.append(cents)
        return "paid"

    class Desk:
        name, agents, tools = "desk", (qd.Agent("clerk", "Help.", tools=[look]),), (pay,)

        async def lead(self, run, input):
            await run.delegate(self.agents[0], input)
            return await run.call(pay, bill_id=input, cents=len(input))

    store, desk = f"sqlite:///{tmp_path}/runs.db", Desk()
    model = ScriptedModel({"clerk": [qd.call("look", order_id="A1"), "Found."] * 2})
    async with qd.Runtime(store, model=model) as runtime:
        await runtime.run(desk, "Pay.", caller={"email": "ada"}, run_id="one")
        await runtime.follow_up(desk, "one", "Pay more.")
        await runtime.run(qd.Agent("clerk", "Another team.", tools=[look]), "Hi")
        live, events = seen[::2], await runtime.events("one")
        seen.clear()
        report = backtest(desk, store=store)
        assert await runtime.events("one") == events
    assert seen == live and ran == [400, 900]
    assert (report.conversations, actions(report), report.problems) == (1, ["allow"] * 2, ())


@pytest.mark.parametrize(
    ("team", "log", "cause"),
    [
        ([find_order], [], "no write tool"),
        ([asks], [], "not a tool"),
        ([refund_tool()], None, "either"),
    ],
)
def test_misuse_is_named(team, log, cause):
    with pytest.raises(UsageError, match=cause):
        backtest(team, log)


def test_a_judge_that_says_neither_yes_nor_no_is_asked_once_as_in_the_gate():
    model = ScriptedModel({"asked_for": ["They did.", "yes"]})
    [call] = backtest([refund_tool(asked_for=PHRASE)], [chat("a", "Hi", 1)], model=model).calls
    assert (call.action, len(model.requests)) == ("confirm", 1)


async def test_a_stored_write_that_was_held_because_another_waited_is_held_again(tmp_path):
    store, tool = f"sqlite:///{tmp_path}/runs.db", refund_tool(by_amount)
    async with qd.Runtime(store) as runtime:
        guard = runtime.guard([tool], run_id="chat")
        for amount in (500, 5):
            await guard.user_said("Refund it.")
            made = await guard.call("refund", {"order_id": "A1", "amount": amount})
        assert made.pending.cause == "another_waits"
    assert actions(backtest([tool], store=store)) == ["ask", "confirm"]


def paying_tool(policy):
    @qd.write_tool(policy=policy, asked_for=False)
    def refund(order_id: str, amount: int) -> str:
        return "paid"

    return refund


async def test_a_guards_stored_calls_are_a_models_and_so_may_be_repeats(tmp_path):
    store, tool = f"sqlite:///{tmp_path}/runs.db", paying_tool(by_amount)
    async with qd.Runtime(store) as runtime:
        guard = runtime.guard([tool], run_id="chat")
        made = [await guard.call("refund", {"order_id": "A1", "amount": n}) for n in (5, 6)]
    assert [each.status for each in made] == ["ok", "pending"]
    assert actions(backtest([tool], store=store)) == ["allow", "ask"]


async def test_a_stored_rejection_holds_its_tool_there_and_its_subject_elsewhere(tmp_path):
    store, tool = f"sqlite:///{tmp_path}/runs.db", paying_tool(by_amount)
    async with qd.Runtime(store) as runtime:

        def refund(run_id, order_id, amount):
            guard = runtime.guard([tool], run_id=run_id)
            return guard.call("refund", {"order_id": order_id, "amount": amount})

        await runtime.reject((await refund("one", "A", 500)).pending.id, by="ops")
        await refund("one", "A", 500)
        later = [await refund(*each, 5) for each in [("one", "B"), ("two", "A"), ("three", "C")]]
    assert [each.status for each in later] == ["pending", "pending", "ok"]
    found = [(call.action, call.role) for call in backtest([tool], store=store).calls]
    assert found == [("ask", "finance")] * 3 + [("allow", None)]


def test_a_write_with_no_result_in_the_log_may_have_happened():
    unanswered = [asks((f"c{n}", "refund", {"order_id": "A1", "amount": n})) for n in (5, 6)]
    log = [chat("a", "Hi", unanswered)]
    assert actions(backtest([paying_tool(by_amount)], log)) == ["allow", "ask"]


async def test_an_accepted_write_counts_until_it_fails_and_no_provider_is_asked(
    tmp_path, monkeypatch
):
    asked = []

    @qd.write_tool(
        policy=lambda ctx: qd.deny("one a chat") if ctx.writes else qd.allow(),
        allowances=[qd.Allowance("refunds", amount="amount", limit=100, per=timedelta(days=30))],
        reconcile=lambda: asked.append(1),
        asked_for=False,
    )
    def refund(order_id: str, amount: int):
        return qd.Accepted("re_1")

    store = f"sqlite:///{tmp_path}/runs.db"
    async with qd.Runtime(store) as runtime:

        async def pay(run_id, order_id, amount):
            guard = runtime.guard([refund], run_id=run_id)
            return (await guard.call("refund", {"order_id": order_id, "amount": amount})).status

        live = [await pay("one", "A", 60), await pay("one", "B", 1), await pay("two", "C", 60)]
        monkeypatch.setattr(time, "time", lambda now=time.time: now() + 3 * 86400)
        live.append(await pay("three", "A", 1))
        await runtime.settle((await runtime.writes())[0].id, happened=False, by="bank")
        for waiting in ("two", "three"):
            await runtime.cancel(waiting)
        live.append(await pay("one", "A", 90))
    assert live == ["accepted", "denied", "pending", "pending", "accepted"]
    calls = sorted(backtest([refund], store=store).calls, key=lambda call: call.time)
    assert [call.action for call in calls[:4]] == ["allow", "deny", "ask", "ask"]
    assert (calls[0].recorded, calls[4].action, asked) == ("failed", "allow", [])
