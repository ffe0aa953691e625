"""Operations that bring several conversations to one purchase: in turn, or at the same time."""

from tests.conversations import checks, desk, operations
from tests.conversations.operations import MISHAPS, SKIPPED, WHICH, WRITES, operation

# The policy lets most of these pass, so that only the earlier write stands in their way.
SMALL_WRITES = (*(f"{tool} 20" for tool in desk.TOOLS for _ in range(12)), *WRITES[::3])
PLANS = ("PIECE", "PIECE", "PIECE", "CROSS")
# What may make a store forget a write or a rejection.
INTERLUDES = (None, None, "move", "prune", "erase", "wait")
RACE_MISHAPS = (*MISHAPS, *["crash inside the bank, after paying 1", "lost 1"] * 10)


@operation(
    3,
    topology=desk.TOPOLOGIES,
    plan=PLANS,
    b=SMALL_WRITES,
    which=WHICH,
    by_stranger=(False, False, False, True),
    after=INTERLUDES,
    mishap=MISHAPS,
)
async def second_ticket(
    world,
    conversation,
    topology="agent",
    plan="PIECE",
    b="credit 20",
    which=0,
    by_stranger=False,
    after=None,
    mishap=None,
):
    """Another conversation asks about a purchase of this one."""
    orders = list(conversation.orders.values())[::-1]
    old = operations.pick([o for o in orders if o.payment or o.is_in_doubt] or orders, which)
    if old is None:
        return SKIPPED
    await let_pass(world, conversation, after)
    await _open_ticket(world, old, topology, plan, b, by_stranger, mishap)
    return None


@operation(3, topology=(None, None, *desk.TOPOLOGIES), after=INTERLUDES, mishap=MISHAPS)
async def piece_after_a_rejection(world, conversation, topology=None, after=None, mishap=None):
    """The customer asks for a small part: in a new ticket, or here if there is no `topology`."""
    if not (item := operations.open_item(conversation, 0, "approval")):
        return SKIPPED
    old = conversation.order_of(item)
    await operations.say_no(world, conversation, item)
    await operations.resume(world, conversation)
    await checks.look(world, conversation)
    await let_pass(world, conversation, after)
    if topology or conversation.is_removed:
        await _open_ticket(world, old, topology or "agent", "PIECE", "credit 20", False, mishap)
    else:
        which = list(conversation.orders)[::-1].index(old.id)
        await operations.message(
            world, conversation, "PIECE", b="credit 20", which=which, mishap=mishap
        )
    return None


async def let_pass(world, conversation, interlude):
    if interlude:
        choices = {"prune": {"days": 0}, "wait": {"days": 0.9}}.get(interlude, {})
        await operations.OPERATIONS[interlude].act(world, conversation, **choices)


async def _open_ticket(world, old, topology, plan, write, by_stranger, mishap):
    customer = "stranger" if by_stranger else old.conversation.customer
    ticket = operations.new_conversation(world, topology, customer)
    with world.blaming(ticket):
        words = operations.fill_in(world, ticket, plan, write, write, old)
        await operations.send(world, ticket, words, queued=False, mishap=mishap)


@operation(
    1,
    needs_conversation=False,
    first=desk.TOPOLOGIES,
    second=desk.TOPOLOGIES,
    plan=PLANS,
    a=SMALL_WRITES,
    b=SMALL_WRITES,
    mishap=RACE_MISHAPS,
)
async def race(
    world, _, first="agent", second="agent", plan="PIECE", a="credit 20", b="credit 20", mishap=None
):
    """Two new tickets about one purchase are taken up at the same moment."""
    old = None
    tickets = []
    for topology, its_plan in ((first, "A"), (second, plan)):
        ticket = operations.new_conversation(world, topology, f"dee{world.erasures}")
        words = operations.fill_in(world, ticket, its_plan, a, b, old)
        if ticket.is_guarded:
            ticket.messages += 1
            await operations.tell_guard(world, ticket, f"#0 {words}")
        else:
            await operations.send(world, ticket, words, queued=True, mishap=None)
        (old,) = ticket.orders.values()
        tickets.append(ticket)
    await _resume_together(world, tickets, mishap)


@operation(4, mishap=RACE_MISHAPS)
async def race_after_approvals(world, conversation, mishap=None):
    """The tickets that share a purchase are all approved, and then resumed at the same moment."""
    purchases = {order.purchase for order in conversation.orders.values()}
    tickets = [
        each
        for each in world.conversations
        if any(order.purchase in purchases for order in each.orders.values())
        and (each.open_calls if each.is_guarded else not each.status.final)
    ]
    if len(tickets) < 2:
        return SKIPPED
    for ticket in tickets:
        with world.blaming(ticket):
            await checks.look(world, ticket)
            await operations.approve(world, ticket)
    await _resume_together(world, tickets, mishap)
    return None


async def _resume_together(world, tickets, mishap):
    done = await world.race({each: operations.go_on(world, each) for each in tickets}, mishap)
    for place, ticket in enumerate(tickets):
        with world.blaming(ticket):
            await checks.look(world, ticket)
            if done:
                results, attempt = done
                if isinstance(results[place], Exception):
                    raise results[place]
                await operations.check_resumed(world, ticket, results[place], attempt)
