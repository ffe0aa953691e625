"""What a backtest found, and the verdicts that differ from those of an earlier one."""

from __future__ import annotations

import json
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from os import PathLike

from pydantic import BaseModel, ValidationError

from quarterdeck.files import BadFile, read_text
from quarterdeck.testing.backtests.calls import ACTIONS, BacktestCall, call_json
from quarterdeck.values.codec import Json

REPORT_FORMAT = 1
_PARTICULAR = re.compile(r"[\w.+-]{1,64}@[\w.-]+\w|\b\w{0,64}\d(?:[\w,.-]*\w)?")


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
        was = self.before
        now = self.after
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


@dataclass(frozen=True, slots=True)
class BacktestReport:
    """What a backtest found. `calls` has each write, in the order of the log.

    `problems` are the first thousand things that could not be read, of `problem_count` in all.
    `notes` say what the figures leave out. `flips` is None without a baseline, and otherwise has
    each write whose verdict changed, with `before`, `after` and `direction`.
    """

    team: str
    conversations: int
    calls: tuple[BacktestCall, ...]
    problems: tuple[BadFile, ...]
    problem_count: int
    notes: tuple[str, ...]
    flips: tuple[Flip, ...] | None = None

    def to_json(self) -> dict[str, Json]:
        """The report as plain data. Saved, it is a later backtest's baseline."""
        flips = self.flips and [
            {
                "direction": flip.direction,
                "before": call_json(flip.before),
                "after": flip.after and call_json(flip.after),
            }
            for flip in self.flips
        ]
        return summary(self) | {
            "flips": None if flips is None else list(flips),
            "problems": [
                {"file": each.file, "line": each.line, "message": str(each)}
                for each in self.problems
            ],
            "calls": list(map(call_json, self.calls)),
        }


def by_reason(
    calls: Iterable[BacktestCall],
) -> list[tuple[tuple[str, str, str], list[BacktestCall]]]:
    """The stopped calls by their action, tool and pattern of reason, the commonest first."""
    groups: defaultdict[tuple[str, str, str], list[BacktestCall]] = defaultdict(list)
    for call in calls:
        if call.action != "allow":
            groups[call.action, call.tool, _PARTICULAR.sub("…", call.reason[:300])].append(call)
    return sorted(groups.items(), key=lambda group: -len(group[1]))


def summary(report: BacktestReport) -> dict[str, Json]:
    """The figures that the terminal, the page and the JSON share."""
    calls = report.calls
    by_tool: defaultdict[str, list[BacktestCall]] = defaultdict(list)
    for call in calls:
        by_tool[call.tool].append(call)
    reasons = [
        {
            "action": action,
            "tool": tool,
            "reason": alike[0].reason if len({call.reason for call in alike}) == 1 else pattern,
            "count": len(alike),
        }
        for (action, tool, pattern), alike in by_reason(calls)
    ]
    labels = {
        name: _counts([call for call in calls if call.wanted is wanted])
        for name, wanted in (("not_wanted", False), ("wanted", True))
    }
    return {
        "format": REPORT_FORMAT,
        "team": report.team,
        "conversations": report.conversations,
        "writes": len(calls),
        "counts": _counts(list(calls)),
        "tools": {name: _counts(own) for name, own in sorted(by_tool.items())},
        "reasons": reasons,
        "load": _load([call for call in calls if call.approvals], calls),
        "labels": labels if any(call.wanted is not None for call in calls) else None,
        "failed": sum(call.failed for call in calls),
        "notes": list(report.notes),
        "problem_count": report.problem_count,
    }


def _counts(calls: list[BacktestCall]) -> dict[str, int]:
    counts = Counter(call.action for call in calls)
    return {action: counts[action] for action in ACTIONS}


def _load(asked: list[BacktestCall], calls: tuple[BacktestCall, ...]) -> dict[str, Json]:
    """What approvers would have had to do. Days are UTC's, from the first write to the last."""
    roles: Counter[str | None] = Counter()
    days: Counter[str] = Counter()
    for call in asked:
        roles[call.role] += call.approvals
        if call.time is not None:
            days[datetime.fromtimestamp(call.time, UTC).date().isoformat()] += call.approvals
    dated = [call.time // 86_400 for call in calls if call.time is not None]
    return {
        "items": len(asked),
        "approvals": roles.total(),
        "conversations": len({call.conversation for call in asked}),
        "roles": [{"role": role, "approvals": n} for role, n in roles.most_common()],
        "per_day": days.total() / (max(dated) - min(dated) + 1) if days else None,
        "busiest_day": next(({"day": d, "approvals": n} for d, n in days.most_common(1)), None),
        "confirmations": sum(call.confirm for call in calls),
    }
