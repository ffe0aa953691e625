"""What a policy or a supervisor says of a call."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Literal

from quarterdeck.core.context import Arguments


@dataclass(frozen=True, slots=True)
class Verdict:
    """A policy's answer. Make one with `allow`, `ask` or `deny`."""

    action: Literal["allow", "ask", "deny"]
    reason: str = ""


def allow(reason: str = "") -> Verdict:
    """The call may go ahead."""
    return Verdict("allow", reason)


def ask(reason: str) -> Verdict:
    """The call needs a person's approval. They see the reason."""
    return Verdict("ask", reason)


def deny(reason: str) -> Verdict:
    """The call must not run. The model sees the reason."""
    return Verdict("deny", reason)


@dataclass(frozen=True, slots=True)
class Proposal:
    """A write that waits for a supervisor's sign-off, with the policy's verdict on it."""

    agent: str
    tool: str
    args: Arguments
    verdict: Verdict
    task: Any = None
