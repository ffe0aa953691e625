"""Markers are planted in all that a token must not read, and every route is searched for them."""

import asyncio
import json

import pytest

import quarterdeck as qd
from quarterdeck.testing import ScriptedModel, asked, call
from tests.serve.serving import Client, serving, until

ADA = {"email": "ada@example.com"}
BEN = {"email": "ben@example.com"}
EVERY_ROLE = ["submit", "view", "approve", "freeze"]
TICKETS = ("pay", "deny", "ask", "confirm", "doubt", "question", "escalate", "crash", "hold")
PLANTED = (
    "result", "lookup", "report", "task", "so-far", "argument", "receipt", "deny", "ask", "bank",
    "escalation", "crash", "rejection", "answer", "freeze",
)  # fmt: skip


@qd.read_tool
def look_up(broken: bool) -> str:
    if broken:
        raise LookupError("INNER-lookup")
    return "INNER-result"


def policy(how: str) -> qd.Verdict:
    if how == "confirm":
        return qd.confirm("Shall I pay?")
    return {"deny": qd.deny("INNER-deny"), "ask": qd.ask("INNER-ask")}.get(how, qd.allow())


@qd.write_tool(policy=policy, repeatable=True)
def pay(how: str, note: str) -> str:
    if how == "doubt":
        raise ConnectionError("INNER-bank")
    return "INNER-receipt"


@qd.write_tool(policy=lambda: qd.allow())
def hold() -> str:
    return "held"


class Office:
    name = "office"
    agents = (qd.Agent("clerk", "Look it up.", tools=[look_up]),)
    tools = (pay, hold)

    async def lead(self, run, input):
        run.so_far("INNER-so-far")
        await run.delegate(self.agents[0], "INNER-task")
        if input == "question":
            await run.ask("Which colour?")
        elif input == "escalate":
            run.escalate("INNER-escalation")
        elif input == "crash":
            raise RuntimeError("INNER-crash")
        elif input == "hold":
            await run.call(hold)
        else:
            await run.call(pay, how=input, note="INNER-argument")
        return "All settled."


def office():
    reads = [call("look_up", broken=True), call("look_up", broken=False)]
    script = {"clerk": [reads, "INNER-report"], "asked_for": lambda _: asked(True)}
    return serving(team=Office(), model=ScriptedModel(script))


async def a2a(client, method, **params):
    body = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
    headers = {"A2A-Version": "1.0" if method[0].isupper() else "0.3"}
    async with client.stream("POST", "/a2a", json=body, headers=headers) as response:
        text = ""
        async for chunk in response.aiter_text():
            text += chunk
            if method == "SubscribeToTask" and text.endswith("\n"):  # it waits through a pause
                break
        return text


async def walk(served, client, runs):
    """Each answer of every route and A2A method for these runs. Reads come before changes."""
    answers = []
    for run in runs:
        for method in ("GetTask", "tasks/get", "SubscribeToTask"):
            answers.append(await a2a(client, method, id=run["run_id"]))
        answers.append(
            await a2a(client, "ListTasks", contextId=run["run_id"], includeArtifacts=True)
        )
    answers.append(await a2a(client, "ListTasks", includeArtifacts=True))
    paths = served.app.openapi()["paths"]
    routes = [(method, path) for path in paths for method in paths[path]]
    routes.sort(key=lambda route: (route[0] != "get", "/runs/" in route[1]))
    bodies = {"messages": {"input": "pay"}, "resolve": {"happened": True}, "answer": {"text": "a"}}
    for method, path in routes:
        urls = {
            path.format(
                run_id=run["run_id"], item_id=item["id"], digest="d", name="n", key="k"
            ): run
            for run in runs
            for item in run["pending"] or [{"id": "none"}]
        }
        for url, run in urls.items():
            query = {"run_id": run["run_id"]} if "files" in path else {}
            query |= {"since": 1, "step": 1e9} if "activity" in path else {}
            body = None if method == "get" else bodies.get(path.rpartition("/")[2], {})
            response = await client.request(method, url, params=query, json=body)
            assert response.status_code < 500, (method, url)
            answers.append(response.text)
    return [*answers, *[await a2a(client, "CancelTask", id=run["run_id"]) for run in runs]]


async def test_a_token_that_only_submits_reads_nothing_of_a_runs_inner_workings():
    async with office() as served:
        shop, maria = served["shop"], served["maria"]
        await served.runtime.freeze(hold, by="INNER-ops", reason="INNER-freeze")
        runs = [await shop.run(ticket, caller=each) for each, ticket in enumerate(TICKETS)]
        for ticket, verb, body in [
            ("ask", "reject", {"reason": "INNER-rejection"}),
            ("question", "answer", {"text": "INNER-answer"}),
        ]:
            run = await shop.run(ticket, caller=verb)
            await maria.post(f"/api/pending/{run['pending'][0]['id']}/{verb}", json=body)
            runs.append(await shop.settled(run["run_id"]))
        known = "".join([(await maria.get(f"/api/runs/{r['run_id']}/events")).text for r in runs])
        assert [name for name in PLANTED if f"INNER-{name}" not in known] == []

        seen = [json.dumps(runs)]
        for method, ticket in [("SendMessage", "ask"), ("SendStreamingMessage", "crash")]:
            message = {"messageId": method, "role": "ROLE_USER", "parts": [{"text": ticket}]}
            seen.append(await a2a(shop, method, message=message))
        live = await shop.submit("pay", caller="live")
        seen.append((await shop.get(f"/api/runs/{live}/events")).text)
        seen += await walk(served, shop, runs)
    assert [text for text in seen if "INNER" in text] == []
    for words in ("All settled.", "Shall I pay?", "Which colour?", "is waiting for approval"):
        assert words in seen[0] and any(words in text for text in seen if '"jsonrpc"' in text)


async def test_a_submitters_stream_is_not_sent_again_for_events_that_it_was_not_shown():
    async with office() as served:
        shop = served["shop"]
        run = await shop.run("doubt")
        await shop.post(f"/api/runs/{run['run_id']}/cancel")
        await served.runtime.resolve(run["pending"][0]["id"], happened=True, by="ops")
        frames = [frame async for frame in shop.events(run["run_id"])]
        assert {f["data"]["kind"] for f in frames[:-1]} == {"message", "pending", "ending"}
        seen = {"Last-Event-ID": frames[-1]["id"]}
        assert (
            await shop.get(f"/api/runs/{run['run_id']}/events", headers=seen)
        ).status_code == 204


async def test_an_unexpected_errors_text_is_not_sent_over_a2a(served, monkeypatch):
    async def broken(*_):
        raise RuntimeError("INNER-driver")

    monkeypatch.setattr(served.runtime.store, "runs", broken)
    answer = await a2a(served["shop"], "ListTasks")
    assert "Its log says why" in answer and "INNER" not in answer


@pytest.mark.parametrize("roles", [["submit"], EVERY_ROLE], ids=" ".join)
async def test_a_bound_token_reaches_no_other_caller_even_under_the_same_name(roles):
    async with office() as served:
        async with Client(served.url, served.tokens.create("kiosk", roles, caller=ADA)) as ada:
            runs = [await ada.run(ticket) for ticket in TICKETS]
        # Another caller who has all of Ben's fields is still another caller.
        runs.append(await served["shop"].run("pay", caller=BEN | {"for": ADA["email"]}))
        served.tokens.revoke("kiosk")
        before = [await served.runtime.events(run["run_id"]) for run in runs]
        async with Client(served.url, served.tokens.create("kiosk", roles, caller=BEN)) as ben:
            seen = await walk(served, ben, runs)
            assert [text for text in seen if "ada@" in text or "INNER" in text] == []
            assert [await served.runtime.events(run["run_id"]) for run in runs] == before
            assert await served.runtime.freezes(lifted=True) == []
            # A refusal repeats the id that it was given, and nothing else names these.
            ids = [each["id"] for run in runs for each in run["pending"]]
            ids += [run["run_id"] for run in runs]
            assert [t for t in seen if '"error"' not in t and any(id in t for id in ids)] == []

            await ben.run("pay")
            await ben.run("ask")
            assert (await ben.read("/api/runs"))["total"] == 2
            if "view" in roles:
                inbox = await ben.read("/api/inbox")
                assert (inbox["total"], inbox["escalated"]) == (1, 0)
                assert len((await ben.read("/api/pending"))["pending"]) == 1
                assert [w["caller"] for w in (await ben.read("/api/writes"))["writes"]] == [BEN]
                assert (await ben.get("/api/overview")).status_code == 403


async def test_a_submitter_approves_with_none_of_their_tokens_even_once_one_is_revoked():
    sent = []

    @qd.write_tool(policy=lambda: qd.ask("a wire", role="finance"))
    def wire() -> str:
        sent.append(1)
        raise ConnectionError("no reply")

    model = ScriptedModel({"clerk": [call("wire"), "Done."], "asked_for": lambda _: asked(True)})
    async with serving(team=qd.Agent("clerk", "Wire.", tools=[wire]), model=model) as served:

        def token(name, person):
            roles = ["submit", "approve"]
            secret = served.tokens.create(name, roles, approver_roles=["finance"], person=person)
            return Client(served.url, secret)

        async with (
            token("phone", "li") as phone,
            token("desk", "li") as li,
            token("o", "o") as omar,
        ):
            run = await phone.run("Wire it.")
            item = f"/api/pending/{run['pending'][0]['id']}"
            assert (await phone.read("/api/inbox", mine=True))["matching"] == 0
            assert (await phone.post(f"{item}/approve")).status_code == 403
            served.tokens.revoke("phone")
            assert (await li.post(f"{item}/approve")).status_code == 403
            assert (await omar.post(f"{item}/approve")).status_code == 200
            await until(lambda: sent)
            [doubt] = (await omar.settled(run["run_id"]))["pending"]
            path = f"/api/pending/{doubt['id']}/resolve"
            refused = [each.post(path, json={"happened": False}) for each in (li, served["maria"])]
            assert [each.status_code for each in await asyncio.gather(*refused)] == [403, 403]
            assert (await omar.post(path, json={"happened": True})).status_code == 200
