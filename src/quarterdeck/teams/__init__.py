"""Topologies. Each decides who goes next, and leaves every effect to the kernel.

The topologies themselves are in `quarterdeck`. These are their less common parts.
"""

from typing import TYPE_CHECKING

from quarterdeck.core.lazy import offer_lazily
from quarterdeck.core.text import labelled
from quarterdeck.teams.diagram.diagram import mermaid
from quarterdeck.teams.history import History

if TYPE_CHECKING:
    from quarterdeck.teams.builder.builder import TeamAndDiagram
    from quarterdeck.teams.builder.built_team import BuiltTeam
    from quarterdeck.teams.graph.nodes import Node, ask_user

offer_lazily(
    globals(),
    {
        "TeamAndDiagram": "quarterdeck.teams.builder.builder",
        "BuiltTeam": "quarterdeck.teams.builder.built_team",
        "Node": "quarterdeck.teams.graph.nodes",
        "ask_user": "quarterdeck.teams.graph.nodes",
    },
)

__all__ = ["BuiltTeam", "History", "Node", "TeamAndDiagram", "ask_user", "labelled", "mermaid"]
