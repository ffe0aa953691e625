"""The verdicts that differ from those of an earlier backtest."""

from __future__ import annotations

import json
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from os import PathLike

from pydantic import BaseModel, ValidationError

from quarterdeck.files import BadFile, read_text
from quarterdeck.testing.backtests.calls import ACTIONS, BacktestCall

REPORT_FORMAT = 1


@dataclass(frozen=True, slots=True)
class Flip:
    """One write's verdicts. `after` is None if the write is no longer found."""

    before: BacktestCall
    after: BacktestCall | None

    @property
    def direction(self) -> str:
        """Stricter, looser or missing. Another role could be either, so it counts as looser."""
        if self.after is None:
            return "missing"
        was, now = self.before, self.after
        if was.action != now.action:
            is_looser = ACTIONS.index(now.action) < ACTIONS.index(was.action)
        else:
            is_looser = (
                now.approvals < was.approvals
                or now.confirm < was.confirm
                or was.role not in (None, now.role)
            )
        return "looser" if is_looser else "stricter"


class _Saved(BaseModel):
    format: int
    calls: list[BacktestCall]


def read_baseline(path: str | PathLike[str]) -> list[BacktestCall]:
    try:
        saved = _Saved.model_validate(json.loads(read_text(path)))
    except (ValidationError, json.JSONDecodeError, RecursionError):
        why = "is not a backtest's report. Make one with `quarterdeck backtest … --json`."
        raise BadFile(why, str(path)) from None
    if saved.format > REPORT_FORMAT:
        raise BadFile("was written by a newer Quarterdeck. Upgrade, or make it again.", str(path))
    return saved.calls


def flips(before: Sequence[BacktestCall], after: Sequence[BacktestCall]) -> tuple[Flip, ...]:
    now = _by_place(after)
    pairs = (Flip(call, now.get(place)) for place, call in _by_place(before).items())
    return tuple(f for f in pairs if f.after is None or _needs(f.before) != _needs(f.after))


def _by_place(calls: Sequence[BacktestCall]) -> dict[tuple[str, str, int], BacktestCall]:
    """Counted for each tool, so that declaring another tool moves no call."""
    seen: Counter[tuple[str, str]] = Counter()
    placed = {}
    for call in calls:
        seen[call.conversation, call.tool] += 1
        placed[call.conversation, call.tool, seen[call.conversation, call.tool]] = call
    return placed


def _needs(call: BacktestCall) -> tuple[object, ...]:
    return call.action, call.confirm, call.role, call.approvals
