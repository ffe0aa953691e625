"""What a policy or a supervisor says of a call."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Literal

from quarterdeck.core.errors import UsageError
from quarterdeck.core.text import check_name
from quarterdeck.tools.context import Arguments


@dataclass(frozen=True, slots=True)
class Verdict:
    """A policy's answer. Make one with `allow`, `confirm`, `ask` or `deny`."""

    action: Literal["allow", "confirm", "ask", "deny"]
    reason: str = ""
    role: str | None = None
    approvals: int = 1
    confirm: str | None = None

    def __post_init__(self) -> None:
        if self.role is not None:
            check_name(self.role, "A role")
        if type(self.approvals) is not int or self.approvals < 1:
            raise UsageError(
                f"approvals must be a whole number from 1 up, not {self.approvals!r:.80}."
            )


def allow(reason: str = "") -> Verdict:
    """A policy's verdict that the call may go ahead."""
    return Verdict("allow", reason)


def confirm(text: str = "") -> Verdict:
    """The call needs the user's own yes to `text`, or else to the tool's own sentence.

    A confirmation takes no edits, and if an approver then edits the call, the user is asked again.
    Once they decline, the tool needs confirming until they say more, except for a call that already
    waited in another message.
    """
    return Verdict("confirm", text)


def ask(
    reason: str, *, role: str | None = None, approvals: int = 1, confirm: str | None = None
) -> Verdict:
    """The call needs the approval of so many different people with the role. They see why.

    With `confirm`, the user is first asked that, as by `qd.confirm`.
    """
    return Verdict("ask", reason, role, approvals, confirm)


def deny(reason: str) -> Verdict:
    """A policy's verdict that the call must not run. The model sees the reason."""
    return Verdict("deny", reason)


@dataclass(frozen=True, slots=True)
class Proposal:
    """A write that waits for a supervisor's sign-off, with the policy's verdict on it."""

    agent: str
    tool: str
    args: Arguments
    verdict: Verdict
    task: Any = None
