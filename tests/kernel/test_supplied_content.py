"""What a user or a tool supplied reaches the model as words or a note, or else is refused."""

import base64
import json
import random

import pytest

import quarterdeck as qd
from quarterdeck.errors import UsageError
from quarterdeck.testing import ScriptedModel, call, delegate

SCAN = b"\x89PNG\r\n\x1a\n" + random.Random(0).randbytes(60_000)
ENCODED = base64.b64encode(SCAN).decode()
URL = f"data:image/png;base64,{ENCODED}"
NOTE = "[image/png in 80,012 characters of base64 left out]"
TEXT = {"type": "text", "text": "Order 7."}
IMAGE = {"type": "image", "source": {"type": "base64", "data": ENCODED}}


async def imported(*history):
    model = ScriptedModel({"desk": ["Soon."]})
    await qd.Runtime(model=model).run(qd.Agent("desk", "Help."), "When?", history=history)
    return [message.text for message in model.requests[0].messages]


@pytest.mark.parametrize(
    ("message", "seen"),
    [
        ({"parts": [TEXT]}, "Order 7."),
        ({"parts": [{"type": "text", "content": "Order 7."}]}, "Order 7."),
        ({"content": [{"text": "Order 7."}]}, "Order 7."),
        ({"content": [{"type": "image_url", "image_url": {"url": URL}}]}, "[image left out]"),
        ({"content": [IMAGE, TEXT]}, "Order 7.\n[image left out]"),
        ({"content": [{"type": "input_file", "file_id": "f1"}]}, "[file left out]"),
        ({"content": [{"type": "input_audio", "input_audio": {}}]}, "[audio left out]"),
        ({"role": "assistant", "content": None, "refusal": "I cannot."}, "I cannot."),
        ({"role": "assistant", "content": [{"type": "thinking"}, TEXT]}, "Order 7."),
    ],
)
async def test_an_imported_message_is_seen(message, seen):
    assert await imported({"role": "user"} | message) == [seen, "When?"]


@pytest.mark.parametrize(
    "message",
    [
        {"role": "user", "body": "Order 7."},
        {"role": "assistant", "body": "Refunded."},
        {"role": "user", "content": {"order": 7}},
        {"role": "user", "content": [TEXT, {"type": "location", "city": "Oslo"}]},
        {"role": "user", "content": [{"type": "text", "value": "Order 7."}]},
    ],
)
async def test_an_imported_message_that_cannot_be_read_whole_is_refused(message):
    with pytest.raises(UsageError, match="a part of message 1 cannot be read"):
        await imported(message)


@pytest.mark.parametrize(
    ("content", "seen"),
    [
        ([IMAGE], "[image left out]"),
        ([TEXT, IMAGE, {"total": 5}], 'Order 7.\n[image left out]\n{"total":5}'),
        ([{"type": "image", "id": 3}], '[{"type":"image","id":3}]'),
        (json.dumps({"scan": ENCODED}), f'{{"scan":"{NOTE}"}}'),
    ],
    ids=["image", "mixed", "data", "json"],
)
async def test_an_imported_result_is_seen(content, seen):
    made = {"role": "assistant", "tool_calls": [{"id": "c", "function": {"name": "scan"}}]}
    result = {"role": "tool", "tool_call_id": "c", "content": content}
    assert (await imported(made, result))[1] == seen


RESULTS = {
    "picture": (SCAN, "[image/png of 60,008 bytes left out]"),
    "nested": ({"a": (bytes(900),), "b": 5}, '{"a":["[binary data of 900 bytes left out]"],"b":5}'),
    "text as bytes": ("total\n5 €".encode(), "total\n5 €"),
    "short id": (b"\x00\xff\x10", "AP8Q"),
    "data URL": (f"See {URL} for 5.", f"See data:image/png;base64,{NOTE} for 5."),
    "URL-safe": (base64.urlsafe_b64encode(SCAN).decode(), NOTE),
    "e-mail": (base64.encodebytes(SCAN).decode(), NOTE.replace("80,012", "81,064") + "\n"),
    "signed token": (ENCODED[:3000], ENCODED[:3000]),
    "long number": ("1234567890" * 500, "1234567890" * 500),
}


@pytest.mark.parametrize("name", RESULTS)
async def test_binary_data_in_a_result_becomes_words(name):
    value, seen = RESULTS[name]

    @qd.read_tool
    def fetch():
        """Fetch it."""
        return value

    agent = qd.Agent("clerk", "Help.", tools=[fetch])
    model = ScriptedModel({"clerk": [call("fetch"), "Done."]})
    await qd.Runtime(model=model).run(agent, "Well?")
    assert model.requests[-1].messages[-1].text == seen


async def test_base64_in_an_input_reaches_no_model_of_a_team():
    model = ScriptedModel({"supervisor": [delegate("clerk", "Look."), "Done."], "clerk": ["Seen."]})
    team = qd.Supervisor([qd.Agent("clerk", "Help.")])
    result = await qd.Runtime(model=model).run(team, {"order": 7, "scan": SCAN})
    texts = [message.text for request in model.requests for message in request.messages]
    assert result.status == "completed"
    assert NOTE in texts[0]
    assert max(map(len, texts)) < 1000
