"""Every failure is one ModelError from one request, and says whether and when to try again."""

import traceback
from email.utils import formatdate

import pytest

from quarterdeck.core.model import ModelSettings
from quarterdeck.models import ModelError, Tokens
from tests.models.calls import FIND, FIND_7, ask
from tests.models.loopback import BODIES, STREAMS, Events, Hangup, Raw, Says, Stall, fails


async def failure(model, **fields):
    with pytest.raises(ModelError) as caught:
        await model.complete(ask(**fields))
    return caught.value


async def test_the_status_decides_whether_to_retry_and_the_sdk_never_does(server, model, on_text):
    expected = dict.fromkeys((400, 401, 403, 404, 413, 422), False)
    expected |= dict.fromkeys((408, 409, 429, 500, 503, 529), True)
    for status, retryable in expected.items():
        server.script(fails(status, "the server's reason"))
        error = await failure(model, on_text=on_text)
        assert (error.retryable, error.retry_after) == (retryable, None)
        assert f"HTTP {status}: the server's reason." in str(error)
    assert len(server.seen) == len(expected)


async def test_retry_after_is_read_in_each_form(server, model):
    forms = [
        ({"Retry-After": "2"}, 2),
        ({"Retry-After": "0.5"}, 0.5),
        ({"Retry-After": "2", "retry-after-ms": "1500"}, 1.5),
        ({"Retry-After": formatdate(1002, usegmt=True), "Date": formatdate(1000, usegmt=True)}, 2),
        ({"Retry-After": formatdate(1002, usegmt=True)}, 0),
        *(({"Retry-After": junk}, None) for junk in ("soon", "nan", "inf", "-1", "")),
    ]
    for headers, seconds in forms:
        server.script(fails(429, headers=headers))
        assert (await failure(model)).retry_after == seconds


@pytest.mark.parametrize(
    "response",
    [
        fails(429, code="insufficient_quota"),
        fails(429, code="project_spend_limit_exceeded"),
        fails(200, code="credit_balance_exhausted"),
        fails(429, details={"error_code": "enforced_spend_limit_reached"}),
        fails(500, headers={"x-should-retry": "false"}),
    ],
)
async def test_what_waiting_cannot_cure_is_not_retried(server, model, response):
    server.script(response)
    assert not (await failure(model)).retryable


async def test_a_200_without_an_answer_is_retryable_and_its_usage_is_charged(
    server, model, on_text
):
    usage = {"usage": {"prompt_tokens": 11, "completion_tokens": 2}}
    for body in (
        {},
        {"choices": [], "output": [], "content": []},
        {"choices": None, "output": None, "content": None},
        {"choices": [{"message": None}], "output": [None], "content": [None]},
        {"choices": "x", "output": 3, "content": {"a": 1}},
        {"error": {"message": "upstream fell over"}},
        {"error": "upstream fell over"},
    ):
        server.script(Raw(body | usage))
        error = await failure(model, on_text=on_text)
        assert (error.retryable, error.tokens) == (True, Tokens(11, 2)), body
        assert "error" not in body or "upstream fell over" in str(error)


async def test_an_error_body_under_200_is_judged_by_its_own_code(server, model):
    for body, retryable in (
        ({"error": {"message": "m", "code": 429}}, True),
        ({"error": {"message": "m", "code": 400}}, False),
        ({"object": "error", "message": "m", "type": "BadRequestError", "code": 400}, False),
        ({"type": "error", "error": {"type": "invalid_request_error", "message": "m"}}, False),
    ):
        server.script(Raw(body))
        assert (await failure(model)).retryable is retryable


async def test_a_body_that_is_not_json_gives_a_short_printable_error(server, model):
    page = b"<html>\n\x1b[2JBad gateway \xff" + b"x" * 100_000
    for response in (Raw(page, 502), Raw(page), Raw(b""), Raw(b"[]"), Raw(b"null")):
        server.script(response)
        error = await failure(model)
        assert error.retryable
        assert len(str(error)) < 700
        assert str(error).isprintable()


async def test_a_dropped_connection_and_a_timeout_are_retryable(server, model, on_text):
    server.script(Hangup())
    assert (await failure(model, on_text=on_text)).retryable
    server.script(Stall())
    error = await failure(model, on_text=on_text, settings=ModelSettings(options={"timeout": 0.05}))
    assert error.retryable
    assert "Timeout" in str(error)


@pytest.mark.parametrize("cut", [True, False], ids=["broken", "ended"])
async def test_half_a_stream_is_never_a_reply(server, model, cut):
    def half(seen):
        events = STREAMS[seen.dialect](BODIES[seen.dialect](Says("Refunding", [FIND_7])), seen)
        return Events(events[:-3], cut)

    server.answer(half)
    assert (await failure(model, tools=[FIND], on_text=print)).retryable


async def test_an_error_in_a_stream_keeps_the_servers_reason(server, model):
    server.script(
        Events([{"type": "error", "error": {"type": "overloaded_error", "message": "Busy"}}])
    )
    error = await failure(model, on_text=print)
    assert error.retryable
    assert "Busy" in str(error)
    server.script(Events(["{not json"]))
    assert (await failure(model, on_text=print)).retryable


async def test_the_key_is_in_no_error_traceback_or_repr(server, provider):
    key = "synthetic-key-0123456789"
    model = server.model(provider, api_key=key)
    for status in (401, 200):
        server.script(fails(status, f"Incorrect key {key}, also known as sk-proj-ab****wxyz"))
        shown = "".join(traceback.format_exception(await failure(model))) + repr(model)
        assert "Incorrect key [key], also known as [key]" in shown
        assert key not in shown
    assert key in str(server.seen[0].headers)
