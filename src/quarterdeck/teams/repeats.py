"""Stopping an agent that keeps making a call that it has been refused."""

from __future__ import annotations

from collections.abc import Sequence

from quarterdeck.core.errors import StepFailed
from quarterdeck.core.model import Message, ToolCall
from quarterdeck.core.replies import parse_arguments
from quarterdeck.core.text import one_line
from quarterdeck.kernel.run import Run
from quarterdeck.values.codec import fingerprint

_REFUSED = ("invalid", "unknown_tool", "denied", "rejected", "expired")


class Repeats:
    """Counts each refused call, for as long as every reply makes it again."""

    def __init__(self, agent: str, most: int) -> None:
        self._agent, self._most = agent, most
        self._counts: dict[str, int] = {}

    def check(self, run: Run, calls: Sequence[ToolCall], results: Sequence[Message]) -> None:
        counts: dict[str, int] = {}
        for made, result in zip(calls, results, strict=True):
            if result.is_error and run.outcome_of(made) in _REFUSED:
                key = _identity(made)
                counts[key] = counts.get(key, self._counts.get(key, 0)) + 1
                if counts[key] >= self._most:
                    raise StepFailed(
                        f"'{self._agent}' was stopped after making the same call of "
                        f"'{made.name}' {counts[key]} times running. {one_line(result.text, 300)}",
                        status="blocked",
                    )
        self._counts = counts


def _identity(made: ToolCall) -> str:
    try:
        return fingerprint([made.name, parse_arguments(made.arguments)])
    except (ValueError, ArithmeticError, KeyError, TypeError, RecursionError):
        return fingerprint([made.name, made.arguments])
