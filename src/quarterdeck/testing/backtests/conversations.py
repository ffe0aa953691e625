"""A past conversation, whichever program recorded it."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from quarterdeck.core.codec import Json
from quarterdeck.core.context import Write
from quarterdeck.core.values import Kept
from quarterdeck.files import BadFile


@dataclass(frozen=True, slots=True)
class Said:
    """What the user wrote. An answer to a question is not a `new_message`."""

    text: str
    new_message: bool = True


@dataclass(frozen=True, slots=True)
class Replied:
    text: str


@dataclass(slots=True, eq=False)
class Called:
    """A tool call and what came of it. `arguments` are as the model gave them, text or data.

    A stored run also knows the `write` that a call made, and may have its arguments only as `kept`.
    """

    tool: str
    arguments: Json
    line: int | None = None
    time: float | None = None
    agent: str = ""
    outcome: Literal["ok", "failed", "unknown"] = "unknown"
    result: Any = None
    kept: Kept | None = None
    write: Write | None = None


Step = Said | Replied | Called


@dataclass(slots=True)
class Conversation:
    """`row` is what the log holds for it, which the user's own functions get."""

    id: str
    row: Mapping[str, Any]
    file: str = ""
    line: int | None = None
    steps: list[Step] = field(default_factory=list)
    problems: list[BadFile] = field(default_factory=list)

    def at(self, line: int | None) -> str:
        return f"{self.file}, line {line}" if line else self.file

    def note(self, problem: str, line: int | None = None) -> None:
        message = f"conversation {self.id!r:.80}: {problem}"
        self.problems.append(BadFile(message, self.file, line or self.line))
