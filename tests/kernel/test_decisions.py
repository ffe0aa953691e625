"""What counts as an edit, and what can still be decided."""

import time
from datetime import date
from decimal import Decimal

import pytest
from pydantic import BaseModel

import quarterdeck as qd
from quarterdeck.errors import AlreadyDecided
from quarterdeck.testing import ScriptedModel, call
from tests.till import Till, script

SHOWN = {"amount": "19.99", "to": {"name": "Acme", "days": ["2027-01-04"]}}


class Payee(BaseModel):
    name: str
    days: tuple[date, ...]


@qd.write_tool(policy=lambda: qd.ask("a wire", approvals=2))
def wire(amount: Decimal, to: Payee) -> str:
    return "sent"


@pytest.mark.parametrize(
    ("sent", "status"),
    [
        (SHOWN, "completed"),
        ({"amount": 19.99}, "completed"),
        ({"amount": Decimal("19.990"), "to": Payee(**SHOWN["to"]).model_dump()}, "completed"),
        ({"to": Payee(**SHOWN["to"])}, "completed"),
        (SHOWN | {"amount": "19.98"}, "paused"),
        ({"to": {"name": "Acme", "days": []}}, "paused"),
    ],
)
async def test_only_arguments_that_differ_start_the_count_again(sent, status):
    agent = qd.Agent("action", "Pay.", tools=[wire])
    runtime = qd.Runtime(model=script(qd.call("wire", **SHOWN), "Sent."))
    (item,) = (await runtime.run(agent, "Wire it.", run_id="r")).pending
    await runtime.approve(item.id, by="maria")
    await runtime.approve(item.id, by="bob", args=sent)
    assert (await runtime.resume(agent, "r")).status == status


async def test_a_guards_item_leaves_the_list_when_it_expires(monkeypatch):
    till, runtime, real = Till(approval_ttl=60), qd.Runtime("memory://"), time.time
    guard = runtime.guard([till.refund], run_id="chat")
    item = (await guard.call("refund", {"order": "A", "amount": 500}, call_id="1")).pending
    assert await runtime.pending("chat") == [item]

    monkeypatch.setattr(time, "time", lambda: real() + 61)
    assert await runtime.pending("chat") == []
    with pytest.raises(AlreadyDecided, match="has expired, which counts as a no"):
        await runtime.approve(item.id, by="maria")


async def test_a_write_that_a_person_found_done_is_told_to_the_model_without_a_null():
    @qd.write_tool(policy=lambda: qd.allow(), asked_for=False)
    def wire() -> str:
        raise ConnectionError("the bank hung up")

    model = ScriptedModel(
        {"desk": lambda asked: asked.messages[-1].text if asked.messages[1:] else call("wire")}
    )
    runtime, team = qd.Runtime(model=model, receipt=False), qd.Agent("desk", "", tools=[wire])
    paused = await runtime.run(team, "Wire it.")
    await runtime.resolve(paused.pending[0].id, happened=True, by="ops")
    result = await runtime.resume(team, paused.run_id)
    assert result.output == "A person confirmed that it happened."
