"""Freezes and the ledger, through the API."""

import csv

from tests.serve.serving import Client, until
from tests.stores.samples import held, intent
from tests.till import Till


async def test_a_freeze_holds_a_run_and_the_server_takes_it_up_once_lifted(served):
    secret = served.tokens.create("pager", ["freeze"], person="omar")
    await served.runtime.store.intend(await held(served.runtime.store, team="desk"), [intent()], [])
    async with Client(served.url, secret) as pager:
        mistyped = await pager.post("/api/freeze", json={"tool": "refnud"})
        assert (mistyped.status_code, "write tools: refund" in mistyped.text) == (422, True)
        frozen = (await pager.post("/api/freeze", json={"tool": "refund", "reason": "why"})).json()
        assert [(w["id"], w["run_id"], w["args"]) for w in frozen["in_flight"]] == [
            ("k", None, None)
        ]
        [freeze] = (await served["auditor"].get("/api/freezes")).json()["freezes"]
        assert (freeze["tool"], freeze["by"], freeze["reason"]) == ("refund", "omar", "why")
        run = await served["shop"].run("refund 5")
        assert (run["status"], run["pending"], served.shop.ledger) == ("paused", [], [])

        assert (await pager.post("/api/unfreeze", json={"tool": "refund"})).json() == {
            "freezes": []
        }
        await until(lambda: served.shop.ledger)
        assert (await pager.get("/api/freezes?lifted=true")).json()["freezes"][0]["lifted_by"]
        assert (await served["shop"].get("/api/freezes?lifted=true")).status_code == 403
        assert (await pager.get("/api/writes")).status_code == 403


async def test_a_guards_writes_are_listed_and_can_be_frozen_by_name(served):
    async with served.runtime.guard([Till(name="credit").refund], run_id="chat") as guard:
        await guard.user_said("Credit me 5.")
        await guard.call("credit", {"order": "A", "amount": 5}, call_id="1")
    [write] = (await served["auditor"].get("/api/writes")).json()["writes"]
    async with Client(served.url, served.tokens.create("pager", ["freeze"])) as pager:
        frozen = await pager.post("/api/freeze", json={"tool": "credit"})
    assert (write["tool"], frozen.json()["freezes"][0]["tool"]) == ("credit", "credit")


async def test_the_teams_writes_are_filtered_paged_and_downloaded(served):
    await served.runtime.store.intend(
        await held(served.runtime.store, team="other"), [intent()], []
    )
    for amount, caller in [(1, {"id": 7, "via": "web"}), (2, "=1+1"), (3, {"id": "7"})]:
        await served["shop"].run(f"refund {amount}", caller=caller)

    async def amounts(**query):
        page = (await served["auditor"].get("/api/writes", params=query)).json()
        return [write["args"]["amount"] for write in page["writes"]], page["next"]

    found, last = await amounts(limit=2, since="2020-01-01", until="4000000000.5")
    assert (found, await amounts(after=last)) == (["3", "2"], (["1"], None))
    assert await amounts(caller="id=7") == (["3", "1"], None)
    assert await amounts(caller=["id=7", "via=web"]) == (["1"], None)
    for bad in (
        "since=yesterday",
        "outcome=paid",
        "caller={",
        "caller={}",
        "tool=*",
        "approver=li",
    ):
        for path in ("/api/writes", "/api/writes.csv"):
            assert (await served["auditor"].get(f"{path}?{bad}")).status_code == 422, bad

    download = await served["auditor"].get("/api/writes.csv?tool=refund")
    rows = list(csv.DictReader(download.content.decode("utf-8-sig").splitlines()))
    assert [row["caller"] for row in rows] == ['{"id":7,"via":"web"}', "'=1+1", '{"id":"7"}']
    assert (rows[0]["outcome"], rows[0]["result"]) == ("ok", "Refunded 1.")
