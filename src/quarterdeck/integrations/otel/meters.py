"""The metrics. Those named `gen_ai.*` follow version 0.1.0 of the GenAI conventions."""

from __future__ import annotations

from importlib.metadata import version

from opentelemetry.metrics import MeterProvider

from quarterdeck.core.codec import Json
from quarterdeck.integrations.otel.tracing import Attributes

_SECONDS = [0.01 * 2**step for step in range(17)]
_TOKENS = [4**step for step in range(14)]
_INFERENCE = "gen_ai.client.inference"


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
            "input_tokens": meter.create_counter(f"{_INFERENCE}.usage.input_tokens", "{token}"),
            "output_tokens": meter.create_counter(f"{_INFERENCE}.usage.output_tokens", "{token}"),
            "cached_tokens": meter.create_counter(
                f"{_INFERENCE}.usage.cache_read.input_tokens", "{token}"
            ),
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

    def charge(self, outcome: Json, attributes: Attributes) -> None:
        """Count a model call's cost, and its tokens if the provider reported them."""
        if cost := float(outcome.get("cost", 0)):
            self._cost.add(cost, attributes)
        for field, total in self._totals.items():
            if (tokens := outcome.get(field)) and "estimated" not in outcome:
                total.add(tokens, {**attributes, "gen_ai.token.modality": "text"})
                if field in self._spreads:
                    self._spreads[field].record(tokens, attributes)
