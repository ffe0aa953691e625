"""Photos and PDFs, on every wire format."""

import pytest
from anthropic.types import MessageParam
from openai.types.chat import ChatCompletionUserMessageParam
from openai.types.responses import EasyInputMessageParam
from pydantic import TypeAdapter

import quarterdeck as qd
from quarterdeck.core.model import prompt_size
from quarterdeck.errors import UsageError
from quarterdeck.models import Message, ModelError
from tests.models.calls import QUESTION, ask
from tests.models.loopback import Raw, Says, fails

PNG = b"\x89PNG\r\n\x1a\n" + bytes(range(256))
PHOTO = qd.File(PNG, "image/png")
RECEIPT = qd.File(b"%PDF-1.7 /Type /Pages /Type /Page /Type/Page", "application/pdf")
SDK_TYPES = {
    "chat": ChatCompletionUserMessageParam,
    "responses": EasyInputMessageParam,
    "messages": MessageParam,
}


@pytest.mark.parametrize("provider", ["openai", "openai-responses", "anthropic"])
async def test_files_are_sent_as_the_sdks_describe_them(server, model):
    await model.complete(ask(Message("user", "Broken.", files=(PHOTO, RECEIPT))))
    seen = server.seen[0]
    assert seen.turns == [
        ("file", "image/png", PNG),
        ("file", "application/pdf", RECEIPT.data),
        ("user", "Broken."),
    ]
    turn = seen.body.get("messages", seen.body.get("input"))[-1]
    adapter = TypeAdapter(SDK_TYPES[seen.dialect])
    assert list(adapter.validate_python(turn)["content"]) == turn["content"]


async def test_a_file_needs_no_words_and_joins_the_turns_beside_it(server, model):
    await model.complete(ask(QUESTION, Message("user", "", files=(PHOTO,)), Message("user", "So?")))
    assert server.seen[0].turns == [
        ("user", QUESTION.text),
        ("file", "image/png", PNG),
        ("user", "So?"),
    ]


@pytest.mark.parametrize(
    "refusal",
    [
        fails(400, "Invalid content type. image_url is only supported by certain models."),
        fails(400, "messages[1].content must be a string"),
        fails(404, "No endpoints found that support image input"),
        fails(500, "image input is not supported - hint: you may need to provide the mmproj"),
    ],
)
async def test_a_model_that_cannot_take_a_file_says_so_once(server, model, refusal):
    server.script(refusal)
    with pytest.raises(ModelError, match="holds a file. Use a model that takes") as caught:
        await model.complete(ask(Message("user", "See.", files=(PHOTO,))))
    assert (caught.value.file_refused, caught.value.retryable) == (True, False)
    with pytest.raises(ModelError) as caught:
        await model.complete(ask())
    assert not caught.value.file_refused


async def test_ollama_is_not_sent_a_pdf(server):
    with pytest.raises(ModelError, match="cannot read a PDF") as caught:
        await server.model("ollama").complete(ask(Message("user", "", files=(RECEIPT,))))
    assert caught.value.file_refused
    assert not server.seen


def test_a_file_counts_by_its_pages_and_not_its_bytes():
    def size(*files):
        return prompt_size("", [Message("user", "", files=files)], (), (), None)

    large = qd.File(PNG + bytes(5_000_000), "image/png")
    assert size(PHOTO) == size(large) == size() + 7500
    assert size(RECEIPT) == size(PHOTO, PHOTO)


@pytest.mark.parametrize("named", ["IMAGE/PNG", "image/png; q=1", "image/jpg"])
def test_an_image_is_known_by_its_bytes_whatever_its_extension_said(named):
    assert qd.File(bytearray(PNG), named) == PHOTO
    assert len(repr(PHOTO)) < 150


@pytest.mark.parametrize(
    ("data", "media_type", "told"),
    [
        ("photo.png", "image/png", "read_bytes"),
        (b"", "image/png", "empty"),
        (PNG + bytes(10 * 2**20), "image/png", "limit is 10 MiB"),
        (b"<svg/>", "image/svg+xml", "Convert it to one of: image/jpeg"),
        (PNG, None, "Convert it"),
        (b"<html>", "image/png", "does not begin as one does"),
        (PNG, "application/pdf", "but is image/png"),
    ],
    ids=lambda value: repr(value)[:20],
)
def test_a_bad_file_is_refused_with_the_fix(data, media_type, told):
    with pytest.raises(UsageError, match=told):
        qd.File(data, media_type)


@pytest.mark.parametrize("code", ["image_parse_error", "invalid_base64_image", "empty_image_file"])
async def test_a_photo_that_is_refused_with_status_200_is_left_out_from_then_on(server, code):
    refusal = Raw({"status": "failed", "error": {"code": code, "message": "Unreadable."}})
    server.answer(lambda seen: refusal if "input_image" in seen.text else Says("On its way."))
    runtime = qd.Runtime(model=server.model("openai-responses"))
    clerk = qd.Agent("clerk", "Help.")
    first = await runtime.run(clerk, ["Broken.", qd.File(b"GIF89a", "image/gif")])
    second = await runtime.follow_up(clerk, first.run_id, "Where is my order?")
    assert (first.status, second.status, len(server.seen)) == ("failed", "completed", 2)
