"""The metrics. Those named `gen_ai.*` follow version 0.1.0 of the GenAI conventions."""

from __future__ import annotations

from importlib.metadata import version

from opentelemetry.metrics import MeterProvider

from quarterdeck.integrations.otel.tracing import Attributes
from quarterdeck.journal.payloads import Charge

_SECONDS = [0.01 * 2**step for step in range(17)]
_TOKENS = [4**step for step in range(14)]
_INFERENCE = "gen_ai.client.inference"
_CACHED = "cache_read.input_tokens"


class Meters:
    def __init__(self, provider: MeterProvider) -> None:
        meter = provider.get_meter("quarterdeck", version("quarterdeck"))
        self.durations = {
            operation: meter.create_histogram(
                f"{name}.duration", "s", explicit_bucket_boundaries_advisory=_SECONDS
            )
            for operation, name in (
                ("chat", _INFERENCE),
                ("execute_tool", "gen_ai.execute_tool"),
                ("invoke_agent", "gen_ai.invoke_agent"),
                ("invoke_workflow", "gen_ai.invoke_workflow"),
            )
        }
        self._totals = {
            name: meter.create_counter(f"{_INFERENCE}.usage.{name}", "{token}")
            for name in ("input_tokens", "output_tokens", _CACHED)
        }
        self._spreads = {
            field: meter.create_histogram(
                f"{_INFERENCE}.operation.{field}",
                "{token}",
                explicit_bucket_boundaries_advisory=_TOKENS,
            )
            for field in ("input_tokens", "output_tokens")
        }
        self._cost = meter.create_counter("quarterdeck.cost", "{USD}", "What model calls cost.")
        self.endings = meter.create_counter("quarterdeck.endings", "{ending}", "Endings, pauses.")
        self.verdicts = meter.create_counter("quarterdeck.verdicts", "{verdict}", "Policy checks.")
        self.pending = meter.create_counter("quarterdeck.pending", "{item}", "Calls for a person.")
        self.frozen = meter.create_counter("quarterdeck.frozen", "{write}", "Held by a freeze.")
        self.withdrawals = meter.create_counter("quarterdeck.withdrawals", "{call}", "Taken back.")
        self.judgements = meter.create_counter(
            "quarterdeck.judgements", "{judgement}", "Whether the user asked for a write."
        )

    def charge(self, charge: Charge, attributes: Attributes) -> None:
        """Count a model call's cost, and its tokens if the provider reported them."""
        if cost := float(charge.get("cost", 0)):
            self._cost.add(cost, attributes)
        for name, tokens in reported_tokens(charge).items():
            if tokens:
                self._totals[name].add(tokens, {**attributes, "gen_ai.token.modality": "text"})
                if name in self._spreads:
                    self._spreads[name].record(tokens, attributes)


def reported_tokens(charge: Charge) -> dict[str, int]:
    """The counts that the provider gave, by their names in the conventions."""
    if "estimated" in charge:
        return {}
    counts = {"input_tokens": charge["input_tokens"], "output_tokens": charge["output_tokens"]}
    return counts | ({_CACHED: charge["cached_tokens"]} if "cached_tokens" in charge else {})
