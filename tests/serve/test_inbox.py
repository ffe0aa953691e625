"""The routes behind the console's inbox and overview."""

import time
from decimal import Decimal

import pytest

from quarterdeck.serve import shapes
from tests.serve.console import showroom
from tests.serve.console.bank import Bank, item_of, tickets
from tests.serve.serving import serving
from tests.services import store_url

STORES = ["memory", "sqlite", "postgres"]


@pytest.mark.parametrize("kind", STORES)
async def test_pages_go_on_in_order_after_an_item_that_was_decided_meanwhile(kind, tmp_path):
    async with serving(store_url(kind, tmp_path), team=Bank()) as served:
        await tickets("refund A 300", "ask Q", "refund B 900.10", "refund C 300", "wire W")(served)
        first = await served["maria"].read("/api/inbox", sort="amount", limit=2)
        assert first["sums"] == [{"tool": "refund", "amount": "1500.10"}]
        await served["maria"].post(f"/api/pending/{first['next']}/reject")
        rest = await served["maria"].read("/api/inbox", sort="amount", after=first["next"])
        shapes.Inbox.model_validate(rest)
        assert [row["item"]["run_id"] for row in first["items"] + rest["items"]] == list("BACQW")
        assert (first["total"], rest["total"], rest["next"]) == (5, 4, None)


async def test_checking_an_edit_says_what_the_gate_would_do_and_stores_nothing():
    async with serving(team=showroom.team, model=showroom.model) as served:
        await showroom.fill(served)
        before = await served.runtime.events("1005")

        async def check(run_id, **args):
            path = f"/api/pending/{await item_of(served, run_id)}/check"
            return (await served["maria"].post(path, json={"args": args})).json()

        assert (await check("1005", amount=450))["asks_again"] == ""
        assert "over the allowance" in (await check("1005", amount=490))["asks_again"]
        assert "starts the count" in (await check("1011", amount=1100))["asks_again"]
        assert "amount must be a number" in (await check("1005", amount="lots"))["detail"]
        assert "Only an approval" in (await check("1007", address="x"))["detail"]
        assert await served.runtime.events("1005") == before


@pytest.mark.parametrize("kind", STORES)
async def test_every_total_matches_the_journal(kind, tmp_path):
    options = {"team": showroom.team, "model": showroom.model}
    async with serving(store_url(kind, tmp_path), **options) as served:
        await showroom.fill(served)
        await served["maria"].post(f"/api/pending/{await item_of(served, '1005')}/approve")
        await served["maria"].settled("1005")
        await served.runtime.follow_up(showroom.team, "1001", "Thanks")
        runs = (await served["auditor"].read("/api/runs"))["runs"]
        events = [e for run in runs for e in await served.runtime.events(run["run_id"])]
        replies = [e.data for e in events if e.kind == "model_reply"]
        tokens = sum(each["input_tokens"] + each["output_tokens"] for each in replies)
        cost = sum(Decimal(each["cost"]) for each in replies)
        intents = [e.data for e in events if e.kind == "intent"]

        read = served["auditor"].read
        pages = [await read(f"/api/timelines/{run['run_id']}") for run in runs]
        whole = [shapes.Timeline.model_validate(page).conversation.usage for page in pages]
        overview = await read("/api/overview")
        chart = (await read("/api/activity", since=time.time() - 7200))["total"]
        assert {
            (sum(run["total_tokens"] for run in runs), sum(Decimal(r["total_cost"]) for r in runs)),
            (sum(usage.total_tokens for usage in whole), sum(usage.cost for usage in whole)),
            (overview["tokens"], Decimal(overview["cost"])),
            (chart["tokens"], Decimal(chart["cost"])),
        } == {(tokens, cost)}
        assert chart["writes"] == len(intents) == len((await read("/api/writes"))["writes"])
        assert chart["approved"] == sum(bool(each["approved_by"]) for each in intents) == 1
        assert (await read("/api/runs", caller="email=ben@example.com"))["total"] == 2
        assert (await served["auditor"].get("/api/activity?since=0")).status_code == 422
