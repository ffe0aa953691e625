"""The same specialists in each shape of team."""

from __future__ import annotations

import quarterdeck as qd
from quarterdeck.suites.support import examples
from quarterdeck.suites.support.agents import action, lookup, policy

supervisor = qd.Supervisor(
    [lookup, policy, action],
    instructions="This is a shop's support desk. A refund goes to policy, then to action if allowed.",
    share=["request", "reports"],
    examples=list(examples.for_supervisor()),
    sign_off_examples=list(examples.for_sign_off()),
)
