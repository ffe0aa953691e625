"""A team none of whose text may leave the process unasked. All of it is synthetic."""

import quarterdeck as qd
from quarterdeck.testing import ScriptedModel, call, delegate, sign_off

TICKET = "MARK-ticket from ada@example.com, card 4242 4242 4242 4242, member M-1234"


@qd.read_tool
def find_order(note: str) -> dict:
    return {"MARK-result": "bob@example.com", "password": "hunter2", "card": 4242424242424242}


@qd.read_tool
def broken() -> str:
    raise OSError("MARK-error for eve@example.com")


@qd.write_tool(policy=lambda: qd.ask("MARK-reason for ada@example.com"))
def refund(amount: int) -> str:
    return "MARK-receipt"


tools = [find_order, broken, refund]
team = qd.Supervisor([qd.Agent("action", "MARK-instructions", tools=tools)], name="desk")
reads = [
    call("find_order", note="MARK-argument\nada@example.com"),
    call("broken"),
    call("MARK_tool"),
]
model = ScriptedModel(
    {
        "desk": [delegate("action", "MARK-task"), sign_off(True, "MARK-yes"), "MARK-answer"],
        "action": [reads, call("refund", amount=5), "MARK-report"],
    },
    name="openai:made-up",
)
