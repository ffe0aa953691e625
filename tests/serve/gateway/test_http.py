"""A guard's two methods as plain HTTP."""

import quarterdeck as qd
from quarterdeck.testing import ScriptedModel
from tests.serve.gateway import shop
from tests.serve.gateway.shop import ADA, args, status
from tests.serve.serving import until

CHAT = "/api/guards/chat/7"


async def call(http, tool, given, call_id="1", **more):
    body = {"tool": tool, "args": given, "call_id": call_id, **more}
    return (await http.post(f"{CHAT}/calls", json=body)).json()


async def test_the_users_words_are_judged_and_what_they_did_not_give_is_confirmed():
    credit = qd.write_tool(
        shop.pay, name="credit", policy=shop.refund_policy, from_user=["order_id"]
    )
    async with (
        shop.site(tools=[credit], model=ScriptedModel({})) as site,
        site.http("ada") as ada,
        site.http("other") as other,
        site.client("ada") as client,
    ):
        said = await ada.post(
            f"{CHAT}/messages", json={"text": "Credit orders 7 and 9.", "id": "m"}
        )
        assert said.status_code == 204
        done = await call(ada, "credit", '{"order_id": "7", "amount": 20}')
        assert (done["status"], done["result"]) == ("ok", {"refunded": "20"})
        meta = {"quarterdeck/conversation": "chat/7"}
        assert status(await client.call_tool("credit", args(20, "9"), meta=meta)) == "ok"

        item = (await call(ada, "credit", args(30, "8"), "2"))["pending"]
        assert item["kind"] == "confirmation"
        assert (await other.post(f"/api/pending/{item['id']}/approve")).status_code == 403
        assert (await ada.post(f"/api/pending/{item['id']}/approve")).status_code == 200
        await site.settled()
    assert site.bank.paid == [("7", 20), ("9", 20), ("8", 30)] and site.bank.callers == [ADA] * 3


async def test_a_call_that_the_server_ran_keeps_its_outcome_over_later_messages(site):
    async with site.http("agent") as http:
        waits = await call(http, "tip", args(500))
        assert waits["status"] == "pending" and "secret" not in str(waits)
        await http.post(f"{CHAT}/messages", json={"text": "Any news?"})
        await call(http, "refund", args(600, "8"), "2")  # the latest message waits too
        await site.runtime.approve(waits["pending"]["id"], by="maria")
        await call(http, "order", {"order_id": "7"}, "3")
        await until(lambda: site.bank.paid)
        await http.post(f"{CHAT}/messages", json={"text": "And now?"})
        assert (await call(http, "tip", args(500), "4"))["status"] == "ok"
    assert site.bank.paid == [("7", 500)]


async def test_a_conversation_is_refused_to_other_tokens_callers_and_roles(site):
    async with site.http("ada") as ada, site.http("agent") as agent, site.http("maria") as maria:
        await ada.post(f"{CHAT}/messages", json={"text": "Hello"})
        for http, more, error in [
            (agent, {"caller": ADA}, "Conflict"),
            (ada, {"caller": "bob"}, "Forbidden"),
            (maria, {}, "Forbidden"),
            (ada, {"said": "Yes"}, "UsageError"),
        ]:
            assert (await call(http, "refund", args(20), **more))["error"] == error
        paths = (await ada.read("/api/openapi.json"))["paths"]
    assert {"/api/guards/{run_id}/messages", "/api/guards/{run_id}/calls"} <= set(paths)
    assert not site.bank.entered


async def test_an_accepted_write_says_so_and_its_failure_reaches_a_retry():
    @qd.write_tool(policy=shop.refund_policy, asked_for=False)
    def wire(order_id: str, amount: int):
        return qd.Accepted("transfer-1")

    async with shop.site(tools=[wire]) as site, site.client() as client:
        accepted = await client.call_tool("wire", args(20))
        assert status(accepted) == "accepted" and "accepted" in shop.text(accepted)
        [entry] = await site.runtime.writes()
        await site.runtime.settle(entry.idempotency_key, happened=False, by="bank", reason="closed")
        failed = await client.call_tool("wire", args(20))
        assert failed.is_error and status(failed) == "not_done"
        assert not (await client.call_tool("wire", args(20))).meta["quarterdeck/joined"]


async def test_a_call_that_fails_for_want_of_a_caller_says_how_to_name_one():
    mine = qd.read_tool(lambda ctx: ctx.caller["email"], name="mine")
    async with shop.site(tools=[mine]) as site, site.http("agent") as http, site.client() as client:
        assert "named no caller, so it acted for 'agent'" in (await call(http, "mine", {}))["text"]
        assert "quarterdeck/caller" in shop.text(await client.call_tool("mine", {}))
        named = await client.call_tool("mine", {}, meta={"quarterdeck/caller": "ada"})
        assert named.is_error and "no caller" not in shop.text(named)
