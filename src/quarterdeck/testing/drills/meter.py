"""What a run really spends, counted at the model and the tools, against its limits."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from decimal import Decimal
from random import Random

from quarterdeck.core.limits import Limits, limits_over
from quarterdeck.core.model import Price, Tokens

PRICE = Price(3, 15)
"""The simulated model's dollars a million tokens, where a cost limit needs a price."""

_TIGHT: dict[str, tuple[float | Decimal, ...]] = {
    "max_model_calls": (0, 1, 3, 6, 12),
    "max_tool_calls": (0, 1, 2, 5),
    "max_input_tokens": (300, 2000, 6000),
    "max_output_tokens": (10, 60, 300),
    "max_total_tokens": (300, 2000, 12_000),
    "max_cost": (Decimal("0.002"), Decimal("0.02")),
    "max_depth": (0, 1),
    "deadline": (10, 100),
}


def tightened(limits: Limits, random: Random) -> Limits:
    """The limits with one of them low enough to be met in a short run."""
    name = random.choice(list(_TIGHT))
    value = random.choice(_TIGHT[name])
    own = getattr(limits, name)
    return limits_over(Limits(**{name: value if own is None else min(own, value)}), limits)


class Meter:
    """`spent` is for the latest user message, and `worst` is the most for any."""

    def __init__(self, limits: Limits, fail: Callable[[str, str], None]) -> None:
        self.limits = limits
        self._fail = fail
        self.worst: Counter[str] = Counter()
        self.passed = False
        self.new_message()

    def new_message(self) -> None:
        self._spent: Counter[str] = Counter()
        self._cost = Decimal(0)
        self._tool_calls: set[str] = set()
        self.seconds = 0.0

    def model_call(self) -> None:
        self._add("model_calls", 1)

    def tokens(self, tokens: Tokens) -> None:
        self._add("input_tokens", tokens.input)
        self._add("output_tokens", tokens.output)
        self._add("total_tokens", tokens.input + tokens.output)
        if self.limits.max_cost is not None:
            self._cost += PRICE(tokens)
            self.check("max_cost", self._cost)

    def tool_call(self, position: str) -> None:
        """Another try of one call is not another call."""
        if position not in self._tool_calls:
            self._tool_calls.add(position)
            self._add("tool_calls", 1)

    def check(self, limit: str, observed: float | Decimal) -> None:
        most = getattr(self.limits, limit)
        if most is not None and observed > most:
            self.passed = True
            self._fail("limits", f"the run reached {observed:g} against {limit}={most}")

    def _add(self, name: str, amount: int) -> None:
        spent = self._spent[name] = self._spent[name] + amount
        if spent > self.worst[name]:
            self.worst[name] = spent
        self.check(f"max_{name}", spent)
