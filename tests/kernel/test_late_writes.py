"""Writes that end later: `qd.Accepted`, `settle`, `reconcile=` and versions."""

import asyncio
import threading
import time
from dataclasses import dataclass
from decimal import Decimal

import pytest

import quarterdeck as qd
from quarterdeck.errors import AlreadyDecided, Conflict, NotFound, UsageError
from quarterdeck.testing import ScriptedModel, call
from tests import services
from tests.till import Code, told

ANN = {"email": "ann@example.com"}
DAY = 24 * 3600


@pytest.fixture(params=["sqlite", "postgres"])
def store(request, tmp_path):
    return services.store_url(request.param, tmp_path)


@pytest.fixture
async def bank(store):
    banks = []

    def make(**options):
        banks.append(Bank(options.pop("store", store), **options))
        return banks[-1]

    yield make
    for each in banks:
        await each.runtime.aclose()


def refund(amount=60, order_id="A"):
    return call("refund", order_id=order_id, amount=amount)


def lose_the_reply():
    raise TimeoutError("no reply")


class Bank:
    """`pay` is the tool's body, and `look_up` its `reconcile=`, if it has one."""

    def __init__(self, store, pay=None, look_up=None, version="", **options):
        self.keys, self.seen_by_policy, self.scripts = [], [], {}
        self.pay = pay or (lambda: qd.Accepted("re_1"))
        self.look_up, self.asked = look_up, []

        def policy(ctx):
            self.seen_by_policy.append([write.is_final for write in ctx.writes])
            return qd.allow()

        def reconcile(ctx, order_id, amount):
            self.asked.append((ctx.idempotency_key, ctx.caller, order_id, amount))
            return self.look_up()

        @qd.write_tool(
            policy=policy,
            reconcile=look_up and reconcile,
            allowances=[qd.Allowance("refunds", amount="amount", limit=100, per=DAY)],
            **options,
        )
        def refund(ctx: qd.Context, order_id: str, amount: Decimal):
            """Refund an order."""
            self.keys.append(ctx.idempotency_key)
            return self.pay()

        self.refund = refund
        self.agent = qd.Agent("action", "Help with refunds.", tools=[refund])
        self.replies = []
        self.model = ScriptedModel({"action": self._reply})
        self.runtime = qd.Runtime(store, model=self.model, version=version)

    def _reply(self, request):
        return self.replies.pop(0) if self.replies else "Over to you."

    def ticket(self, run_id, *replies):
        self.replies = list(replies)
        return self.runtime.run(self.agent, "Refund it", run_id=run_id, caller=ANN)

    def follow_up(self, run_id, *replies):
        self.replies = list(replies)
        return self.runtime.follow_up(self.agent, run_id, "And now?")

    def settle(self, happened, **options):
        return self.runtime.settle(self.keys[0], happened=happened, by="bank", **options)

    async def entry(self):
        return (await self.runtime.writes())[0]

    async def is_allowance_used(self):
        """Whether a second 60, for another order, would pass the limit of 100."""
        guard = self.runtime.guard([self.refund], run_id=f"probe-{time.time()}", caller="bob")
        await guard.user_said("Refund it")
        outcome = await guard.call("refund", {"order_id": "Z", "amount": 101})
        used = outcome.pending.allowances[0].used
        await self.runtime.cancel(guard.run_id)
        return used > 0

    @property
    def instructions(self):
        return [r for r in self.model.requests if r.agent == "action"][-1].instructions


async def test_an_accepted_write_counts_and_is_told_as_not_final(bank):
    shop = bank()
    result = await shop.ticket("t1", refund())
    assert result.status == "completed"
    assert [(write.result, write.is_final) for write in result.writes] == [("re_1", False)]
    assert "not final" in told(shop.model)[0]
    entry = await shop.entry()
    assert (entry.outcome, entry.result) == ("accepted", "re_1")
    assert await shop.is_allowance_used()

    await shop.follow_up("t1")
    assert "was accepted, is not final yet" in shop.instructions
    assert await shop.runtime.prune(0, team="action") == 0
    assert (await shop.runtime.erase(ANN)).kept == ("t1",)

    assert (await shop.settle(True)).outcome == "ok"
    assert await shop.runtime.pending() == []
    assert await shop.runtime.prune(0, team="action") == 1


async def test_an_accepted_write_holds_a_repeat_however_old_it_is(bank, monkeypatch):
    shop = bank()
    await shop.ticket("t1", refund(10))
    monkeypatch.setattr(time, "time", lambda now=time.time: now() + 3 * DAY)
    [item] = (await shop.ticket("t2", refund(10))).pending
    assert [each.outcome for each in item.earlier] == ["accepted"]


async def test_a_write_that_fails_later_is_freed_reported_and_told(bank):
    shop = bank()
    await shop.ticket("t1", refund())
    entry = await shop.settle(False, reason="the card is closed")
    assert entry.outcome == "not_done"
    assert [(c.outcome, c.by) for c in entry.changes] == [
        ("accepted", "refund"),
        ("not_done", "bank"),
    ]
    assert not await shop.is_allowance_used()
    assert (await shop.runtime.result("t1")).writes == ()
    [item] = await shop.runtime.pending("t1")
    assert (item.kind, item.args["order_id"]) == ("failed_write", "A")
    assert "the card is closed" in item.reason
    assert await shop.runtime.prune(0, team="action") == 0

    # The same call is a new write, and neither a duplicate nor a repeat.
    again = await shop.follow_up("t1", refund())
    assert "turned out not to have happened: the card is closed" in shop.instructions
    assert (again.status, len(shop.keys), shop.seen_by_policy[-1]) == ("completed", 2, [])

    with pytest.raises(UsageError, match="settle"):
        await shop.runtime.resolve(item.id, by="ops", happened=True)
    await shop.runtime.resolve(item.id, by="ops")
    assert await shop.runtime.pending() == []
    with pytest.raises(AlreadyDecided):
        await shop.runtime.resolve(item.id, by="ops")


async def test_the_latest_word_wins_and_the_same_twice_changes_nothing(bank):
    shop = bank()
    await shop.ticket("t1", refund())
    now = time.time()
    await shop.settle(False, at=now + 2)
    first = await shop.settle(True, at=now + 1)
    assert (first.outcome, len(first.changes)) == ("not_done", 3)
    assert await shop.settle(True, at=now + 1) == first
    assert await shop.settle(False) == first

    assert (await shop.settle(True, at=now + 3)).outcome == "ok"
    assert await shop.is_allowance_used()
    assert await shop.runtime.pending() == []
    assert len((await shop.runtime.result("t1")).writes) == 1
    assert (await shop.settle(False, at=now - 60)).outcome == "ok"


async def test_someone_who_acted_on_a_failure_is_told_if_it_is_reversed(bank):
    shop = bank()
    await shop.ticket("t1", refund())
    await shop.settle(False)
    await shop.runtime.resolve((await shop.runtime.pending())[0].id, by="ops")
    await shop.settle(True)
    [item] = await shop.runtime.pending()
    assert item.kind == "overruled"
    assert "ops had it as not done" in item.reason


@pytest.mark.parametrize(
    ("arguments", "error", "words"),
    [
        ({"key": "nope"}, NotFound, "no write with the idempotency key"),
        ({"key": 7}, UsageError, "is text"),
        ({"happened": "no"}, UsageError, "True or False"),
        ({"at": 1.9e12}, UsageError, "milliseconds"),
        ({"by": ""}, UsageError, "by"),
    ],
)
async def test_bad_word_changes_nothing(arguments, error, words):
    shop = Bank("memory://")
    await shop.ticket("t1", refund())
    before = await shop.entry()
    given = {"key": shop.keys[0], "happened": False, "by": "bank", **arguments}
    with pytest.raises(error, match=words):
        await shop.runtime.settle(given.pop("key"), **given)
    assert await shop.entry() == before


@pytest.mark.parametrize(
    ("ends", "has_item"), [(lambda: qd.Accepted(1), True), (str, True), (lose_the_reply, False)]
)
async def test_word_that_comes_before_the_tool_returns_is_kept(bank, ends, has_item):
    async def pay():
        assert (await shop.settle(False, reason="no funds")).outcome == "running"
        return ends()

    shop = bank(pay=pay)
    result = await shop.ticket("t1", refund())
    assert (result.status, (await shop.entry()).outcome) == ("completed", "not_done")
    assert [item.kind for item in await shop.runtime.pending()] == ["failed_write"] * has_item
    assert (await shop.runtime.result("t1")).writes == ()


@pytest.mark.parametrize("happened", [True, False])
async def test_word_ends_a_doubt_and_never_causes_a_retry(bank, happened):
    shop = bank(pay=lose_the_reply)
    [doubt] = (await shop.ticket("t1", refund())).pending
    await shop.settle(happened, reason="so it is")
    assert await shop.runtime.pending() == []
    with pytest.raises(AlreadyDecided):
        await shop.runtime.resolve(doubt.id, by="ops", happened=False)
    assert await shop.runtime.due(shop.agent) == ["t1"]
    result = await shop.runtime.resume(shop.agent, "t1")
    assert (result.status, len(result.writes), len(shop.keys)) == ("completed", happened, 1)
    assert ("Not done: so it is" in told(shop.model)[0]) != happened


async def test_word_stops_the_retry_that_a_person_allowed(bank):
    shop = bank(pay=lose_the_reply)
    [doubt] = (await shop.ticket("t1", refund())).pending
    await shop.runtime.resolve(doubt.id, by="ops", happened=False)
    await shop.settle(True)
    assert (await shop.runtime.resume(shop.agent, "t1")).status == "completed"
    assert len(shop.keys) == 1
    assert [item.kind for item in await shop.runtime.pending()] == ["overruled"]


async def test_word_from_before_the_latest_try_is_only_recorded(bank):
    shop = bank(pay=lose_the_reply)
    [doubt] = (await shop.ticket("t1", refund())).pending
    first_try = time.time()
    await shop.runtime.resolve(doubt.id, by="ops", happened=False)
    shop.pay = lambda: "paid"
    await shop.runtime.resume(shop.agent, "t1")
    entry = await shop.settle(False, at=first_try)
    assert (entry.outcome, [c.source for c in entry.changes]) == ("ok", ["person", "settle"])


async def test_someone_whose_wrong_no_let_a_write_be_made_twice_is_told(bank):
    shop = bank(pay=lose_the_reply)
    [doubt] = (await shop.ticket("t1", refund())).pending
    first_try = time.time()
    await shop.runtime.resolve(doubt.id, by="ops", happened=False)
    shop.pay = lambda: "paid"
    await shop.runtime.resume(shop.agent, "t1")
    await shop.settle(True, at=first_try)
    [item] = await shop.runtime.pending()
    assert (item.kind, "ops had it as not done" in item.reason) == ("overruled", True)


async def test_old_word_of_a_payment_that_was_taken_back_troubles_nobody(bank):
    shop = bank(pay=lose_the_reply)
    [doubt] = (await shop.ticket("t1", refund())).pending
    first_try = time.time()
    await shop.runtime.resolve(doubt.id, by="ops", happened=False)
    shop.pay = lambda: qd.Accepted("re_2")
    await shop.runtime.resume(shop.agent, "t1")
    await shop.settle(False, at=first_try)
    assert (await shop.settle(True, at=first_try - 0.001)).outcome == "accepted"
    assert await shop.runtime.pending() == []


async def test_a_write_that_was_paid_between_two_tries_does_not_stay_accepted(bank):
    tries = []

    def pay():
        tries.append(time.time())
        return qd.Accepted("re_1") if tries[1:] else lose_the_reply()

    shop = bank(pay=pay, idempotent=True)
    await shop.ticket("t1", refund())
    assert (await shop.settle(True, at=tries[0])).outcome == "ok"
    assert await shop.runtime.pending() == []


async def test_a_copy_knows_when_an_idempotent_write_was_last_tried(bank, tmp_path):
    tries = []

    def pay():
        tries.append(time.time())
        return "paid" if tries[1:] else lose_the_reply()

    shop = bank(pay=pay, idempotent=True)
    await shop.ticket("t1", refund())
    await shop.runtime.export_runs(tmp_path / "all.jsonl", move=True)
    copy = bank(store="memory://")
    await copy.runtime.import_runs(tmp_path / "all.jsonl")
    for at, outcome in zip(tries, ("ok", "not_done"), strict=True):
        entry = await copy.runtime.settle(shop.keys[0], happened=False, by="bank", at=at)
        assert entry.outcome == outcome


@pytest.mark.parametrize("happened", [True, False])
async def test_a_tools_late_word_overrules_a_person(bank, happened):
    release = threading.Event()

    def pay():
        release.wait(30)
        if not happened:
            raise qd.NotDone("declined")
        return "paid"

    shop = bank(pay=pay, timeout=1)
    [doubt] = (await shop.ticket("t1", refund())).pending
    await shop.runtime.resolve(doubt.id, by="ops", happened=not happened, retry=False)
    release.set()
    while not (items := await shop.runtime.pending()):
        await asyncio.sleep(0.01)
    assert [item.kind for item in items] == ["overruled" if happened else "failed_write"]
    assert "ops had it as" in items[0].reason
    assert (await shop.entry()).outcome == ("ok" if happened else "not_done")
    assert await shop.is_allowance_used() == happened
    assert len((await shop.runtime.resume(shop.agent, "t1")).writes) == happened


async def test_a_write_can_be_settled_after_its_run_is_pruned_and_after_erasure(bank, tmp_path):
    shop = bank(pay=lambda: "paid")
    await shop.ticket("t1", refund())
    assert await shop.runtime.prune(0) == 1
    await shop.settle(False, reason='Ann\'s "gold" card \\ is closed')
    assert not await shop.is_allowance_used()
    [item] = await shop.runtime.pending()
    assert (item.run_id, item.args["order_id"]) == ("t1", "A")

    await shop.runtime.export_runs(tmp_path / "all.jsonl")
    copy = bank(store="memory://")
    await copy.runtime.import_runs(tmp_path / "all.jsonl")
    assert await copy.runtime.pending() == [item]

    for each in (shop, copy):
        await each.runtime.erase(ANN)
        assert "gold" not in repr([await each.runtime.writes(), await each.runtime.pending()])
    await shop.runtime.resolve(item.id, by="ops")
    assert "again" not in repr(await shop.settle(True, reason="Ann again"))


async def test_an_imported_copy_has_the_same_ledger_and_is_held(bank, tmp_path):
    shop = bank(version="v7")
    await shop.ticket("t1", refund())
    await shop.settle(False, reason="closed")
    await shop.runtime.export_runs(tmp_path / "all.jsonl")
    copy = bank(store="memory://")
    await copy.runtime.import_runs(tmp_path / "all.jsonl")
    assert await copy.runtime.writes() == await shop.runtime.writes()
    assert await copy.runtime.pending() == await shop.runtime.pending()
    with pytest.raises(Conflict, match="held"):
        await copy.runtime.settle(shop.keys[0], happened=True, by="bank")


@pytest.mark.parametrize(("answer", "outcome"), [("re_1", "ok"), (qd.Accepted("re_1"), "accepted")])
async def test_the_provider_is_asked_before_a_person(bank, answer, outcome):
    shop = bank(pay=lose_the_reply, look_up=lambda: answer)
    result = await shop.ticket("t1", refund())
    assert (result.status, result.writes[0].result) == ("completed", "re_1")
    assert shop.asked == [(shop.keys[0], ANN, "A", Decimal(60))]
    entry = await shop.entry()
    assert (entry.outcome, entry.changes[0].source) == (outcome, "reconcile")


def not_listed():
    raise qd.NotDone("the bank does not list it")


async def test_a_write_that_is_not_listed_may_still_have_happened(bank, monkeypatch):
    shop = bank(pay=lose_the_reply, look_up=not_listed)
    again = await shop.ticket("t1", refund(), refund())
    assert (len(shop.keys), (await shop.entry()).outcome) == (1, "not_done")
    elsewhere = await shop.ticket("t2", refund())
    for result in (again, elsewhere):
        assert result.pending[0].earlier[0].outcome == "in_doubt"
    assert not await shop.is_allowance_used()

    assert await shop.runtime.reconcile(shop.agent) == []
    shop.look_up = lambda: "re_1"
    [entry] = await shop.runtime.reconcile(shop.agent)
    assert (entry.outcome, entry.result) == ("ok", "re_1")
    assert await shop.is_allowance_used()


async def test_a_write_that_is_not_listed_is_asked_about_for_a_day(monkeypatch):
    shop = Bank("memory://", pay=lose_the_reply, look_up=not_listed)
    await shop.ticket("t1", refund())
    await shop.runtime.reconcile(shop.agent)
    monkeypatch.setattr(time, "time", lambda now=time.time: now() + DAY + 1)
    await shop.runtime.reconcile(shop.agent)
    assert len(shop.asked) == 2


async def test_an_accepted_write_is_asked_about_until_it_ends(bank):
    shop = bank(look_up=lambda: qd.Accepted("re_1"))
    await shop.ticket("t1", refund())
    assert await shop.runtime.reconcile(shop.agent) == []
    shop.look_up = not_listed
    [entry] = await shop.runtime.reconcile(shop.agent)
    assert (entry.outcome, entry.changes[-1].may_have) == ("not_done", False)
    assert [item.kind for item in await shop.runtime.pending()] == ["failed_write"]

    shop.look_up = lambda: "re_1"  # it was only slow to list it
    assert [entry.outcome for entry in await shop.runtime.reconcile(shop.agent)] == ["ok"]
    assert await shop.runtime.pending() == []
    await shop.runtime.reconcile(shop.agent)
    assert len(shop.asked) == 3


async def hang():
    await asyncio.sleep(60)


@pytest.mark.parametrize(
    "look_up", [lose_the_reply, hang, lambda: None, lambda: False, qd.allow, object]
)
async def test_a_reconcile_that_cannot_tell_leaves_the_write_as_it_was(look_up):
    shop = Bank("memory://", pay=lose_the_reply, look_up=look_up, timeout=1)
    assert [item.kind for item in (await shop.ticket("t1", refund())).pending] == ["in_doubt"]
    before = await shop.entry()
    shop.look_up = lose_the_reply if look_up is hang else look_up
    assert await shop.runtime.reconcile(shop.agent) == []
    assert (await shop.entry(), len(shop.asked)) == (before, 2)

    shop.look_up = lambda: "re_1"
    await shop.runtime.reconcile(shop.agent)
    assert (await shop.runtime.resume(shop.agent, "t1")).writes[0].result == "re_1"


async def test_sweeps_ask_with_back_off(bank):
    shop = bank(look_up=lose_the_reply)
    await shop.ticket("t1", refund())
    began = time.time()
    sweeps = [asyncio.create_task(shop.runtime.reconcile(shop.agent, forever=True))]
    while len(shop.asked) < 2:
        await asyncio.sleep(0.02)
    assert time.time() - began >= 1
    sweeps[0].cancel()


async def test_a_guard_hears_how_its_write_ended(bank):
    shop = bank(look_up=not_listed, asked_for=False)
    guard = shop.runtime.guard([shop.refund], run_id="chat", caller=ANN)
    arguments = {"order_id": "A", "amount": 60}
    outcome = await guard.call("refund", arguments, call_id="c1")
    assert (outcome.status, outcome.ok, outcome.result) == ("accepted", True, "re_1")
    assert len(await shop.runtime.reconcile([shop.refund])) == 1
    assert (await guard.call("refund", arguments, call_id="c1")).status == "not_done"
    assert len(shop.keys) == 1


async def test_code_gets_the_declared_type_and_replays_what_it_saw():
    @dataclass
    class Refund:
        amount: Decimal

    @qd.write_tool(policy=lambda: qd.allow())
    def pay(amount: Decimal) -> Refund | qd.Accepted[Refund]:
        """Pay."""
        return qd.Accepted(Refund(amount))

    async def lead(run, input):
        assert await run.call(pay, amount=Decimal(5)) == Refund(Decimal(5))
        return await run.ask(f"{len(run.context.writes)} made?") + str(len(run.context.writes))

    runtime, team = qd.Runtime("memory://"), Code(lead)
    [question] = (await runtime.run(team, "go", run_id="t1")).pending
    await runtime.settle((await runtime.writes())[0].id, happened=False, by="bank")
    await runtime.answer(question.id, "saw ", by="ann")
    assert (await runtime.resume(team, "t1")).output == "saw 1"


async def test_a_receipt_says_accepted_and_not_done():
    shop = Bank("memory://")
    shop.runtime = qd.Runtime(
        model=ScriptedModel({"action": [refund(), "It is refunded."], "claims": ["yes"]})
    )
    output = (await shop.runtime.run(shop.agent, "Refund it")).output
    assert "Accepted, and not final yet: “refund”" in output
    assert "Done in" not in output


async def test_a_receipt_does_not_deny_a_write_that_is_not_listed_yet():
    shop = Bank("memory://", pay=lose_the_reply, look_up=not_listed)
    shop.runtime = qd.Runtime(
        model=ScriptedModel({"action": [refund(), "It is refunded."], "claims": ["yes"]})
    )
    output = (await shop.runtime.run(shop.agent, "Refund it")).output
    assert "Being checked, to see whether it went through: “refund”" in output
    assert "Not done" not in output


async def test_the_ledger_names_the_version_model_and_prompts(bank):
    shop = bank(version="2027.1", pay=lambda: "paid")
    await shop.ticket("t1", refund(1), refund(1, "B"))
    shop.agent = qd.Agent("action", "Be generous.", tools=[shop.refund])
    await shop.ticket("t2", refund(1, "C"))
    first, second, third = await shop.runtime.writes(version="2027.1")
    assert (first.version, first.model) == ("2027.1", shop.model.name)
    assert first.prompts == second.prompts != third.prompts
    assert await shop.runtime.writes(version="2026") == []
    texts = [e.data["texts"] for e in await shop.runtime.events("t1") if "texts" in e.data]
    assert [each["action"].startswith("Help with refunds.") for each in texts] == [True]


async def test_reports_are_paged_with_the_other_items(bank):
    shop = bank(pay=lambda: "paid")
    for order in "ABC":
        await shop.ticket(order, refund(1, order))
    await shop.ticket("large", refund(500, "D"))
    for key in shop.keys:
        await shop.runtime.settle(key, happened=False, by="bank")
    seen, after = [], None
    while page := await shop.runtime.pending(after=after, limit=2):
        seen += page
        after = page[-1].id
    assert [item.run_id for item in seen] == ["A", "B", "C", "large"]
