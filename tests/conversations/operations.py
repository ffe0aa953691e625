"""Everything that can happen to a conversation.

To add something, write one function under `@operation`. It is given the world, the current
conversation, and a value for each of its choices. It tells the books what it does, and returns
`SKIPPED` if it does not apply just now.
"""

import asyncio
import contextlib
import time
from dataclasses import dataclass
from datetime import timedelta

from quarterdeck.errors import Conflict, NotAllowed, NotFound
from tests.conversations import checks, desk
from tests.conversations.books import Consent, Conversation, Fault, Order, require
from tests.conversations.payments import MADE

SKIPPED = "skipped"
OPERATIONS = {}

ROLES = {"ann": ["finance", "legal", "risk"], "bob": ["finance", "legal", "risk"], "eve": []}

# A choice that is listed several times is made more often.
WHICH = (0, 1, 2)
LATE_MISHAPS = (
    *["pending"] * 4,
    *[
        " + ".join(filter(None, (pending, early, mishap)))
        for pending in ("pending", "")
        for early in ("early paid", "early failed")
        for mishap in ("", "lost 1", "crash after tool_result 1", "crash after ending 1")
    ],
    *[
        f"{pending}{doubt} + {bank}"
        for pending in ("pending + ", "")
        for doubt in ("lost 1", "lost 1 + lost 2 + lost 3")
        for bank in ("answers", "lags", "babbles")
    ],
    "unreached 1 + answers",
    "lost 1 + crash inside the bank, when asked 1",
    "lost 1 + answers + crash after tool_result 1",
    "pending + crash inside the bank, after paying 1",
    "pending + early paid + crash inside the bank, after paying 1",
    "early failed + crash inside the bank, after paying 1",
)
MISHAPS = (
    *LATE_MISHAPS[::2],
    *["answers", "pending"] * 3,
    "lags",
    *[None] * 50,
    *[f"crash after {kind} 1" for kind in ("ending", "intent", "intent", "tool_result")],
    *["crash inside the bank, after paying 1"] * 2,
    *[f"crash {n}" for n in range(1, 17)],
    *[f"outage {n}" for n in (1, 1, 2, 2, 2, 3, 3, 4)],
    *[f"{kind} {n}" for kind in ("lost", "unreached") for n in (*[1] * 8, 2)],
    *["refused 1"] * 2,
)
AMOUNTS = (150, 150, 150, 20, 20, 20, 20, 30, 40, 60, 170, 300, 400, 400, 600, 600, 2000, -20)
WRITES = tuple(f"{tool} {amount}" for tool in (*desk.TOOLS, *desk.TOOLS[:2]) for amount in AMOUNTS)
# `A` and `B` stand for two new writes, and `OLD` for one that was asked for before. `PIECE` is a
# new write with the tool and the purchase of `A`, or else of `OLD`. `CROSS` has only the purchase.
FIRST_PLANS = (
    *["A"] * 4,
    *["A & B", "A; B"] * 2,
    "A; A",
    "A & A",
    "ask; A",
    "A & ask",
    "A; ask; B",
    "A & PIECE",
    "A; PIECE",
    "suppose; A",
    "mumble; A",
)
LATER_PLANS = (
    *FIRST_PLANS,
    *["hello"] * 6,
    *["again OLD"] * 7,
    *["forget OLD"] * 4,
    "forget OLD; A",
    "insist OLD; insist OLD",
    *["PIECE"] * 3,
    "CROSS",
    "suppose",
    "ask",
)


@dataclass(frozen=True)
class Operation:
    act: object
    weight: int
    choices: dict
    needs_conversation: bool


def operation(weight, *, needs_conversation=True, **choices):
    def register(act):
        OPERATIONS[act.__name__] = Operation(act, weight, choices, needs_conversation)
        return act

    return register


@contextlib.contextmanager
def refused(errors, kind):
    try:
        yield
    except errors:
        return
    raise Fault(kind)


def pick(among, which):
    return among[which % len(among)] if among else None


def open_item(conversation, which, *kinds):
    return pick([item for item in conversation.inbox if item.kind in kinds], which)


# Messages


@operation(
    10,
    needs_conversation=False,
    topology=desk.TOPOLOGIES,
    customer=("ada", "ben", "cy"),
    plan=FIRST_PLANS,
    a=WRITES,
    b=WRITES,
    queued=(False,) * 7 + (True,),
    mishap=MISHAPS,
)
async def begin(world, _, topology, customer, plan, a, b=WRITES[0], queued=False, mishap=None):
    # An erased customer's allowance is remembered, so later ones have other names.
    conversation = new_conversation(world, topology, f"{customer}{world.erasures}")
    with world.blaming(conversation):
        await send(world, conversation, fill_in(world, conversation, plan, a, b), queued, mishap)


def new_conversation(world, topology, customer):
    conversation = Conversation(f"chat-{len(world.books.conversations):03}", topology, customer)
    world.books.conversations[conversation.id] = world.current = conversation
    return conversation


@operation(
    30,
    plan=LATER_PLANS,
    a=WRITES,
    b=WRITES,
    which=WHICH,
    queued=(False,) * 5 + (True,),
    mishap=MISHAPS,
)
async def message(
    world, conversation, plan, a=WRITES[0], b=WRITES[0], which=0, queued=False, mishap=None
):
    if conversation.is_guarded:
        await _catch_up_with_guard(world, conversation)
    if conversation.is_cancelled:
        with refused(Conflict, "a cancelled run took a message"):
            await _deliver(world, conversation, "#99 hello", queued)
        return None
    wanted = [order for order in conversation.orders.values() if not order.taken_back]
    old = pick(wanted[::-1], which)
    if plan in ("PIECE", "CROSS"):
        old = pick(list(conversation.orders.values())[::-1], which)
    if old is None and ("OLD" in plan or plan in ("PIECE", "CROSS")):
        return SKIPPED
    status = conversation.status
    before = {order.id: dict(vars(order)) for order in conversation.orders.values()}
    if plan.startswith(("again", "insist")):
        if old.amounts:
            return SKIPPED
        old.is_repeated = True
        old.messages += (conversation.messages,)
        plan = plan.replace("OLD", old.words)
    elif plan.startswith("forget"):
        await _note_change_of_mind(world, conversation, old)
        plan = plan.replace("OLD", old.id)
    plan = fill_in(world, conversation, plan, a, b, old)
    try:
        await send(world, conversation, plan, queued, mishap)
    except Conflict as conflict:
        must_settle = any(item.kind in ("question", "in_doubt") for item in conversation.inbox)
        has_cause = status in checks.UNFINISHED or must_settle or conversation.has_news
        require(has_cause, "a message was refused for no reason", conflict)
        conversation.orders = {id: Order(**fields) for id, fields in before.items()}
        world.count("message refused")
    else:
        world.count(f"message to a {status} run")
    return None


def fill_in(world, conversation, plan, a, b, old=None):
    """Enter the plan's new writes in the books, and give it in the customer's words."""
    for name, write in (("A", a), ("B", b), ("PIECE", b), ("CROSS", b)):
        if name in plan:
            tool, amount = write.split()
            order = Order(
                id=f"o{len(conversation.orders)}",
                tool=old.tool if name == "PIECE" else tool,
                amount=int(amount),
                purchase=world.books.new_purchase() if name in ("A", "B") else old.purchase,
                conversation=conversation,
                messages=(conversation.messages,),
                is_repeated=plan.count(name) > 1,
                may_go_unpaid=desk.verdict_on(int(amount), 0).action == "deny",
            )
            conversation.orders[order.id] = old = order
            plan = plan.replace(name, order.words)
    return plan


async def _note_change_of_mind(world, conversation, order):
    conversation.note_withdrawal(order)
    ledger = await world.runtime.writes(run_id=conversation.id)
    has_begun = any(e.args["order"] == order.id and e.outcome != "not_done" for e in ledger)
    # A guarded agent cannot withdraw, so only a judge can stop its call.
    is_heard = not conversation.is_guarded or order.tool == "refund"
    if is_heard and not has_begun:
        order.taken_back = "taken back in a message"


async def send(world, conversation, plan, queued, mishap):
    text = f"#{conversation.messages} {plan}"
    conversation.messages += 1
    if conversation.is_guarded:
        await world.work(conversation, _send_to_guard(world, conversation, text), mishap)
        if plan == "hello":
            await _read_through_guard(world, conversation)
    elif done := await world.work(
        conversation, _deliver(world, conversation, text, queued), mishap
    ):
        await checks.check_result(world, conversation, *done)


async def _deliver(world, conversation, text, queued=False):
    runtime, team, run_id = world.runtime, world.team(conversation), conversation.id
    number = text.split()[0]
    if conversation.is_guarded:
        return await world.guard(conversation).user_said(text, id=number)
    if number == "#0":
        start = runtime.submit if queued else runtime.run
        return await start(team, text, run_id=run_id, caller=conversation.caller)
    if queued:
        return await runtime.submit(team, text, run_id=run_id, follow_up=True, while_waiting=True)
    return await runtime.follow_up(team, run_id, text, while_waiting=True)


@operation(30, new_ids=(False, True), mishap=MISHAPS)
async def resume(world, conversation, new_ids=False, mishap=None):
    """`new_ids` is for a guarded agent, whose model may give a repeated call another id."""
    if conversation.is_guarded:
        if not conversation.open_calls:
            return SKIPPED
    elif conversation.status == "completed":
        return SKIPPED
    if done := await world.work(conversation, go_on(world, conversation, new_ids), mishap):
        await check_resumed(world, conversation, *done)
    return None


def go_on(world, conversation, new_ids=False):
    if conversation.is_guarded:
        return _call_guard(world, conversation, list(conversation.open_calls), new_ids)
    return world.runtime.resume(world.team(conversation), conversation.id)


async def check_resumed(world, conversation, result, attempt):
    if not conversation.is_guarded:
        conversation.has_news = attempt.has("word in the policy")
        await checks.check_result(world, conversation, result, attempt)
        is_done = conversation.has_news or not await checks.is_due(world, conversation)
        require(is_done, "a run is still due after a resume")


@operation(4, plan=("hello", "hello", "again OLD", "forget OLD"), endings=(1, 1, 2))
async def die_between_messages(world, conversation, plan, endings=1):
    """A server queues a message for a paused run, and dies once it has stored an answer."""
    if conversation.status != "paused" or conversation.is_guarded:
        return SKIPPED
    if await message(world, conversation, plan, queued=True) == SKIPPED:
        return SKIPPED
    return await resume(world, conversation, mishap=f"crash after ending {endings}")


@operation(3, needs_conversation=False, which=range(6))
async def switch(world, conversation, which):
    """Go back to an earlier conversation."""
    others = [each for each in world.conversations if each is not conversation]
    if not (other := pick([each for each in others if each.status != "completed"], which)):
        return SKIPPED
    world.current = other
    return None


# A guarded agent. It makes a call again until it is given an outcome, whatever the customer says.


@dataclass
class GuardedCall:
    id: str
    part: desk.Part
    was_cut_short: bool = False


async def _send_to_guard(world, conversation, text):
    calls = await tell_guard(world, conversation, text)
    await _call_guard(world, conversation, calls, new_ids=False)


async def tell_guard(world, conversation, text):
    """Give the calls that the agent is now to make."""
    calls = []
    for part in (part for step in desk.steps_of(text) for part in step):
        if part.verb in desk.TOOLS:
            is_open = any(each.part.order == part.order for each in conversation.open_calls)
            was_told = conversation.orders[part.order].payment and not is_open
            if part.manner == "insist" or not was_told:
                # Some providers number the calls of each reply from 0.
                calls.append(GuardedCall(f"call_{len(calls)}", part))
    await _deliver(world, conversation, text)
    # The new call takes the place of any earlier one for the same order.
    orders = {each.part.order for each in calls}
    earlier = [each for each in conversation.open_calls if each.part.order not in orders]
    conversation.open_calls = earlier + calls
    return calls


async def _read_through_guard(world, conversation):
    """Earlier messages have used this id, for this very call too."""
    outcome = await world.guard(conversation).call("balance", {}, call_id="call_0")
    is_fresh = outcome.result == world.books.paid_to(conversation.customer)
    require(is_fresh, "a guard answers from an old record", outcome)


async def _call_guard(world, conversation, calls, new_ids):
    guard, process = world.guard(conversation), world.process

    async def make(call):
        if new_ids:
            call.id = f"{call.id}_again"
        if conversation.is_over_mcp:
            outcome = await world.call_over_mcp(conversation, call.part)
        else:
            outcome = await guard.call(call.part.verb, call.part.args, call_id=call.id)
        call.was_cut_short = process.is_dead
        if process.is_dead or outcome.status == "pending":
            return
        conversation.open_calls = [each for each in conversation.open_calls if each is not call]
        order = conversation.orders[call.part.order]
        if conversation.is_over_mcp and outcome.status == "not_done":
            order.may_go_unpaid = True  # a retry is told that a later message closed its call
        if outcome.status in MADE:
            is_true = order.may_show_as(outcome.status)
            require(is_true, f"a guard wrongly says that a write is {outcome.status}", outcome)
        is_true = order.may_show_as(*MADE) or not outcome.ok
        require(is_true, "a guard says ok of a write not made", outcome)
        is_denied = order.payment and not outcome.ok and not conversation.is_cancelled
        require(order.is_repeated or not is_denied, "a guard denies a write that was made", outcome)

    for outcome in await asyncio.gather(*map(make, calls), return_exceptions=True):
        if isinstance(outcome, Exception):
            raise outcome


async def _catch_up_with_guard(world, conversation):
    """After a crash, a guard cannot know whether the agent got an outcome that it had stored."""
    cut_short = [each.part.order for each in conversation.open_calls if each.was_cut_short]
    if cut_short:
        events = await world.runtime.events(conversation.id)
        unfinished = [args["order"] for args in checks.open_calls(events).values()]
        if any(
            order not in unfinished or conversation.orders[order].is_repeated for order in cut_short
        ):
            await resume(world, conversation)
            await checks.look(world, conversation)


@operation(16, mishap=MISHAPS)
async def serve(world, conversation, mishap=None):
    """A gateway goes on by itself with a run that is due, with no second call."""
    if conversation.topology != "gateway" or not await checks.is_due(world, conversation):
        return SKIPPED
    if done := await world.work(conversation, world.gateway._go_on(conversation.id), mishap):
        if done[1].paid[conversation.id]:
            world.count("payment by the gateway alone")
        await checks.check_served(world, conversation)
    return None


# Decisions


@operation(
    30,
    which=WHICH,
    by=("ann", "ann", "bob", "bob", "eve"),
    edit=(*[None] * 12, "unchanged", "unchanged", "lots", 10, 140, 140, 290, 590, 2000, -10),
)
async def approve(world, conversation, which=0, by="ann", edit=None):
    """`edit` is an amount, text that is no amount, or the arguments sent back `unchanged`."""
    if not (item := open_item(conversation, which, "approval")):
        return SKIPPED
    order, shown = conversation.order_of(item), item.args["amount"]
    if await _is_shown_a_double(world, conversation, item):
        world.count("double payment rejected")
        await say_no(world, conversation, item)
        return None
    # Beside an edited call, the original is another write, which an approver is free to allow.
    if order.is_repeated and isinstance(edit, int):
        edit = None
    amount = shown if edit in (None, "unchanged") else edit
    args = None if edit is None else {**item.args, "amount": amount}
    deciding = world.runtime.approve(item.id, by=by, roles=ROLES[by], args=args)
    if item.role not in (None, *ROLES[by]):
        with refused(NotAllowed, "an approver without the role was accepted"):
            await deciding
        return None
    if by in item.approved_by and amount == shown and len(item.approved_by) < item.approvals:
        with refused(Conflict, "one person approved twice"):
            await deciding
        return None
    await deciding
    conversation.has_news = True
    order.yeses.add((by, amount))
    earlier = item.approved_by if amount == shown else ()
    people = frozenset(person for person in (*earlier, by) if (person, amount) in order.yeses)
    if amount != shown:
        world.count("edit that is invalid" if edit == "lots" else "edit")
        order.amounts.add(amount)
        order.may_go_unpaid |= amount == 2000
    if len(people) >= item.approvals:
        order.consents.append(Consent(item, amount, people))
    elif amount == shown:
        inbox = {each.id: each for each in await world.runtime.pending(conversation.id)}
        is_counted = item.id in inbox and set(inbox[item.id].approved_by) == people
        require(is_counted, "one of several approvals was not counted", item, inbox)
    return None


async def _is_shown_a_double(world, conversation, item):
    """An approver stops a second call for one order, but only if the item shows the first."""
    order = conversation.order_of(item)
    if not any(each.args and order.is_shown_as(each) for each in item.earlier):
        return False
    return order.is_paid or await _has_another_call(world, conversation, item)


async def _has_another_call(world, conversation, item):
    calls = checks.open_calls(await world.runtime.events(conversation.id))
    others = calls.keys() - {item.key} - conversation.refused_calls
    return any(calls[key].get("order") == item.args["order"] for key in others)


@operation(4)
async def approve_slowly(world, conversation):
    """Two approvers take eight days each, which outlasts the first approval."""
    if not open_item(conversation, 0, "approval"):
        return SKIPPED
    for by in ("ann", "bob"):
        if open_item(conversation, 0, "approval") and not conversation.fault:
            await wait(world, conversation, days=8)
            await approve(world, conversation, by=by)
            await resume(world, conversation)
            await checks.look(world, conversation)
    return None


@operation(18, which=WHICH)
async def confirm(world, conversation, which=0):
    """The customer says yes only to what they still want, and are not getting by another call."""
    if not (item := open_item(conversation, which, "confirmation")):
        return SKIPPED
    order = conversation.order_of(item)
    has_another_call = order.is_repeated and await _has_another_call(world, conversation, item)
    if order.taken_back or order.is_paid or has_another_call:
        await say_no(world, conversation, item)
        return None
    await world.runtime.approve(item.id, by="customer")
    conversation.has_news = True
    order.consents.append(Consent(item, item.args["amount"], frozenset(["customer"])))
    return None


@operation(4, which=WHICH)
async def reject(world, conversation, which=0):
    """An approver rejects, or the customer declines."""
    if not (item := open_item(conversation, which, "approval", "confirmation")):
        return SKIPPED
    await say_no(world, conversation, item)
    return None


async def say_no(world, conversation, item):
    is_own = item.kind == "confirmation"
    await world.runtime.reject(item.id, by="customer" if is_own else "ann", reason="no")
    _note_refusal(conversation, item, "declined" if is_own else "rejected")
    if not is_own:
        world.books.note_rejection(conversation.order_of(item), item)


def _note_refusal(conversation, item, how):
    order = conversation.order_of(item)
    conversation.has_news = True
    conversation.refused_calls.add(item.key)
    order.may_go_unpaid = True
    order.consents = [each for each in order.consents if each.item.key != item.key]
    if not order.is_repeated and not order.taken_back:
        order.taken_back = how


@operation(4, which=WHICH)
async def withdraw(world, conversation, which=0):
    """Take back the call of any item that was ever shown, even if it was approved or paid."""
    items = [i for i in conversation.items.values() if i.kind in ("approval", "confirmation")]
    if not (item := pick(items[::-1], which)):
        return SKIPPED
    order = conversation.order_of(item)
    try:
        await world.runtime.withdraw(item.id, by="customer")
    except Conflict as conflict:
        is_open = item in conversation.inbox and conversation.status not in checks.UNFINISHED
        require(not is_open, "a waiting call could not be withdrawn", conflict)
    else:
        require(order.is_repeated or not order.payment, "a paid write was withdrawn", order.id)
        _note_refusal(conversation, item, "withdrawn")
        conversation.note_withdrawal(order)
    return None


@operation(1, which=WHICH)
async def approve_late(world, conversation, which=0):
    """Approve an item that has left the inbox: decided, withdrawn, expired or cancelled."""
    gone = conversation.items.keys() - {item.id for item in conversation.inbox}
    items = [i for i in conversation.items.values() if i.id in gone and i.kind == "approval"]
    if not (item := pick(items[::-1], which)):
        return SKIPPED
    with refused((Conflict, NotFound), "an item that had left the inbox was approved"):
        await world.runtime.approve(item.id, by="zoe", roles=ROLES["ann"])
    return None


@operation(24, which=WHICH)
async def answer(world, conversation, which=0):
    if not (item := open_item(conversation, which, "question")):
        return SKIPPED
    await world.runtime.answer(item.id, "Go on.", by="customer")
    conversation.has_news = True
    return None


@operation(24, which=WHICH, retry=(True, True, False))
async def resolve(world, conversation, which=0, retry=True):
    """Look in the bank for a write in doubt, and say what is there."""
    if not (item := open_item(conversation, which, "in_doubt")):
        return SKIPPED
    happened = world.payment_of(conversation.order_of(item), item).stands
    await say_how_it_ended(world, conversation, item, happened, retry)
    world.count("doubt resolved as " + ("paid" if happened else f"unpaid, with retry={retry}"))
    return None


async def say_how_it_ended(world, conversation, item, happened, retry):
    order = conversation.order_of(item)
    result = desk.receipt(order.id) if happened else None
    roles = [item.role] if item.role else []
    await world.runtime.resolve(
        item.id, happened=happened, result=result, retry=retry, by="ann", roles=roles
    )
    conversation.has_news = True
    payment = world.payment_of(order, item)
    payment.learn(told="ok" if happened else "not_done")
    payment.is_denied_by_a_person = not happened
    if not happened and not retry:
        _note_refusal(conversation, item, "resolved without a retry")


# Operators


@operation(1)
async def cancel(world, conversation):
    was_completed = conversation.status == "completed"
    await world.runtime.cancel(conversation.id, by="ann")
    if was_completed:
        row = await checks.row_of(world, conversation)
        is_untouched = row.status == "completed" and not row.cancel_requested
        require(is_untouched, "a cancel changed a completed run", row)
    else:
        conversation.is_cancelled = True


@operation(2, needs_conversation=False, tool=(None, *desk.TOOLS))
async def freeze(world, _, tool=None):
    if tool in world.books.frozen:
        return SKIPPED
    await world.runtime.freeze(tool, by="ann", reason="an incident", force=True)
    world.books.frozen.add(tool)
    return None


@operation(6, needs_conversation=False, which=WHICH)
async def unfreeze(world, _, which=0):
    if not world.books.frozen:
        return SKIPPED
    tool = pick(sorted(world.books.frozen, key=str), which)
    await world.runtime.unfreeze(tool, by="ann")
    world.books.frozen.remove(tool)
    return None


@operation(2, needs_conversation=False, days=(0.9, 8, 8, 8, 16))
async def wait(world, _, days):
    seconds = timedelta(days=days).total_seconds()
    world.books.note_wait(seconds)
    world.pass_time(seconds)
    for conversation in world.conversations:
        for item in filter(world.books.has_expired, conversation.items.values()):
            conversation.order_of(item).may_go_unpaid = True
            conversation.has_news = True
        conversation.inbox = [i for i in conversation.inbox if not world.books.has_expired(i)]


@operation(3, needs_conversation=False, new_policy=(False, True))
async def deploy(world, _, new_policy):
    """Start a new process, whose teams have one more tool."""
    world.is_upgraded = True
    world.deploys += 1
    world.books.release += new_policy
    if world.storage.outlives_its_process:
        await world.restart()


@operation(1, needs_conversation=False)
async def move(world, _, *, after_early_export=False):
    """Export the whole store, import it into an empty one, and go on there.

    The export hands its runs over. After an early one both are copies, which the import takes over.
    """
    path = world.storage.folder / "export.jsonl"
    path.unlink(missing_ok=True)
    originals = [(each, await checks.view_of(world, each)) for each in world.conversations]
    freezes = await world.runtime.freezes(lifted=True)
    late = await checks.late_view_of(world)
    exported = await world.runtime.export_runs(path, move=not after_early_export)
    await world.restart(empty=True)
    if after_early_export:
        await world.runtime.import_runs(world.early_export)
    imported = await world.runtime.import_runs(path, take_over=after_early_export)
    is_whole = not exported.skipped and (after_early_export or not imported.skipped)
    require(is_whole, "a run was not moved", exported, imported)
    require(freezes == await world.runtime.freezes(lifted=True), "an import differs in freezes")
    for part, copied in (await checks.late_view_of(world)).items():
        differing = [
            (value, copied.get(k)) for k, value in late[part].items() if copied.get(k) != value
        ]
        require(copied == late[part], f"an import differs in {part}", differing)
    for conversation, original in originals:
        if conversation.is_over_mcp:  # a retry would join nothing here, so its client makes none
            for call in conversation.open_calls:
                conversation.orders[call.part.order].may_go_unpaid = True
            conversation.open_calls = []
        with world.blaming(conversation):
            await checks.check_copy(world, conversation, original)


@operation(2)
async def move_during_a_write(world, conversation):
    """The first export skips the run that is writing, so a second one brings it."""
    world.early_export.unlink(missing_ok=True)
    outcome = await resume(world, conversation, mishap="export 1")
    if world.early_export.exists():
        world.count("move in two exports")
        await move(world, conversation, after_early_export=True)
    return outcome


@operation(1, needs_conversation=False, days=(0, 4, 4))
async def prune(world, _, days):
    age = timedelta(days=days)
    rows = [(each, await checks.row_of(world, each)) for each in world.conversations]
    accepted = {entry.run_id for entry in await world.runtime.writes(outcome="accepted")}
    await world.runtime.prune(age)
    for conversation, row in rows:
        with world.blaming(conversation):
            is_open = conversation.inbox or conversation.reports or conversation.id in accepted
            is_over = row.status.final and not is_open
            is_old = row.updated_at <= time.time() - age.total_seconds()
            is_gone = await checks.row_of(world, conversation) is None
            require(is_gone == (is_over and is_old), "pruning took the wrong runs", is_gone, row)
            if is_gone:
                world.count("run pruned")
                checks.check_ledger(
                    world, conversation, await world.runtime.writes(run_id=conversation.id)
                )
                await _check_removed(world, conversation)


@operation(1)
async def erase(world, conversation):
    theirs = [each for each in world.conversations if each.customer == conversation.customer]
    ledger = await world.runtime.writes(caller=conversation.caller)
    erased = await world.runtime.erase(conversation.caller)
    world.erasures += 1
    # Its cancel ends a try whose process died, if a person has said how that went.
    outcomes = {entry.id: entry.outcome for entry in await world.runtime.writes()}
    for each in theirs:
        with world.blaming(each):
            entries = [entry for entry in ledger if entry.run_id == each.id]
            is_open = any(outcomes[entry.id] not in ("ok", "not_done") for entry in entries)
            is_kept = each.id in erased.kept
            # Its cancel may weigh word that has waited since a crash.
            has_word = any(payment.is_unweighed for _, payment in each.payments)
            is_right = has_word or is_kept == bool(is_open or each.reports)
            require(is_right, "erasing kept the wrong runs", erased, entries)
            if is_kept:
                each.is_cancelled |= each.status != "completed"
                await checks.look(world, each)
                continue
            world.count("run erased")
            await _check_removed(world, each)
            left = {entry.id: entry for entry in await world.runtime.writes()}
            for entry in entries:
                cleared = left.get(entry.id)
                is_cleared = cleared and not (cleared.caller or cleared.args or cleared.result)
                require(is_cleared, "erasing did not clear a ledger entry", entry, cleared)


async def _check_removed(world, conversation):
    conversation.is_removed = True
    require(await checks.row_of(world, conversation) is None, "a removed run is still listed")
    require(not await world.runtime.pending(conversation.id), "a removed run has an open item")
    with refused(Conflict, "the id of a removed run ran again"):
        await _deliver(world, conversation, "#0 hello", queued=False)


@operation(2, with_show=(False, True))
async def inspect(world, conversation, with_show=False):
    await checks.check_agreement(world, conversation, with_show=with_show)
    if with_show and world.storage.outlives_its_process:
        await checks.check_timeline(world, conversation)


# The end


async def settle(world, conversation):
    """Say yes to all that is still wanted, and resume the run only when it is due or stopped."""
    for _ in range(100):
        await checks.look(world, conversation)
        if conversation.fault:
            raise conversation.fault
        if conversation.inbox:
            item = conversation.inbox[0]
            if item.kind == "approval":
                await approve(world, conversation, by="bob" if "ann" in item.approved_by else "ann")
            else:
                decide = {"confirmation": confirm, "question": answer, "in_doubt": resolve}
                await decide[item.kind](world, conversation)
        elif await serve(world, conversation) != SKIPPED:
            continue
        elif await _needs_resume(world, conversation):
            await resume(world, conversation)
        else:
            await checks.check_finished(world, conversation)
            return
    raise Fault("a run never finishes", conversation.status)


async def _needs_resume(world, conversation):
    if conversation.is_guarded:
        return bool(conversation.open_calls)
    return conversation.status.stopped or await checks.is_due(world, conversation)
