"""A server's refusal of one parameter costs one request, once, and nothing of the user's."""

import asyncio

import pytest
from pydantic import BaseModel

import quarterdeck as qd
from quarterdeck.models import ModelError
from tests.models import services
from tests.models.calls import FIND, FIND_7, ask, returning
from tests.models.loopback import Events, Says, fails

SEEDED = qd.ModelSettings(seed=7)


class Status(BaseModel):
    shipped: bool


@qd.read_tool
def find_order(order_id: str) -> str:
    return "shipped"


CLERK = qd.Agent("clerk", "Help.", tools=[find_order])


@pytest.fixture
def provider():
    return "openai"


@pytest.mark.parametrize("name", ["gpt-5.6", "our-deployment"])
async def test_a_model_that_needs_responses_for_tools_is_called_there(server, name):
    server.demand = services.gpt_5_6
    server.script(Says(calls=[FIND_7], opaque="encrypted"), Says("Shipped."))
    settings = qd.ModelSettings(seed=7, options={"reasoning_effort": "low"})
    runtime = qd.Runtime(
        "memory://", model=server.model("openai", name), settings=settings, retries=0
    )
    events = [event async for event in runtime.stream(CLERK, "Where is order 7?")]
    assert (events[-1].result.output, events[-1].result.usage.model_calls) == ("Shipped.", 2)
    assert "".join(e.data["text"] for e in events if e.kind == "text") == "Shipped."
    assert [seen.dialect for seen in server.seen[-3:]] == ["chat", "responses", "responses"]
    assert server.seen[-1].body["reasoning"] == {"effort": "low"}
    assert "encrypted" in [item.get("encrypted_content") for item in server.seen[-1].body["input"]]


async def test_a_server_that_names_responses_but_lacks_it_is_not_abandoned(server, model):
    server.script(fails(400, "Use /v1/responses."), fails(404), Says("Hi"))
    with pytest.raises(ModelError, match="404"):
        await model.complete(ask())
    assert (await model.complete(ask())).text == "Hi"
    assert [seen.dialect for seen in server.seen] == ["chat", "responses", "chat"]


@pytest.mark.parametrize("service", [services.gemini, services.mistral])
async def test_a_refused_seed_is_left_out_and_the_reply_says_so(server, model, service, on_text):
    assert (await model.complete(ask(settings=SEEDED))).dropped == ()
    server.demand = service
    request = ask(settings=SEEDED, on_text=on_text)
    together = await asyncio.gather(model.complete(request), model.complete(request))
    refused = len(server.refused)
    assert {reply.dropped for reply in (*together, await model.complete(request))} == {("seed",)}
    assert len(server.refused) == refused
    assert (await model.complete(ask())).dropped == ()


@pytest.mark.parametrize("provider", ["anthropic", "openai-responses"])
async def test_an_api_that_has_no_seed_says_so_too(model):
    assert (await model.complete(ask(settings=SEEDED))).dropped == ("seed",)


async def test_an_error_that_names_a_parameter_by_chance_changes_nothing(server, model):
    server.script(*[fails(400, "Flagged: 'poppy seed cake'")] * 2, Says("Hi"))
    with pytest.raises(ModelError, match="poppy") as caught:
        await model.complete(ask(settings=SEEDED))
    await model.complete(ask(settings=SEEDED))
    assert not caught.value.retryable
    assert server.seen[-1].body["seed"] == 7


async def test_a_refused_schema_is_asked_for_in_words(server, model):
    server.demand = services.deepseek
    server.script(Says("[1, 2]"))
    result = await qd.Runtime("memory://", model=model).run(
        qd.Agent("a", "Count.", returns=list[int]), "Go"
    )
    assert result.output == [1, 2]
    assert server.seen[1].instructions.count("JSON Schema") == 1
    assert '"value"' not in server.seen[1].instructions


async def test_several_refusals_of_one_request_are_all_met(server, model):
    server.demand = services.deepseek
    call = qd.call("find_order", order_id="1")
    agent = qd.Agent("a", "Help.", tools=[find_order], examples=[("1?", call, "lost", "Lost.")])
    thought = {"reasoning_content": "Look.", "tool_calls": [{"function": {"name": "find_order"}}]}
    choice = {"delta": thought, "finish_reason": "tool_calls"}
    server.script(Events([{"choices": [choice]}, "[DONE]"]), Says("Shipped."))
    events = [
        event async for event in qd.Runtime("memory://", model=model, retries=0).stream(agent, "7?")
    ]
    assert events[-1].result.output == "Shipped."
    turns = [turn for turn in server.seen[-1].body["messages"] if turn["role"] == "assistant"]
    assert [turn["reasoning_content"] for turn in turns] == ["", "", "Look."]

    await model.complete(ask(tools=[FIND], must_call=True, output=returning(Status)))
    assert "calling one of your tools" in server.seen[-1].instructions
    assert len(server.refused) == 2


@pytest.mark.parametrize("provider", ["openai", "openai-responses", "ollama"])
async def test_a_tuple_is_described_with_items(server, model):
    @qd.read_tool
    def locate(point: tuple[float, float], tags: list[tuple[str, int]] | None = None) -> str:
        return "here"

    await model.complete(ask(tools=[locate.spec]))
    assert not server.refused
    assert '"items":{"type":"number"}' in server.seen[0].text
    assert "items" not in locate.spec.parameters["properties"]["point"]

    server.demand = lambda seen: seen.schema and "Invalid schema: array schema missing items."
    await model.complete(ask(output=returning(tuple[int, str])))
    assert "prefixItems" in server.seen[-1].instructions


@pytest.mark.parametrize(
    ("generation", "told"),
    [
        ('{"name": "find_order", "arguments": {"id": 7}}', "order_id"),
        ('<function=find_order{"order_id": "7"}</function>', "not accepted"),
        ("maybe", "not accepted"),
    ],
)
async def test_a_reply_that_the_provider_rejected_is_repaired(server, model, generation, told):
    server.script(services.groq_rejects(generation), Says(calls=[FIND_7]), Says("Shipped."))
    result = await qd.Runtime("memory://", model=model, retries=0).run(CLERK, "Where is order 7?")
    assert (result.output, result.usage.model_calls) == ("Shipped.", 3)
    assert result.usage.estimated
    assert told in server.seen[1].turns[-1][-1]
