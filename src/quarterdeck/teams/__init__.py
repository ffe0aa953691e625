"""Topologies. Each decides who goes next, and leaves every effect to the kernel.

The topologies themselves are in `quarterdeck`. These are their less common parts.
"""

from quarterdeck.core.text import labelled
from quarterdeck.teams.builder import TeamAndDiagram
from quarterdeck.teams.built_team import BuiltTeam
from quarterdeck.teams.diagram import mermaid
from quarterdeck.teams.history import History
from quarterdeck.teams.nodes import Node, ask_user

__all__ = ["BuiltTeam", "History", "Node", "TeamAndDiagram", "ask_user", "labelled", "mermaid"]
