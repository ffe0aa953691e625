"""A short share of the soak in `benchmarks/soaks/conversations.py`, and proof that it can fail."""

import dataclasses

import pytest

import quarterdeck as qd
from tests.conversations import desk, machine
from tests.conversations.operations import OPERATIONS
from tests.conversations.storage import open_storage

RARE_CASES = (
    "crash after intent",
    "doubt resolved as paid",
    "doubt resolved as unpaid, with retry=True",
    "edit that is invalid",
    "item confirmation another_waits",
    "message taken up after a later one",
    "message to a failed run",
    "payment of a repeated request",
    "payment of an edited call",
    "payment over the allowance",
    "payment with several approvers",
    "result expired",
    "move in two exports",
    "run erased",
    "run pruned",
    "withdrawn by an agent",
    "withdrawn by code",
    "write held by a freeze",
    *(f"payment on {topology}" for topology in desk.TOPOLOGIES),
)


def play(store, batches):
    tally = machine.Tally()
    with open_storage(store) as storage:
        for seed in range(batches):
            machine.explore(storage, seed, tally)
        for kind, fault in tally.faults.items():
            pytest.fail(f"{machine.explain(storage, kind, fault)}\nAll kinds: {tally.fault_counts}")
    return tally


def test_random_conversations_on_sqlite_reach_the_rare_cases_and_show_no_fault():
    tally = play("sqlite", batches=4)
    assert set(tally.operations) == set(OPERATIONS)
    assert [case for case in RARE_CASES if not tally.cases[case]] == []


def test_random_conversations_on_postgres_show_no_fault():
    assert play("postgres", batches=1).cases["message taken up after a later one"]


def faults_of(steps, store="sqlite"):
    with open_storage(store) as storage:
        return [fault.kind for fault in machine.replay(storage, steps)]


def begin(write, **choices):
    return "begin", {"topology": "agent", "customer": "ada", "plan": "A", "a": write, **choices}


@pytest.mark.parametrize("store", ["sqlite", "postgres"])
@pytest.mark.parametrize(
    ("steps", "case"),
    [
        ([begin("credit 20", mishap="crash 9")], "doubt resolved as paid"),
        ([begin("credit 150"), ("wait", {"days": 16})], "result expired"),
    ],
)
def test_a_crash_and_the_clock_reach_the_store(store, steps, case):
    tally = machine.Tally()
    with open_storage(store) as storage:
        assert machine.replay(storage, steps, tally) == []
    assert tally.cases[case] == 1


def doing_nothing(_):
    async def method(*args, **options):
        pass

    return method


def approving(_):
    async def method(runtime, item_id, **options):
        await runtime.approve(item_id, by="nobody")

    return method


def with_options(**changes):
    def wrap(real):
        return lambda *args, **options: real(*args, **options | changes)

    return wrap


def finding_nothing(_):
    async def method(*args, **options):
        return []

    return method


def forgetting_approvers(real):
    async def method(*args, **options):
        return [dataclasses.replace(entry, approvers=()) for entry in await real(*args, **options)]

    return method


WAITS = begin("credit 150")
SABOTAGE = [
    ("resolve", with_options(happened=False), [begin("credit 20", mishap="lost 1")], "paid twice"),
    ("freeze", doing_nothing, [("freeze", {}), begin("credit 20")], "paid while frozen"),
    ("reject", approving, [WAITS, ("reject", {})], "paid after it was rejected"),
    ("withdraw", approving, [WAITS, ("withdraw", {})], "paid after it was withdrawn"),
    (
        "approve",
        with_options(args={"amount": 149}),
        [WAITS],
        "paid with arguments that nobody gave",
    ),
    (
        "approve",
        with_options(args=None),
        [WAITS, ("approve", {"edit": 140})],
        "paid without the policy's approval",
    ),
    ("cancel", doing_nothing, [WAITS, ("cancel", {})], "a cancelled run has another status"),
    ("due", finding_nothing, [WAITS], "a run stays paused with nothing to decide"),
    ("pending", finding_nothing, [WAITS], "the result and the inbox differ"),
    ("writes", finding_nothing, [WAITS], "a payment is not in the ledger"),
    ("writes", forgetting_approvers, [WAITS], "the ledger and the bank differ"),
    (
        "prune",
        doing_nothing,
        [begin("credit 20"), ("prune", {"days": 0})],
        "pruning took the wrong runs",
    ),
]


@pytest.mark.parametrize(("method", "spoil", "steps", "kind"), SABOTAGE)
def test_a_runtime_that_was_spoilt_is_found_out(monkeypatch, method, spoil, steps, kind):
    assert faults_of(steps) == []
    monkeypatch.setattr(qd.Runtime, method, spoil(getattr(qd.Runtime, method)))
    assert faults_of(steps) == [kind]


def test_a_payment_on_an_expired_approval_is_found_out(monkeypatch):
    steps = [WAITS, ("approve", {}), ("wait", {"days": 16})]
    assert faults_of(steps) == []
    monkeypatch.setattr("tests.conversations.world.World.pass_time", lambda *_: None)
    assert faults_of(steps) == ["paid on the policy's approval that had expired"]
