"""The desk under a supervisor, as handoffs, and as one agent. `workflow` has it as a graph."""

from __future__ import annotations

import quarterdeck as qd
from quarterdeck.suites.support import examples
from quarterdeck.suites.support.agents import action, lookup, policy

_DESK = (
    "This is a shop's help desk. A refund goes to policy, then to action if allowed. "
    "A cancellation or a new address goes straight to action. A question changes nothing."
)

supervisor = qd.Supervisor(
    [lookup, policy, action],
    instructions=_DESK,
    share=["request", "reports"],
    examples=examples.SUPERVISOR,
    sign_off_examples=examples.SIGN_OFF,
)


def _handing_on(specialist: qd.Agent) -> qd.Agent:
    """The same specialist, whose examples end in a handoff where the ticket is not yet settled."""
    return qd.Agent(
        specialist.name,
        f"{specialist.instructions} If the customer's request needs another step, hand off.",
        description=specialist.description,
        tools=specialist.tools,
        examples=examples.HANDING_ON[specialist.name],
        max_repeats=specialist.max_repeats,
    )


_triage = qd.Agent(
    "triage",
    f"Hand each ticket to the right specialist. {_DESK}",
    examples=examples.TRIAGE,
)

handoffs = qd.Handoffs(
    [_triage, _handing_on(lookup), _handing_on(policy), action],
    edges={
        "triage": ["lookup", "policy", "action"],
        "lookup": ["policy", "action"],
        "policy": ["action"],
    },
)

single = qd.Agent(
    "single",
    "You are a shop's help desk. Use the tools, then answer with what they said. Check a refund "
    "before you pay it, with a null amount unless the customer names one. If a change is denied, "
    "say so and do not try again.",
    tools=list(dict.fromkeys([*lookup.tools, *policy.tools, *action.tools])),
    examples=examples.SINGLE,
    max_repeats=3,
)
