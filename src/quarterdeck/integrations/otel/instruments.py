"""What spans and metrics are made with.

Spans have ids that any process can work out, so that a run is always one trace. The metrics named
`gen_ai.*` follow version 0.1.0 of the GenAI conventions.
"""

from __future__ import annotations

import copy
import hashlib
from collections.abc import Mapping, Sequence
from importlib.metadata import version
from typing import Any, cast

from opentelemetry import trace
from opentelemetry.context import Context
from opentelemetry.metrics import MeterProvider
from opentelemetry.sdk.trace import Tracer
from opentelemetry.sdk.trace.id_generator import IdGenerator
from opentelemetry.sdk.trace.sampling import Decision
from opentelemetry.trace import Link, Span, SpanContext, SpanKind, TraceFlags

from quarterdeck.core.events import Event
from quarterdeck.journal.payloads import Charge

Attributes = Mapping[str, Any]

ROOT = "run"

_SECONDS = [0.01 * 2**step for step in range(17)]
_TOKENS = [4**step for step in range(14)]
_INFERENCE = "gen_ai.client.inference"
# The conventions' name for each count of a charge.
_COUNTS = {
    "input_tokens": "input_tokens",
    "output_tokens": "output_tokens",
    "cached_tokens": "cache_read.input_tokens",
    "cache_written_tokens": "cache_write.input_tokens",
}


class _NextIds(IdGenerator):
    trace_id = span_id = 0

    def generate_trace_id(self) -> int:
        return self.trace_id

    def generate_span_id(self) -> int:
        return self.span_id


class Tracing:
    """A span is known by its run and a `place` in the journal. Not safe between threads."""

    def __init__(self, provider: trace.TracerProvider) -> None:
        self._ids = _NextIds()
        # A copy: the provider's other tracers keep their random ids.
        self._tracer = copy.copy(provider.get_tracer("quarterdeck", version("quarterdeck")))
        if isinstance(self._tracer, Tracer):
            self._tracer.id_generator = self._ids

    def start(
        self,
        event: Event,
        place: str,
        parent: SpanContext | None,
        name: str,
        attributes: Attributes,
        *,
        kind: SpanKind = SpanKind.INTERNAL,
        links: Sequence[Link] = (),
    ) -> Span:
        self._ids.trace_id = _id(event, "", 16)
        self._ids.span_id = _id(event, place, 8)
        context = Context()
        if parent is not None:
            context = trace.set_span_in_context(trace.NonRecordingSpan(parent), context)
        return self._tracer.start_span(name, context, kind, attributes, links, nanos(event))

    def context_of(self, event: Event, place: str) -> SpanContext:
        """A span of this event's run that has ended, here or elsewhere."""
        trace_id = _id(event, "", 16)
        sampled = True
        if isinstance(self._tracer, Tracer):  # as it decided for the root
            verdict = self._tracer.sampler.should_sample(Context(), trace_id, root_name(event))
            sampled = verdict.decision is Decision.RECORD_AND_SAMPLE
        flags = TraceFlags(TraceFlags.SAMPLED if sampled else TraceFlags.DEFAULT)
        return SpanContext(trace_id, _id(event, place, 8), is_remote=False, trace_flags=flags)


def root_name(event: Event) -> str:
    return f"run {event.path[0]}"


def nanos(event: Event) -> int:
    return int(event.time * 1e9)


def _id(event: Event, place: str, size: int) -> int:
    digest = hashlib.sha256(ascii((event.path[0], event.run_id, place)).encode()).digest()
    return int.from_bytes(digest[:size]) or 1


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
            for name in _COUNTS.values()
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
    return {_COUNTS[field]: cast(int, count) for field, count in charge.items() if field in _COUNTS}
