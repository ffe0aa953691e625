from dataclasses import replace

import pytest

from quarterdeck.models import ModelError, Tokens
from tests.models.calls import FIND, FIND_7, QUESTION, answered, ask
from tests.models.loopback import BODIES, Events, Raw, Says


@pytest.fixture
def provider():
    return "openai-responses"


async def test_nothing_is_stored_and_reasoning_goes_back_ahead_of_its_items(server, model, on_text):
    server.script(Says("Looking.", [FIND_7], opaque="sealed"))
    reply = await model.complete(ask(tools=[FIND], on_text=on_text))
    await model.complete(ask(QUESTION, *answered(reply), tools=[FIND], max_output_tokens=3))
    body = server.seen[1].body
    assert (body["store"], body["include"]) == (False, ["reasoning.encrypted_content"])
    assert [item.get("id") for item in body["input"]] == [None, "rs_1", "msg_1", "fc_0", None]
    assert body["input"][1]["encrypted_content"] == "sealed"
    assert body["tools"][0]["strict"] is False
    assert body["max_output_tokens"] == 16


async def test_reasoning_is_left_out_when_its_calls_were_filtered_away(server, model):
    server.script(Says("Looking.", [FIND_7], opaque="sealed"))
    turn, _ = answered(await model.complete(ask(tools=[FIND])))
    await model.complete(ask(QUESTION, replace(turn, calls=()), QUESTION))
    assert "sealed" not in server.seen[1].text


async def test_a_model_that_does_not_reason_is_not_asked_for_reasoning(server):
    await server.model("openai-responses", "gpt-4.1").complete(ask())
    assert "include" not in server.seen[0].body


async def test_commentary_is_kept_out_of_the_answer_and_goes_back_with_its_phase(server, model):
    aside, answer = (BODIES["responses"](Says(text))["output"][0] for text in ("Hmm.", "{}"))
    output = [aside | {"phase": "commentary"}, answer | {"phase": "final_answer", "id": "msg_2"}]
    server.script(Raw({"status": "completed", "output": output}))
    reply = await model.complete(ask())
    await model.complete(ask(QUESTION, *answered(reply), QUESTION))
    assert reply.text == "{}"
    assert server.seen[1].body["input"][1:3] == output


async def test_a_failed_response_in_a_stream_keeps_its_reason_and_usage(server, model):
    error = {"code": "server_error", "message": "We fell over"}
    response = BODIES["responses"](Says()) | {"status": "failed", "error": error}
    server.script(Events([{"type": "response.failed", "response": response}]))
    with pytest.raises(ModelError, match="We fell over") as caught:
        await model.complete(ask(on_text=print))
    assert (caught.value.retryable, caught.value.tokens) == (True, Tokens(20, 5))


async def test_a_content_filter_is_a_refusal(server, model):
    server.script(Raw({"status": "incomplete", "incomplete_details": {"reason": "content_filter"}}))
    reply = await model.complete(ask())
    assert "content filter" in reply.refusal
    assert not reply.truncated
