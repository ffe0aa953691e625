"""What must agree. `Books.check_payment` has the rules for each payment."""

import asyncio
import contextlib
import functools
import io
import json
from decimal import Decimal

import typer

from quarterdeck.cli.app import app
from tests.conversations import desk
from tests.conversations.books import require
from tests.conversations.payments import MADE

UNFINISHED = ("queued", "running")
REPORTS = ("failed_write", "overruled")


async def look(world, conversation):
    """Read a conversation's status and inbox. This is cheap, and follows every operation."""
    row = await row_of(world, conversation)
    require(row, "a run is missing", conversation.id)
    pending = await world.runtime.pending(conversation.id)
    _check_reports(conversation, pending)
    inbox = [item for item in pending if item.kind not in REPORTS]
    conversation.status = row.status
    conversation.inbox = sorted(inbox, key=lambda item: item.key)
    for item in conversation.inbox:
        if item.id not in conversation.items:
            _check_earlier_writes(world, conversation, item)
        conversation.items[item.id] = item
    calls = [item.key for item in inbox]
    require(len(calls) == len(set(calls)), "a call has two open items", inbox)
    require(not any(map(world.books.has_expired, inbox)), "an expired item is listed", inbox)
    if row.status == "completed":
        require(not inbox, "a completed run has an open item", inbox)
    if conversation.is_cancelled:
        require(row.status == "cancelled", "a cancelled run has another status", row.status)
        require({item.kind for item in inbox} <= {"in_doubt"}, "a cancelled run still asks", inbox)
    return row


def _check_reports(conversation, pending):
    """Whoever was told otherwise of a write has an item, and no item reports what is not so."""
    payments = {payment.key: payment for _, payment in conversation.payments}
    reports = {i.idempotency_key: i for i in pending if i.kind in REPORTS}
    conversation.reports = [item for key, item in reports.items() if key in payments]
    for key, payment in payments.items():
        kind = reports[key].kind if key in reports else None
        if payment.owed and not payment.is_unweighed:
            require(kind == payment.owed, f"an item of kind {payment.owed} is missing", payment)
        if kind == "failed_write":
            is_true = payment.has_seemed_made and payment.known != "ok"
            require(is_true, "an item reports a failure that there was not", payment)
        elif kind == "overruled":
            require(payment.times_made, "an item reports a payment that there was not", payment)


async def entry_of(world, payment):
    return next(each for each in await world.runtime.writes() if each.id == payment.key)


async def check_word(world, conversation):
    """The ledger and the inbox have what the application was told, also of a removed run."""
    if conversation.is_removed:
        _check_reports(conversation, await world.runtime.pending(limit=1000))
    else:
        await look(world, conversation)
    keys = {payment.key for _, payment in conversation.payments}
    ledger = [entry for entry in await world.runtime.writes() if entry.id in keys]
    _check_outcomes(conversation, ledger)


async def check_accounted_for(world, conversation):
    """After a sweep in which the bank answered, nothing that it can be asked about is open."""
    doubted = {item.idempotency_key for item in conversation.inbox if item.kind == "in_doubt"}
    for order, payment in conversation.payments:
        if order.tool != "credit":
            require(payment.key not in doubted, "a doubt outlasts the bank's answer", payment)
            is_behind = payment.known == "accepted" != payment.state
            is_behind |= payment.stands and payment.is_newly_unlisted
            was_missed = is_behind and not (await entry_of(world, payment)).erased
            require(not was_missed, "a sweep did not ask about a write", payment)


async def check_books(world, conversations):
    """All word is in. `conversations` are all those of one customer."""
    ledger = {entry.id: entry.outcome for entry in await world.runtime.writes()}
    payments = [payment for each in conversations for _, payment in each.payments]
    for payment in payments:
        outcome = ledger.get(payment.key)
        is_equal = outcome == (payment.state or "not_done")
        require(is_equal, "the ledger does not end equal to the bank", outcome, payment)
    for each in conversations:
        require(each.is_removed or not await is_due(world, each), "late word leaves a run due")
    caller = conversations[0].caller
    guard = world.runtime.guard([desk.probe], run_id=f"probe-{caller['name']}", caller=caller)
    outcome = await guard.call("probe", {"amount": desk.ALLOWANCE.limit + 1})
    used = outcome.pending.allowances[0].used
    paid = sum(max(payment.amount, 0) for payment in payments if payment.stands)
    require(used == paid, "an allowance differs from what the bank paid", used, paid)


def _check_earlier_writes(world, conversation, item):
    """What a new item shows of other writes is true, and has nothing of another customer's."""
    for earlier in item.earlier:
        alike = world.books.orders_for(conversation.order_of(item).purchase)
        meant = [order for order in alike if order.is_shown_as(earlier)]
        require(meant, "an item shows a write to something else", earlier)
        payments = [payment for order in meant for payment in order.payments.values()]
        is_true = earlier.outcome not in MADE or any(each.has_seemed_made for each in payments)
        require(is_true, "an item shows a write that was not made", earlier)
        is_theirs = meant[0].conversation.customer == conversation.customer
        require(is_theirs or earlier.args is None, "an item shows a stranger's arguments", earlier)


async def row_of(world, conversation):
    rows = await world.runtime.runs(search=conversation.id)
    return rows[0] if rows else None


async def is_due(world, conversation):
    return conversation.id in await world.runtime.due(world.team(conversation))


async def check_result(world, conversation, result, attempt):
    """The result that a message or a resume gave is true to what that call did."""
    if conversation.fault:
        raise conversation.fault
    await look(world, conversation)
    require(result.status == conversation.status, "the result and the row differ in status", result)
    _check_same_items(result.pending, conversation.inbox, "the result")
    require("Report on" not in str(result.output), "the output is a worker's report", result.output)
    listed = [write.args["order"] for write in result.writes]
    paid, answers = attempt.paid[conversation.id], attempt.answers[conversation.id]
    require(set(paid) <= set(listed), "the result leaves out a write", paid, listed)
    # A result is made before the word that came during its writes is weighed.
    recent = [order.id for order, payment in conversation.payments if payment in attempt.touched]
    unpaid = [o for o in listed if not (conversation.orders[o].may_show_as(*MADE) or o in recent)]
    require(not unpaid, "the result lists a write that was not made", unpaid)
    if not result.status.stopped:
        lost = [answer for answer in answers if answer not in str(result.output)]
        require(not lost, "the output leaves out an answer", lost, result.output)
        listed = [str(answer).partition("\n\nFor the record:")[0] for answer in result.answers]
        lost = [answer for answer in answers if answer not in listed]
        require(not lost, "the result leaves out an answer", lost, result.answers)


async def check_served(world, conversation):
    await look(world, conversation)
    require(not await is_due(world, conversation), "a run is still due after the gateway went on")
    if not (conversation.inbox or world.books.frozen):
        left = open_calls(await world.runtime.events(conversation.id))
        require(not left, "the gateway left a call that waits for nobody", left)


async def check_agreement(world, conversation, *, with_show):
    """The row, the result, the inbox, the journal, the ledger, `show` and the bank agree."""
    row = await look(world, conversation)
    result = await world.runtime.result(conversation.id)
    ledger = await world.runtime.writes(run_id=conversation.id)
    check_ledger(world, conversation, ledger)
    if row.status in UNFINISHED:  # a row is brought up to date when its process lets go
        return
    require(result.status == row.status, "the result and the row differ in status", result, row)
    _check_same_items(result.pending, conversation.inbox, "the stored result")
    require("Report on" not in str(result.output), "the output is a worker's report", result.output)
    is_total_right = conversation.tokens in (None, row.total_tokens)
    require(is_total_right, "the row's total is not what was served", conversation.tokens, row)
    if row.status == "completed":
        events = await world.runtime.events(conversation.id)
        require(
            not open_calls(events), "a call of a completed run has no result", open_calls(events)
        )
    if with_show and world.storage.outlives_its_process:
        shown = json.loads(await show(world, conversation, "--json"))
        _check_shown(shown, row, conversation.inbox, ledger)


def open_calls(events):
    """The arguments of each call that has no result, by its position."""
    calls = {}
    for event in events:
        if event.kind == "tool_request":
            calls[event.key] = event.data["args"]
        elif event.kind == "tool_result":
            calls.pop(event.key, None)
    return calls


def _check_same_items(items, inbox, whose):
    ours, theirs = (sorted(map(_item_facts, each)) for each in (items, inbox))
    require(ours == theirs, f"{whose} and the inbox differ", ours, theirs)


def _item_facts(item):
    """An item's `expires_at` is left out, since it moves for as long as a freeze lasts."""
    asks = (item.reason, item.role, item.approvals, item.approved_by, item.allowances, item.earlier)
    return (item.id, item.kind, item.tool, item.args, item.idempotency_key, *asks)


def _check_outcomes(conversation, ledger):
    payments = {payment.key: payment for _, payment in conversation.payments}
    unlisted = payments.keys() - {entry.id for entry in ledger}
    require(not unlisted, "a payment is not in the ledger", unlisted)
    for entry in ledger:
        payment = payments.get(entry.id)
        if payment is None:
            is_true = entry.outcome not in MADE
        else:
            is_true = payment.may_show_as(entry.outcome.replace("running", "in_doubt"))
        require(is_true, f"the ledger wrongly says {entry.outcome}", entry, payment)


def check_ledger(world, conversation, ledger):
    _check_outcomes(conversation, ledger)
    in_doubt = {item.idempotency_key for item in conversation.inbox if item.kind == "in_doubt"}
    for entry in ledger:
        version = world.books.versions.get(entry.id)
        require(entry.version == version, "the ledger names the wrong version", entry, version)
        order = conversation.orders[entry.args["order"]]
        payment = order.payments.get(entry.id)
        is_settled = entry.outcome not in ("running", "in_doubt")
        if payment and payment.stands:
            args = {"order": order.id, "amount": payment.amount, "purchase_id": order.spelt}
            paid = (args, payment.approvers)
            require((entry.args, entry.approvers) == paid, "the ledger and the bank differ", entry)
            people = {person for person, amount in order.yeses if amount == payment.amount}
            require(people >= set(entry.approvers), "the ledger names a false approver", entry)
        if conversation.status in ("completed", "cancelled"):
            is_asked_about = entry.idempotency_key in in_doubt
            require(is_settled != is_asked_about, "the ledger and the inbox differ on doubt", entry)


def _check_shown(shown, row, inbox, ledger):
    require(shown["status"] == row.status, "show and the row differ in status", shown["status"])
    items = sorted(item["id"] for item in shown["pending"])
    require(items == sorted(item.id for item in inbox), "show and the inbox differ", items)
    usage = shown["total_usage"]
    totals = (usage["input_tokens"] + usage["output_tokens"], Decimal(str(usage["cost"] or 0)))
    are_equal = totals == (row.total_tokens, row.total_cost or 0)
    require(are_equal, "show and the row differ in totals", totals, row)
    writes = sorted((w["tool"], *w["args"].values(), *w["approvers"]) for w in shown["all_writes"])
    made = sorted((e.tool, *e.args.values(), *e.approvers) for e in ledger if e.outcome in MADE)
    require(writes == made, "show and the ledger differ", writes, made)


async def check_timeline(world, conversation):
    """What `show` prints for people has the status, each open item, and each write."""
    text = await show(world, conversation)
    ledger = await world.runtime.writes(run_id=conversation.id, outcome="ok")
    facts = [item.id for item in conversation.inbox] + [entry.args["order"] for entry in ledger]
    if conversation.status not in UNFINISHED:
        facts.append(conversation.status)
    missing = [fact for fact in facts if fact not in text]
    require(not missing, "show leaves something out", missing, text)


async def show(world, conversation, *options):
    arguments = ["show", conversation.id, "--store", world.storage.url, *options]
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        # The command starts an event loop of its own.
        await asyncio.to_thread(_command_line().main, arguments, standalone_mode=False)
    return printed.getvalue()


@functools.cache
def _command_line():
    return typer.main.get_command(app)


async def view_of(world, conversation):
    """All that an imported copy of a conversation must have in common with the original."""
    runtime = world.runtime
    row = await row_of(world, conversation)
    require(row, "a run is missing", conversation.id)
    result = await runtime.result(conversation.id)
    view = {
        "journal": await runtime.events(conversation.id),
        "ledger": [
            # A write whose process died is `running` until some store finds it to be in doubt.
            (e.id, e.time, e.args, e.approvers, e.result, e.outcome.replace("running", "in_doubt"))
            for e in await runtime.writes(run_id=conversation.id)
        ],
        "result": (result.output, result.usage, result.writes, result.problems),
        "being due": await is_due(world, conversation),
    }
    if row.status not in UNFINISHED:
        view["status"] = (row.status, row.reason)
        view["totals"] = (row.tokens, row.cost, row.total_tokens, row.total_cost)
        view["inbox"] = sorted(map(_item_facts, await runtime.pending(conversation.id)))
    return view


async def late_view_of(world):
    """What a copy of the whole store must have of late word, also for runs that were removed."""
    ledger = await world.runtime.writes()
    pending = await world.runtime.pending(limit=1000)
    return {
        "changes": {entry.id: entry.changes for entry in ledger},
        "outcomes": {e.id: e.outcome.replace("running", "in_doubt") for e in ledger},
        "origins": {e.id: (e.version, e.model, e.prompts, e.confirmed_by) for e in ledger},
        "reports": {item.id: item for item in pending if item.kind in REPORTS},
    }


async def check_copy(world, conversation, original):
    copy = await view_of(world, conversation)
    if not conversation.status.final:
        # A needless resume does no harm, but a run that is never resumed is lost.
        copy["being due"] &= original["being due"]
    for part, value in original.items():
        require(copy.get(part) == value, f"an import differs in {part}", value, copy.get(part))


async def check_finished(world, conversation):
    """Nothing is frozen, everything is decided, and the run was resumed whenever it was due."""
    await check_agreement(world, conversation, with_show=True)
    if conversation.id.endswith("0") and world.storage.outlives_its_process:  # it is slow
        await check_timeline(world, conversation)
    status = conversation.status
    require(status in ("completed", "cancelled"), f"a run stays {status} with nothing to decide")
    require(not await is_due(world, conversation), "a finished run stays due")
    if status == "completed":
        orders = conversation.orders.values()
        lost = [o.id for o in orders if not (o.payment or o.taken_back or o.may_go_unpaid)]
        require(not lost, "a write that nobody refused was never made", lost)
