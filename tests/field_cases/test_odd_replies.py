"""Replies that are wrapped, half finished, refused or no answer at all."""

import json

import pytest
from pydantic import BaseModel

import quarterdeck as qd
from quarterdeck.models import Reply, Tokens
from tests.models.loopback import Says

DECISION = {"reason": "to know", "worker": "a", "task": "Run ```ls``` and mind the <think> tag."}
DECOY = json.dumps(DECISION | {"task": "decoy"})


class Answer(BaseModel):
    text: str


@pytest.mark.parametrize(
    "wrapping",
    ["```json\n{}\n```", "Here:\r\n```\r\n{}\r\n```\r\n", "<think>DECOY</think>\n{}"],
    ids=["fence", "fence in prose", "thinking"],
)
async def test_wrapped_json_costs_no_further_call_and_its_strings_are_untouched(
    server, model, wrapping
):
    decision = wrapping.format(json.dumps(DECISION)).replace("DECOY", DECOY)
    answer = wrapping.format('{"text": "</think> ```"}').replace("DECOY", '{"text": "decoy"}')
    server.script(Says(decision), Says(answer), Says("Done."))
    team = qd.Supervisor([qd.Agent("a", "Look.", returns=Answer)], share=())
    result = await qd.Runtime(model=model).run(team, "help")
    assert (result.output, result.usage.model_calls) == ("Done.", 3)
    assert server.seen[1].turns == [("user", DECISION["task"])]
    assert '{"text":"</think> ```"}' in server.seen[2].turns[-1][1]


@pytest.mark.parametrize("reply", ["I would ask a.", '<think>{"text": "decoy"}'])
async def test_what_is_no_decision_gets_one_charged_repair(server, model, reply):
    server.script(Says(reply))
    team = qd.Supervisor([qd.Agent("a", "Look.")], returns=Answer)
    async with qd.Runtime(model=model) as runtime:
        result = await runtime.run(team, "help")
        capped = await runtime.run(team, "help", limits=qd.Limits(max_model_calls=1))
    assert (result.status, result.output, result.usage.input_tokens) == ("failed", None, 40)
    assert "not accepted" in server.seen[1].turns[-1][1]
    assert (capped.status, len(server.seen)) == ("budget_exhausted", 3)


@pytest.mark.parametrize("store", ["memory"], indirect=True)
async def test_a_workers_refusal_is_one_charged_call_and_its_words_reach_the_result(desk):
    result = await desk.run([Reply(refusal="I must decline.", tokens=Tokens(30, 4))])
    spent = result.usage.by_agent["clerk"]
    assert (spent.model_calls, spent.total_tokens) == (1, 34)
    assert "refused: I must decline." in f"{result.reason} {result.problems}"


@pytest.mark.parametrize("store", ["memory"], indirect=True)
async def test_a_loop_whose_model_reports_no_usage_meets_the_token_cap(desk):
    silent = Reply(calls=(qd.call("whoami"),))
    result = await desk.run(lambda _: silent, limits=qd.Limits(max_total_tokens=3000))
    assert result.status == "budget_exhausted" and "max_total_tokens" in result.reason
    assert result.usage.estimated and result.usage.by_agent["clerk"].model_calls > 1


@pytest.mark.parametrize("blank", ["", " \n"])
async def test_blank_arguments_run_a_tool_that_needs_none(server, model, blank):
    @qd.read_tool
    async def count(of: str = "orders") -> str:
        return f"3 {of}"

    server.script(Says(calls=[("count", blank)]), Says("Three."))
    events = qd.Runtime(model=model).stream(qd.Agent("a", "Count.", tools=[count]), "How many?")
    assert [event async for event in events][-1].result.output == "Three."
    call, result = server.seen[1].turns[-2:]
    assert (call[3], result[2]) == ({}, "3 orders")
