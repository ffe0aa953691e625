"""One server for a team and a gateway."""

import pytest

import quarterdeck as qd
from quarterdeck.errors import UsageError
from quarterdeck.serve import Tokens, create_app
from quarterdeck.testing import ScriptedModel, call
from tests.serve import serving
from tests.serve.gateway import shop
from tests.serve.gateway.shop import ADA, args, status

desk = qd.Agent("desk", "Help.", tools=[shop.refund])
model = ScriptedModel({"desk": [call("refund", **args(200, "1")), "Done."]})


async def test_the_calls_of_both_wait_in_one_inbox_and_run_once_approved():
    async with (
        shop.site(team=desk, model=model) as site,
        site.client("ada") as client,
        site.http("maria") as maria,
    ):
        await site.runtime.run(desk, "Refund order 1.", caller=ADA)
        assert status(await client.call_tool("tip", args(300, "2"))) == "pending"
        teams, clients = await site.runtime.pending()
        assert len((await maria.read("/api/pending"))["pending"]) == 2

        too_much = await maria.post(f"/api/pending/{clients.id}/approve", json={"args": args(5000)})
        assert "The policy refuses this edit" in too_much.json()["detail"]
        for item in (teams, clients):
            await maria.post(f"/api/pending/{item.id}/approve")
        await site.settled()
    assert sorted(site.bank.paid) == [("1", 200), ("2", 300)]


async def test_a_teams_server_decides_for_a_gateway_that_is_elsewhere_on_its_store():
    tokens = Tokens()
    secret = tokens.create("maria", ["approve"])
    async with (
        shop.site() as site,
        site.client("ada") as client,
        serving.hosted(
            create_app(desk, qd.Runtime(site.runtime.store, model=model), tokens)
        ) as url,
        serving.Client(url, secret) as maria,
    ):
        await client.call_tool("tip", args(300))
        approved = await maria.post(f"/api/pending/{(await site.waiting()).id}/approve")
        assert approved.status_code == 200
        await site.settled()
    assert site.bank.paid == [("7", 300)]


@pytest.mark.parametrize(
    ("team", "gateway", "fix"),
    [
        (desk, desk, "must be a list of tools"),
        (shop.tools, shop.tools, "Name only one list"),
        (qd.Agent("gateway", "Help."), shop.tools, "Give the team another"),
    ],
)
def test_a_gateway_that_cannot_stand_beside_the_team_is_refused(team, gateway, fix):
    with pytest.raises(UsageError, match=fix):
        create_app(team, qd.Runtime(), Tokens(), gateway=gateway)
