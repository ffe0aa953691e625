"""What every hosted provider does, whole and streamed."""

import asyncio
import json
import time
from dataclasses import replace
from typing import Literal, get_type_hints

import anthropic
import openai
import pytest
from pydantic import BaseModel

from quarterdeck.core.model import ModelSettings
from quarterdeck.models import Message, Model, ModelError, Tokens, ToolCall
from tests.models.calls import FIND, FIND_7, QUESTION, answered, ask, returning
from tests.models.loopback import BODIES, MODEL_ID, Loopback, Raw, Says


class Order(BaseModel):
    id: str
    note: str | None = None


async def test_text_usage_and_model_id_come_back(server, model, on_text):
    server.script(Says("It shipped.", usage=(1000, 7, 900)))
    reply = await model.complete(ask(on_text=on_text))
    assert isinstance(model, Model)
    assert (reply.text, reply.model, reply.calls) == ("It shipped.", MODEL_ID, ())
    assert reply.tokens == Tokens(1000, 7, cached=900)
    assert (reply.refusal, reply.truncated, reply.opaque) == (None, False, None)
    assert server.seen[0].instructions == "Be brief."
    assert server.seen[0].turns == [("user", QUESTION.text)]


async def test_text_is_streamed_in_pieces_over_one_connection(server, model):
    text = "Déjà shipped,\u2028on\nMonday."
    server.script(Says(text))
    pieces = []
    await model.complete(ask(on_text=pieces.append))
    assert len(pieces) > 3
    assert "".join(pieces) == text
    for _ in range(3):
        await model.complete(ask(on_text=pieces.append))
    assert len({seen.port for seen in server.seen}) < 4


async def test_a_server_that_will_not_stream_is_still_understood(server, model):
    server.answer(lambda seen: Raw(BODIES[seen.dialect](Says("All at once."))))
    assert (await model.complete(ask(on_text=print))).text == "All at once."


async def test_parallel_calls_go_back_paired_with_their_results(server, model, on_text):
    server.script(Says("Looking.", [FIND_7, ("find_order", '{"order_id":"8"}')]), Says("Done."))
    reply = await model.complete(ask(tools=[FIND], on_text=on_text))
    await model.complete(ask(QUESTION, *answered(reply), tools=[FIND], on_text=on_text))
    assert server.seen[1].tools == ["find_order"]
    assert server.seen[1].turns[1:] == [
        ("assistant", "Looking."),
        ("call", "call_1", "find_order", {"order_id": "7"}),
        ("call", "call_2", "find_order", {"order_id": "8"}),
        ("result", "call_1", "shipped"),
        ("result", "call_2", "shipped"),
    ]


async def test_the_loopback_server_refuses_an_unpaired_call(model):
    turn = Message("assistant", "", (ToolCall(*FIND_7, id="call_1"),))
    with pytest.raises(ModelError, match="have no result"):
        await model.complete(ask(QUESTION, turn, QUESTION, tools=[FIND]))


def test_the_loopback_servers_replies_fit_the_sdks_types():
    for says in (
        Says("Hi", [FIND_7], opaque="sig"),
        Says(refusal="No."),
        Says("A", truncated=True),
    ):
        assert openai.types.chat.ChatCompletion.model_validate(BODIES["chat"](says)).usage
        assert openai.types.responses.Response.model_validate(BODIES["responses"](says)).usage
        assert anthropic.types.Message.model_validate(BODIES["messages"](says)).usage


async def test_every_field_that_we_send_is_one_that_the_sdk_knows(server, model):
    for tools in ([], [FIND]):
        request = ask(tools=tools, must_call=bool(tools), output=returning(Order), on_text=print)
        await model.complete(replace(request, settings=ModelSettings(seed=1)))
    known = {
        "chat": openai.types.chat.completion_create_params.CompletionCreateParamsStreaming,
        "responses": openai.types.responses.response_create_params.ResponseCreateParamsStreaming,
        "messages": anthropic.types.message_create_params.MessageCreateParamsStreaming,
    }
    for seen in server.seen:
        assert set(seen.body) <= set(get_type_hints(known[seen.dialect]))


async def test_must_call_forces_a_tool(server, model):
    await model.complete(ask(tools=[FIND]))
    await model.complete(ask(tools=[FIND], must_call=True))
    assert "tool_choice" not in server.seen[0].body
    assert server.seen[1].body["tool_choice"] in ("required", {"type": "any"})


async def test_a_tool_name_outside_the_apis_alphabet_makes_the_round_trip(server, model):
    tools = [replace(FIND, name=name) for name in ("shop.búsqueda", "shop/búsqueda", "x" * 90)]
    server.answer(lambda seen: Says(calls=[(name, "{}") for name in seen.tools]))
    reply = await model.complete(ask(tools=tools))
    assert [call.name for call in reply.calls] == [tool.name for tool in tools]


@pytest.mark.parametrize("arguments", ["", " \n", '{"order_id": "7', "[1]", "null"])
async def test_empty_or_malformed_arguments_go_back_as_an_empty_object(server, model, arguments):
    turn = Message("assistant", "", (ToolCall("find_order", arguments, "call_1"),))
    result = Message("tool", "", call_id="call_1", name="find_order", is_error=True)
    await model.complete(ask(QUESTION, turn, result, tools=[FIND]))
    assert server.seen[0].turns[1] == ("call", "call_1", "find_order", {})


async def test_lone_surrogates_arrive_intact_and_leave_replaced(server, model, on_text):
    server.script(Says("a\udc00b", [("find_order", '{"order_id":"\\udc00"}')]))
    reply = await model.complete(ask(tools=[FIND], on_text=on_text))
    assert reply.text == "a\udc00b"
    await model.complete(ask(QUESTION, *answered(reply), instructions="\udc00", tools=[FIND]))
    assert server.seen[1].turns[1:3] == [
        ("assistant", "a\ufffdb"),
        ("call", "call_1", "find_order", {"order_id": "\ufffd"}),
    ]


async def test_examples_come_first_as_turns(server, model):
    examples = [Message("user", "Order 1?"), Message("assistant", "Lost.")]
    await model.complete(ask(examples=examples))
    assert server.seen[0].turns == [
        ("user", "Order 1?"),
        ("assistant", "Lost."),
        ("user", QUESTION.text),
    ]


async def test_a_refusal_keeps_its_text_and_usage(server, model, on_text):
    server.script(Says(refusal="I can't help with that."))
    reply = await model.complete(ask(on_text=on_text))
    assert (reply.refusal, reply.text) == ("I can't help with that.", "")
    assert reply.tokens == Tokens(20, 5)


async def test_a_truncated_reply_has_no_calls(server, model, on_text):
    server.script(Says("Let me", [FIND_7], truncated=True))
    reply = await model.complete(ask(tools=[FIND], on_text=on_text))
    assert (reply.truncated, reply.text, reply.calls) == (True, "Let me", ())


@pytest.mark.parametrize("usage", [None, (0, 0, 0)])
async def test_absent_usage_is_not_taken_for_zero(server, model, on_text, usage):
    server.script(Says("Hi", usage=usage))
    assert (await model.complete(ask(on_text=on_text))).tokens is None


async def test_opaque_data_goes_back_only_to_the_server_that_wrote_it(
    server, provider, model, on_text
):
    server.script(Says(calls=[FIND_7], opaque="signature-123"), Says("Done."))
    reply = await model.complete(ask(tools=[FIND], on_text=on_text))
    sequel = ask(QUESTION, *answered(reply), tools=[FIND])
    await server.model(provider).complete(sequel)
    assert "signature-123" in server.seen[1].text
    with Loopback() as other:
        await other.model(provider).complete(sequel)
        assert "signature-123" not in other.seen[0].text


async def test_each_request_begins_with_the_one_before(server, model):
    server.script(Says("Looking.", [FIND_7], opaque="sig"))
    messages = [QUESTION]
    for turn in range(3):
        reply = await model.complete(ask(*messages, tools=[FIND], output=returning(Order)))
        messages += answered(reply, turn)
    mark = ',"cache_control":{"type":"ephemeral"}'
    first, second, third = (seen.text.replace(mark, "") for seen in server.seen)
    assert second.startswith(first[: first.rindex("]")])
    assert third.startswith(second[: second.rindex("]")])


@pytest.mark.parametrize(
    ("kind", "value"), [(list[Order], [{"id": "7"}]), (Literal["a", "b"], "a"), (int | None, None)]
)
async def test_an_answer_that_is_not_an_object_is_wrapped_and_unwrapped(server, model, kind, value):
    server.script(Says(json.dumps({"value": value})))
    pieces = []
    reply = await model.complete(ask(output=returning(kind), on_text=pieces.append))
    assert list(server.seen[0].schema["properties"]) == ["value"]
    assert json.loads(reply.text) == value
    assert "".join(pieces) == reply.text


async def test_an_object_with_a_field_named_value_is_left_alone(server, model):
    class Reading(BaseModel):
        value: int

    server.script(Says('{"value":3}'))
    assert (await model.complete(ask(output=returning(Reading)))).text == '{"value":3}'


async def test_settings_and_options_reach_the_server(server, model):
    options = {"top_p": 0.5, "extra_body": {"top_k": 3}, "extra_headers": {"X-Team": "support"}}
    settings = ModelSettings(temperature=0, seed=0, max_output_tokens=100, options=options)
    await model.complete(ask(settings=settings))
    body = server.seen[0].body
    assert (body["temperature"], body["top_p"], body["top_k"]) == (0, 0.5, 3)
    assert body.get("max_tokens", body.get("max_output_tokens")) == 100
    assert body.get("seed") == (0 if server.seen[0].dialect == "chat" else None)
    assert server.seen[0].headers["x-team"] == "support"
    assert not {"extra_body", "extra_headers"} & set(body)


async def test_an_option_that_is_not_json_is_named_and_nothing_is_sent(server, model):
    with pytest.raises(ModelError, match="takes JSON values") as caught:
        await model.complete(ask(settings=ModelSettings(options={"user": object()})))
    assert not caught.value.retryable
    assert not server.seen


def _all_closed(server):
    for _ in range(1000):
        if not server.connections:
            return True
        time.sleep(0.01)
    return False


def test_a_model_serves_one_event_loop_after_another(server, model):
    for _ in range(2):
        assert asyncio.run(model.complete(ask())).text == "ok"
        assert _all_closed(server)


async def test_a_closed_model_drops_its_connections_and_can_be_used_again(server, model):
    await asyncio.gather(model.complete(ask()), model.complete(ask()))
    await model.aclose()
    assert _all_closed(server)
    assert (await model.complete(ask())).text == "ok"


async def test_a_model_that_is_dropped_closes_its_connections(server, provider):
    await server.model(provider).complete(ask())
    assert await asyncio.to_thread(_all_closed, server)
