"""A small share of the measurements of allowances, freezes and the ledger."""

import pytest

from benchmarks.scale import ledger as controls_scale
from benchmarks.soaks import controls as controls_soak


@pytest.mark.parametrize("kind", ["sqlite", "postgres"])
async def test_processes_that_are_killed_and_frozen_never_pass_an_allowance(kind):
    found = await controls_soak.soak(kind, writes=40, processes=3)
    assert found["faults"] == []
    assert min(found["kills"], found["freezes"], found["limits reached"]) > 0


def test_the_soaks_audit_finds_what_it_looks_for():
    line = {"key": "k", "run_id": "r", "day": 1, "amount": "500.01"}
    assert controls_soak.audit([line, line], [], ["s"]) == [
        "day 1 paid 1000.02",
        "k was paid 2 times",
        "k was paid unrecorded",
        "the approval of s was lost",
    ]


@pytest.mark.parametrize("kind", ["sqlite", "postgres"])
async def test_a_reservation_and_a_page_do_not_read_the_whole_ledger(kind):
    found = await controls_scale.compare(kind, [6_000, 24_000], calls=7)
    assert controls_scale.growing(found) == [], found
