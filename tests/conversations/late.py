"""Operations that bring late word of a payment: webhooks, look-ups, and people's guesses."""

from collections import defaultdict

from quarterdeck.errors import AlreadyDecided
from tests.conversations import checks, desk, operations, tickets
from tests.conversations.books import require
from tests.conversations.operations import SKIPPED, WHICH, operation, pick

LOOK_UPS = (
    *["answers"] * 4,
    "lags",
    "raises",
    "babbles",
    "answers + crash inside the bank, when asked 1",
    "answers + crash inside the bank, when asked 2",
)
INTERLUDES = (*[None] * 6, "move", "prune", "prune", "erase", "wait")


@operation(
    5,
    needs_conversation=False,
    topology=desk.TOPOLOGIES,
    tool=desk.TOOLS,
    mishap=operations.LATE_MISHAPS,
)
async def pay_late(world, _, topology="agent", tool="refund", mishap="pending"):
    """A small write, which needs nobody, so that it meets the bank at once."""
    await operations.begin(world, None, topology, "ada", "A", f"{tool} 20", mishap=mishap)


@operation(
    8,
    needs_conversation=False,
    which=WHICH,
    ends=("as it is", "paid", "paid", "failed", "failed", "paid, then failed"),
    sent=("in order", "in order", "twice", "backwards", "only the first", "not yet"),
    after=INTERLUDES,
)
async def webhook(world, _, which=0, ends="failed", sent="in order", after=None):
    """The bank ends a payment, or takes one back, and says so."""
    everything = world.payments()[::-1]
    unsettled = [each for each in everything if not each[1].is_settled]
    if not (found := pick(unsettled[:2] + everything[:1], which)):
        return SKIPPED
    order, payment = found
    conversation = order.conversation
    with world.blaming(conversation):
        if after == "move" or not conversation.is_removed:
            await tickets.let_pass(world, conversation, after)
        if payment.state == "accepted" and "paid" in ends:
            payment.become("ok")
        if payment.stands and "failed" in ends:
            payment.become("not_done")
            order.may_go_unpaid = True
        notices = payment.unsent()
        ways = {"twice": notices * 2, "backwards": notices[::-1], "only the first": notices[:1]}
        for notice in [] if sent == "not yet" else ways.get(sent, notices):
            await _send(world, order, payment, notice)
        if sent == "backwards" and len(notices) > 1:
            world.count("webhooks out of order")
    return None


async def _send(world, order, payment, notice):
    conversation = order.conversation
    was_sent = notice.was_sent
    before = await checks.entry_of(world, payment)
    entry = await world.send_notice(order, payment, notice)
    if was_sent:
        world.count("webhook sent twice")
        require(entry == before, "the same word twice changed the ledger", before, entry)
    if conversation.is_removed:
        world.count("webhook after " + ("erasure" if entry.erased else "pruning"))
    if notice.number >= payment.older:
        payment.is_unweighed = False
        require(entry.outcome == payment.known, "a webhook left the wrong outcome", entry, payment)
    await checks.check_word(world, conversation)


@operation(4, needs_conversation=False, bank=LOOK_UPS, pays=(None, True, False))
async def sweep(world, _, bank="answers", pays=None):
    """The bank may first end what it has accepted. Then each tool's `reconcile=` is asked."""
    unsettled = [each for each in world.payments() if not each[1].is_settled]
    if not unsettled:
        return SKIPPED
    for order, payment in unsettled:
        if pays is not None and payment.state == "accepted":
            payment.become("ok" if pays else "not_done")
            order.may_go_unpaid |= not pays
    conversations = list(dict.fromkeys(order.conversation for order, _ in unsettled))
    for conversation in {each.topology: each for each in conversations}.values():
        tools = desk.tools(world.is_upgraded)
        owner = tools if conversation.is_guarded else world.team(conversation)
        asking = world.runtime.reconcile(owner, name=conversation.topology)
        await world.work(conversation, asking, bank)
    for conversation in conversations:
        with world.blaming(conversation):
            await checks.check_word(world, conversation)
            if bank == "answers":
                await checks.check_accounted_for(world, conversation)
    return None


@operation(8, which=WHICH, retry=(False, True), races=(False, True))
async def guess(world, conversation, which=0, retry=False, races=False):
    """A person resolves a doubt without looking, and is wrong. The bank's word is still to come."""
    if not (item := operations.open_item(conversation, which, "in_doubt")):
        return SKIPPED
    order = conversation.order_of(item)
    if order.is_repeated:
        return SKIPPED
    payment = world.payment_of(order, item)
    if not payment.stands:
        payment.state = "not_done"
        order.may_go_unpaid = True
    elif payment.state == "accepted":
        payment.state = "ok"
    payment.restate()
    await operations.say_how_it_ended(world, conversation, item, not payment.stands, retry)
    world.count("wrong guess that it " + ("failed" if payment.stands else "happened"))
    if retry and payment.stands:  # only word that comes before the retry can stop it
        if races:
            await operations.resume(world, conversation, mishap="word in the policy")
        await _send(world, order, payment, payment.notices[-1])
    return None


@operation(3, needs_conversation=False, which=WHICH)
async def close_report(world, _, which=0):
    """Someone resolves an item of kind `failed_write` or `overruled`."""
    owing = [each for each in world.payments() if each[1].owed and not each[1].is_unweighed]
    if not (found := pick(owing, which)):
        return SKIPPED
    order, payment = found
    with world.blaming(order.conversation):
        await checks.check_word(world, order.conversation)
        reports = order.conversation.reports
        (item,) = (each for each in reports if each.idempotency_key == payment.key)
        await world.runtime.resolve(item.id, by="ann")
        world.count(f"{item.kind} resolved")
        payment.owed = None
        with operations.refused(AlreadyDecided, "an item was resolved twice"):
            await world.runtime.resolve(item.id, by="bob")
        await checks.check_word(world, order.conversation)
        require(item not in order.conversation.reports, "a resolved item is still open", item)
    return None


async def bring_all_word(world):
    """The bank ends what it has accepted, is asked, and sends what is still not known."""
    await sweep(world, None, pays=len(world.payments()) % 2 == 0)
    for order, payment in world.payments():
        if not payment.is_settled:
            with world.blaming(order.conversation):
                for notice in payment.unsent():
                    await _send(world, order, payment, notice)


async def check_books(world):
    """A fault in one conversation leaves its customer's allowance unknown."""
    by_customer = defaultdict(list)
    for conversation in world.books.conversations.values():
        by_customer[conversation.customer].append(conversation)
    for theirs in by_customer.values():
        has_payments = any(each.payments for each in theirs)
        if has_payments and not any(each.fault for each in theirs):
            with world.blaming(theirs[0]):
                await checks.check_books(world, theirs)
