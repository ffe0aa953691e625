"""Positions: where in a team's code an effect stands. Nothing else takes one apart.

A position is numbers joined by dots. The first counts the run's messages from 0. Each later one
counts the effects under the position before it, or, under a gather, its branches.
"""

from __future__ import annotations

from collections.abc import Container, Iterator

BEFORE_THE_RUN = "-1"
"""The position of imported history."""


def child(position: str, number: int) -> str:
    return f"{position}.{number}"


def parent(position: str) -> str:
    return position.rpartition(".")[0]


def judge_of(call: str) -> str:
    """Where a call's judge is asked: before its sign-off, whose effects count from 0."""
    return child(call, -1)


def claims_judge_of(turn: int) -> str:
    """Where a message's answer is judged: apart from the team's effects, which count from 0."""
    return child(str(turn), -1)


def is_claims_judge(position: str) -> bool:
    return position.partition(".")[2] == "-1"


def numbers(position: str) -> tuple[int, ...]:
    """Positions sort by this in the order of the team's code."""
    return tuple(map(int, position.split(".")))


def turn_of(position: str) -> int:
    """The number of the message that a position belongs to."""
    return int(position.partition(".")[0])


def is_inside(position: str, outer: str) -> bool:
    return position.startswith(f"{outer}.")


def ancestors(position: str) -> Iterator[str]:
    """The positions that enclose this one, nearest first."""
    while position := parent(position):
        yield position


def precedes(position: str, here: str, branches: tuple[str, ...]) -> bool:
    """Whether an effect has always ended when the code is `here`, inside these gathers' branches.

    What a neighbouring branch has done by then depends on timing, so it does not count.
    """
    for branch in branches:
        if is_inside(position, parent(branch)) and not is_inside(position, branch):
            return False
    return numbers(position) < numbers(here)


def places(position: str, effects: Container[str]) -> Iterator[tuple[str, int]]:
    """Each branch on the way down to a position, and how far along that branch the way leads."""
    parts = iter(position.split("."))
    branch = next(parts)
    for count in parts:
        yield branch, int(count)
        branch = f"{branch}.{count}"
        if branch not in effects:  # a gather, whose branches are side by side and not in order
            branch = f"{branch}.{next(parts, '')}"
