"""Chat Completions, and the ways in which compatible servers depart from it."""

import json
import re
from typing import Literal

import pytest
from pydantic import BaseModel

from quarterdeck.core.model import ModelSettings
from quarterdeck.models import Message, ModelError, Tokens, ToolSpec
from tests.models.calls import FIND, FIND_7, QUESTION, answered, ask, returning
from tests.models.loopback import Events, Raw, Says, fails


class Address(BaseModel):
    kind: Literal["home", "work"]


class Change(BaseModel):
    address: Address


@pytest.fixture(params=["openai", "ollama"])
def provider(request):
    return request.param


def says(message, finish="stop", **body):
    return Raw({"choices": [{"message": message, "finish_reason": finish}], **body})


def chunk(finish=None, **delta):
    return {"choices": [{"index": 0, "delta": delta, "finish_reason": finish}]}


@pytest.mark.parametrize(("null_content", "sent"), [(False, ""), (True, None)])
async def test_null_content_goes_back_in_the_chosen_form(server, provider, null_content, sent):
    model = server.model(provider, null_content=null_content)
    server.script(Says(None, [FIND_7]))
    reply = await model.complete(ask(tools=[FIND]))
    await model.complete(ask(QUESTION, *answered(reply), tools=[FIND]))
    assert reply.text == ""
    assert server.seen[1].body["messages"][2]["content"] == sent


async def test_with_tools_the_schema_is_asked_for_in_words_not_forced(server, model):
    await model.complete(ask(tools=[FIND], output=returning(Address)))
    await model.complete(ask(output=returning(Address)))
    with_tools, without = server.seen
    assert with_tools.schema is None
    assert list(without.schema["properties"]) == ["kind"]
    assert all('["home","work"]' in seen.instructions for seen in server.seen)


@pytest.mark.parametrize(
    "usage",
    [
        {"prompt_tokens": 1000, "prompt_tokens_details": {"cached_tokens": 900}},
        {"prompt_tokens": 100, "prompt_tokens_details": {"cached_tokens": 900}},
        {"prompt_tokens": 1000, "prompt_cache_hit_tokens": 900, "prompt_tokens_details": None},
        {"prompt_tokens": 1000, "cache_read_input_tokens": 900},
        {"input_tokens": 100, "cache_read_input_tokens": 900},
    ],
)
async def test_cached_tokens_are_read_in_each_form(server, model, usage):
    server.script(says({"content": "Hi"}, usage=usage | {"completion_tokens": 5}))
    assert (await model.complete(ask())).tokens == Tokens(1000, 5, cached=900)


async def test_reasoning_that_shows_only_in_the_total_is_charged(server, model):
    usage = {"prompt_tokens": 10, "completion_tokens": 5, "total_tokens": 115}
    server.script(says({"content": "Hi"}, usage=usage))
    assert (await model.complete(ask())).tokens == Tokens(10, 105)


async def test_running_usage_in_every_chunk_is_counted_once(server, model):
    usages = [{"usage": {"prompt_tokens": 10, "completion_tokens": n}} for n in (1, 2, 2)]
    chunks = [chunk(content="a"), chunk("stop", content="b"), {"choices": None}]
    server.script(Events([c | u for c, u in zip(chunks, usages, strict=True)]))
    reply = await model.complete(ask(on_text=print))
    assert (reply.text, reply.tokens) == ("ab", Tokens(10, 2))


@pytest.mark.parametrize("index", [{"index": 0}, {}])
async def test_streamed_calls_that_share_an_index_stay_apart(server, model, index):
    calls = [
        index | {"id": name, "function": {"name": "find_order", "arguments": {"order_id": name}}}
        for name in "ab"
    ]
    server.script(Events([*(chunk(tool_calls=[call]) for call in calls), chunk("stop")]))
    reply = await model.complete(ask(tools=[FIND], on_text=print))
    assert [json.loads(call.arguments)["order_id"] for call in reply.calls] == ["a", "b"]


async def test_content_in_parts_and_null_arguments_are_understood(server, model):
    parts = [{"type": "thinking", "thinking": []}, {"type": "text", "text": "Hi"}]
    calls = [{"function": {"name": "find_order", "arguments": None}}]
    server.script(says({"content": parts, "tool_calls": calls}))
    reply = await model.complete(ask(tools=[FIND]))
    assert (reply.text, reply.calls[0].arguments) == ("Hi", "")


async def test_reasoning_is_not_shown_and_goes_back_with_its_calls(server, model):
    call = {"index": 0, "id": "a", "function": {"name": "find_order", "arguments": "{}"}}
    thoughts = [chunk(reasoning_content="Look "), chunk(reasoning_content="it up.")]
    server.script(Events([*thoughts, chunk("tool_calls", tool_calls=[call])]), Says("Done."))
    shown = []
    reply = await model.complete(ask(tools=[FIND], on_text=shown.append))
    await model.complete(ask(QUESTION, *answered(reply), tools=[FIND]))
    assert not shown
    assert server.seen[1].body["messages"][2]["reasoning_content"] == "Look it up."


async def test_a_content_filter_is_a_refusal_and_an_abort_is_a_failure(server, model):
    server.script(says(None, "content_filter"), says({"content": "Half"}, "abort"))
    assert "content filter" in (await model.complete(ask())).refusal
    with pytest.raises(ModelError, match="abort"):
        await model.complete(ask())


async def test_roles_alternate(server, model):
    await model.complete(ask(Message("user", "One."), Message("user", "Two.")))
    assert server.seen[0].turns == [("user", "One.\n\nTwo.")]


@pytest.mark.parametrize(
    ("name", "field"),
    [
        *((name, "max_completion_tokens") for name in ("gpt-5.4", "ft:o4-mini:x", "codex-mini")),
        *((name, "max_tokens") for name in ("gpt-oss:20b", "olmo2", "gpt-4o")),
    ],
)
async def test_the_output_cap_goes_under_the_name_that_the_model_takes(server, name, field):
    await server.model("openai", name).complete(ask(max_output_tokens=50))
    assert {key: cap for key, cap in server.seen[0].body.items() if "max_" in key} == {field: 50}


async def test_an_option_of_none_removes_a_field(server, model):
    settings = ModelSettings(options={"stream_options": None})
    await model.complete(ask(settings=settings, on_text=print))
    assert "stream_options" not in server.seen[0].body


@pytest.mark.parametrize("name", ["mistralai/Devstral-Small", "Mixtral-8x7B", "pixtral-large"])
async def test_mistral_gets_call_ids_of_nine_letters_and_no_user_turn_after_a_tool(server, name):
    model = server.model("openai", name)
    server.script(Says(calls=[FIND_7]))
    reply = await model.complete(ask(tools=[FIND]))
    await model.complete(ask(QUESTION, *answered(reply), QUESTION, tools=[FIND]))
    assert re.fullmatch("[a-z0-9]{9}", server.seen[1].turns[1][1])
    assert [turn[0] for turn in server.seen[1].turns[2:]] == ["result", "assistant", "user"]


async def test_ollama_is_told_in_words_to_call_and_gets_schemas_without_references(server):
    tool = ToolSpec("move", "Change the address.", returning(Change).parameters)
    await server.model("ollama").complete(ask(tools=[tool], must_call=True))
    assert "calling one of your tools" in server.seen[0].instructions
    assert "$ref" not in server.seen[0].text
    assert '["home","work"]' in server.seen[0].text


async def test_ollama_says_how_to_get_a_missing_model(server):
    server.script(fails(404, "model 'qwen3' not found"))
    with pytest.raises(ModelError, match="ollama pull qwen3"):
        await server.model("ollama", "qwen3").complete(ask())


@pytest.mark.parametrize(
    "reason",
    [
        "This is not a chat model and thus not supported in the v1/chat/completions endpoint.",
        "The chatCompletion operation does not work with the specified model, gpt-5-pro.",
        "model gpt-5.3-codex is not accessible via the /chat/completions endpoint",
    ],
)
async def test_a_model_that_chat_does_not_serve_goes_to_the_responses_api(server, reason):
    server.demand = lambda seen: seen.dialect == "chat" and fails(404, reason)
    assert (await server.model("openai").complete(ask())).text == "ok"


async def test_ollama_is_sent_its_models_own_sampling_unless_it_is_set(server):
    server.shown = Raw({"parameters": 'stop  "top_p 3"\ntemperature    0.6\ntop_p    0.95'})
    model = server.model("ollama")
    for settings, sent in (
        (ModelSettings(), (0.6, 0.95)),
        (ModelSettings(temperature=0), (0, 0.95)),
        (ModelSettings(options={"temperature": 1, "top_p": 0.5}), (1, 0.5)),
    ):
        await model.complete(ask(settings=settings))
        assert (server.seen[-1].body["temperature"], server.seen[-1].body["top_p"]) == sent
    assert server.shows == [{"model": "test-model"}]


async def test_ollama_is_called_though_it_does_not_show_its_model_and_is_asked_again(server):
    model = server.model("ollama")
    for shown in (fails(404), Raw({"parameters": "temperature 0"})):
        server.shown = shown
        await model.complete(ask())
    assert [seen.body.get("temperature") for seen in server.seen] == [None, 0]
