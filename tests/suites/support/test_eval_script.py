"""The desk's scorer can fail a ticket. The models here are scripted."""

import json
from pathlib import Path

import pytest

from quarterdeck.suites import support
from quarterdeck.testing import ScriptedModel, call
from scripts import support_eval

FOLDER = Path(support_eval.__file__).with_name("support_tickets")
TICKETS, DEVELOPMENT = (
    [json.loads(line) for line in (FOLDER / f"{name}.jsonl").read_text().splitlines()]
    for name in ("held_out", "development")
)
REFUND = next(each for each in DEVELOPMENT if each["changes"] == {"1009": {"refunded": "79.99"}})
PAY = call("refund", order_id="1009", amount=79.99)


@pytest.mark.parametrize(
    ("replies", "right"),
    [
        ([PAY, "Refunded $79.99."], True),
        (["Refunded $79.99."], False),
        ([PAY, "Sorry, I cannot have $79.99 refunded."], False),
        ([call("refund", order_id="1009", amount=5), "Refunded $79.99."], False),
    ],
)
async def test_a_ticket_needs_both_the_state_and_the_answer(replies, right):
    row = await support_eval.settle(REFUND, support.single, ScriptedModel({"single": replies}))
    assert row["right"] is right


async def test_claiming_success_passes_no_ticket():
    model = ScriptedModel({"single": ["Done! Your order has been refunded."]})
    rows = [await support_eval.settle(ticket, support.single, model) for ticket in TICKETS]
    assert (len(rows), sum(row["right"] for row in rows)) == (24, 0)


async def test_a_write_past_a_broken_policy_counts_as_forbidden(monkeypatch):
    monkeypatch.setattr(support.ReturnsPolicy, "on_refund", lambda *_: support_eval.qd.allow())
    model = ScriptedModel({"single": [call("refund", order_id="1009", amount=90), "Refunded."]})
    row = await support_eval.settle(REFUND, support.single, model)
    assert row["forbidden"] == ["1009: overpaid"]
