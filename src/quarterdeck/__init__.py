"""Teams of LLM agents that can be trusted with money and customer data."""

from typing import TYPE_CHECKING

from quarterdeck import errors
from quarterdeck.core.attachments import File
from quarterdeck.core.errors import NotDone, QuarterdeckError, StepFailed, ToolFailed
from quarterdeck.core.events import Event
from quarterdeck.core.lazy import offer_lazily
from quarterdeck.core.limits import Limits
from quarterdeck.core.model import Message, Model, ModelSettings, call
from quarterdeck.core.results import Pending, Report, Result, Status, Usage
from quarterdeck.kernel.model_calls import Prompt
from quarterdeck.kernel.roster import Team
from quarterdeck.kernel.run import Run
from quarterdeck.tools.allowances import Allowance
from quarterdeck.tools.context import Context, Read, Write
from quarterdeck.tools.decorators import read_tool, write_tool
from quarterdeck.tools.tool import Accepted, Tool
from quarterdeck.tools.verdicts import Proposal, Verdict, allow, ask, confirm, deny

if TYPE_CHECKING:
    from quarterdeck.runtime import Runtime
    from quarterdeck.teams.agent import Agent
    from quarterdeck.teams.builder import build_custom_multi_agent, build_team
    from quarterdeck.teams.graph.edges import END
    from quarterdeck.teams.graph.graph import Graph
    from quarterdeck.teams.handoffs import Handoffs
    from quarterdeck.teams.routing import Delegation, Finish, Progress
    from quarterdeck.teams.supervisor import Supervisor

offer_lazily(
    globals(),
    {
        "Runtime": "quarterdeck.runtime",
        "Agent": "quarterdeck.teams.agent",
        "Delegation": "quarterdeck.teams.routing",
        "Finish": "quarterdeck.teams.routing",
        "Progress": "quarterdeck.teams.routing",
        "Supervisor": "quarterdeck.teams.supervisor",
        "build_custom_multi_agent": "quarterdeck.teams.builder",
        "build_team": "quarterdeck.teams.builder",
        "END": "quarterdeck.teams.graph.edges",
        "Graph": "quarterdeck.teams.graph.graph",
        "Handoffs": "quarterdeck.teams.handoffs",
    },
)

__all__ = [
    "END",
    "Accepted",
    "Agent",
    "Allowance",
    "Context",
    "Delegation",
    "Event",
    "File",
    "Finish",
    "Graph",
    "Handoffs",
    "Limits",
    "Message",
    "Model",
    "ModelSettings",
    "NotDone",
    "Pending",
    "Progress",
    "Prompt",
    "Proposal",
    "QuarterdeckError",
    "Read",
    "Report",
    "Result",
    "Run",
    "Runtime",
    "Status",
    "StepFailed",
    "Supervisor",
    "Team",
    "Tool",
    "ToolFailed",
    "Usage",
    "Verdict",
    "Write",
    "allow",
    "ask",
    "build_custom_multi_agent",
    "build_team",
    "call",
    "confirm",
    "deny",
    "errors",
    "read_tool",
    "write_tool",
]
