from datetime import UTC, datetime
from decimal import Decimal

import genai_prices
import pytest
from genai_prices.data import providers

from quarterdeck.core.errors import UsageError
from quarterdeck.models import Anthropic, Ollama, OpenAIChat, OpenAIResponses, Price, Tokens
from quarterdeck.models.prices import cost


def usage_of(tokens):
    return genai_prices.Usage(
        input_tokens=tokens.input,
        output_tokens=tokens.output,
        cache_read_tokens=tokens.cached,
        cache_write_tokens=tokens.cache_written,
    )


def test_our_sum_is_the_librarys_for_every_listed_model():
    now = datetime.now(UTC)
    for listing in (model for vendor in providers for model in vendor.models):
        rates = listing.get_prices(now)
        for tokens in (Tokens(200_000, 50, 900, 40), Tokens(300_000, 1000, 100)):
            assert cost(rates, tokens) == rates.calc_price(usage_of(tokens))["total_price"], listing


@pytest.mark.parametrize(
    ("kind", "vendor", "name"),
    [
        (OpenAIChat, "openai", "gpt-4o"),
        (OpenAIResponses, "openai", "gpt-5.4"),
        (Anthropic, "anthropic", "claude-sonnet-4-5"),
    ],
)
@pytest.mark.parametrize("tokens", [Tokens(1000, 50, 900, 40), Tokens(300_000, 1000, 100)])
def test_a_makers_model_costs_its_list_price(kind, vendor, name, tokens):
    listed = genai_prices.calc_price(usage_of(tokens), name, provider_id=vendor).total_price
    assert kind(name, api_key="synthetic").price(tokens) == listed > 0


def test_the_address_decides_whose_price_applies():
    for own in ("http://localhost:8000/v1", "https://llm.example/v1"):
        assert OpenAIChat("gpt-4o", base_url=own).price is None
    assert Ollama("gpt-4o").price is None
    assert OpenAIChat("no-such-model", api_key="synthetic").price is None
    deepseek = OpenAIChat("deepseek-chat", base_url="https://api.deepseek.com/v1")
    assert deepseek.price(Tokens(1000, 1000)) > 0


def test_a_given_price_replaces_the_list_price():
    model = OpenAIChat("gpt-4o", api_key="synthetic", price=Price(input=1, output=2))
    assert model.price(Tokens(1000, 1000)) == Decimal("0.003")
    with pytest.raises(UsageError, match="Price"):
        Ollama("m", price=0.5)
