"""The gateway at /mcp, as the Python SDK's client meets it."""

import asyncio
import time

import pytest
from mcp import types
from mcp.shared.exceptions import MCPError
from pydantic import SecretStr

import quarterdeck as qd
from quarterdeck.serve import Token
from tests.serve.gateway import shop
from tests.serve.gateway.shop import ADA, args, status, text, user
from tests.serve.serving import until

CHAT = {"quarterdeck/conversation": "chat-1"}


async def test_tools_are_listed_and_an_allowed_write_runs_but_a_denied_one_does_not(site, mode):
    async with site.client(mode=mode) as client:
        listed = {tool.name: tool for tool in (await client.list_tools()).tools}
        read = await client.call_tool("order", {"order_id": "7"})
        allowed = await client.call_tool("refund", args(20))
        denied = await client.call_tool("refund", args(5000, "8"))
        invalid = await client.call_tool("refund", args("lots"))
    assert listed["refund"].input_schema == shop.refund.spec.parameters
    assert listed["order"].description == "Look an order up."
    assert [name for name, tool in listed.items() if tool.annotations.read_only_hint] == ["order"]
    assert read.structured_content == {"id": "7", "total": 40}
    assert (allowed.is_error, allowed.structured_content) == (False, {"refunded": "20"})
    assert (denied.is_error, text(denied)) == (True, "Denied, not done: too much")
    assert (invalid.is_error, status(invalid)) == (True, "invalid")
    assert site.bank.paid == [("7", 20)]
    [entry] = await site.runtime.writes()
    assert (entry.team, entry.caller) == ("gateway", "agent")


async def test_the_server_runs_an_approved_call_and_a_repeat_fetches_its_outcome(site, mode):
    async with site.client(mode=mode) as client, site.http("maria") as maria:
        waits = await client.call_tool("refund", args(500))
        again = await client.call_tool("refund", args("500.00"))
        assert waits.is_error and text(waits).startswith("Not done yet: it waits for approval")
        assert "secret" not in waits.model_dump_json() and "no second one" in text(again)
        [item] = (await maria.read("/api/pending"))["pending"]
        assert waits.meta["quarterdeck/pending"] == {"id": item["id"], "kind": "approval"}
        await maria.post(f"/api/pending/{item['id']}/approve", json={"args": {"amount": 400}})
        await until(lambda: site.bank.paid)
        done = await client.call_tool("refund", args(500))
    assert done.structured_content == {"refunded": "400"} and "A person changed" in text(done)
    assert done.meta["quarterdeck/joined"] and site.bank.paid == [("7", 400)]


@pytest.mark.parametrize(
    ("action", "outcome"), [("accept", "ok"), ("decline", "rejected"), ("cancel", "pending")]
)
async def test_with_no_words_to_judge_the_user_is_asked(site, mode, action, outcome):
    asks = user(action)
    async with site.client(mode=mode, elicitation_callback=asks) as client:
        assert status(await client.call_tool("credit", args(20))) == outcome
    assert asks.asked == ["Shall I go ahead with this? Credit: order id “7”; amount 20."]
    assert site.bank.paid == [("7", 20)] * (action == "accept")


async def test_a_confirmation_is_no_approval_and_without_one_the_inbox_decides(site, mode):
    async with site.client(mode=mode, elicitation_callback=user("accept")) as client:
        assert status(await client.call_tool("credit", args(500))) == "pending"
    async with site.client(mode=mode) as client:
        assert status(await client.call_tool("credit", args(20, "8"))) == "pending"
    assert [item.kind for item in await site.runtime.pending()] == ["approval"] * 2
    assert not site.bank.paid


async def test_an_answer_counts_once_and_only_for_its_own_call_and_token(site):
    async with (
        site.client(elicitation_callback=user()) as client,
        site.client("other", elicitation_callback=user()) as other,
    ):
        asked = await client.session.call_tool("credit", args(20), allow_input_required=True)
        await client.call_tool("refund", args(500, "8"))
        approval = (await site.runtime.pending())[-1].id

        def answer(who, tool, given, state=asked.request_state, **more):
            yes = {state: types.ElicitResult(action="accept", content={})}
            return who.session.call_tool(
                tool, given, input_responses=yes, request_state=state, **more
            )

        for refused, why in [
            (answer(other, "credit", args(20)), "no such confirmation"),
            (answer(client, "credit", args(20), meta={"quarterdeck/caller": "x"}), "no such"),
            (answer(client, "credit", args(20), "made up"), "no such confirmation"),
            (answer(client, "credit", args(90)), "not to this call"),
            (answer(client, "refund", args(500, "8"), approval), "not to this call"),
        ]:
            with pytest.raises(MCPError, match=why):
                await refused
        assert not site.bank.paid
        assert status(await answer(client, "credit", args(20))) == "ok"
        with pytest.raises(MCPError, match="answered already"):
            await answer(client, "credit", args(20))
    assert site.bank.paid == [("7", 20)]


async def test_the_caller_is_the_tokens_or_the_one_named_or_the_owner(site, mode):
    bob = {"quarterdeck/caller": {"email": "bob@example.com"}}
    async with site.client(mode=mode) as agent, site.client("ada", mode) as ada:
        for client, meta in [(agent, None), (agent, bob), (ada, None)]:
            await client.call_tool("order", {"order_id": "7"}, meta=meta)
        with pytest.raises(MCPError, match="acts for one caller"):
            await ada.call_tool("refund", args(20), meta=bob)
        forged = await ada.call_tool("refund", args(20) | bob | {"_meta": bob})
    assert status(forged) == "invalid"
    assert site.bank.callers == ["agent", {"email": "bob@example.com"}, ADA]


async def test_a_conversation_belongs_to_its_token_and_caller(site, mode):
    await site.runtime.guard(shop.tools, run_id="in process", caller="agent").user_said("Hello")
    async with site.client(mode=mode) as agent, site.client("other", mode) as other:
        await agent.call_tool("order", {"order_id": "7"}, meta=CHAT)
        for client, meta, why in [
            (other, CHAT | {"quarterdeck/caller": "agent"}, "already used"),
            (agent, CHAT | {"quarterdeck/caller": "bob"}, "already used"),
            (agent, {"quarterdeck/conversation": "in process"}, "already used"),
            (agent, {"quarterdeck/conversation": ["chat"]}, "must be text"),
        ]:
            with pytest.raises(MCPError, match=why):
                await client.call_tool("refund", args(20), meta=meta)
        with pytest.raises(MCPError, match="no tool 'steal'"):
            await agent.call_tool("steal", {})
    assert site.bank.entered == 1 and len(await site.runtime.runs()) == 2


async def test_no_token_a_wrong_role_and_an_oversized_call_are_refused(site):
    call = {"jsonrpc": "2.0", "id": 1, "method": "tools/call"}
    huge = "7" * 2**20
    for token, order_id, code in [(None, "7", 401), ("maria", "7", 403), ("agent", huge, 413)]:
        async with site.http(token) as http:
            params = {"name": "refund", "arguments": args(20, order_id)}
            assert (await http.post("/mcp", json=call | {"params": params})).status_code == code
    assert not await site.runtime.runs()


async def test_whoever_made_a_call_neither_approves_it_nor_sees_the_inbox(site):
    async with site.client("li") as client:
        await client.call_tool("refund", args(500))
    item = await site.waiting()
    for token in ("li", "li approves"):
        async with site.http(token) as http:
            assert (await http.post(f"/api/pending/{item.id}/approve")).status_code == 403
    async with site.http("li") as http:
        for path in ("pending", "runs", f"runs/{item.run_id}", "writes"):
            assert (await http.get(f"/api/{path}")).status_code == 403
    with pytest.raises(qd.QuarterdeckError, match="someone else must decide"):
        await site.runtime.approve(item.id, by="li")


async def test_an_identical_write_joins_for_half_an_hour_and_then_needs_a_person(site, monkeypatch):
    async with site.client() as client, site.client("other") as other:
        burst = [client.call_tool("refund", args(amount)) for amount in (20, "20", 20.0, "20.00")]
        results = await asyncio.gather(*burst)
        results.append(await client.call_tool("refund", args(20), meta=CHAT))
        assert sorted(each.meta["quarterdeck/joined"] for each in results) == [False] + [True] * 4
        assert {status(each) for each in results} == {"ok"}
        for_agent = {"quarterdeck/caller": "agent"}
        assert status(await other.call_tool("refund", args(20), meta=for_agent)) == "pending"
        now = time.time
        monkeypatch.setattr(time, "time", lambda: now() + 31 * 60)
        assert status(await client.call_tool("refund", args(20))) == "pending"
    assert site.bank.paid == [("7", 20)]


async def test_an_outcome_that_was_never_fetched_is_joined_however_late(site, monkeypatch):
    async with site.client() as client:
        await client.call_tool("refund", args(500))
        await site.runtime.approve((await site.waiting()).id, by="maria")
        await site.settled()
        now = time.time
        monkeypatch.setattr(time, "time", lambda: now() + 3 * 24 * 3600)
        assert (await client.call_tool("refund", args(500))).meta["quarterdeck/joined"]
    assert site.bank.paid == [("7", 500)]


@pytest.mark.parametrize("tool", ["tip", "refund"])
async def test_a_write_with_an_idempotency_key_is_joined_for_good(site, monkeypatch, tool):
    first = {"quarterdeck/idempotency_key": "first"}
    now = time.time
    async with site.client() as client:
        site.bank.is_down = True
        assert status(await client.call_tool(tool, args(5), meta=first)) == "not_done"
        site.bank.is_down = False
        for days in (0, 0, 3):
            monkeypatch.setattr(time, "time", lambda days=days: now() + days * 24 * 3600)
            assert status(await client.call_tool(tool, args(5), meta=first)) == "ok"
        assert site.bank.paid == [("7", 5)]
        second = await client.call_tool(tool, args(5), meta={"quarterdeck/idempotency_key": "2"})
        assert not second.meta["quarterdeck/joined"]


async def test_a_rejection_answers_a_repeat_but_a_write_that_failed_is_tried_afresh(site):
    async with site.client() as client:
        site.bank.is_down = True
        assert status(await client.call_tool("refund", args(20))) == "not_done"
        site.bank.is_down = False
        assert status(await client.call_tool("refund", args(20))) == "ok"
        await client.call_tool("refund", args(500, "8"))
        await site.runtime.reject((await site.waiting()).id, by="maria")
        for _ in range(2):
            assert status(await client.call_tool("refund", args(500, "8"))) == "rejected"


@pytest.mark.parametrize("meta", [None, CHAT])
async def test_a_disconnect_cuts_no_write_and_even_a_repeatable_one_is_joined(site, meta):
    site.bank.gate = asyncio.Event()
    async with site.client() as client:
        lost = asyncio.create_task(client.call_tool("tip", args(5), meta=meta))
        await until(lambda: site.bank.entered)
        lost.cancel()
        await asyncio.wait([lost])
    async with site.client() as client:
        await client.list_tools()  # by now the server has seen the other connection close
        site.bank.gate.set()
        await site.settled()
        retry = await client.call_tool("tip", args(5), meta=meta)
        assert retry.meta["quarterdeck/joined"] and site.bank.paid == [("7", 5)]
        await client.call_tool("tip", args(5), meta=meta)
    assert site.bank.paid == [("7", 5)] * 2


async def test_a_write_whose_client_gave_up_but_stayed_connected_is_joined(site):
    site.bank.gate = asyncio.Event()
    params = {"name": "tip", "arguments": args(5)}
    call = {"jsonrpc": "2.0", "id": 4, "method": "tools/call", "params": params}
    notice = {"jsonrpc": "2.0", "method": "notifications/cancelled", "params": {"requestId": 4}}
    async with site.http("agent") as http, site.client() as client:
        http.headers["Accept"] = "application/json, text/event-stream"
        http.headers["MCP-Protocol-Version"] = "2025-11-25"
        ignored = asyncio.create_task(http.post("/mcp", json=call))
        await until(lambda: site.bank.entered)
        assert (await http.post("/mcp", json=notice)).status_code == 202
        await client.list_tools()  # by now the server has read the notice
        site.bank.gate.set()
        await ignored
        assert (await client.call_tool("tip", args(5))).meta["quarterdeck/joined"]
    assert site.bank.paid == [("7", 5)]


@pytest.mark.parametrize("meta", [None, CHAT])
async def test_reads_run_side_by_side(site, meta):
    site.bank.gate = asyncio.Event()
    async with site.client() as client:
        reads = [client.call_tool("order", {"order_id": str(n)}, meta=meta) for n in range(5)]
        together = asyncio.gather(*reads)
        await until(lambda: site.bank.entered == 5)
        site.bank.gate.set()
        assert [each.structured_content["id"] for each in await together] == list("01234")


async def test_with_no_users_messages_limits_hold_for_each_call():
    async with shop.site(limits=qd.Limits(max_tool_calls=1)) as site, site.client() as client:
        for _ in range(3):
            assert status(await client.call_tool("order", {"order_id": "7"}, meta=CHAT)) == "ok"
        async with site.http("agent") as http:
            await http.post("/api/guards/chat-1/messages", json={"text": "Where is it?"})
        after = [await client.call_tool("order", {"order_id": n}, meta=CHAT) for n in "89"]
    assert list(map(status, after)) == ["ok", "budget_exhausted"]


async def test_a_frozen_call_runs_once_thawed_whatever_its_conversation_did_meanwhile(site):
    await site.runtime.freeze("refund", by="maria")
    async with site.client() as client:
        held = await client.call_tool("refund", args(20), meta=CHAT)
        await client.call_tool("order", {"order_id": "7"}, meta=CHAT)
    assert "on hold" in text(held) and not site.bank.paid
    await site.runtime.unfreeze("refund", by="maria")
    await site.settled()
    assert site.bank.paid == [("7", 20)]


async def test_a_read_that_needs_approval_is_joined_until_its_result_has_been_fetched():
    order = qd.read_tool(shop.order.fn, policy=lambda: qd.ask("it is private"))
    async with shop.site(tools=[order]) as site, site.client() as client:
        for _ in range(2):
            assert status(await client.call_tool("order", {"order_id": "7"})) == "pending"
        await site.runtime.approve((await site.waiting()).id, by="maria")
        await site.settled()
        for outcome in ("ok", "pending"):
            assert status(await client.call_tool("order", {"order_id": "7"})) == outcome
    assert site.bank.entered == 1


async def test_an_approved_call_whose_policy_fails_still_waits_and_is_tried_again():
    def policy(ctx: qd.Context):
        if ctx.deps.is_down:
            raise ConnectionError
        return qd.ask("always")

    refund = qd.write_tool(shop.pay, name="refund", policy=policy, asked_for=False)
    async with shop.site(tools=[refund]) as site, site.client() as client:
        await client.call_tool("refund", args(20))
        site.bank.is_down = True
        await site.runtime.approve((await site.waiting()).id, by="maria")
        assert status(await client.call_tool("refund", args(20))) == "pending"
        site.bank.is_down = False
        await site.settled()
    assert site.bank.paid == [("7", 20)]


async def test_a_write_in_doubt_is_never_called_undone_or_made_again_by_a_retry():
    @qd.write_tool(policy=shop.refund_policy, asked_for=False)
    async def refund(ctx: qd.Context, order_id: str, amount: int):
        await ctx.deps.enter(ctx)
        raise TimeoutError

    async with shop.site(tools=[refund]) as site, site.client() as client:
        for _ in range(2):
            answer = text(await client.call_tool("refund", args(20)))
            assert answer.startswith("No result yet: it waits for a person to check")
        await site.runtime.resolve((await site.waiting()).id, by="maria", happened=True)
        await site.settled()
        assert status(await client.call_tool("refund", args(20))) == "ok"
    assert site.bank.entered == 1


async def test_someone_whom_a_function_recognises_calls_as_themselves_and_no_one_else():
    async with (
        shop.site(authenticate=lambda _: Token("sam", ("call",))) as site,
        site.client(None) as client,
    ):
        await client.call_tool("order", {"order_id": "7"})
        with pytest.raises(MCPError, match="acts for one caller"):
            await client.call_tool("order", {"order_id": "7"}, meta={"quarterdeck/caller": ADA})
    assert site.bank.callers == ["sam"]


async def test_a_call_with_a_secret_says_that_it_must_be_made_again_and_holds_up_no_other():
    @qd.write_tool(asked_for=False)
    def set_pin(pin: SecretStr):
        return len(pin.get_secret_value())

    async with shop.site(tools=[set_pin, shop.refund]) as site, site.client() as client:
        waits = await client.call_tool("set_pin", {"pin": "1234"}, meta=CHAT)
        assert "To go on later, make the very same call again" in text(waits)
        await client.call_tool("refund", args(500), meta=CHAT)
        for item in await site.runtime.pending():
            await site.runtime.approve(item.id, by="maria")
        await until(lambda: site.bank.paid)
        assert text(await client.call_tool("set_pin", {"pin": "1234"}, meta=CHAT)).startswith("4")
