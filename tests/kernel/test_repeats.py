"""With no options set, a second write to the same thing waits for an approver."""

import time
import uuid
from decimal import Decimal
from typing import Annotated

import pytest
from pydantic import BaseModel, Field

import quarterdeck as qd
from quarterdeck.errors import UsageError
from quarterdeck.testing import ScriptedModel, call, delegate
from tests.till import Code, over_100, raising, told

DAY = 24 * 3600
ANN, BOB = {"email": "ann@example.com"}, {"email": "bob@example.com"}


@pytest.fixture
def later(monkeypatch):
    return lambda seconds: monkeypatch.setattr(time, "time", lambda now=time.time: now() + seconds)


def refund(amount, order_id="A", reason="broken"):
    return call("refund", order_id=order_id, amount=amount, reason=reason)


class Shop:
    """Each ticket is a conversation of its own, with the replies that it is given."""

    def __init__(self, store="memory://", after=lambda: None, policy=over_100, **options):
        self.paid = []

        @qd.write_tool(policy=policy, **options)
        def refund(order_id: str, amount: Decimal, reason: str = "") -> str:
            """Refund an order."""
            self.paid.append(amount)
            after()
            return f"paid {amount}"

        @qd.write_tool(policy=lambda: qd.allow())
        def cancel(order_id: str) -> str:
            """Cancel an order."""
            return "cancelled"

        self.refund, self.scripts = refund, {}
        self.agent = qd.Agent("action", "Help.", tools=[refund, cancel])
        self.model = ScriptedModel({"action": self._reply})
        self.runtime = qd.Runtime(store, model=self.model)

    def _reply(self, request):
        replies = self.scripts[request.messages[0].text]
        return replies[request.index] if request.index < len(replies) else "Done."

    def ticket(self, run_id, *replies, caller=ANN):
        self.scripts[run_id] = replies
        return self.runtime.run(self.agent, run_id, run_id=run_id, caller=caller)

    async def decide(self, result, how="approve", by="ops"):
        for item in result.pending:
            await getattr(self.runtime, how)(item.id, by=by)
        return await self.runtime.resume(self.agent, result.run_id)


async def test_a_second_ticket_waits_and_its_item_shows_the_first(store):
    shop = Shop(store)
    await shop.ticket("one", refund(90))
    second = await shop.ticket("two", refund(90, " a ", "still broken"))
    (item,) = second.pending
    (earlier,) = item.earlier
    assert (item.kind, shop.paid) == ("approval", [90])
    assert (earlier.run_id, earlier.outcome, earlier.args["amount"]) == ("one", "ok", 90)
    assert "has already been done" in item.reason and "subject=" in item.note
    assert ((await shop.decide(second)).status, shop.paid) == ("completed", [90, 90])


@pytest.mark.parametrize("second", [refund(90, reason="broken."), refund(99)])
async def test_a_reworded_repeat_or_a_piece_in_one_message_waits(second):
    shop = Shop()
    result = await shop.ticket("one", refund(90), second)
    assert (result.status, shop.paid) == ("paused", [90])


@pytest.mark.parametrize(("order_id", "caller"), [("B", ANN), ("A", BOB)])
async def test_another_order_or_another_caller_is_no_repeat(order_id, caller):
    shop = Shop()
    await shop.ticket("one", refund(90))
    result = await shop.ticket("two", refund(90, order_id), caller=caller)
    assert (result.status, shop.paid) == ("completed", [90, 90])


class Payment(BaseModel):
    amount: Decimal
    order_id: str | None = None
    request_id: uuid.UUID = Field(default_factory=uuid.uuid4)


@pytest.mark.parametrize(
    ("caller", "first", "second", "status"),
    [
        (ANN, {"amount": 9}, {"amount": 8}, "paused"),
        (None, {"amount": 9}, {"amount": 9}, "paused"),
        (ANN, {"amount": 9, "order_id": "A"}, {"amount": 9, "order_id": "B"}, "completed"),
    ],
)
async def test_an_id_that_a_default_factory_made_hides_no_repeat(caller, first, second, status):
    @qd.write_tool(policy=qd.allow)
    def pay(payments: list[Payment]) -> None:
        """Pay."""

    agent = qd.Agent("action", "", tools=[pay])
    replies = iter(
        [call("pay", payments=[first]), "Done.", call("pay", payments=[second]), "Done."]
    )
    runtime = qd.Runtime(model=ScriptedModel({"action": lambda _: next(replies)}))
    await runtime.run(agent, "Pay.", caller=caller)
    assert (await runtime.run(agent, "Pay.", caller=caller)).status == status


async def test_another_tool_is_no_repeat():
    result = await Shop().ticket("one", refund(90), call("cancel", order_id="A"))
    assert (result.status, len(result.writes)) == ("completed", 2)


async def test_a_named_subject_holds_for_every_caller_and_shows_none_of_their_data():
    shop = Shop(subject=["order_id"])
    await shop.ticket("one", refund(90, reason="Ann's secret"))
    (item,) = (await shop.ticket("two", refund(90), caller=BOB)).pending
    assert (item.earlier[0].run_id, "secret" in repr(item)) == ("one", False)


@pytest.mark.parametrize("subject", [["order_id"], ["order_id", "caller"]])
async def test_naming_an_id_as_the_subject_forgets_no_write_or_rejection(store, subject):
    shop = Shop(store)
    await shop.ticket("paid", refund(90))
    await shop.decide(await shop.ticket("rejected", refund(300, "B")), "reject")
    shop.agent = Shop(subject=subject).agent
    results = [await shop.ticket(order_id, refund(9, order_id)) for order_id in "ABC"]
    assert [each.status for each in results] == ["paused", "paused", "completed"]


async def test_a_named_list_of_ids_matches_in_any_order():
    @qd.write_tool(policy=qd.allow, subject=["item_ids"])
    def refund_items(item_ids: list[str]) -> None:
        """Refund some items."""

    calls = [call("refund_items", item_ids=list(ids)) for ids in ("AB", "BA")]
    runtime = qd.Runtime(model=ScriptedModel({"action": [*calls, "Done."]}))
    result = await runtime.run(qd.Agent("action", "", tools=[refund_items]), "Refund both.")
    assert (result.status, len(result.writes)) == ("paused", 1)


@pytest.mark.parametrize("options", [{"subject": False}, {"repeatable": True}])
async def test_the_rule_can_be_lifted(options):
    shop = Shop(**options)
    await shop.ticket("one", refund(9), refund(8))
    assert ((await shop.ticket("two", refund(9))).status, shop.paid) == ("completed", [9, 8, 9])


def test_a_subject_must_name_arguments():
    with pytest.raises(UsageError, match="order_id"):
        Shop(subject=["order"])


async def test_a_write_counts_for_a_day_elsewhere_and_for_good_in_its_conversation(later):
    shop = Shop()
    await shop.ticket("one", refund(9), "Done.", refund(8))
    later(DAY + 60)
    assert (await shop.runtime.follow_up(shop.agent, "one", "More.")).status == "paused"
    assert ((await shop.ticket("two", refund(7))).status, shop.paid) == ("completed", [9, 7])


async def test_an_approval_does_not_cover_a_write_that_came_after_it(store, later):
    shop = Shop(store)
    waiting = await shop.ticket("one", refund(500))
    await shop.ticket("two", refund(90))
    later(2 * DAY)
    again = await shop.decide(waiting)
    assert ([each.run_id for each in again.pending[0].earlier], shop.paid) == (["two"], [90])
    assert ((await shop.decide(again)).status, shop.paid) == ("completed", [90, 500])


async def test_one_item_asks_for_the_policy_and_the_repeat():
    shop = Shop()
    await shop.ticket("one", refund(90))
    result = await shop.ticket("two", refund(500))
    assert "over 100" in result.pending[0].reason and result.pending[0].earlier
    assert ((await shop.decide(result)).status, shop.paid) == ("completed", [90, 500])


async def test_calls_that_were_shown_side_by_side_are_each_approved_once():
    shop = Shop()
    result = await shop.ticket("one", [refund(500), refund(600)])
    assert [[each.outcome for each in item.earlier] for item in result.pending] == [["waiting"]] * 2
    assert ((await shop.decide(result)).status, shop.paid) == ("completed", [500, 600])


@pytest.mark.parametrize("remove", [lambda r: r.prune(0), lambda r: r.erase(ANN)])
async def test_the_rule_outlives_pruning_and_erasure(store, remove):
    shop = Shop(store)
    await shop.ticket("one", refund(90))
    await remove(shop.runtime)
    assert ((await shop.ticket("two", refund(90))).status, shop.paid) == ("paused", [90])


async def test_a_write_that_was_not_done_is_no_precedent():
    shop = Shop(after=raising(qd.NotDone("the bank is closed")))
    await shop.ticket("one", refund(90))
    assert (await shop.ticket("two", refund(90))).status == "completed"


async def test_a_write_in_doubt_holds_any_write_that_shares_an_id_however_old(store, later):
    shop = Shop(store, after=raising(OSError()), repeatable=True)
    await shop.ticket("one", refund(90))
    later(2 * DAY)
    (item,) = (await shop.ticket("two", call("cancel", order_id="A"), caller=BOB)).pending
    assert (item.kind, item.earlier[0].outcome) == ("approval", "in_doubt")


async def test_the_very_same_call_in_a_later_message_is_told_first_and_then_held():
    shop = Shop()
    await shop.ticket("one", refund(9), "Done.", refund(9), "It went through.", *[refund(9)] * 2)
    result = await shop.runtime.follow_up(shop.agent, "one", "Did it go through?")
    assert (result.status, "paid 9" in told(shop.model)[-1]) == ("completed", True)
    result = await shop.runtime.follow_up(shop.agent, "one", "Another 9, please.")
    assert (result.status, shop.paid) == ("paused", [9])
    assert ((await shop.decide(result)).status, shop.paid) == ("completed", [9, 9])


@pytest.mark.parametrize("options", [{}, {"subject": False}])
async def test_a_model_that_makes_the_same_call_twice_in_one_reply_has_not_insisted(options):
    shop = Shop(**options)
    await shop.ticket("one", refund(9), "Done.", [refund(9), refund(9)], "It went through.")
    result = await shop.runtime.follow_up(shop.agent, "one", "Did it go through?")
    assert (result.status, shop.paid) == ("completed", [9])


async def test_a_value_that_is_set_back_is_not_answered_from_the_record():
    shop = Shop(subject=False)
    await shop.ticket("one", refund(1), refund(2), refund(1))
    assert shop.paid == [1, 2, 1]


@pytest.mark.parametrize(
    ("amounts", "options", "status", "paid"),
    [
        ([5, 6], {}, "completed", [5, 6]),
        ([5, 5], {}, "paused", [5]),
        ([5, 6], {"key": "order_id"}, "completed", [5]),
    ],
)
async def test_codes_own_calls_are_repeats_only_if_they_are_equal(amounts, options, status, paid):
    shop = Shop(**options)

    async def lead(run, _):
        for amount in amounts:
            await run.call(shop.refund, order_id="A", amount=amount)

    result = await shop.runtime.run(Code(lead), "Pay both lines.")
    assert (result.status, shop.paid) == (status, paid)


@pytest.mark.parametrize("at_once", [False, True])
async def test_a_model_cannot_pay_in_pieces_through_code(at_once):
    shop = Shop()

    async def pay_lines(run, task):
        for amount in task.split():
            await run.call(shop.refund, order_id="A", amount=amount)
        return "Paid."

    worker = Code(pay_lines, name="payer")
    worker.description = "Pays."
    team = qd.Supervisor([worker], sign_off=lambda proposal: qd.allow(), share=())
    tasks = [delegate("payer", "99 1"), delegate("payer", "98")]
    model = ScriptedModel({"supervisor": [tasks] if at_once else tasks})
    result = await qd.Runtime(model=model).run(team, "Refund 198.")
    assert (result.status, shop.paid) == ("paused", [99, 1])


def two_managers(amount):
    return qd.allow() if amount <= 100 else qd.ask("large", role="manager", approvals=2)


@pytest.mark.parametrize("options", [{}, {"repeatable": True}, {"subject": False}])
async def test_a_rejection_sticks_to_the_tool_with_its_role_and_count(options):
    shop = Shop(policy=two_managers, **options)
    (item,) = (await shop.ticket("one", refund(300), refund(100, "B"))).pending
    await shop.runtime.reject(item.id, by="ops")
    (item,) = (await shop.runtime.resume(shop.agent, "one")).pending
    assert (item.role, item.approvals, "rejected" in item.reason) == ("manager", 2, True)
    assert shop.paid == []


@pytest.mark.parametrize("options", [{}, {"repeatable": True}, {"subject": False}])
async def test_a_rejection_sticks_to_the_subject_for_a_day(store, later, options):
    shop = Shop(store, **options)
    await shop.decide(await shop.ticket("one", refund(300)), "reject")
    assert (await shop.ticket("two", refund(100))).status == "paused"
    assert (await shop.ticket("three", refund(99, "B"))).status == "completed"
    later(DAY + 60)
    assert ((await shop.ticket("four", refund(98))).status, shop.paid) == ("completed", [99, 98])


class Line(BaseModel):
    price: Decimal


@pytest.mark.parametrize(
    ("kind", "name", "value", "is_held"),
    [
        (Decimal, "sum", "-5", True),
        (int, "amount_cents", -5, True),
        (str, "amount", "-5.00", True),
        (str, "amount", "$-5", True),
        (str, "amount", "USD -5.00", True),
        (str, "amount", "-٥", True),
        (str, "amount", "5-10", False),
        (list[Line], "lines", [{"price": 5}, {"price": -1}], True),
        (dict[str, float], "amounts", {"A": -0.5}, True),
        (Decimal, "sum", "-0", False),
        (int, "offset", -5, False),
        (Annotated[Decimal, Field(ge=-100)], "amount", -5, False),
    ],
)
async def test_a_negative_amount_asks_unless_its_type_allows_it(kind, name, value, is_held):
    source = {"kind": kind}
    exec(f"def adjust({name}: kind) -> None: 'Adjust a balance.'", source)
    agent = qd.Agent("action", "", tools=[qd.write_tool(policy=qd.allow)(source["adjust"])])
    model = ScriptedModel({"action": [call("adjust", **{name: value}), "Done."]})
    result = await qd.Runtime(model=model).run(agent, "Adjust it.")
    assert ["negative" in item.reason for item in result.pending] == [True] * is_held
    assert len(result.writes) == (not is_held)
