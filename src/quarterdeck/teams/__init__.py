"""Topologies. Each decides who goes next, and leaves every effect to the kernel.

The topologies themselves are in `quarterdeck`. These are their less common parts.
"""

from typing import TYPE_CHECKING

from quarterdeck.core.lazy import offer_lazily
from quarterdeck.core.text import labelled
from quarterdeck.teams.diagram import mermaid
from quarterdeck.teams.history import History

if TYPE_CHECKING:
    from quarterdeck.teams.builder import BuiltTeam, TeamAndDiagram
    from quarterdeck.teams.graph.nodes import Node, ask_user

offer_lazily(
    globals(),
    {
        "TeamAndDiagram": "quarterdeck.teams.builder",
        "BuiltTeam": "quarterdeck.teams.builder",
        "Node": "quarterdeck.teams.graph.nodes",
        "ask_user": "quarterdeck.teams.graph.nodes",
    },
)

__all__ = ["BuiltTeam", "History", "Node", "TeamAndDiagram", "ask_user", "labelled", "mermaid"]
