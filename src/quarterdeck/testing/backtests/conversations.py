"""A past conversation, whichever program recorded it."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from quarterdeck.core.chat_logs import Step
from quarterdeck.files import BadFile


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
