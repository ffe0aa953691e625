"""Topologies. Each decides who goes next, and leaves every effect to the kernel.

The topologies themselves are in `quarterdeck`. These are their less common parts.
"""

from typing import TYPE_CHECKING

from quarterdeck.core.lazy import offer_lazily
from quarterdeck.core.text import labelled
from quarterdeck.teams.diagram import mermaid
from quarterdeck.teams.history import History

if TYPE_CHECKING:
    from quarterdeck.teams.builder import TeamAndDiagram
    from quarterdeck.teams.built_team import BuiltTeam
    from quarterdeck.teams.nodes import Node, ask_user

offer_lazily(
    globals(),
    {
        "TeamAndDiagram": "quarterdeck.teams.builder",
        "BuiltTeam": "quarterdeck.teams.built_team",
        "Node": "quarterdeck.teams.nodes",
        "ask_user": "quarterdeck.teams.nodes",
    },
)

__all__ = ["BuiltTeam", "History", "Node", "TeamAndDiagram", "ask_user", "labelled", "mermaid"]
