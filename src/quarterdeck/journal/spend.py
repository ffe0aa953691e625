"""What one user message has spent, and what its calls in flight have reserved."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass
from decimal import Decimal
from typing import NamedTuple

from quarterdeck.core.results import Usage
from quarterdeck.journal.payloads import Charge, ModelRequest


@dataclass(slots=True)
class Tally:
    """`cost` is of the calls whose price is known. `unpriced` says that there were others."""

    model_calls: int = 0
    tool_calls: int = 0
    input: int = 0
    output: int = 0
    cached: int = 0
    cost: Decimal = Decimal(0)
    unpriced: bool = False
    estimated: bool = False

    @property
    def known_cost(self) -> Decimal | None:
        """None if nothing that was spent has a price."""
        return None if self.unpriced and not self.cost else self.cost

    def add(self, other: Tally) -> None:
        self.model_calls += other.model_calls
        self.tool_calls += other.tool_calls
        self.input += other.input
        self.output += other.output
        self.cached += other.cached
        self.cost += other.cost
        self.unpriced |= other.unpriced
        self.estimated |= other.estimated

    def usage(self, seconds: float = 0.0, by_agent: dict[str, Usage] | None = None) -> Usage:
        return Usage(
            self.model_calls, self.tool_calls, self.input, self.output, self.cached,
            None if self.unpriced else self.cost, self.estimated, seconds, by_agent or {},
        )  # fmt: skip


class LostCall(NamedTuple):
    """A model call whose process died. It was charged at the event `seq`."""

    seq: int
    key: str
    agent: str
    charge: Charge


class Spend:
    __slots__ = ("by_agent", "lost", "presumed_cost", "presumed_tokens", "reserved", "total")

    def __init__(self) -> None:
        self.total = Tally()
        self.by_agent: defaultdict[str, Tally] = defaultdict(Tally)
        self.reserved: dict[str, tuple[str, ModelRequest]] = {}
        self.lost: list[LostCall] = []
        self.presumed_tokens, self.presumed_cost = 0, Decimal(0)  # what `abandon` charged

    def tool_call(self, agent: str) -> None:
        self.total.tool_calls += 1
        self.by_agent[agent].tool_calls += 1

    def reserve(self, key: str, agent: str, request: ModelRequest) -> None:
        self.total.model_calls += 1
        self.by_agent[agent].model_calls += 1
        self.reserved[key] = (agent, request)

    def settle(self, key: str, outcome: Charge) -> None:
        agent, _ = self.reserved.pop(key)
        own, total = self.by_agent[agent], self.total
        read, written = outcome["input_tokens"], outcome["output_tokens"]
        own.input += read
        own.output += written
        total.input += read
        total.output += written
        if "cached_tokens" in outcome:
            own.cached += outcome["cached_tokens"]
            total.cached += outcome["cached_tokens"]
        if "estimated" in outcome:
            own.estimated = total.estimated = True
        if (cost := outcome.get("cost")) is None:
            own.unpriced = total.unpriced = True
        else:
            own.cost += Decimal(cost)
            total.cost += Decimal(cost)

    def abandon(self, seq: int) -> None:
        """Charge the calls that a crash cut short: all that they reserved may have been spent."""
        for key, (agent, request) in list(self.reserved.items()):
            cost = request.get("max_cost", "0")
            read, written = request["input_estimate"], request["max_output_tokens"]
            charge = Charge(input_tokens=read, output_tokens=written, cost=cost, estimated=True)
            self.settle(key, charge)
            self.lost.append(LostCall(seq, key, agent, charge))
            self.presumed_tokens += read + written
            self.presumed_cost += Decimal(cost)

    def usage(self, seconds: float) -> Usage:
        return self.total.usage(seconds, {name: t.usage() for name, t in self.by_agent.items()})
