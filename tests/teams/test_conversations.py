from dataclasses import replace

import pytest
from pydantic import BaseModel

import quarterdeck as qd
from quarterdeck.errors import BadTeam
from quarterdeck.teams import History
from quarterdeck.testing import ScriptedModel, call, delegate, hand_off


@qd.read_tool
async def lookup(order: str) -> str:
    return f"found {order}"


async def chat(history, more=()):
    """The request that answers a third message, after two that each used a tool."""
    replies = [call("lookup", order="1"), "one", call("lookup", order="2"), "two", *more, "three"]
    model = ScriptedModel({"a": replies})
    runtime, agent = (
        qd.Runtime(model=model),
        qd.Agent("a", "Help.", tools=[lookup], history=history),
    )
    await runtime.run(agent, "first", run_id="r")
    await runtime.follow_up(agent, "r", "second")
    result = await runtime.follow_up(agent, "r", "third")
    assert result.output == "three"
    messages = model.requests[-1].messages
    assert [c.id for m in messages for c in m.calls] == [m.call_id for m in messages if m.call_id]
    return [m.text for m in messages if m.text], result


@pytest.mark.parametrize(
    ("history", "seen"),
    [
        (None, "first, found 1, one, second, found 2, two, third"),
        (0, "third"),
        (1, "second, found 2, two, third"),
        (History(tool_calls=False), "first, one, second, two, third"),
        (History(keep=lambda messages: messages[-2:]), "two, third"),
        (History(keep=lambda messages: messages[:2]), "first, third"),
    ],
)
async def test_history_is_trimmed_without_parting_a_call_from_its_result(history, seen):
    assert ", ".join((await chat(history))[0]) == seen


async def test_a_filter_that_reuses_an_id_keeps_each_result_with_its_own_reply():
    def exchange(result):
        made = replace(call("find"), id="call_0")
        answer = qd.Message(role="tool", text=result, call_id="call_0", name="find")
        return [qd.Message(role="assistant", text="", calls=(made,)), *([answer] if result else [])]

    history = History(keep=lambda _: [*exchange("old"), *exchange(""), *exchange("new")])
    assert (await chat(history))[0] == ["old", "new", "third"]


async def test_imported_results_go_to_the_latest_reply_that_used_their_id():
    def looks_up(order):
        use = {"type": "tool_use", "id": "call_0", "name": "find", "input": {"order": order}}
        return {"type": "ai", "content": [use]}

    log = [looks_up(1), looks_up(2), {"type": "tool", "tool_call_id": "call_0", "content": "two"}]
    model = ScriptedModel({"desk": ["Yes."]})
    await qd.Runtime(model=model).run(qd.Agent("desk", ""), "Well?", history=log)
    (made,) = [made for message in model.requests[0].messages for made in message.calls]
    assert made.arguments == '{"order":2}'


async def test_a_models_summary_is_charged_and_stands_in_for_older_messages():
    texts, result = await chat(History(last=1, summarise=True), more=["they asked about 1"])
    assert "they asked about 1" in texts[0] and texts[1:] == ["second", "found 2", "two", "third"]
    assert result.usage.model_calls == 2


async def test_a_function_can_summarise():
    texts, result = await chat(History(last=1, summarise=lambda old: f"about {old[0].input}"))
    assert "about first" in texts[0] and result.usage.model_calls == 1


async def test_a_supervisors_worker_sees_history_only_if_it_asks_to():
    workers = [qd.Agent("blind", "Help."), qd.Agent("sighted", "Help.", history=History())]
    both = [delegate("blind", "go"), delegate("sighted", "go")]
    model = ScriptedModel({"supervisor": ["hi", both, "bye"], "blind": ["x"], "sighted": ["y"]})
    runtime, team = qd.Runtime(model=model), qd.Supervisor(workers)
    await runtime.run(team, "first", run_id="r")
    await runtime.follow_up(team, "r", "second")
    lengths = {r.agent: len(r.messages) for r in model.requests}
    assert (lengths["blind"], lengths["sighted"]) == (1, 3)


async def test_a_question_pauses_and_its_answer_is_the_result_of_that_call():
    asks = [call("ask_user", question="Which order?"), call("lookup", order="1")]
    model = ScriptedModel({"a": [asks, "done", "again"]})
    runtime, agent = qd.Runtime(model=model), qd.Agent("a", "Help.", tools=[lookup], ask_user=True)
    result = await runtime.run(agent, "refund it", run_id="r")
    assert [(p.kind, p.reason) for p in result.pending] == [("question", "Which order?")]
    await runtime.answer(result.pending[0].id, "4417", by="ann")
    assert (await runtime.resume(agent, "r")).output == "done"
    results = [(m.call_id, m.text) for m in model.requests[1].messages if m.role == "tool"]
    assert results == [("call_1", "4417"), ("call_2", "found 1")]
    await runtime.follow_up(agent, "r", "thanks")
    assert "4417" in [m.text for m in model.requests[2].messages]


async def test_the_users_answer_goes_with_every_handoff():
    agents = [qd.Agent("a", "Sort.", ask_user=True), qd.Agent("b", "Pay.")]
    model = ScriptedModel({"a": [call("ask_user", question="Card?"), hand_off("b")], "b": ["ok"]})
    runtime, team = qd.Runtime(model=model), qd.Handoffs(agents, share=())
    result = await runtime.run(team, "refund it")
    await runtime.answer(result.pending[0].id, "not the old card", by="ann")
    await runtime.resume(team, result.run_id)
    assert "not the old card" in model.requests[-1].messages[-1].text


async def test_an_agent_that_has_not_opted_in_cannot_ask():
    model = ScriptedModel({"a": [call("ask_user", question="Which?"), "sorry"]})
    result = await qd.Runtime(model=model).run(qd.Agent("a", "Help."), "hi")
    assert (result.status, result.problems[0].outcome) == ("completed", "unknown_tool")


@pytest.mark.parametrize("options", [{"last": -1}, {"summarise": True}, {"keep": "all"}])
def test_a_bad_history_is_refused(options):
    with pytest.raises(BadTeam):
        History(**options)


class Chat(BaseModel):
    message: str
    customer: str
    answer: str = ""


def chat_graph():
    def reply(chat):
        return {"answer": f"{chat.answer}{chat.customer}: {chat.message}"}

    return qd.Graph(Chat, nodes={"reply": reply}, start="reply", edges={"reply": qd.END})


def chat_team():
    def reply(state):
        return {"answer": f"{state['customer']}: {state.get('input', state['message'])}"}

    return qd.build_team(lambda state: "FINISH" if "answer" in state else "reply", {"reply": reply})


@pytest.mark.parametrize("build", [chat_graph, chat_team])
async def test_a_follow_up_keeps_what_was_given_and_works_the_rest_out_afresh(build):
    team, runtime = build(), qd.Runtime()
    await runtime.run(team, {"message": "Hello", "customer": "Ann"}, run_id="r")
    for message, answer in [
        ("And this?", "Ann: And this?"),
        ({"customer": "Bo"}, "Bo: And this?"),
        ("Bye", "Bo: Bye"),
    ]:
        assert dict((await runtime.follow_up(team, "r", message)).output)["answer"] == answer


async def test_a_field_that_the_state_refused_does_not_spoil_the_next_message():
    team, runtime = chat_graph(), qd.Runtime()
    assert (await runtime.run(team, {"customer": "Ann", "typo": 1}, run_id="r")).status == "failed"
    assert (await runtime.follow_up(team, "r", "Hello")).output.answer == "Ann: Hello"
