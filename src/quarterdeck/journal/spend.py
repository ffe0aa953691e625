"""What a message has spent and reserved, and when its conversation spent what."""

from __future__ import annotations

from bisect import bisect_right
from collections import defaultdict
from dataclasses import dataclass
from decimal import Decimal
from operator import attrgetter
from typing import NamedTuple

from quarterdeck.core.results import Usage
from quarterdeck.core.store import Spent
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

    def abandon(self, seq: int) -> list[LostCall]:
        """Charge the calls that a crash cut short: all that they reserved may have been spent."""
        earlier = len(self.lost)
        for key, (agent, request) in list(self.reserved.items()):
            read, written = request["input_estimate"], request["max_output_tokens"]
            charge = Charge(input_tokens=read, output_tokens=written, estimated=True)
            if "max_cost" in request:
                charge["cost"] = request["max_cost"]
                self.presumed_cost += Decimal(request["max_cost"])
            self.settle(key, charge)
            self.lost.append(LostCall(seq, key, agent, charge))
            self.presumed_tokens += read + written
        return self.lost[earlier:]

    def usage(self, seconds: float) -> Usage:
        return self.total.usage(seconds, {name: t.usage() for name, t in self.by_agent.items()})


class Spending:
    """A conversation's charges, with those that follow each other in one minute added together."""

    __slots__ = ("_minutes", "asked_at", "unpriced_calls")

    def __init__(self) -> None:
        self._minutes: list[Spent] = []
        self.asked_at = 0.0  # the time of the latest model request
        self.unpriced_calls = 0

    def add(self, seq: int, time: float, charge: Charge) -> None:
        tokens = charge["input_tokens"] + charge["output_tokens"]
        cost = Decimal(charge.get("cost", 0))
        unpriced = int("cost" not in charge)
        self.unpriced_calls += unpriced
        if self._minutes and self._minutes[-1].time // 60 == time // 60:
            seq, time, earlier_tokens, earlier_unpriced, earlier_cost = self._minutes.pop()
            tokens += earlier_tokens
            unpriced += earlier_unpriced
            cost += earlier_cost
        self._minutes.append(Spent(seq, time, tokens, unpriced, cost))

    def since(self, seq: int) -> list[Spent]:
        """The minutes that may have changed after this event."""
        begun = bisect_right(self._minutes, seq, key=attrgetter("seq"))
        return self._minutes[max(begun - 1, 0) :]
