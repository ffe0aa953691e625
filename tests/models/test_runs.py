"""Whole runs on each hosted provider, through the runtime and a loopback server."""

import asyncio
import json
from decimal import Decimal
from email.utils import formatdate

import pytest
from pydantic import BaseModel

import quarterdeck as qd
from quarterdeck.models import Price
from tests.models.calls import FIND_7
from tests.models.loopback import MODEL_ID, PROVIDERS, Drip, Loopback, Raw, Says, Stall, fails

REFUND_7 = ("refund", '{"order_id":"7"}')


class Order(BaseModel):
    id: str
    state: str


class Shop:
    def __init__(self):
        self.ran = []
        self.state = "shipped"

        @qd.read_tool
        async def find_order(order_id: str) -> str:
            """Find an order."""
            self.ran.append("find_order")
            return self.state

        @qd.write_tool
        async def refund(order_id: str) -> str:
            """Refund an order."""
            self.ran.append("refund")
            return "refunded"

        self.find_order = find_order
        self.clerk = qd.Agent("clerk", "Help the customer.", tools=[find_order, refund])


@pytest.fixture
def shop():
    return Shop()


@pytest.fixture
async def runtime(model):
    async with qd.Runtime("memory://", model=model) as runtime:
        yield runtime


@pytest.fixture
def waits(monkeypatch):
    """A fake clock: each wait to retry is recorded, and passes at once."""
    slept, sleep = [], asyncio.sleep

    async def skip(seconds, *args):
        if 0.25 < seconds <= 5:  # the others poll for a cancel or renew the lease
            slept.append(seconds)
            seconds = 0
        await sleep(seconds, *args)

    monkeypatch.setattr(asyncio, "sleep", skip)
    return slept


def delegating(*workers):
    tasks = [{"reason": "to know", "worker": worker, "task": "Look."} for worker in workers]
    return Says(calls=[("delegate", json.dumps(task)) for task in tasks])


async def test_a_typed_agent_with_examples_uses_tools_and_streams(server, runtime, shop):
    example = ("Order 1?", qd.call("find_order", order_id="1"), "lost", Order(id="1", state="lost"))
    agent = qd.Agent("lookup", "Find.", tools=[shop.find_order], returns=Order, examples=[example])
    answer = '{"id":"7","state":"shipped"}'
    server.script(Says(calls=[FIND_7, FIND_7]), Says(answer))
    events = [event async for event in runtime.stream(agent, "Order 7?")]
    result = events[-1].result
    assert result.output == Order(id="7", state="shipped")
    assert "".join(e.data["text"] for e in events if e.kind == "text") == answer
    assert {e.data["model"] for e in events if e.kind == "model_reply"} == {MODEL_ID}
    assert (result.usage.input_tokens, result.usage.output_tokens) == (40, 10)
    assert not result.usage.estimated


async def test_a_supervisor_delegates_signs_off_and_takes_a_follow_up(server, runtime, shop):
    team = qd.Supervisor([shop.clerk])
    sign_off = Says(calls=[("sign_off", '{"reason":"asked for","approve":true}')])
    server.script(delegating("clerk"), Says(calls=[REFUND_7]), sign_off, Says("Refunded."))
    paused = await runtime.run(team, "Refund order 7.")
    await runtime.approve(paused.pending[0].id, by="ops")
    assert (await runtime.resume(team, paused.run_id)).output == "Refunded."
    assert (await runtime.follow_up(team, paused.run_id, "Thanks.")).status == "completed"
    assert (shop.ran, server.refused) == (["refund"], [])


@pytest.mark.parametrize(
    "headers",
    [
        {"Retry-After": "2"},
        {"Retry-After": formatdate(1002, usegmt=True), "Date": formatdate(1000, usegmt=True)},
    ],
    ids=["seconds", "date"],
)
async def test_retry_after_is_waited_out_and_no_tool_reruns(server, runtime, shop, waits, headers):
    server.script(Says(calls=[FIND_7]), fails(429, headers=headers), Says("Shipped."))
    result = await runtime.run(shop.clerk, "Order 7?")
    assert (result.output, waits, shop.ran) == ("Shipped.", [2], ["find_order"])
    assert server.seen[1].text == server.seen[2].text


async def test_a_wait_beyond_the_deadline_stops_at_once_and_resumably(server, runtime, shop):
    server.script(Says(calls=[FIND_7]), fails(429, headers={"Retry-After": "3600"}), Says("Sent."))
    stopped = await runtime.run(shop.clerk, "Order 7?", limits=qd.Limits(deadline=1000))
    assert (stopped.status, len(server.seen)) == ("budget_exhausted", 2)
    assert "deadline" in stopped.reason
    assert (await runtime.resume(shop.clerk, stopped.run_id)).output == "Sent."
    assert shop.ran == ["find_order"]


@pytest.mark.parametrize("status", [400, 401])
async def test_a_bad_request_or_key_is_not_retried(server, provider, shop, status):
    key = "synthetic-key-0123456789"
    server.script(fails(status, f"no good: {key}"), Says("Fixed."))
    async with qd.Runtime("memory://", model=server.model(provider, api_key=key)) as runtime:
        result = await runtime.run(shop.clerk, "Hello")
        assert (result.status, len(server.seen)) == ("failed", 1)
        assert "no good" in result.reason
        assert key not in str(await runtime.events(result.run_id))
        assert (await runtime.resume(shop.clerk, result.run_id)).output == "Fixed."


@pytest.mark.parametrize(
    ("trouble", "on_event"), [(Stall, None), (Drip, None), (Drip, id)], ids=["stall", "drip", "sse"]
)
async def test_the_deadline_ends_a_call_that_never_would(server, runtime, shop, trouble, on_event):
    await runtime.run(shop.clerk, "Open a connection.")
    server.script(trouble())
    limits = qd.Limits(deadline=0.25)
    stopped = await runtime.run(shop.clerk, "Hello", limits=limits, on_event=on_event)
    assert stopped.status == "budget_exhausted"
    assert "deadline" in stopped.reason
    server.script(Says("Back."))
    resumed = await runtime.resume(shop.clerk, stopped.run_id, limits=qd.Limits(deadline=100))
    assert resumed.output == "Back."


async def test_a_refusal_is_one_charged_call_that_keeps_its_text(server, runtime, shop):
    server.script(Says(refusal="I can't help with that."))
    result = await runtime.run(shop.clerk, "Hello")
    assert (result.status, len(server.seen), result.usage.input_tokens) == ("failed", 1, 20)
    assert "refused: I can't help with that." in result.reason


async def test_a_call_in_a_truncated_reply_never_runs(server, runtime, shop):
    server.script(Says(calls=[FIND_7], truncated=True, opaque="sig"), Says("Sorry."))
    assert (await runtime.run(shop.clerk, "Hello")).output == "Sorry."
    assert shop.ran == []


async def test_a_200_without_an_answer_is_retried_a_bounded_number_of_times(
    server, runtime, shop, waits
):
    usage = {"usage": {"prompt_tokens": 11, "completion_tokens": 2}}
    bodies = [
        {"choices": []},
        {"choices": [{"message": None}]},
        {"error": {"message": "fell over"}},
    ]
    server.script(*(Raw(body | usage) for body in bodies))
    result = await runtime.run(shop.clerk, "Hello")
    assert (result.status, len(server.seen), result.usage.input_tokens) == ("failed", 3, 33)
    assert "fell over" in result.reason


async def test_a_chain_of_calls_with_null_content_sends_no_null_and_no_none(server, runtime, shop):
    def demand(seen):
        return any(m.get("content") is None for m in seen.body.get("messages", ())) and "null"

    server.demand = demand
    server.script(Says(None, [FIND_7]), Says(None, [("find_order", " ")]), Says("Shipped."))
    assert (await runtime.run(shop.clerk, "Order 7?")).output == "Shipped."
    assert "None" not in server.seen[2].text
    *_, call, result = server.seen[2].turns
    assert call[3] == {}
    assert "order_id: Field required" in result[2]


async def test_an_opaque_field_survives_a_pause_and_a_restart(server, provider, shop, tmp_path):
    store, signature = f"sqlite:///{tmp_path}/runs.db", "sig+/=123"
    server.script(Says(calls=[REFUND_7], opaque=signature), Says("Refunded."))
    async with qd.Runtime(store, model=server.model(provider)) as runtime:
        paused = await runtime.run(shop.clerk, "Refund order 7.")
    server.demand = lambda seen: signature not in seen.text and "the signature is missing"
    async with qd.Runtime(store, model=server.model(provider)) as runtime:
        await runtime.approve(paused.pending[0].id, by="ops")
        assert (await runtime.resume(Shop().clerk, paused.run_id)).output == "Refunded."


async def test_a_fallback_takes_over_and_is_sent_no_opaque_field(server, provider, shop, waits):
    for spare_provider in PROVIDERS:
        with Loopback() as spare:
            server.script(Says(calls=[FIND_7], opaque="signature"), fails(503))
            fallbacks = [spare.model(spare_provider)]
            async with qd.Runtime(
                "memory://", model=server.model(provider), fallbacks=fallbacks, receipt=False
            ) as runtime:
                result = await runtime.run(shop.clerk, "Order 7?")
            assert (result.output, result.usage.model_calls) == ("ok", 5)
            assert spare.seen[0].turns == server.seen[-1].turns
            assert "signature" in server.seen[-1].text
            assert "signature" not in spare.seen[0].text


async def test_a_lone_surrogate_is_journaled_and_sent_replaced(server, model, shop, tmp_path):
    shop.state = "tool \udc00"
    server.script(Says("reply \udc00", [FIND_7]), Says("answer \udc00"))
    async with qd.Runtime(f"sqlite:///{tmp_path}/runs.db", model=model) as runtime:
        result = await runtime.run(shop.clerk, "user \udc00")
    assert result.output == "answer \udc00"
    assert all(f"{who} \ufffd" in server.seen[1].text for who in ("user", "reply", "tool"))


async def test_without_usage_an_estimate_still_stops_a_loop(server, runtime, shop):
    server.script(Says(calls=[FIND_7], usage=None))
    result = await runtime.run(shop.clerk, "Hello", limits=qd.Limits(max_total_tokens=1000))
    assert result.status == "budget_exhausted"
    assert "max_total_tokens" in result.reason
    assert result.usage.estimated
    assert 0 < result.usage.total_tokens <= 1000


async def test_cached_tokens_cost_the_same_in_every_dialect(server, provider, shop):
    server.script(Says("Hi", usage=(1000, 10, 900)))
    model = server.model(provider, price=Price(input=10, output=20, cached=1))
    async with qd.Runtime("memory://", model=model, receipt=False) as runtime:
        usage = (await runtime.run(shop.clerk, "Hello", limits=qd.Limits(max_cost=1))).usage
    assert (usage.input_tokens, usage.cached_tokens, usage.cost) == (1000, 900, Decimal("0.0021"))


async def test_max_cost_on_a_server_with_no_price_is_refused_before_any_call(server, runtime, shop):
    with pytest.raises(qd.QuarterdeckError, match="price="):
        await runtime.run(shop.clerk, "Hello", limits=qd.Limits(max_cost=1))
    assert not server.seen


async def test_parallel_workers_share_the_teams_cap(server, runtime, shop):
    team = qd.Supervisor([qd.Agent(name, "Look.", tools=[shop.find_order]) for name in "ab"])
    server.script(delegating("a", "b"), Says(calls=[FIND_7], delay=0.01))
    result = await runtime.run(team, "Hello", limits=qd.Limits(max_model_calls=5))
    assert (result.status, result.usage.model_calls) == ("budget_exhausted", 5)
    assert len(server.seen) <= 5
    by_agent = result.usage.by_agent
    assert set(by_agent) == {"supervisor", "a", "b"}
    assert sum(usage.model_calls for usage in by_agent.values()) == 5
    assert sum(usage.total_tokens for usage in by_agent.values()) == result.usage.total_tokens


async def test_concurrent_requests_are_capped_across_runs(server, model, shop):
    server.script(Says("Hi", delay=0.05))
    async with qd.Runtime("memory://", model=model, max_concurrent_requests=2) as runtime:
        results = await asyncio.gather(*(runtime.run(shop.clerk, "Hello") for _ in range(6)))
    assert [result.output for result in results] == ["Hi"] * 6
    assert server.most_at_once <= 2


async def test_one_model_serves_run_sync_twice_and_then_the_running_loop(runtime, shop):
    assert [runtime.run_sync(shop.clerk, "Hello").output for _ in range(2)] == ["ok", "ok"]
    assert (await runtime.run(shop.clerk, "Hello")).output == "ok"
