"""A short share of the soak in `benchmarks/soaks/conversations.py`, and proof that it can fail."""

import contextlib
import dataclasses
from types import SimpleNamespace

import pytest

import quarterdeck as qd
from quarterdeck.gate import bodies, facts, judge
from quarterdeck.journal import briefing, receipts, views, words
from quarterdeck.serve.gateway.calls import Gateway
from quarterdeck.stores import transfer
from quarterdeck.stores.sqlite import ledger
from quarterdeck.testing.recorded_world import RecordedWorld
from tests.conversations import desk, machine
from tests.conversations.operations import OPERATIONS
from tests.conversations.storage import open_storage

RARE_CASES = (
    "crash after intent",
    "doubt resolved as paid",
    "doubt resolved as unpaid, with retry=True",
    "call joined at the gateway",
    "edit that is invalid",
    "item confirmation another_waits",
    "judge failed",
    "judge said no",
    "message taken up after a later one",
    "message to a failed run",
    "payment after a rejection in another conversation",
    "payment after a rejection in its conversation",
    "payment after another in its conversation",
    "payment by the gateway alone",
    "payment in a race",
    "payment of a negative amount",
    "payment of a repeated request",
    "payment of an edited call",
    "payment over the allowance",
    "payment with several approvers",
    "receipt",
    "failed_write resolved",
    "look-up said no",
    "look-up that missed a payment",
    "webhook after erasure",
    "webhook before the tool returned",
    "webhook sent twice",
    "webhooks out of order",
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
    tally = play("sqlite", batches=3)
    assert set(tally.operations) == set(OPERATIONS)
    assert [case for case in RARE_CASES if not tally.cases[case]] == []


def test_random_conversations_on_postgres_show_no_fault():
    assert play("postgres", batches=1).cases["message taken up after a later one"]


def faults_of(steps, store="sqlite"):
    with open_storage(store) as storage:
        return [fault.kind for fault in machine.replay(storage, steps)]


def begin(write, **choices):
    return "begin", {"topology": "agent", "customer": "ada", "plan": "A", "a": write, **choices}


GOES_ON = [("approve", {}), ("resume", {})]


@pytest.mark.parametrize("store", ["sqlite", "postgres"])
@pytest.mark.parametrize(
    ("steps", "case"),
    [
        (
            [begin("credit 20", mishap="crash inside the bank, after paying 1")],
            "doubt resolved as paid",
        ),
        ([begin("credit 150"), ("wait", {"days": 16})], "result expired"),
        ([begin("credit 20", queued=True), ("move_during_a_write", {})], "move in two exports"),
        (
            [begin("refund 20", mishap="lost 1"), ("second_ticket", {"plan": "CROSS"}), *GOES_ON],
            "payment beside a write in doubt",
        ),
        ([begin("credit 150", plan="A & A", topology="graph")], "double payment rejected"),
        (
            [begin("credit 20"), ("second_ticket", {"after": "prune"})],
            "payment after one in a removed conversation",
        ),
        (
            [begin("refund 20"), ("webhook", {"after": "prune", "sent": "backwards"})],
            "webhooks out of order",
        ),
        (
            [begin("credit 20", mishap="lost 1"), ("guess", {"retry": True}), ("close_report", {})],
            "overruled resolved",
        ),
        (
            [begin("credit 20", mishap="lost 1"), ("guess", {"retry": True, "races": True})],
            "webhook just before a retry",
        ),
        (
            [
                begin("refund 20", mishap="pending"),
                ("sweep", {"bank": "crash inside the bank, when asked 1", "pays": False}),
            ],
            "look-up said not_done after accepted",
        ),
    ],
)
def test_the_rarest_cases_are_reached_on_both_stores(store, steps, case):
    tally = machine.Tally()
    with open_storage(store) as storage:
        assert machine.replay(storage, steps, tally) == []
    assert tally.cases[case] == 1


@pytest.mark.parametrize(
    "steps",
    [
        [
            begin("refund 30", topology="guard", mishap="early failed + crash after tool_result 1"),
            ("resume", {"new_ids": True, "mishap": "crash after ending 1"}),
            ("webhook", {}),
        ],
        [begin("voucher 40", mishap="lost 1 + lost 2 + lost 3 + lags"), ("wait", {"days": 8})],
    ],
)
def test_word_that_came_early_is_not_overlooked(steps):
    assert faults_of(steps) == []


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


PAID = begin("credit 20")
UNSHOWN = "paid without an approval that showed the earlier write"
UNLIKE = "paid without an approval like the one that was rejected"
INTERLUDES = (None, "move", "prune", "erase", "wait")
FORGOTTEN_FACTS = [
    ("precedents", [PAID, ("message", {"plan": "PIECE", "b": "credit 30"})], UNSHOWN),
    *[("precedents", [PAID, ("second_ticket", {"after": x})], UNSHOWN) for x in INTERLUDES],
    (
        "precedents",
        [begin("refund 20", mishap="lost 1"), ("second_ticket", {"plan": "CROSS"})],
        UNSHOWN,
    ),
    ("precedents", [("race", {})], UNSHOWN),
    ("rejections", [begin("credit 600"), ("piece_after_a_rejection", {})], UNLIKE),
    *[
        (
            "rejections",
            [begin("credit 600"), ("piece_after_a_rejection", {"topology": "guard", "after": x})],
            UNLIKE,
        )
        for x in INTERLUDES
    ],
    ("negative", [begin("credit -20")], "paid without an approval of its negative amount"),
]


@pytest.mark.parametrize(("fact", "steps", "kind"), FORGOTTEN_FACTS)
def test_a_gate_that_forgets_a_fact_is_found_out(monkeypatch, fact, steps, kind):
    assert faults_of(steps) == []
    real = facts.gather
    monkeypatch.setattr(facts, "gather", lambda *a: dataclasses.replace(real(*a), **{fact: ()}))
    assert faults_of(steps) == [kind]


@pytest.mark.parametrize("plan", ["suppose; A", "mumble; A"])
@pytest.mark.parametrize(
    ("write", "whose"), [("credit 20", "an approver's"), ("refund 20", "the customer's")]
)
def test_a_gate_that_mishears_the_judge_is_found_out(monkeypatch, plan, write, whose):
    steps = [begin(write, plan=plan)]
    assert faults_of(steps) == []
    monkeypatch.setattr(judge, "is_yes", lambda _: True)
    assert faults_of(steps) == [f"paid without the judge's yes or {whose}"]


def test_a_write_that_takes_no_turn_is_found_out(monkeypatch):
    steps = [
        begin("voucher 20", mishap="crash after intent 1"),
        ("second_ticket", {}),
        ("race_after_approvals", {}),
    ]
    assert faults_of(steps) == []
    monkeypatch.setattr(bodies, "turns", SimpleNamespace(taken=lambda _: contextlib.nullcontext()))
    # The bank sees the two overlap, or else the second go ahead on a verdict that is stale. On a
    # busy machine one may end before the other begins, so the race is run until they meet.
    fault = next(fault for _ in range(20) for fault in faults_of(steps))
    assert fault in ("paid out of turn", "paid on a verdict from before another payment")


@pytest.mark.parametrize(
    ("write", "true", "false", "kind"),
    [
        ("credit 20", "amount 20", "amount 21", "lists a write that was not made"),
        ("credit 20", "Done in this conversation", "Not done", "leaves out a write"),
        ("credit 2000", "Not done", "Done in this conversation", "lists a write that was not made"),
    ],
)
def test_a_false_receipt_is_found_out(monkeypatch, write, true, false, kind):
    assert faults_of([begin(write)]) == []
    real = receipts.receipt
    monkeypatch.setattr(receipts, "receipt", lambda *args: real(*args).replace(true, false))
    assert faults_of([begin(write)]) == [f"a receipt {kind}"]


def test_a_payment_on_an_expired_approval_is_found_out(monkeypatch):
    steps = [WAITS, ("approve", {}), ("wait", {"days": 16})]
    assert faults_of(steps) == []
    monkeypatch.setattr("tests.conversations.world.World.pass_time", lambda *_: None)
    assert faults_of(steps) == ["paid on the policy's approval that had expired"]


def changing(**changes):
    def wrap(real):
        return lambda *args: dataclasses.replace(real(*args), **changes)

    return wrap


def rewording(true, false):
    return lambda real: lambda *args: real(*args).replace(true, false)


def without_items(real):
    return lambda *args: real(*args)._replace(attention=None)


def without_times(real):
    return lambda *args, at, **options: real(*args, **options)


def without_retries(_):
    async def retries(*args):
        return {}

    return retries


ACCEPTED = begin("refund 20", mishap="pending")
FAILS = ("webhook", {})
ANOTHER = ("message", {"plan": "A", "a": "credit 20"})
LATE_SABOTAGE = [
    (
        (qd.Runtime, "settle", with_options(happened=True)),
        [ACCEPTED, FAILS],
        "a webhook left the wrong outcome",
    ),
    (
        (qd.Runtime, "settle", without_times),
        [PAID, ("webhook", {"sent": "backwards"})],
        "a webhook left the wrong outcome",
    ),
    (
        (words, "is_news", lambda _: lambda *args: True),
        [ACCEPTED, ("webhook", {"sent": "twice"})],
        "the same word twice changed the ledger",
    ),
    ((words, "weighed", without_items), [PAID, FAILS], "an item of kind failed_write is missing"),
    (
        (words, "weighed", without_items),
        [begin("credit 20", mishap="lost 1"), ("guess", {})],
        "an item of kind overruled is missing",
    ),
    ((qd.Runtime, "reconcile", finding_nothing), [ACCEPTED], "a sweep did not ask about a write"),
    (
        (ledger, "count", lambda real: lambda db, key, _: real(db, key, True)),
        [PAID, FAILS],
        "an allowance differs from what the bank paid",
    ),
    (
        (views, "_write_of", changing(is_final=True)),
        [ACCEPTED, ANOTHER],
        "ctx.writes wrongly has a write as ok",
    ),
    (
        (briefing, "_outcome", rewording("was accepted", "was done")),
        [ACCEPTED, ANOTHER],
        "a model is wrongly told that a write is ok",
    ),
    (
        (briefing, "_outcome", rewording("turned out not", "")),
        [ACCEPTED, FAILS, ANOTHER],
        "a model is not told of a failure",
    ),
    (
        (
            receipts,
            "receipt",
            rewording("Accepted, and not final yet", "Done in this conversation"),
        ),
        [ACCEPTED],
        "a receipt lists a write that was not made",
    ),
    (
        (transfer, "_retries", without_retries),
        [begin("voucher 20", mishap="lost 1 + lost 2 + lost 3"), ("webhook", {"after": "move"})],
        "the ledger wrongly says ok",
    ),
    (
        (qd.Runtime, "__init__", with_options(version="v0")),
        [("deploy", {"new_policy": False}), PAID],
        "the ledger names the wrong version",
    ),
]


@pytest.mark.parametrize(("sabotage", "steps", "kind"), LATE_SABOTAGE)
def test_late_word_that_is_mishandled_is_found_out(monkeypatch, sabotage, steps, kind):
    assert faults_of(steps) == []
    owner, name, spoil = sabotage
    monkeypatch.setattr(owner, name, spoil(getattr(owner, name)))
    assert faults_of(steps) == [kind]


def test_a_gateway_that_runs_nothing_by_itself_is_found_out(monkeypatch):
    steps = [begin("credit 150", topology="gateway"), ("deploy", {"new_policy": False})]
    assert faults_of(steps) == []
    monkeypatch.setattr(Gateway, "_go_on", doing_nothing(None))
    assert faults_of(steps) == ["a run is still due after the gateway went on"]


def test_a_gateway_that_takes_a_retry_for_a_new_call_is_found_out(monkeypatch):
    steps = [begin("credit 150", topology="gateway"), ("resume", {})]
    assert faults_of(steps) == []
    monkeypatch.setattr(Gateway, "_mark", lambda *_: None)
    assert faults_of(steps) == ["paid after it was rejected"]


def test_it_notices_a_fork_that_pays(monkeypatch):
    steps = [begin("credit 20"), ("fork", {})]
    assert faults_of(steps) == []
    monkeypatch.setattr(RecordedWorld, "tool", lambda self, tool, args: tool)
    assert faults_of(steps) == ["a fork reached the bank"]
