"""List prices, from the data that ships with genai-prices. Nothing is fetched."""

from __future__ import annotations

from collections.abc import Callable
from datetime import UTC, datetime
from decimal import Decimal
from functools import lru_cache

from quarterdeck.core.model import Tokens

Pricing = Callable[[Tokens], Decimal]


@lru_cache(maxsize=256)
def list_price(model: str, url: str) -> Pricing | None:
    """What the vendor at `url` charges for `model`, or None if either is unknown.

    The address decides the vendor: a server of your own may call its model "gpt-4o".
    """
    from genai_prices import Usage, calc_price

    try:
        found = calc_price(
            Usage(input_tokens=1000, output_tokens=1000), model, provider_api_url=url
        )
    except LookupError:
        return None
    listing = found.model

    def price(tokens: Tokens) -> Decimal:
        usage = Usage(
            input_tokens=tokens.input,
            output_tokens=tokens.output,
            cache_read_tokens=tokens.cached,
            cache_write_tokens=tokens.cache_written,
        )
        # Some rates depend on the date or the hour.
        return listing.get_prices(datetime.now(UTC)).calc_price(usage)["total_price"]

    return price
