"""The webhook's messages of decided items and of writes' ends."""

import contextlib
import json
import sqlite3

import pytest
from standardwebhooks import Webhook as Verifier

import quarterdeck as qd
from tests import services
from tests.serve.serving import serving, until
from tests.serve.test_webhook import SECRET, receiver


@qd.write_tool(policy=lambda order_id: qd.ask("for ann"), asked_for=False)
def refund(order_id: str):
    """Pay money back."""
    if order_id == "declined":
        raise qd.NotDone("ann's card is closed")
    if order_id == "lost":
        raise TimeoutError("no reply for ann")
    return qd.Accepted("ann's refund")


def heard(hook):
    """What was delivered, once each, in the order in which it came about."""
    bodies = {
        headers["webhook-id"]: Verifier(SECRET).verify(body, headers)
        for _, status, headers, body in hook.news
        if status == 200
    }
    return sorted(bodies.values(), key=lambda each: each["timestamp"])


def said(hook, type, field):
    return [each["data"][field] for each in heard(hook) if each["type"] == type]


async def pay(runtime, order_id):
    guard = runtime.guard([refund], run_id=f"ann-{order_id}", caller="ann")
    item = (await guard.call("refund", {"order_id": order_id}, call_id="1")).pending
    await runtime.approve(item.id, by="ann's manager")
    await guard.call("refund", {"order_id": order_id}, call_id="1")
    return (await runtime.writes(run_id=guard.run_id))[0].id


@pytest.mark.parametrize("kind", ["sqlite", "postgres"])
async def test_each_decision_and_outcome_is_posted_though_no_server_saw_it(kind, tmp_path):
    store = services.store_url(kind, tmp_path)
    async with receiver() as (hook, webhook), qd.Runtime(store) as elsewhere:
        await pay(elsewhere, "before any webhook")
        async with serving(store, team=[refund], webhook=webhook):
            pass
        keys = [await pay(elsewhere, order_id) for order_id in ("A", "declined", "lost")]
        await elsewhere.settle(keys[2], happened=True, by="bank")
        await elsewhere.settle(keys[0], happened=False, by="bank", reason="ann has left")
        await elsewhere.resolve((await elsewhere.pending())[0].id, by="ops")
        await elsewhere.settle(keys[0], happened=True, by="bank")

        async with serving(store, team=[refund], webhook=webhook) as served:
            await until(lambda: len(heard(hook)) == 11 and hook.got)
            described = await served["auditor"].read("/api/openapi.json")
    ends = zip(
        *(said(hook, "write.ended", name) for name in ("idempotency_key", "outcome")), strict=True
    )
    assert sorted((keys.index(key), outcome) for key, outcome in ends) == [
        (0, "accepted"),
        (0, "not_done"),
        (0, "ok"),
        (1, "not_done"),
        (2, "in_doubt"),
        (2, "ok"),
    ]
    decisions = sorted(said(hook, "item.decided", "decision"))
    assert decisions == ["approve"] * 3 + ["resolve", "withdrawn"]
    assert json.loads(hook.got[0][-1])["data"]["kind"] == "overruled"
    assert not any(b"ann" in body for *_, body in hook.news + hook.got)
    assert {each["type"] for each in heard(hook)} <= described["webhooks"].keys()


async def test_news_is_sent_until_it_is_delivered_and_is_then_dropped(tmp_path):
    store = services.store_url("sqlite", tmp_path)
    async with (
        receiver(content=True) as (hook, webhook),
        serving(store, team=[refund], webhook=webhook) as served,
    ):
        hook.status = 500
        await pay(served.runtime, "A")
        await until(lambda: len(hook.news) >= 2)
        hook.status = 200
        await until(lambda: len(heard(hook)) == 2)
        with contextlib.closing(sqlite3.connect(store.removeprefix("sqlite:///"))) as db:
            await until(lambda: not db.execute("SELECT 1 FROM news").fetchall())
    assert len({headers["webhook-id"] for _, _, headers, _ in hook.news}) == 2
    assert [each["data"]["run_id"] for each in heard(hook)] == ["ann-A", "ann-A"]
