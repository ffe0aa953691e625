"""The user's own SDK client, and keys that a function gives. Every client points at loopback."""

import itertools

import anthropic
import openai
import pytest

from quarterdeck.errors import UsageError
from quarterdeck.models import Anthropic, ModelError, OpenAIChat, OpenAIResponses
from tests.models import services
from tests.models.calls import FIND, ask
from tests.models.loopback import Says, fails

TOKEN = "synthetic-token"
JWT = "eyJsynthetic.synthetic.token"


def azure(url):
    return openai.AsyncAzureOpenAI(
        azure_endpoint=url, api_version="2026-01-01", azure_ad_token_provider=lambda: JWT
    )


def vertex(url):
    return anthropic.AsyncAnthropicVertex(
        base_url=url, region="global", project_id="shop", access_token=TOKEN
    )


def bedrock(url):
    return anthropic.AsyncAnthropicBedrock(base_url=url, aws_region="us-east-1", api_key=TOKEN)


@pytest.mark.parametrize(
    ("kind", "connect", "path"),
    [
        (OpenAIChat, azure, "/openai/deployments/m/chat/completions?api-version=2026-01-01"),
        (OpenAIResponses, azure, "/openai/responses?api-version=2026-01-01"),
        (Anthropic, vertex, "/projects/shop/locations/global/publishers/anthropic/models/m:"),
        (Anthropic, bedrock, "/model/m/invoke"),
    ],
)
async def test_a_clouds_client_chooses_the_path_and_the_credentials(server, kind, connect, path):
    token = JWT if connect is azure else TOKEN
    server.script(Says("Hi \udc00"), Says("Hi there"), fails(500, f"Bad {token}"))
    async with connect(server.url) as client:
        model, pieces = kind("m", client=client), []
        assert (await model.complete(ask(instructions="\udc00"))).text == "Hi \udc00"
        await model.complete(ask(on_text=pieces.append))
        with pytest.raises(ModelError, match=r"Bad \[key\]"):
            await model.complete(ask())
        await model.aclose()
        assert not client.is_closed()
    assert "".join(pieces) == "Hi there"
    assert len(server.seen) == 3
    assert all(seen.path.startswith(path) for seen in server.seen)
    assert {seen.headers["authorization"] for seen in server.seen} == {f"Bearer {token}"}


async def test_a_client_goes_on_through_responses_too(server):
    server.demand = services.gpt_5_6
    async with azure(server.url) as client:
        assert (await OpenAIChat("gpt-5.6", client=client).complete(ask(tools=[FIND]))).text == "ok"
    assert server.seen[-1].path.startswith("/openai/responses")


async def test_a_client_that_cannot_serve_is_refused_with_the_fix(server):
    with pytest.raises(UsageError, match="asynchronous client, such as openai.AsyncOpenAI"):
        OpenAIChat("m", client=openai.OpenAI(base_url=server.url, api_key=TOKEN))
    async with azure(server.url) as client:
        with pytest.raises(UsageError, match="anthropic.AsyncAnthropic"):
            Anthropic("m", client=client)
        with pytest.raises(UsageError, match="to the client, not the model"):
            OpenAIChat("m", client=client, api_key=TOKEN)


@pytest.mark.parametrize("is_async", [False, True])
async def test_a_key_function_is_asked_before_each_request(server, provider, is_async):
    keys = (f"{TOKEN}-{number}" for number in itertools.count())

    async def later():
        return next(keys)

    model = server.model(provider, api_key=later if is_async else lambda: next(keys))
    first = 1 if provider == "ollama" else 0  # it begins by asking for the model's settings
    server.script(Says("Hi"), fails(401, f"{TOKEN}-{first + 1} has expired"))
    await model.complete(ask())
    with pytest.raises(ModelError, match=r"\[key\] has expired"):
        await model.complete(ask())
    sent = [seen.headers["authorization"] for seen in server.seen]
    assert sent == [f"Bearer {TOKEN}-{first}", f"Bearer {TOKEN}-{first + 1}"]


async def test_a_key_that_is_neither_text_nor_gives_any_is_named(server, provider):
    with pytest.raises(UsageError, match="text or a function"):
        server.model(provider, api_key=b"key")
    with pytest.raises(ModelError, match="api_key function gave no key"):
        await server.model(provider, api_key=lambda: None).complete(ask())
    assert not server.seen
