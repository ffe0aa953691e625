"""A reply is whole only if its stop reason is known to mean that and it did not reach the cap."""

import pytest

import quarterdeck as qd
from quarterdeck.models import ModelError
from tests.models.calls import FIND, FIND_7, ask
from tests.models.loopback import BODIES, STREAMS, Events, Raw, Says

REFUND = ("refund", "{}")


def stopping_for(reason):
    """A server's answer with some text and a call, which ends for this reason."""

    def answer(seen):
        body = BODIES[seen.dialect](Says("Your refund of 1", calls=[FIND_7]))
        body["status"] = body["stop_reason"] = reason
        for choice in body.get("choices", ()):
            choice["finish_reason"] = reason
        if not seen.body.get("stream"):
            return Raw(body)
        events = STREAMS[seen.dialect](body, seen)
        if seen.dialect == "responses":
            events[-1]["type"] = "response.completed"
        return Events(events)

    return answer


async def test_an_unknown_or_missing_stop_reason_is_retried(server, model, on_text):
    for reason in ("network_error", "insufficient_system_resource", "server_timeout", "", None):
        server.answer(stopping_for(reason))
        with pytest.raises(ModelError, match="gave no answer") as caught:
            await model.complete(ask(tools=[FIND], on_text=on_text))
        assert caught.value.retryable


@pytest.mark.parametrize("provider", ["openai", "anthropic"])
async def test_other_servers_words_keep_their_meaning(server, model):
    for reason in ("eos_token", "end_turn", "STOP"):
        server.answer(stopping_for(reason))
        assert (await model.complete(ask(tools=[FIND]))).calls
    server.answer(stopping_for("sensitive"))
    reply = await model.complete(ask(tools=[FIND]))
    assert reply.refusal and not reply.calls
    server.answer(stopping_for("model_context_window_exceeded"))
    with pytest.raises(ModelError) as caught:
        await model.complete(ask(tools=[FIND]))
    assert caught.value.too_long


async def test_a_reply_at_the_cap_is_cut_whatever_its_reason(server, model, on_text):
    for written, is_cut in ((99, False), (100, True), (101, True)):
        server.script(Says(calls=[FIND_7], usage=(20, written, 0)))
        reply = await model.complete(ask(tools=[FIND], max_output_tokens=100, on_text=on_text))
        assert (reply.truncated, not reply.calls) == (is_cut, is_cut)


@pytest.mark.parametrize("option", ["max_tokens", "max_completion_tokens"])
async def test_the_cap_that_counts_is_the_one_that_was_sent(server, option):
    model = server.model("openai")
    for cap, written, is_cut in ((50, 50, True), (20_000, 9000, False)):
        server.script(Says("Hi", usage=(20, written, 0)))
        reply = await model.complete(ask(settings=qd.ModelSettings(options={option: cap})))
        assert reply.truncated == is_cut


async def test_an_incomplete_call_in_a_completed_response_is_cut(server):
    body = BODIES["responses"](Says(calls=[FIND_7]))
    body["output"][0]["status"] = "incomplete"
    server.script(Raw(body))
    reply = await server.model("openai-responses").complete(ask(tools=[FIND]))
    assert reply.truncated and not reply.calls


async def test_a_call_cut_before_its_arguments_does_not_run_with_its_defaults(server):
    paid = []

    @qd.write_tool(policy=lambda: qd.allow(), asked_for=False)
    def refund(amount: int | None = None) -> str:
        """Refund part of the order, or by default all of it."""
        paid.append(amount)
        return "refunded"

    cut = Says(calls=[REFUND], usage=(20, 8192, 0))
    server.script(cut, Says(calls=[("refund", '{"amount":15}')]), Says("Done."))
    runtime = qd.Runtime("memory://", model=server.model("openai"))
    result = await runtime.run(qd.Agent("clerk", "Help.", tools=[refund]), "Refund 15.")
    assert (result.status, paid) == ("completed", [15])
