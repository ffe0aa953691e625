"""A receipt is read as a customer would read it, and held against the bank as it is just then."""

import re
from collections import Counter

from tests.conversations.books import require

_CALL = re.compile(r"(another )?“(\w+)” \(amount (-?\d+), purchase id (\w+)\)")
_REFUSALS = ("rejected", "declined", "withdrawn")


def check_receipt(books, conversation, text):
    orders = conversation.orders.values()
    paid = _payments(orders)
    done = Counter(call for call, _ in _listed(text, "Done in this conversation"))
    unsure = Counter(call for call, _ in _listed(text, "Being checked"))
    require(done <= paid, "a receipt lists a write that was not made", text, paid)
    is_cut_short = "before those" in text
    require(is_cut_short or paid <= done + unsure, "a receipt leaves out a write", text, paid)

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
    before = _payments(order for each in theirs for order in each.orders.values())
    for entry in _section(text, "From before").split("; "):
        if entry.endswith(", done"):
            require(_calls(entry)[0][0] in before, "a receipt makes up an earlier write", text)


def _payments(orders):
    return Counter((o.tool, o.payment.amount, o.spelt) for o in orders if o.payment)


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
