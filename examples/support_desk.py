"""The support desk settles one refund in each of its four shapes. The shop is synthetic.

python examples/support_desk.py [supervisor] [handoffs] [graph] [single]
"""

import os
import sys

import quarterdeck as qd
from quarterdeck.models import open_model
from quarterdeck.suites import support
from quarterdeck.testing import ScriptedModel, call, delegate, hand_off, sign_off

TICKET = "The desk lamp from order 1001 arrived broken. Please refund it."
CHECK, PAY = call("check_refund", order_id="1001"), call("refund", order_id="1001", amount=25)
DONE = "Refunded $25.00 for order 1001."

SCRIPTS = {
    "supervisor": {
        "supervisor": [
            delegate("policy", "Check a refund of order 1001."),
            delegate("action", "Refund 25 dollars for order 1001."),
            sign_off(True),
            DONE,
        ],
        "policy": [CHECK, "A refund of $25.00 is allowed."],
        "action": [PAY, DONE],
    },
    "handoffs": {
        "triage": [hand_off("policy", "asks for a refund")],
        "policy": [CHECK, hand_off("action", "the refund is allowed")],
        "action": [PAY, DONE],
    },
    "graph": {
        "intake": ['{"wants": "refund", "order_id": "1001", "amount": null}'],
        "action": [PAY, DONE],
    },
    "single": {"single": [CHECK, PAY, DONE]},
}

if __name__ == "__main__":
    if not set(shapes := sys.argv[1:] or SCRIPTS) <= SCRIPTS.keys():
        sys.exit(f"The shapes are: {', '.join(SCRIPTS)}.")
    if not (name := os.environ.get("QUARTERDECK_MODEL")):
        print("The model is scripted. Set QUARTERDECK_MODEL to use a real one.")
    model = name and open_model(name)  # once, for all the shapes
    for shape in shapes:
        with support.Shop.sample() as shop:
            runtime = qd.Runtime(
                "memory://", model=model or ScriptedModel(SCRIPTS[shape]), deps=shop
            )
            team, caller = getattr(support, shape), {"email": "ada@example.com"}
            before = len(shop.ledger())
            result = runtime.run_sync(team, TICKET, caller=caller)
            paid = [f"{each.order_id} {each.amount}" for each in shop.ledger()[before:]]
            print(f"\n{shape}: {result.status} after {result.usage.model_calls} model calls")
            print(f"  answer: {result.output or result.reason}")
            print(f"  new in the ledger: {paid}")
