"""A team whose refunds are accepted first. `BANK` has what the bank then says of each order."""

from decimal import Decimal

import quarterdeck as qd
from quarterdeck.testing import ScriptedModel, call

BANK = {}


def look_up(order_id):
    return BANK[order_id]


@qd.write_tool(policy=lambda: qd.allow(), reconcile=look_up)
def refund(order_id: str, amount: Decimal, outcome: str = "=1+1", lines: tuple[int, ...] = (1,)):
    """Pay money back."""
    if order_id == "lost":
        raise TimeoutError("no reply")
    return qd.Accepted("re_1")


def reply(request):
    if request.messages[-1].role == "tool":
        return "On its way."
    order_id, amount = request.messages[0].text.split()
    return call("refund", order_id=order_id, amount=amount)


team = qd.Agent("billing", "Refund what is asked.", tools=[refund])
model = ScriptedModel({"billing": reply})
