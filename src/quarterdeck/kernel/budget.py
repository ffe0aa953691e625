"""Limits: reserve before a call, so that parallel branches cannot overspend together."""

from __future__ import annotations

import asyncio
import sys
import time
from collections.abc import Callable, Sequence
from decimal import Decimal
from statistics import median_high
from typing import NamedTuple

from quarterdeck.core.limits import Limits
from quarterdeck.core.model import Tokens
from quarterdeck.core.results import Status
from quarterdeck.core.store import RunInfo, RunQuery, Store
from quarterdeck.journal.payloads import ModelRequest
from quarterdeck.journal.record import Record
from quarterdeck.journal.spend import Spend
from quarterdeck.kernel.homes import Naming, OwnRuns, is_unnamed
from quarterdeck.kernel.roster import Team
from quarterdeck.kernel.signals import Halted

Pricing = Callable[[Tokens], Decimal]

Room = tuple[ModelRequest, str | None]
"""What a model call may spend, and the limit that lowered its output cap, if one did."""

_SMALL_RUN = 20_000  # tokens
_NO_CAP = sys.maxsize
# The cost guard goes by so many of a team's recent runs, once there are enough.
_RUNS = 100
_ENOUGH = 10
_KEPT_SECONDS = 5.0


class Budget:
    def __init__(self, limits: Limits, spend: Spend, usual: Usual) -> None:
        self.limits, self.spend, self.usual = limits, spend, usual
        self.max_cost, self._multiple = limits.max_cost, limits.cost_guard or 0
        self._unusual_tokens = int(min(usual.tokens * self._multiple, _NO_CAP)) or _NO_CAP
        self._unusual_cost = usual.cost and usual.cost * Decimal(self._multiple)
        self._model_calls = _cap(limits.max_model_calls)
        self._tool_calls = _cap(limits.max_tool_calls)
        self._input = _cap(limits.max_input_tokens)
        self._output = _cap(limits.max_output_tokens)
        self._tokens = _cap(limits.max_total_tokens)
        self._depth = _cap(limits.max_depth)

    def check_depth(self, depth: int) -> None:
        if depth > self._depth:
            raise self.exhausted("max_depth", f"a delegation would be {depth} deep")

    def check_tool_call(self) -> None:
        if (used := self.spend.total.tool_calls) >= self._tool_calls:
            raise self.exhausted("max_tool_calls", f"{used} were made and another is needed")
        self._check_spent()
        self._check_usual()

    def room_for_call(
        self, model: str, prompt: int, wanted: int, price: Pricing | None
    ) -> Room | None:
        """The room for a model call, or None if calls in flight must settle first."""
        total, others = self.spend.total, self.spend.reserved.values()
        if (used := total.model_calls) >= self._model_calls:
            raise self.exhausted("max_model_calls", f"{used} were made and another is needed")
        inputs, outputs = total.input + prompt, total.output
        for _, other in others:
            inputs += other["input_estimate"]
            outputs += other["max_output_tokens"]
        output, bound_by, cost = wanted, None, None
        if inputs > self._input:
            output, bound_by = 0, "max_input_tokens"
        if outputs + output > self._output:
            output, bound_by = self._output - outputs, "max_output_tokens"
        if inputs + outputs + output > self._tokens:
            output, bound_by = self._tokens - inputs - outputs, "max_total_tokens"
        if price is not None and output > 0:
            cost = price(Tokens(prompt, output))  # what it is charged, if a crash loses it
        if self.max_cost is not None and price is not None and cost is not None:
            left = self.max_cost - total.cost - sum(Decimal(r["max_cost"]) for _, r in others)
            floor = price(Tokens(prompt, 0))
            if cost > left:
                affordable = int(output * (left - floor) / (cost - floor)) if left > floor else 0
                output, bound_by, cost = affordable, "max_cost", left
        if bound_by is not None and others:
            return None
        if bound_by is not None and output < 1:
            raise self.exhausted(bound_by, f"{self._spent()}, and the next call does not fit")
        self._check_usual()
        request: ModelRequest
        request = {"model": model, "input_estimate": prompt, "max_output_tokens": output}
        if cost is not None:
            request["max_cost"] = str(cost)
        return request, bound_by

    def exhausted(self, limit: str, observed: str) -> Halted:
        return Halted(
            Status.BUDGET_EXHAUSTED,
            f"Stopped at {limit}={getattr(self.limits, limit)}: {observed}. "
            "Resume with a higher limit to go on.",
            limit,
        )

    def _check_spent(self) -> None:
        """A reply can cost more than was reserved for it. No tool may follow such a reply."""
        total = self.spend.total
        if total.input > self._input:
            raise self.exhausted("max_input_tokens", self._spent())
        if total.output > self._output:
            raise self.exhausted("max_output_tokens", self._spent())
        if total.input + total.output > self._tokens:
            raise self.exhausted("max_total_tokens", self._spent())
        if self.max_cost is not None and total.cost > self.max_cost:
            raise self.exhausted("max_cost", self._spent())

    def _check_usual(self) -> None:
        spend, total = self.spend, self.spend.total
        # The worst case charged for a call lost in a crash is no sign of a runaway.
        if total.input + total.output - spend.presumed_tokens > self._unusual_tokens:
            self._stop_runaway(f"{self.usual.tokens:.0f} tokens")
        elif self._unusual_cost and total.cost - spend.presumed_cost > self._unusual_cost:
            self._stop_runaway(f"${self.usual.cost:.4f}")

    def _stop_runaway(self, usual: str) -> None:
        total, multiple = self.spend.total, self._multiple
        # However small a team's runs have been, a few small calls are no runaway.
        if total.model_calls > multiple or total.input + total.output > _SMALL_RUN:
            observed = f"{self._spent()}, over {multiple:g} times this team's median of {usual}"
            raise self.exhausted("cost_guard", observed)

    def _spent(self) -> str:
        total = self.spend.total
        money = "" if total.unpriced else f" (${total.cost:.4f})"
        return f"{total.input} input and {total.output} output tokens were spent{money}"


def _cap(limit: int | None) -> int:
    return _NO_CAP if limit is None else limit


class Usual(NamedTuple):
    """What a team's runs usually spend. It is zero where there is too little history."""

    tokens: int = 0
    cost: Decimal = Decimal(0)


_UNKNOWN = Usual()


class _Watch(NamedTuple):
    team: str
    naming: Naming | None
    multiple: float


class UsualSpend:
    def __init__(self, store: Store, own_runs: OwnRuns) -> None:
        self._store = store
        self._own_runs = own_runs
        self._known: dict[_Watch, tuple[float, Usual]] = {}
        self._reading: tuple[asyncio.AbstractEventLoop, asyncio.Lock] | None = None

    async def of(self, team: Team, record: Record, multiple: float) -> Usual:
        """The team's usual spend, or this conversation's: each message carries all before it."""
        watch = _Watch(team.name, getattr(team, "naming", None), multiple)
        until, usual = self._known.get(watch, (0.0, _UNKNOWN))
        if time.monotonic() >= until:
            usual = await self._of_team(team, watch)
        tokens = usual.tokens and max(usual.tokens, record.most_tokens)
        return Usual(tokens, usual.cost and max(usual.cost, record.most_cost))

    def forget(self) -> None:
        self._known.clear()

    async def _of_team(self, team: Team, watch: _Watch) -> Usual:
        completed = await self._store.recent_spend(team.name, _RUNS)
        if len(completed) >= _ENOUGH and is_unnamed(team):
            query = RunQuery(team.name, Status.COMPLETED, limit=_RUNS)
            completed = await self._own_spend(team, await self._store.runs(query))
        if len(completed) < _ENOUGH:
            return _UNKNOWN
        latest = await self._store.runs(RunQuery(team.name, limit=_RUNS))
        stopped = [run for run in latest if run.status is Status.BUDGET_EXHAUSTED]
        samples = (completed, await self._own_spend(team, stopped))
        multiple = watch.multiple
        tokens = _median(multiple, *([Decimal(n) for n, _ in runs] for runs in samples))
        cost = _median(multiple, *([c for _, c in runs if c] for runs in samples))
        usual = Usual(int(tokens), cost)
        self._known[watch] = (time.monotonic() + _KEPT_SECONDS, usual)
        return usual

    async def _own_spend(
        self, team: Team, runs: Sequence[RunInfo]
    ) -> list[tuple[int, Decimal | None]]:
        loop = asyncio.get_running_loop()
        if self._reading is None or self._reading[0] is not loop:
            self._reading = loop, asyncio.Lock()
        async with self._reading[1]:  # or runs that start together would each read every journal
            return [(run.tokens, run.cost) for run in await self._own_runs.among(team, runs)]


def _median(multiple: float, completed: Sequence[Decimal], stopped: Sequence[Decimal]) -> Decimal:
    """Of the completed runs. But many runs far above it are the team's real work, not outliers."""
    if len(completed) < _ENOUGH:
        return Decimal(0)
    median = median_high(completed)
    large = [spent for spent in (*completed, *stopped) if spent > median * Decimal(multiple)]
    return median_high(large) if len(large) >= _ENOUGH else median
