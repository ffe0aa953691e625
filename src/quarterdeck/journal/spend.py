"""What one user message has spent, and what its calls in flight have reserved."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass
from decimal import Decimal

from quarterdeck.core.codec import Json
from quarterdeck.core.results import Usage


@dataclass(slots=True)
class Tally:
    model_calls: int = 0
    tool_calls: int = 0
    input: int = 0
    output: int = 0
    cached: int = 0
    cost: Decimal = Decimal(0)
    unpriced: bool = False
    estimated: bool = False

    def usage(self, seconds: float = 0.0, by_agent: dict[str, Usage] | None = None) -> Usage:
        return Usage(
            self.model_calls, self.tool_calls, self.input, self.output, self.cached,
            None if self.unpriced else self.cost, self.estimated, seconds, by_agent or {},
        )  # fmt: skip


class Spend:
    __slots__ = ("by_agent", "presumed_cost", "presumed_tokens", "reserved", "total")

    def __init__(self) -> None:
        self.total = Tally()
        self.by_agent: defaultdict[str, Tally] = defaultdict(Tally)
        self.reserved: dict[str, tuple[str, Json]] = {}
        self.presumed_tokens, self.presumed_cost = 0, Decimal(0)  # what `abandon` charged

    def tool_call(self, agent: str) -> None:
        self.total.tool_calls += 1
        self.by_agent[agent].tool_calls += 1

    def reserve(self, key: str, agent: str, request: Json) -> None:
        self.total.model_calls += 1
        self.by_agent[agent].model_calls += 1
        self.reserved[key] = (agent, request)

    def settle(self, key: str, outcome: Json) -> None:
        agent, _ = self.reserved.pop(key)
        cost, cached = outcome.get("cost"), outcome.get("cached_tokens", 0)
        for tally in (self.total, self.by_agent[agent]):
            tally.input += outcome["input_tokens"]
            tally.output += outcome["output_tokens"]
            tally.cached += cached
            if "estimated" in outcome:
                tally.estimated = True
            if cost is None:
                tally.unpriced = True
            else:
                tally.cost += Decimal(cost)

    def abandon(self) -> None:
        """Charge the calls that a crash cut short: all that they reserved may have been spent."""
        for key, (_, request) in list(self.reserved.items()):
            cost = request.get("max_cost", "0")
            read, written = request["input_estimate"], request["max_output_tokens"]
            charge = {"input_tokens": read, "output_tokens": written}
            self.settle(key, {**charge, "cost": cost, "estimated": True})
            self.presumed_tokens += read + written
            self.presumed_cost += Decimal(cost)

    def usage(self, seconds: float) -> Usage:
        return self.total.usage(seconds, {name: t.usage() for name, t in self.by_agent.items()})
