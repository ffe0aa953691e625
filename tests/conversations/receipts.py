"""What a customer, a model and a policy are told of writes is held against the books just then."""

import re
from collections import Counter

from tests.conversations.books import require
from tests.conversations.payments import MADE

_CALL = re.compile(r"(another )?“(\w+)” \(amount (-?\d+), purchase id (\w+)\)")
_BRIEFED = re.compile(r'"(o\d+)"[^\n]*?\) (was done|was accepted|turned out not)')
_OUTCOMES = {"was done": "ok", "was accepted": "accepted", "turned out not": "not_done"}
_REFUSALS = ("rejected", "declined", "withdrawn")


def check_receipt(books, conversation, text):
    orders = conversation.orders.values()
    paid = _payments(orders, lambda each: each.counts and not each.is_unweighed)
    done = Counter(call for call, _ in _listed(text, "Done in this conversation"))
    accepted = Counter(call for call, _ in _listed(text, "Accepted, and not final"))
    unsure = Counter(call for call, _ in _listed(text, "Being checked"))
    require(done <= _shown_as(orders, "ok"), "a receipt lists a write that was not made", text)
    require(accepted <= _shown_as(orders, "accepted"), "a receipt wrongly says accepted", text)
    is_whole = "before those" in text or paid <= done + accepted + unsure
    require(is_whole, "a receipt leaves out a write", text, paid)
    paid += _payments(orders, lambda each: each.stands and each.is_newly_unlisted)

    for call, is_another in _listed(text, "Not done"):
        require(is_another or call not in paid, "a receipt denies a write that was made", text)
    for (tool, _, purchase), _ in _listed(text, "Waiting, and not done yet"):
        meant = [order for order in orders if (order.tool, order.spelt) == (tool, purchase)]
        may_wait = any(
            order.is_repeated or not (order.payment or order.taken_back in _REFUSALS)
            for order in meant
        )
        require(may_wait, "a receipt says that a settled call waits", text)

    others = (each for each in books.conversations.values() if each is not conversation)
    theirs = [each for each in others if each.customer == conversation.customer]
    before = _shown_as([order for each in theirs for order in each.orders.values()], "ok")
    for entry in _section(text, "From before").split("; "):
        if entry.endswith(", done"):
            require(_calls(entry)[0][0] in before, "a receipt makes up an earlier write", text)


def check_briefing(conversation, instructions, touched):
    """`touched` are the payments that are changing just now, of which the model may hear late."""
    said = [(order, _OUTCOMES[words]) for order, words in _BRIEFED.findall(instructions)]
    for order, outcome in said:
        is_true = conversation.orders[order].may_show_as(outcome)
        is_true |= outcome == "not_done" and not conversation.orders[order].payments
        require(is_true, f"a model is wrongly told that a write is {outcome}", instructions)
    for order, payment in _steady(conversation, touched):
        if payment.has_returned and payment.known == "not_done":
            require((order.id, "not_done") in said, "a model is not told of a failure", order.id)


def check_writes(judged, writes, touched):
    """`writes` are the `ctx`'s of an order's policy. The bank catches that order's own repeat."""
    conversation = judged.conversation
    listed = [(write.args["order"], "ok" if write.is_final else "accepted") for write in writes]
    for order, outcome in listed:
        is_true = conversation.orders[order].may_show_as(outcome)
        require(is_true, f"ctx.writes wrongly has a write as {outcome}", order)
    for order, payment in _steady(conversation, touched):
        if payment.known in MADE and order is not judged:
            require((order.id, payment.known) in listed, "ctx.writes leaves out a write", order.id)


def _steady(conversation, touched):
    return [(o, p) for o, p in conversation.payments if not (p in touched or p.is_unweighed)]


def _shown_as(orders, outcome):
    return _payments(orders, lambda payment: payment.may_show_as(outcome))


def _payments(orders, is_meant):
    return Counter(
        (order.tool, payment.amount, order.spelt)
        for order in orders
        for payment in filter(is_meant, order.payments.values())
    )


def _section(text, heading):
    found = re.search(rf"{heading}[^:.]*: ([^.]*)\.", text)
    return found[1] if found else ""


def _listed(text, heading):
    return _calls(_section(text, heading))


def _calls(text):
    """Each call as the bank knows it, and whether it is called another one."""
    found = _CALL.findall(text)
    require(len(found) == text.count("“"), "a receipt cannot be read", text)
    return [((tool, int(n), purchase), bool(another)) for another, tool, n, purchase in found]
