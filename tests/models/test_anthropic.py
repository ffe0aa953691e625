from dataclasses import replace

import pytest
from pydantic import BaseModel, Field

import quarterdeck as qd
from quarterdeck.core.model import ModelSettings
from quarterdeck.models import Message, ModelError, Tokens
from tests.models.calls import FIND, FIND_7, QUESTION, answered, ask, returning
from tests.models.loopback import BODIES, Raw, Says, fails


class Score(BaseModel):
    points: int = Field(ge=0)


class Tree(BaseModel):
    children: list["Tree"]


@pytest.fixture
def provider():
    return "anthropic"


async def test_breakpoints_follow_the_instructions_the_examples_and_the_transcript(server, model):
    examples = [Message("user", "Order 1?"), Message("assistant", "Lost.")]
    await model.complete(ask(examples=examples, tools=[FIND]))
    await model.complete(ask(examples=examples))
    await server.model("anthropic", cache=False).complete(ask(examples=examples, tools=[FIND]))

    def marked(body):
        blocks = body["system"] + [block for turn in body["messages"] for block in turn["content"]]
        return [block["text"] for block in blocks if "cache_control" in block]

    assert [marked(seen.body) for seen in server.seen] == [
        ["Be brief.", "Lost.", QUESTION.text],
        ["Be brief.", "Lost."],
        [],
    ]


async def test_cache_reads_and_writes_are_part_of_the_input(server, model):
    usage = {"input_tokens": 700, "cache_read_input_tokens": 200, "output_tokens": 5}
    usage["cache_creation_input_tokens"] = 100
    server.script(Raw(BODIES["messages"](Says("Hi")) | {"usage": usage}))
    assert (await model.complete(ask())).tokens == Tokens(1000, 5, 200, 100)


async def test_thinking_goes_back_unchanged_and_in_order(server, model, on_text):
    server.script(Says("Looking.", [FIND_7], opaque="signature"))
    messages = [QUESTION]
    for turn in range(3):
        reply = await model.complete(ask(*messages, tools=[FIND], on_text=on_text))
        messages += answered(reply, turn)
    for turn in server.seen[2].body["messages"][1::2]:
        assert [block["type"] for block in turn["content"]] == ["thinking", "text", "tool_use"]
        assert turn["content"][0] == BODIES["messages"](Says(opaque="signature"))["content"][0]


async def test_thinking_is_left_out_once_the_prompt_it_was_signed_for_changes(server, model):
    server.script(Says(calls=[FIND_7], opaque="signature"))
    turns = answered(await model.complete(ask(tools=[FIND])))
    await model.complete(ask(QUESTION, *turns, tools=[FIND], instructions="Be kind."))
    await model.complete(ask(QUESTION, *turns, tools=[replace(FIND, description="Look.")]))
    await model.complete(ask(Message("user", "Edited."), *turns, tools=[FIND]))
    assert not any("signature" in seen.text for seen in server.seen)


async def test_a_model_that_refuses_a_forced_call_is_asked_in_words(server, model):
    server.demand = lambda seen: "tool_choice" in seen.body and "tool_choice is not supported"
    with pytest.raises(ModelError) as caught:
        await model.complete(ask(tools=[FIND], must_call=True))
    assert (caught.value.retryable, caught.value.retry_after) == (True, 0)
    await model.complete(ask(tools=[FIND], must_call=True))
    assert "calling one of your tools" in server.seen[1].instructions

    server.script(fails(400, "tool_choice is still wrong"))
    with pytest.raises(ModelError) as caught:
        await model.complete(ask(tools=[FIND], must_call=True))
    assert not caught.value.retryable


async def test_a_thinking_model_is_not_forced(server, model):
    settings = ModelSettings(options={"thinking": {"type": "adaptive"}})
    await model.complete(ask(tools=[FIND], must_call=True, settings=settings))
    assert "tool_choice" not in server.seen[0].body


async def test_a_format_works_beside_tools_and_the_users_own_output_config(server, model):
    settings = ModelSettings(options={"output_config": {"effort": "low"}})
    await model.complete(ask(tools=[FIND], output=returning(Score), settings=settings))
    seen = server.seen[0]
    assert (seen.tools, seen.body["output_config"]["effort"]) == (["find_order"], "low")
    assert seen.schema["additionalProperties"] is False
    assert "minimum" not in seen.schema["properties"]["points"]


@pytest.mark.parametrize(
    ("name", "kind"),
    [("claude-opus-5", Tree), ("claude-opus-5", dict[str, int]), ("claude-opus-4-1", Score)],
)
async def test_what_cannot_be_enforced_is_asked_for_in_words(server, name, kind):
    await server.model("anthropic", name).complete(ask(output=returning(kind)))
    assert server.seen[0].schema is None
    assert "JSON Schema" in server.seen[0].instructions


async def test_empty_turns_and_an_assistant_at_either_end_are_made_acceptable(server, model):
    turns = [Message("assistant", "Hello."), Message("user", " "), Message("assistant", "")]
    assert (await model.complete(ask(*turns, instructions=""))).text == "ok"
    assert "system" not in server.seen[0].body


async def test_a_reply_that_failed_schema_enforcement_is_discarded(server, model):
    body = BODIES["messages"](Says(calls=[FIND_7])) | {"stop_reason": "schema_enforcement_failed"}
    server.script(Raw(body))
    with pytest.raises(ModelError) as caught:
        await model.complete(ask(tools=[FIND]))
    assert (caught.value.retryable, caught.value.tokens) == (True, Tokens(20, 5))


async def test_a_type_that_the_api_cannot_compile_is_asked_for_in_words(server, model):
    server.demand = lambda seen: seen.schema and "The compiled grammar is too large."
    with pytest.raises(ModelError) as caught:
        await model.complete(ask(output=returning(Score)))
    assert (caught.value.retryable, caught.value.retry_after) == (True, 0)
    await model.complete(ask(output=returning(Score)))
    assert "JSON Schema" in server.seen[1].instructions


async def test_a_refused_temperature_comes_with_the_fix(server, model):
    server.script(fails(400, "`temperature` is deprecated for this model."))
    with pytest.raises(ModelError, match="Leave temperature out"):
        await model.complete(ask(settings=ModelSettings(temperature=0)))


@pytest.mark.parametrize(
    ("cap", "limit", "status", "reason", "caps_sent"),
    [
        (None, None, "completed", "", [18_192]),
        (None, 12_000, "completed", "", [12_000]),
        (16_000, 9000, "budget_exhausted", "thinking budget of 10000", []),
        (4000, None, "failed", "Raise ModelSettings(max_output_tokens=)", [4000]),
    ],
)
async def test_the_cap_has_room_for_thinking(server, cap, limit, status, reason, caps_sent):
    refusal = "`max_tokens` must be greater than `thinking.budget_tokens`."
    server.demand = lambda seen: seen.body["max_tokens"] <= 10_000 and refusal
    options = {"thinking": {"type": "enabled", "budget_tokens": 10_000}}
    settings = qd.ModelSettings(max_output_tokens=cap, options=options)
    runtime = qd.Runtime(model=server.model("anthropic"), settings=settings)
    limits = qd.Limits(max_output_tokens=limit)
    result = await runtime.run(qd.Agent("clerk", "Help."), "Hi", limits=limits)
    assert result.status == status and reason in result.reason
    assert [seen.body["max_tokens"] for seen in server.seen] == caps_sent
