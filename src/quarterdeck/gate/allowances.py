"""What a call would take from its tool's allowances, and which of them it would pass."""

from __future__ import annotations

from collections.abc import Sequence
from decimal import Decimal
from typing import Any, NamedTuple

from quarterdeck.core.errors import UsageError, describe_failure
from quarterdeck.kernel.threads import Threads
from quarterdeck.tools.allowances import Allowance, Claim, Exceeded, checked_amount
from quarterdeck.tools.context import Arguments, Context
from quarterdeck.tools.tool import Bound, BoundAllowance, Tool, own_copy
from quarterdeck.tools.verdicts import Verdict, ask
from quarterdeck.values.codec import encode, fingerprint

_TIMEOUT = 30.0


class Draw(NamedTuple):
    """One call's claim on one allowance."""

    allowance: Allowance
    claim: Claim
    is_negative: bool = False  # then it claims nothing

    @property
    def need(self) -> Verdict:
        """Who must approve a call that would pass the limit."""
        return ask("", role=self.allowance.role, approvals=self.allowance.approvals)


class Overdraft(NamedTuple):
    """An allowance that a call would pass, and what an approver is shown of it."""

    draw: Draw
    shown: Exceeded


async def draws(tool: Tool, context: Context, args: Arguments, threads: Threads) -> list[Draw]:
    """Raises `UsageError`, naming the cause, if an amount or a key cannot be had."""

    async def value_of(part: str, given: str | Bound) -> Any:
        if isinstance(given, str):
            return args.get(given)
        seconds = min(_TIMEOUT, tool.timeout)
        value, error, late = await threads.call(given, context, own_copy(args), seconds)
        if error is not None:
            why = f"gave nothing in {seconds:g} s" if late else f"failed: {describe_failure(error)}"
            raise ValueError(f"its {part} function {why}")
        return value

    async def draw(bound: BoundAllowance) -> Draw:
        allowance, amount, key = bound.allowance, Decimal(1), None
        try:
            if bound.amount is not None:
                amount = checked_amount(await value_of("amount", bound.amount), "its amount")
            if bound.key is not None:
                key = encode(await value_of("key", bound.key), "its key")
            if bound.currency is not None:
                allowance = allowance._part(await value_of("currency", bound.currency))
        except ValueError as error:
            raise UsageError(
                f"the allowance '{allowance.name}' cannot be checked: {error}"
            ) from None
        bucket = fingerprint([allowance.name, key])
        claim = Claim(bucket, max(amount, Decimal(0)), allowance._most, allowance.seconds)
        return Draw(allowance, claim, is_negative=amount < 0)

    return [await draw(bound) for bound in tool.allowances]


def overdrafts(drawn: Sequence[Draw], used: Sequence[Decimal]) -> list[Overdraft]:
    found = []
    for draw, so_far in zip(drawn, used, strict=True):
        claim = draw.claim
        if claim.passes_limit(so_far):
            shown = Exceeded(
                draw.allowance.name, claim.limit, so_far, claim.amount, claim.per, claim.bucket
            )
            found.append(Overdraft(draw, shown))
    return found
