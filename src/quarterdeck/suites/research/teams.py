"""The same specialists in the three shapes that need no graph."""

from __future__ import annotations

import quarterdeck as qd
from quarterdeck.suites.research.agents import analyst, researcher, reviewer

_SPECIALISTS = (researcher, analyst, reviewer)

single = qd.Agent(
    "single",
    "\n\n".join(["Do these jobs in turn.", *(agent.instructions for agent in _SPECIALISTS)]),
    tools=list(dict.fromkeys(tool for agent in _SPECIALISTS for tool in agent.tools)),
    examples=[example for agent in _SPECIALISTS for example in agent.examples],
)

supervisor = qd.Supervisor(
    _SPECIALISTS,
    instructions="Start with researcher. Keep the citations in square brackets in your answer.",
    share=["request", "reports"],
)

handoffs = qd.Handoffs(
    _SPECIALISTS, pinned="cite each source by its id in square brackets when you answer the user"
)
