"""One agent, as a team of its own. Models are scripted."""

import asyncio
from datetime import timedelta
from decimal import Decimal
from typing import Literal

import pytest
from pydantic import BaseModel

import quarterdeck as qd
from quarterdeck.errors import BadTeam, UsageError
from quarterdeck.testing import ScriptedModel, call


class Order(BaseModel):
    id: str
    total: Decimal


@qd.read_tool
def find(order_id: str) -> Order:
    """Find an order."""
    return Order(id=order_id, total=Decimal("19.90"))


async def run(replies, task="go", **options):
    model = ScriptedModel({"clerk": replies})
    result = await qd.Runtime(model=model).run(qd.Agent("clerk", "Help.", **options), task)
    return result, model.requests


async def test_it_calls_tools_until_it_has_an_answer():
    result, (first, second) = await run([call("find", order_id="7"), "19.90"], tools=[find])
    assert (result.output, result.usage.model_calls, result.usage.tool_calls) == ("19.90", 2, 1)
    assert (first.instructions, list(first.tools)) == ("Help.", [find.spec])
    assert [(message.role, message.text) for message in second.messages] == [
        ("user", "go"),
        ("assistant", ""),
        ("tool", '{"id":"7","total":"19.90"}'),
    ]


async def test_a_task_that_is_not_text_is_shown_as_json():
    _, (request,) = await run(["ok"], Order(id="7", total=Decimal("1.50")))
    assert request.messages[0].text == '{"id":"7","total":"1.50"}'


@pytest.mark.parametrize(
    ("returns", "reply", "output"),
    [
        (Order, '{"id": "7", "total": "19.90"}', Order(id="7", total=Decimal("19.90"))),
        (list[int], "[1, 2]", [1, 2]),
        (Literal["yes", "no"], "no", "no"),
        (Decimal, "19.9", Decimal("19.9")),
        (bool, "false", False),
        (Order | None, "null", None),
        (str, '{"left": "as text"}', '{"left": "as text"}'),
    ],
)
async def test_the_answer_has_the_return_type(returns, reply, output):
    result, requests = await run([reply], returns=returns)
    assert (result.status, len(requests)) == ("completed", 1)
    assert (result.output, type(result.output)) == (output, type(output))


async def test_an_empty_answer_is_repaired():
    result, requests = await run([" ", "Here."])
    assert result.output == "Here." and "it was empty" in requests[1].messages[-1].text


async def test_a_tools_error_is_the_models_to_deal_with_and_shows_in_the_result():
    @qd.read_tool
    def broken() -> str:
        raise KeyError("7")

    result, requests = await run([call("broken"), "Sorry."], tools=[broken])
    assert requests[1].messages[-1].is_error and "KeyError" in requests[1].messages[-1].text
    assert (result.status, [problem.outcome for problem in result.problems]) == (
        "completed",
        ["error"],
    )


async def test_the_reads_of_one_reply_overlap_and_answer_in_the_order_asked():
    second_ended = asyncio.Event()

    @qd.read_tool(timeout=10)
    async def page(number: int) -> int:
        await second_ended.wait() if number == 1 else second_ended.set()
        return number

    _, requests = await run([[call("page", number=1), call("page", number=2)], "ok"], tools=[page])
    assert [message.text for message in requests[1].messages[-2:]] == ["1", "2"]


async def test_its_own_model_and_settings_come_before_the_runtimes():
    own = ScriptedModel({"clerk": ["mine"]})
    agent = qd.Agent("clerk", "Help.", model=own, settings=qd.ModelSettings(temperature=0))
    runtime = qd.Runtime(model=ScriptedModel({}), settings=qd.ModelSettings(temperature=1, seed=7))
    assert (await runtime.run(agent, "go")).output == "mine"
    assert own.requests[0].settings == qd.ModelSettings(temperature=0, seed=7)


async def test_with_no_model_anywhere_no_run_is_made():
    runtime = qd.Runtime()
    with pytest.raises(UsageError, match="'clerk' needs a model"):
        await runtime.run(qd.Agent("clerk", "Help."), "go")
    assert await runtime.runs() == []


async def test_examples_are_turns_of_their_own_with_each_call_answered():
    examples = [("Order 1?", call("find", order_id="1"), {"total": 5}, "It is 5.")]
    _, (request,) = await run(["ok"], tools=[find], examples=examples)
    _, calling, result, answer = request.examples
    assert (result.call_id, result.text) == (calling.calls[0].id, '{"total":5}')
    assert (answer.text, len(request.messages)) == ("It is 5.", 1)


async def test_it_times_out_twice_is_blocked_and_goes_on_when_resumed():
    awake = asyncio.Event()

    async def reply(request):
        await awake.wait()
        return "Awake."

    agent = qd.Agent("clerk", "Help.", timeout=timedelta(milliseconds=50))
    runtime = qd.Runtime(model=ScriptedModel({"clerk": reply}))
    blocked = await runtime.run(agent, "go", run_id="r")
    assert blocked.status == "blocked" and "timed out twice" in blocked.reason
    awake.set()
    assert (await runtime.resume(qd.Agent("clerk", "Help."), "r")).output == "Awake."


def test_the_description_is_the_first_sentence_unless_given():
    assert qd.Agent("a", "Find orders. Be brief.").description == "Find orders"
    assert qd.Agent("a", "Find orders.", description="Looks.").description == "Looks."


@pytest.mark.parametrize(
    ("options", "fix"),
    [
        ({"name": " "}, "1 to 200 characters"),
        ({"instructions": None}, "must be text"),
        ({"tools": find}, "must be a list"),
        ({"tools": [len]}, "@qd.read_tool or @qd.write_tool"),
        ({"tools": [find, find]}, "two tools named 'find'"),
        ({"tools": [qd.Agent("other", "")]}, "workers cannot call workers"),
        ({"tools": [qd.read_tool(find.fn, name="ask_user")], "ask_user": True}, "Rename it"),
        ({"returns": asyncio.Lock}, "no JSON Schema"),
        ({"model": 4}, "is not a model"),
        ({"settings": {"temperature": 0}}, "qd.ModelSettings"),
        ({"timeout": 0}, "positive number of seconds"),
        ({"timeout": "5"}, "positive number of seconds"),
        ({"examples": [("a task alone",)]}, r"\(task, answer\)"),
        ({"examples": [("task", [call("a"), call("b")], [1], "ok")]}, "one result for each"),
    ],
)
def test_a_bad_agent_is_refused_when_built_with_the_fix(options, fix):
    with pytest.raises(BadTeam, match=fix):
        qd.Agent(**{"name": "clerk", "instructions": "Help.", **options})
