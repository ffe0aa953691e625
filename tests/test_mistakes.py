"""A mistake in use raises one of our errors, at once, and says what to give instead."""

from decimal import Decimal

import pytest
from pydantic import BaseModel, field_serializer

import quarterdeck as qd
from quarterdeck.errors import BadTeam, NotFound, UsageError
from quarterdeck.models import Price, Tokens
from quarterdeck.testing import call
from tests.services import store_url
from tests.till import Code, Till, pay, script, told


@pytest.mark.parametrize(
    "option",
    [
        {"retries": "2"},
        {"retries": 1.5},
        {"lease": "30"},
        {"lease": float("inf")},
        {"max_concurrent_requests": "8"},
        {"settings": {"temperature": 0}},
        {"limits": {"deadline": 1}},
        {"observers": print},
    ],
    ids=str,
)
def test_a_runtime_option_of_the_wrong_type_is_named(option):
    with pytest.raises(UsageError, match=next(iter(option))):
        qd.Runtime(**option)


@pytest.mark.parametrize(
    "option", [{"temperature": "0"}, {"seed": 1.5}, {"max_output_tokens": "9"}, {"options": None}]
)
def test_a_model_setting_of_the_wrong_type_is_named(option):
    with pytest.raises(UsageError, match=next(iter(option))):
        qd.ModelSettings(**option)


@pytest.mark.parametrize("kind", ["memory", "sqlite", "postgres"])
async def test_an_id_that_nothing_could_have_is_our_error(kind, tmp_path):
    till = Till()
    async with qd.Runtime(store_url(kind, tmp_path), model=script(pay(500))) as runtime:
        result = await runtime.run(till.agent, "go")
        for wrong in (result, result.pending[0], None, 7, "a\0b", "\udc00"):
            for use in (runtime.cancel, runtime.events, runtime.result):
                with pytest.raises((UsageError, NotFound)):
                    await use(wrong)
            with pytest.raises((UsageError, NotFound)):
                await runtime.approve(wrong, by="ops")
        assert await runtime.pending() == list(result.pending)


def test_a_generator_is_no_tool_because_its_body_would_never_run():
    def pages():
        yield "one"

    async def streamed():
        yield "one"

    for fn in (pages, streamed):
        with pytest.raises(BadTeam, match="yield"):
            qd.write_tool(fn)


@pytest.mark.parametrize(
    "policy",
    [
        lambda _, **args: qd.allow(),
        lambda context, amount: qd.allow() if context.run_id else None,
        lambda *args, **more: qd.allow(),
    ],
)
def test_a_policy_may_call_its_context_something_else(policy):
    till = Till(policy=policy)
    qd.Runtime(model=script(pay(5), "done")).run_sync(till.agent, "go")
    assert till.paid == [5]


def test_a_policy_that_could_never_be_called_is_refused_when_built():
    with pytest.raises(BadTeam, match="takes amout"):
        Till(policy=lambda amout, **rest: qd.allow())


class Unwritable(BaseModel):
    total: int

    @field_serializer("total")
    def refuse(self, total):
        raise RuntimeError("no")


@pytest.mark.parametrize("writes", [False, True])
def test_a_result_whose_own_serializer_fails_is_that_calls_error(writes):
    make = qd.write_tool(policy=lambda: qd.allow()) if writes else qd.read_tool

    @make
    def total() -> Unwritable:
        return Unwritable(total=1)

    model = script(call("total"), "done")
    result = qd.Runtime(model=model).run_sync(qd.Agent("action", "", tools=[total]), "go")
    assert (result.status, len(result.writes)) == ("completed", writes)
    assert "Unwritable" in told(model)[0]


@pytest.mark.parametrize("how", ["conclude", "escalate"])
def test_a_reason_that_is_not_text_does_not_strand_the_run(how):
    async def lead(run, _):
        getattr(run, how)(ValueError("why"))

    assert qd.Runtime("memory://").run_sync(Code(lead), "go").reason == "why"


async def test_a_rejection_with_no_reason_gives_the_model_none():
    till, model = Till(), script(pay(500), "done")
    runtime = qd.Runtime(model=model)
    result = await runtime.run(till.agent, "go")
    await runtime.reject(result.pending[0].id, by="ops", reason=None)
    await runtime.resume(till.agent, result.run_id)
    assert told(model)[0].endswith("rejected this request")


def test_a_price_of_zero_is_a_price():
    price = Price(input=10, output=0, cached=0, cache_written=0)
    assert price(Tokens(1_000_000, 5, cached=1, cache_written=999_999)) == Decimal(0)


@pytest.mark.parametrize(
    ("team", "fix"), [(Code(print, agents=None), "must be a list"), (qd.Agent, "is a class")]
)
def test_what_only_looks_like_a_team_is_refused(team, fix):
    with pytest.raises(BadTeam, match=fix):
        qd.Runtime("memory://").run_sync(team, "go")


def test_gathering_a_list_says_to_unpack_it():
    result = qd.Runtime("memory://").run_sync(Code(lambda run, _: run.gather([])), "go")
    assert "run.gather(*work)" in result.reason
