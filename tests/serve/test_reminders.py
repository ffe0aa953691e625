import json
import time
from datetime import timedelta

import pytest

import quarterdeck as qd
from tests.serve.console.bank import Bank
from tests.serve.serving import serving, until
from tests.serve.test_webhook import receiver

HOUR = 3600


@qd.write_tool(policy=lambda: qd.ask("Every payout needs a person"), approval_ttl=8 * HOUR)
async def pay(order_id: str) -> str:
    """Pay out."""
    return "Paid."


@pytest.fixture
def wait(monkeypatch):
    """Move the clock on by so many hours."""

    def by(hours):
        before = time.time
        monkeypatch.setattr(time, "time", lambda: before() + hours * HOUR)

    return by


def posted(hook):
    messages = [json.loads(body) for *_, body in hook.got]
    return [(message["type"], message["data"]["item_id"]) for message in messages]


async def opened(served, order_id):
    return (await served["shop"].run(f"pay {order_id}"))["pending"][0]["id"]


async def test_an_item_is_overdue_and_then_expiring_and_each_is_said_once(wait):
    async with (
        receiver() as (hook, webhook),
        serving(team=Bank(pay), webhook=webhook, remind_after=timedelta(hours=4)) as served,
    ):
        late, decided = await opened(served, "A1"), await opened(served, "A2")
        await until(lambda: len(hook.got) == 2)
        await served["maria"].post(f"/api/pending/{decided}/reject")
        wait(5)
        await until(lambda: len(hook.got) == 3)
        fresh = await opened(served, "A3")
        inbox = await served["maria"].read("/api/inbox")
        assert [(row["item"]["id"], row["overdue"]) for row in inbox["items"]] == [
            (late, True),
            (fresh, False),
        ]
        assert inbox["overdue"] == 1
        await until(lambda: len(hook.got) == 4)
        wait(1.5)
        await until(lambda: len(hook.got) == 5)
    assert posted(hook)[2:] == [
        ("item.overdue", late),
        ("run.needs_person", fresh),
        ("item.expiring", late),
    ]
    assert len({headers["webhook-id"] for _, _, headers, _ in hook.got}) == 5


async def test_with_no_option_nothing_is_overdue_but_an_expiry_is_still_foretold(wait):
    async with receiver() as (hook, webhook), serving(team=Bank(pay), webhook=webhook) as served:
        item = await opened(served, "A1")
        await until(lambda: hook.got)
        wait(7)
        await until(lambda: len(hook.got) == 2)
        assert (await served["maria"].read("/api/inbox"))["overdue"] == 0
    assert posted(hook) == [("run.needs_person", item), ("item.expiring", item)]
