"""What stands in a journal, and in a server, for an agent that another framework runs."""

from __future__ import annotations

from collections.abc import Iterable
from types import MappingProxyType
from typing import Any

from quarterdeck.core.errors import UsageError
from quarterdeck.core.text import check_name
from quarterdeck.journal.timeline import GUARD_MARK
from quarterdeck.teams.agent import by_name
from quarterdeck.tools.tool import Tool


class Guarded:
    """A team of a name and tools alone. Its `shape` tells its runs from those of any other."""

    agents = ()
    shape = MappingProxyType({GUARD_MARK: ""})

    def __init__(self, name: str, tools: Iterable[Tool]) -> None:
        if not isinstance(tools, Iterable):
            raise UsageError(f"tools must be a list of tools, not {tools!r:.80}.")
        self.name, self.tools = check_name(name, "A guard's name"), tuple(tools)
        self.held = by_name(self.tools, name)

    async def lead(self, run: Any, input: Any) -> None:
        """A first message needs no work."""
