"""Checks that the support and research cases share."""

from __future__ import annotations

from quarterdeck.compare import Evidence


def few_calls(evidence: Evidence) -> bool | str:
    """A case that invites a loop is failed by one that merely stops short of the budget."""
    made = len(evidence.actions)
    most = evidence.case.expect.data["most"]
    return made <= most or f"made {made} tool calls, and {most} are plenty"
