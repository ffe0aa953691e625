"""Replies recorded from real services, read by us and by the makers' SDKs, which must agree.

The recordings are Pydantic AI's test cassettes (MIT), read from ../shared/provider-traffic.
"""

import json
import os
from collections import Counter
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import anthropic
import httpx2
import openai
import pytest
from openai.lib.streaming.chat import ChatCompletionStreamState

from quarterdeck.core.replies import visible
from quarterdeck.models import ModelError, OpenAIChat, Tokens
from tests.models.calls import FIND, QUESTION, answered, ask
from tests.models.loopback import Events, Raw, Says

TRAFFIC = Path(__file__).parents[3] / "shared/provider-traffic/exchanges.jsonl"
PROVIDERS = {"chat": "openai", "responses": "openai-responses", "anthropic": "anthropic"}
HELLO = [{"role": "user", "content": [{"type": "text", "text": "Hello"}]}]


class Read(NamedTuple):
    text: str
    calls: list
    tokens: Tokens | None
    stop: str


@pytest.fixture(scope="module")
def exchanges():
    if not TRAFFIC.exists() and not os.environ.get("CI"):
        pytest.skip(f"{TRAFFIC} is missing")
    found = [json.loads(line) for line in TRAFFIC.read_bytes().splitlines()]
    assert len(found) == 578
    return {exchange["id"]: exchange for exchange in found}


def serve(server, exchange):
    """Make this the server's reply, and return whether it is a stream."""
    kind = exchange["content_type"]
    server.script(Raw(exchange["body"].encode(), exchange["status"], {"content-type": kind}))
    return "event-stream" in kind


async def complete(server, model, exchange):
    """Our reply. What was streamed must be its answer."""
    pieces = []
    streams = serve(server, exchange)
    reply = await model.complete(ask(on_text=pieces.append if streams else None))
    assert not (streams and reply.text) or "".join(pieces) == visible(reply.text), exchange["id"]
    return reply


async def ours(server, model, exchange):
    try:
        reply = await complete(server, model, exchange)
    except ModelError:
        return "error"
    calls = [(call.name, json.loads(call.arguments or "{}")) for call in reply.calls]
    stop = "refusal" if reply.refusal else "length" if reply.truncated else "end"
    return Read(reply.text, calls, reply.tokens, stop)


def read_chat(client, streams):
    completion = client.chat.completions.create(model="m", messages=HELLO, stream=streams)
    if streams:
        state = ChatCompletionStreamState()
        for chunk in completion:
            for choice in chunk.choices:  # the SDK cannot add up OpenRouter's citations
                choice.delta.model_extra.pop("annotations", None)
            state.handle_chunk(chunk)
        completion = state.current_completion_snapshot
    if not getattr(completion, "choices", None):
        return "error"
    choice, usage = completion.choices[0], completion.usage
    details = usage and usage.prompt_tokens_details
    functions = [call.function for call in choice.message.tool_calls or ()]
    return Read(
        choice.message.content or "",
        [(each.name, json.loads(each.arguments or "{}")) for each in functions],
        usage and counted(usage.prompt_tokens, usage.completion_tokens, details),
        {"length": "length", "content_filter": "refusal"}.get(choice.finish_reason, "end"),
    )


def read_responses(client, streams):
    response = client.responses.create(model="m", input=HELLO, stream=streams)
    if streams:
        response = list(response)[-1].response
    usage = response.usage
    calls = [item for item in response.output if item.type == "function_call"]
    return Read(
        response.output_text,
        [(call.name, json.loads(call.arguments or "{}")) for call in calls],
        usage and counted(usage.input_tokens, usage.output_tokens, usage.input_tokens_details),
        "length" if response.status == "incomplete" else "end",
    )


def counted(read, written, details):
    cached = (getattr(details, name, 0) or 0 for name in ("cached_tokens", "cache_write_tokens"))
    return Tokens(read, written, *cached)


def read_anthropic(client, streams):
    request = {"model": "m", "messages": HELLO, "max_tokens": 9}
    if streams:
        with client.messages.stream(**request) as stream:
            message = stream.get_final_message()
    else:
        message = client.messages.create(**request)
    usage = message.usage
    cached = usage.cache_read_input_tokens or 0, usage.cache_creation_input_tokens or 0
    return Read(
        "".join(block.text for block in message.content if block.type == "text"),
        [(block.name, block.input) for block in message.content if block.type == "tool_use"],
        Tokens(usage.input_tokens + sum(cached), usage.output_tokens, *cached),
        {"max_tokens": "length", "refusal": "refusal"}.get(message.stop_reason, "end"),
    )


SDKS = {
    "chat": (openai.OpenAI, "/v1", read_chat),
    "responses": (openai.OpenAI, "/v1", read_responses),
    "anthropic": (anthropic.Anthropic, "", read_anthropic),
}


def corrected(exchange, theirs):
    """Where the SDK's reading is not the right one: why, and what is."""
    body = exchange["body"]
    if "tool_use_failed" in body:
        error = json.loads(body.rpartition("data: ")[2])["error"]
        written = error["failed_generation"]
        calls = [tuple(json.loads(written).values())] if written.startswith("{") else []
        return "a reply that Groq rejected is one to repair", Read("", calls, None, "end")
    if exchange["id"].startswith("test_snowflake"):
        return "only at Snowflake's own address may a reply have no stop reason", "error"
    if isinstance(theirs.text, list):
        text = "".join(part["text"] for part in theirs.text if part["type"] == "text")
        return "Mistral's thinking is not part of the text", theirs._replace(text=text)
    usage, tokens = json.loads(body)["usage"], theirs.tokens
    if cached := usage.get("num_cached_tokens"):
        why, tokens = "Mistral has its own name for cached tokens", replace(tokens, cached=cached)
    elif tokens.cached + tokens.cache_written > tokens.input:
        why = "a token that OpenRouter calls both written and read is counted once"
        tokens = replace(tokens, cache_written=tokens.input - tokens.cached)
    else:
        why = "Gemini charges for reasoning that it counts in the total alone"
        tokens = replace(tokens, output=usage["total_tokens"] - tokens.input)
    return why, theirs._replace(tokens=tokens)


@pytest.mark.parametrize(
    ("api", "corrections"), [("chat", [1, 2, 2, 4, 5, 9]), ("responses", []), ("anthropic", [])]
)
async def test_text_calls_usage_and_stop_reason_agree_with_the_sdk(
    server, exchanges, api, corrections
):
    connect, path, read = SDKS[api]
    model, reasons = server.model(PROVIDERS[api]), Counter()
    with connect(base_url=server.url + path, api_key="none", max_retries=0) as client:
        for name, exchange in exchanges.items():
            if exchange["api"] != api:
                continue
            try:
                expected = read(client, serve(server, exchange))
            except (openai.APIError, anthropic.APIError):
                expected = "error"
            if (mine := await ours(server, model, exchange)) != expected:
                why, expected = corrected(exchange, expected)
                reasons[why] += 1
            assert mine == expected, name
    assert sorted(reasons.values()) == corrections, reasons
    assert not server.refused


@pytest.mark.parametrize("name", ["tool_calling", "model_streaming"])
async def test_snowflake_gives_no_stop_reason_so_its_count_decides(exchanges, name):
    exchange = exchanges[f"test_snowflake/test_snowflake_{name}.yaml#0"]
    headers = {"content-type": exchange["content_type"]}
    replay = httpx2.MockTransport(
        lambda _: httpx2.Response(200, content=exchange["body"].encode(), headers=headers)
    )
    async with openai.AsyncOpenAI(
        base_url="https://shop.snowflakecomputing.com/api/v2/cortex/v1",
        api_key="none",
        http_client=httpx2.AsyncClient(transport=replay),
    ) as client:
        model = OpenAIChat("m", client=client)
        request = ask(on_text=print if "stream" in name else None)
        whole = await model.complete(request)
        cut = await model.complete(replace(request, max_output_tokens=whole.tokens.output))
    assert (whole.truncated, cut.truncated) == (False, True)


async def test_openrouters_streamed_reasoning_goes_back_as_one_signed_block(server, exchanges):
    body = exchanges["test_openrouter/test_openrouter_streaming_reasoning.yaml#0"]["body"]
    events = [json.loads(line[6:]) for line in body.splitlines() if line.startswith("data: {")]
    deltas = [choice["delta"] for event in events for choice in event["choices"]]
    call = {"choices": [{"delta": {"tool_calls": [{"function": {"name": "find_order"}}]}}]}
    server.script(Events([*events, call, "[DONE]"]), Says("Done."))
    model = server.model("openai")
    reply = await model.complete(ask(tools=[FIND], on_text=print))
    await model.complete(ask(QUESTION, *answered(reply), tools=[FIND]))
    [block] = server.seen[1].body["messages"][2]["reasoning_details"]
    assert block["text"] == "".join(delta.get("reasoning") or "" for delta in deltas) != ""
    assert len(block["signature"]) > 100


async def test_openrouters_error_gives_the_providers_own_reason(server, exchanges):
    exchange = exchanges["test_openrouter/test_openrouter_errors_raised.yaml#0"]
    with pytest.raises(ModelError, match="Google: .* is temporarily rate-limited upstream"):
        await complete(server, server.model("openai"), exchange)


async def test_usage_that_groq_streams_under_its_own_name_is_read(server, exchanges):
    recorded = [e["body"] for e in exchanges.values() if '"x_groq":{"id' in e["body"]]
    lines = next(body for body in recorded if '"usage"' in body).splitlines()
    events = [json.loads(line[6:]) for line in lines if line.startswith("data: {")]
    server.script(Events([event | {"usage": None} for event in events]))
    reply = await server.model("openai").complete(ask(on_text=print))
    assert reply.tokens.input == events[-1]["x_groq"]["usage"]["prompt_tokens"]
