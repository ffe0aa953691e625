"""What stands in a journal, and in a server, for an agent that another framework runs."""

from __future__ import annotations

from collections.abc import Iterable
from types import MappingProxyType
from typing import Any

from quarterdeck.core.errors import UsageError
from quarterdeck.core.events import Event
from quarterdeck.core.text import check_name
from quarterdeck.journal import kinds
from quarterdeck.teams.agent import by_name
from quarterdeck.tools.tool import Tool

_MARK = "guard"


class Guarded:
    """A team of a name and tools alone. Its `shape` tells its runs from those of any other."""

    agents = ()
    shape = MappingProxyType({_MARK: ""})

    def __init__(self, name: str, tools: Iterable[Tool]) -> None:
        if not isinstance(tools, Iterable):
            raise UsageError(f"tools must be a list of tools, not {tools!r:.80}.")
        self.name, self.tools = check_name(name, "A guard's name"), tuple(tools)
        self.held = by_name(self.tools, name)

    async def lead(self, run: Any, input: Any) -> None:
        """A first message needs no work."""


def is_between_calls(event: Event) -> bool:
    """A guard resumes its run for each call and completes it again, which is no news to anyone."""
    ending = kinds.ENDING.of(event)
    return ending["status"] == "completed" if ending else kinds.RESUMED.of(event) is not None


def is_guarded(first: Event) -> bool:
    """Whether a guard keeps the run that begins with this event."""
    message = kinds.MESSAGE.of(first)
    return message is not None and f"'{first.path[0]}' {_MARK}" in message["shape"]
