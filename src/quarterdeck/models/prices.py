"""List prices, from the data that ships with genai-prices. Nothing is fetched."""

from __future__ import annotations

from collections.abc import Callable
from datetime import UTC, datetime
from decimal import Decimal
from functools import lru_cache
from typing import Any

from quarterdeck.core.model import Tokens

Pricing = Callable[[Tokens], Decimal]


@lru_cache(maxsize=256)
def list_price(model: str, url: str) -> Pricing | None:
    """What the vendor at `url` charges for `model`, or None if either is unknown.

    The address decides the vendor: a server of your own may call its model "gpt-4o".
    """
    from genai_prices import Usage, calc_price

    try:
        listing = calc_price(Usage(input_tokens=1), model, provider_api_url=url).model
    except LookupError:
        return None
    # Some rates depend on the date or the hour.
    return lambda tokens: cost(listing.get_prices(datetime.now(UTC)), tokens)


def cost(listed: Any, tokens: Tokens) -> Decimal:
    """The sum that genai-prices gives, without the validation that it repeats on every call."""
    rates = vars(listed)

    def rate(name: str, otherwise: Decimal = Decimal(0)) -> Decimal:
        found = rates.get(name)
        if found is None or isinstance(found, Decimal):
            return otherwise if found is None else found
        # Past a tier's start, its rate applies to every token of the call.
        passed = [tier.price for tier in found.tiers if tokens.input > tier.start]
        return Decimal(passed[-1] if passed else found.base)

    fresh = rate("input_mtok")
    millionths = (
        (tokens.input - tokens.cached - tokens.cache_written) * fresh
        + tokens.cached * rate("cache_read_mtok", fresh)
        + tokens.cache_written * rate("cache_write_mtok", fresh)
        + tokens.output * rate("output_mtok")
        + 1000 * rate("requests_kcount")
    )
    return millionths / 1_000_000
