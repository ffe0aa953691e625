"""Writes that end later, through the API."""

import contextlib
import csv
import re
import time
from decimal import Decimal
from unittest.mock import ANY

import pytest

import quarterdeck as qd
from quarterdeck.testing import ScriptedModel, call
from tests.serve.serving import Client, serving, until

ANN = {"email": "ann@example.com"}


@qd.write_tool(policy=lambda: qd.allow())
def refund(order_id: str, amount: Decimal):
    """Pay money back."""
    return qd.Accepted("re_1")


def reply(request):
    is_told = request.messages[-1].role == "tool"
    return "On its way." if is_told else call("refund", order_id="A17", amount=60)


@contextlib.asynccontextmanager
async def paid(team=None, **options):
    """A server whose one refund is accepted, with that refund's key, and a client for the bank."""
    team = team or qd.Agent("desk", "Refund.", tools=[refund])
    async with (
        serving(team=team, model=ScriptedModel({"desk": reply}), **options) as served,
        Client(served.url, served.tokens.create("bank", ["settle"])) as bank,
    ):
        await served["shop"].run("Refund my order", caller=ANN)
        [write] = (await served["auditor"].read("/api/writes", outcome="accepted"))["writes"]
        yield served, write["id"], bank


@pytest.mark.parametrize("run", ["kept", "pruned", "erased"])
async def test_a_failed_write_is_listed_read_and_resolved_whatever_became_of_its_run(run):
    async with paid() as (served, key, bank):
        await bank.post(f"/api/writes/{key}/settle", json={"happened": True})
        if run == "pruned":
            assert await served.runtime.prune(0) == 1
        await served.runtime.erase(ANN if run == "erased" else "nobody")
        await bank.post(f"/api/writes/{key}/settle", json={"happened": False, "reason": "closed"})

        maria = served["maria"]
        [row] = (await maria.read("/api/inbox", mine=True))["items"]
        assert (await maria.read("/api/pending"))["pending"] == [row["item"]]
        path = f"/api/pending/{row['item']['id']}"
        case = await maria.read(path)
        assert (case["item"]["kind"], case["open"]) == ("failed_write", True)
        assert [each["by"] for each in case["write"]["changes"]] == ["refund", "bank", "bank"]
        assert case["input"] == ("Refund my order" if run == "kept" else None)
        assert case["caller"] == (None if run == "erased" else ANN)

        async with Client(
            served.url, served.tokens.create("bob", ["approve"], caller="bob")
        ) as bob:
            assert (await bob.get(path)).status_code == 404
        assert (await served["shop"].post(f"{path}/withdraw")).status_code == 404
        for verb in ("approve", "reject", "check"):
            assert (await maria.post(f"{path}/{verb}", json={})).status_code == 422
        assert (await maria.post(f"{path}/resolve")).status_code == 200
        assert (await maria.post(f"{path}/resolve", json={})).status_code == 409
        case = await maria.read(path)
        assert (case["open"], case["decision"]["by"]) == (False, "maria")
        assert (await maria.read("/api/inbox", after=row["item"]["id"]))["total"] == 0


async def test_the_role_settle_does_nothing_else_and_learns_nothing_of_the_customer(tmp_path):
    async with paid() as (served, key, bank):
        for path, methods in served.app.openapi()["paths"].items():
            is_anyones = path in ("/api/me", "/api/session") or not path.startswith("/api/")
            for method in () if is_anyones or path.endswith("/settle") else methods:
                response = await bank.request(method, re.sub(r"{\w+}", "x", path), json={})
                assert response.status_code == 403, path

        path = f"/api/writes/{key}/settle"
        for bad in (
            {},
            {"happened": "no"},
            {"at": "2027-01-02T09:00"},
            {"at": 1.9e12},
            {"by": "x"},
        ):
            body = bad and {"happened": False, **bad}
            assert (await bank.post(path, json=body)).status_code == 422, bad
        assert (await bank.post("/api/writes/x/settle", json={"happened": True})).status_code == 404
        early = await bank.post(path, json={"happened": False, "at": "2020-01-01T00:00:00Z"})
        assert early.json()["outcome"] == "accepted"
        answer = (await bank.post(path, json={"happened": True, "at": int(time.time())})).json()
        assert answer == {"idempotency_key": key, "outcome": "ok", "settled_at": ANY}

        [run] = await served.runtime.runs()
        await served.runtime.export_runs(tmp_path / "moved.jsonl", move=True)
        moved = await bank.post(path, json={"happened": False})
        assert (moved.status_code, run.run_id in moved.text) == (409, False)


@pytest.mark.parametrize("guard", [None, "second", "gateway"])
async def test_a_server_asks_the_provider_for_its_team_or_its_guards(guard):
    tool = qd.write_tool(policy=lambda: qd.allow(), reconcile=lambda: "paid")(refund.fn)
    team = [tool] if guard else qd.Agent("desk", "Refund.", tools=[tool])
    model = ScriptedModel({"desk": reply})
    async with serving(team=team, model=model, guards=["first", "second"]) as served:
        if guard:
            async with served.runtime.guard([tool], run_id="chat", name=guard) as guarded:
                await guarded.user_said("Refund my order")
                await guarded.call("refund", {"order_id": "A17", "amount": 60})
        else:
            await served["shop"].run("Refund my order")
        [entry] = await until(lambda: served.runtime.writes(outcome="ok"))
    assert [change.source for change in entry.changes] == ["tool", "reconcile"]


async def test_open_writes_are_listed_and_downloaded():
    async with paid() as (served, _, _):
        auditor = served["auditor"]
        assert (await auditor.read("/api/writes", open_for=3600))["writes"] == []
        assert (await auditor.read("/api/writes", version="other"))["writes"] == []
        assert (await auditor.get("/api/writes.csv?open_for=-1")).status_code == 422
        [row] = csv.DictReader((await auditor.get("/api/writes.csv?open_for=0")).text.splitlines())
    assert (row["outcome"], row["args.amount"]) == ("accepted", "60")
