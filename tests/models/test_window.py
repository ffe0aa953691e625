"""A request that outgrew the model's window gives the same signal from every server."""

import pytest

from quarterdeck.models import Message, ModelError
from tests.models.calls import ask
from tests.models.loopback import BODIES, Events, Raw, Says, fails

TOO_LONG = [
    fails(400, "Too much.", code="context_length_exceeded"),
    fails(400, "Your input exceeds the context window of this model."),
    fails(400, "This model's maximum context length is 4096 tokens. However, you requested 9000."),
    fails(400, "prompt is too long: 213462 tokens > 200000 maximum"),
    fails(400, "input length and `max_tokens` exceed context limit: 199000 + 8192 > 200000"),
    fails(400, "Input is too long for requested model."),
    fails(400, "This model's maximum prompt length is 131072 but the request contains 537812"),
    fails(400, "Please reduce the length of the messages or completion."),
    fails(400, "request (5000 tokens) exceeds the available context size (4096 tokens)"),
    fails(400, "Provider returned error", metadata={"raw": "prompt is too long"}),
    fails(413, "Request exceeds the maximum size"),
    fails(500, "Context size has been exceeded."),
    Raw([{"error": {"message": "The input token count (9) exceeds the maximum allowed"}}], 400),
    Events([{"type": "error", "error": {"message": "No.", "code": "context_length_exceeded"}}]),
]
OTHER = [
    fails(400, "max_tokens is too large: 9000. This model supports at most 4096."),
    fails(429, "Too many tokens. Reduce the length of the messages, or wait."),
    fails(500, "context deadline exceeded"),
]


async def failure(model, *messages):
    with pytest.raises(ModelError) as caught:
        await model.complete(ask(*messages, on_text=print))
    return caught.value


async def test_each_servers_words_give_the_one_signal(server, model):
    for response in TOO_LONG:
        server.script(response)
        error = await failure(model)
        assert (error.too_long, error.retryable) == (True, False), response
        assert "shorten the input" in str(error)
    for response in OTHER:
        server.script(response)
        assert not (await failure(model)).too_long, response


async def test_a_window_that_fills_during_the_reply_gives_it_too(server):
    body = BODIES["messages"](Says("Half")) | {"stop_reason": "model_context_window_exceeded"}
    server.script(Raw(body))
    error = await failure(server.model("anthropic"))
    assert (error.too_long, error.tokens.input) == (True, 20)


async def test_ollama_is_caught_dropping_the_oldest_messages(server):
    model, long = server.model("ollama"), Message("user", "Where is my parcel now? " * 1000)
    server.script(Says("Eh?", usage=(4096, 2, 0)), Says("Here.", usage=(6020, 2, 0)))
    error = await failure(model, long)
    assert error.too_long
    assert "read 4,096 tokens" in str(error)
    assert "OLLAMA_CONTEXT_LENGTH" in str(error)
    assert (await model.complete(ask(long))).text == "Here."


def test_a_users_own_model_gives_it_by_its_words_or_by_the_flag():
    assert ModelError("maximum context length exceeded").too_long
    assert ModelError("Full.", too_long=True).too_long
    assert not ModelError("Full.").too_long
