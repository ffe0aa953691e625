"""A small share of the soak in which processes race for orders."""

import pytest

from benchmarks.soaks import orders


@pytest.mark.parametrize("kind", ["sqlite", "postgres"])
async def test_processes_that_are_killed_never_overpay_an_order(kind):
    found = await orders.soak(kind, tickets=48, orders=4, processes=3)
    assert (found["faults"], found["tickets"]) == ([], 48)
    assert min(found["kills"], found["refunds"]) > 0


async def test_without_turns_they_do():
    found = await orders.soak("sqlite", tickets=96, orders=8, processes=3, has_turns=False)
    assert found["overpaid"] > 0


def test_the_audit_finds_what_it_looks_for():
    refund = {"key": "k", "order_id": "1", "amount": 60, "approved": False}
    assert orders.audit({"1": 90}, [refund, refund], {"j": "ok"}, {"t0": "paused"}) == [
        "order 1 was overpaid by 30",
        "k went over 100 with no approver",
        "k was paid 2 times",
        "k was paid, and is not ok",
        "j is ok, and was not paid",
        "t0 is paused",
    ]
