"""Approver roles, and whose a token is."""

import shutil
from contextlib import closing
from pathlib import Path

import pytest

import quarterdeck as qd
from quarterdeck.errors import UsageError
from quarterdeck.serve import Tokens, create_app
from tests.serve import desk
from tests.serve.serving import Client, hosted

RELEASE_1 = Path(__file__).parent / "release_1" / "tokens.sqlite"


async def test_tokens_that_release_1_made_keep_their_powers_and_gain_no_role(tmp_path):
    path = shutil.copy(RELEASE_1, tmp_path)
    Tokens(path).close()  # the upgrade is made once
    with closing(Tokens(path)) as tokens:
        assert [(t.name, t.person, t.roles, t.approver_roles) for t in tokens.all()] == [
            ("maria", "maria", ("view", "approve"), ()),
            ("kiosk", "kiosk", ("submit",), ()),
        ]
        async with (
            qd.Runtime(model=desk.model, deps=(shop := desk.Shop())) as runtime,
            hosted(create_app(desk.team, runtime, tokens)) as url,
            Client(url, "qd_release-1-kiosk") as kiosk,
            Client(url, "qd_release-1-maria") as maria,
        ):
            run = await kiosk.run("refund 500")
            approve = f"/api/pending/{run['pending'][0]['id']}/approve"
            assert (await kiosk.post(approve)).status_code == 403
            assert (await maria.post(approve)).status_code == 200
            await kiosk.settled(run["run_id"])
            assert (await kiosk.read("/api/me"))["caller"] == {"email": "k@example.com"}
    assert shop.ledger == [("4417", 500, "maria")]


async def test_a_decision_is_recorded_as_the_tokens_persons(served):
    secret = served.tokens.create("maria's phone", ["approve"], person="maria")
    run = await served["shop"].run("refund 500")
    async with Client(served.url, secret) as phone:
        await phone.post(f"/api/pending/{run['pending'][0]['id']}/approve")
    await served["shop"].settled(run["run_id"])
    assert served.shop.ledger == [("4417", 500, "maria")]


def test_approver_roles_are_kept_apart_from_what_a_token_may_do():
    with closing(Tokens()) as tokens:
        tokens.create("ana", ["approve"], approver_roles=["submit", "head of finance"])
        [ana] = tokens.all()
        assert (ana.roles, ana.approver_roles) == (("approve",), ("head of finance", "submit"))
        with pytest.raises(UsageError, match="--approver-role"):
            tokens.create("ben", ["approve", "finance"])
        with pytest.raises(UsageError, match="also needs the role approve"):
            tokens.create("ben", ["submit"], approver_roles="finance")
