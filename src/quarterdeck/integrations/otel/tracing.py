"""Starting spans whose ids any process can work out, so that a run is always one trace."""

from __future__ import annotations

import copy
import hashlib
from collections.abc import Mapping, Sequence
from importlib.metadata import version
from typing import Any

from opentelemetry import trace
from opentelemetry.context import Context
from opentelemetry.sdk.trace import Tracer
from opentelemetry.sdk.trace.id_generator import IdGenerator
from opentelemetry.sdk.trace.sampling import Decision
from opentelemetry.trace import Link, Span, SpanContext, SpanKind, TraceFlags

from quarterdeck.core.events import Event

Attributes = Mapping[str, Any]

ROOT = "run"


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
        self._ids.trace_id, self._ids.span_id = _id(event, "", 16), _id(event, place, 8)
        context = Context()
        if parent is not None:
            context = trace.set_span_in_context(trace.NonRecordingSpan(parent), context)
        return self._tracer.start_span(name, context, kind, attributes, links, nanos(event))

    def context_of(self, event: Event, place: str) -> SpanContext:
        """A span of this event's run that has ended, here or elsewhere."""
        trace_id, sampled = _id(event, "", 16), True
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
