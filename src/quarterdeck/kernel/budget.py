"""Limits: reserve before a call, so that parallel branches cannot overspend together."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from decimal import Decimal

from quarterdeck.core.limits import Limits
from quarterdeck.core.model import Tokens
from quarterdeck.core.results import Status
from quarterdeck.journal.spend import Spend
from quarterdeck.kernel.cost_guard import Usual
from quarterdeck.kernel.signals import Halted

Pricing = Callable[[Tokens], Decimal]

_SMALL_RUN = 20_000  # tokens


@dataclass(slots=True)
class Room:
    """What a model call may spend. `bound_by` names the limit that lowered its output cap."""

    output: int
    cost: Decimal | None = None
    bound_by: str | None = None


class Budget:
    __slots__ = ("limits", "spend", "usual")

    def __init__(self, limits: Limits, spend: Spend, usual: Usual) -> None:
        self.limits, self.spend, self.usual = limits, spend, usual

    def check_depth(self, depth: int) -> None:
        if self.limits.max_depth is not None and depth > self.limits.max_depth:
            raise self.exhausted("max_depth", f"a delegation would be {depth} deep")

    def check_tool_call(self) -> None:
        used, limit = self.spend.total.tool_calls, self.limits.max_tool_calls
        if limit is not None and used >= limit:
            raise self.exhausted("max_tool_calls", f"{used} were made and another is needed")
        self._check_spent()

    def room_for_call(self, prompt: int, wanted: int, price: Pricing | None) -> Room | None:
        """The room for a model call, or None if calls in flight must settle first."""
        limits, total, others = self.limits, self.spend.total, self.spend.reserved.values()
        if limits.max_model_calls is not None and total.model_calls >= limits.max_model_calls:
            used = f"{total.model_calls} were made and another is needed"
            raise self.exhausted("max_model_calls", used)
        self._check_spent()
        inputs, outputs = total.input + prompt, total.output
        for _, request in others:
            inputs += request["input_estimate"]
            outputs += request["max_output_tokens"]
        output, bound_by, cost = wanted, None, None
        if limits.max_input_tokens is not None and inputs > limits.max_input_tokens:
            output, bound_by = 0, "max_input_tokens"
        if limits.max_output_tokens is not None and limits.max_output_tokens - outputs < output:
            output, bound_by = limits.max_output_tokens - outputs, "max_output_tokens"
        most = limits.max_total_tokens
        if most is not None and most - inputs - outputs < output:
            output, bound_by = most - inputs - outputs, "max_total_tokens"
        if limits.max_cost is not None and price is not None and output > 0:
            left = limits.max_cost - total.cost - sum(Decimal(r["max_cost"]) for _, r in others)
            floor, cost = price(Tokens(prompt, 0)), price(Tokens(prompt, output))
            if cost > left:
                affordable = int(output * (left - floor) / (cost - floor)) if left > floor else 0
                output, bound_by, cost = affordable, "max_cost", left
        if bound_by is not None and others:
            return None
        if bound_by is not None and output < 1:
            raise self.exhausted(bound_by, f"{self._spent()}, and the next call does not fit")
        return Room(output, cost, bound_by)

    def exhausted(self, limit: str, observed: str) -> Halted:
        return Halted(
            Status.BUDGET_EXHAUSTED,
            f"Stopped at {limit}={getattr(self.limits, limit)}: {observed}. "
            "Resume with a higher limit to go on.",
            limit,
        )

    def _check_spent(self) -> None:
        """A reply can cost more than was reserved for it. Nothing may follow such a reply."""
        limits, total, median = self.limits, self.spend.total, self.usual
        tokens = total.input + total.output
        if limits.max_input_tokens is not None and total.input > limits.max_input_tokens:
            raise self.exhausted("max_input_tokens", self._spent())
        if limits.max_output_tokens is not None and total.output > limits.max_output_tokens:
            raise self.exhausted("max_output_tokens", self._spent())
        if limits.max_total_tokens is not None and tokens > limits.max_total_tokens:
            raise self.exhausted("max_total_tokens", self._spent())
        if limits.max_cost is not None and total.cost > limits.max_cost:
            raise self.exhausted("max_cost", self._spent())
        multiple = limits.cost_guard
        # However small a team's runs have been, a few small calls are no runaway.
        if multiple is not None and (total.model_calls > multiple or tokens > _SMALL_RUN):
            # The worst case charged for a call lost in a crash is no sign of a runaway.
            cost = total.cost - self.spend.presumed_cost
            if median.tokens and tokens - self.spend.presumed_tokens > median.tokens * multiple:
                usual = f"{median.tokens:.0f} tokens"
            elif median.cost and cost > median.cost * Decimal(multiple):
                usual = f"${median.cost:.4f}"
            else:
                return
            observed = f"{self._spent()}, over {multiple:g} times this team's median of {usual}"
            raise self.exhausted("cost_guard", observed)

    def _spent(self) -> str:
        total = self.spend.total
        money = "" if total.unpriced else f" (${total.cost:.4f})"
        return f"{total.input} input and {total.output} output tokens were spent{money}"
