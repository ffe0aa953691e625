"""A team for the command-line tests. Its ledger is a file, and CRASH says where it dies."""

import os
import signal
import time
from decimal import Decimal
from pathlib import Path

import quarterdeck as qd
from quarterdeck.testing import ScriptedModel, call, delegate, sign_off


def crash_point(name):
    if os.environ.get("CRASH") == name:
        os.kill(os.getpid(), signal.SIGKILL)
    if os.environ.get("STALL") == name:
        Path("stalled").touch()
        time.sleep(120)


def policy(amount: Decimal) -> qd.Verdict:
    crash_point("before")
    return qd.allow() if amount <= 100 else qd.ask("over 100")


@qd.write_tool(policy=policy)
def refund(ctx: qd.Context, amount: Decimal) -> str:
    crash_point("inside, unpaid")
    with ctx.deps.open("a") as ledger:
        ledger.write(f"{amount}\n")
    crash_point("inside, paid")
    return "paid"


def supervise(request):
    text = next(each.text for each in reversed(request.messages) if each.role == "user")
    return [delegate("action", text), sign_off(True), f"Settled: {text}"][request.index % 3]


def act(request):
    if request.messages[-1].role == "user":
        return call("refund", amount=request.messages[0].text.split()[-1])
    crash_point("after")
    return "Paid."


team = qd.Supervisor([qd.Agent("action", "Pay.", tools=[refund])])
model = ScriptedModel({"supervisor": supervise, "action": act})
deps = Path("ledger")
