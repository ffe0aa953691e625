"""`Telemetry`: the observer that a runtime is given."""

from __future__ import annotations

import threading
from collections.abc import Callable
from typing import Self

from opentelemetry import metrics, trace
from opentelemetry.exporter.otlp.proto.http.metric_exporter import OTLPMetricExporter
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import PeriodicExportingMetricReader
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor

from quarterdeck.core.errors import UsageError
from quarterdeck.core.events import Event
from quarterdeck.core.options import Count, Flag, checks_options
from quarterdeck.integrations.otel.content import Content, Redactor
from quarterdeck.integrations.otel.instruments import ROOT, Meters, Tracing, nanos, root_name
from quarterdeck.integrations.otel.stretch import Stretch
from quarterdeck.integrations.outside import origin_of
from quarterdeck.journal import kinds, payloads
from quarterdeck.models.endpoint import setting

_CONTENT = "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"


class Telemetry:
    """Turns a runtime's events into spans and metrics: `Runtime(observers=[Telemetry()])`.

    Spans have the journal's times, and a replay sends none again. The trace id is a hash of the
    team's name and the run id, so two stores with one run id share a trace. The root span has no
    length, and links to the span that was current when the run began. A stretch links to the one
    before it. Each attempt at a model call is a `chat` span.

    The `asked_for` judge is a `chat` span inside its tool's, and its answer is the event
    `quarterdeck.asked`. The event `quarterdeck.pending` has a confirmation's `cause`, or an
    approval's `role`, `approvals` and how many had `approved`. A decision shows on the tool's next
    span, as `quarterdeck.approvals` and `quarterdeck.edited`. A write that a freeze holds ends as
    `frozen`, and a stretch that answers a message while a write waits is `paused`, with
    `quarterdeck.answered`. Spans past `max_open_runs` end as `abandoned`.

    The `claims` judge is a `chat` span inside its stretch's, whose event `quarterdeck.claimed` has
    its answer, and whether a `receipt` was added.

    Durations are `gen_ai.invoke_workflow.duration`, the same for `invoke_agent`, `execute_tool`
    (with its gate) and `client.inference`. Reported tokens are counted under
    `gen_ai.client.inference.usage`, as `input_tokens`, `output_tokens`, `cache_read.input_tokens`
    and `cache_write.input_tokens`, and the first two are histograms under
    `gen_ai.client.inference.operation`.

    Each piece of content is cut at about 8,000 characters. Instructions, callers and approvers'
    names are never sent, unless a result or a reason quotes them.

    Args:
        tracer_provider: By default the global one, which must already be set.
        meter_provider: By default the global one.
        content: Whether inputs, replies, arguments, results, reasons and error texts are sent.
        redactor: What they pass through first. By default, `Redactor()`.
        max_open_runs: The most runs whose spans are held open. Past it, the idlest are ended.
    """

    @checks_options()
    def __init__(
        self,
        tracer_provider: trace.TracerProvider | None = None,
        meter_provider: metrics.MeterProvider | None = None,
        *,
        content: Flag = False,
        redactor: Callable[[str], str] | None = None,
        max_open_runs: Count = 10_000,
    ) -> None:
        tracer_provider = tracer_provider or trace.get_tracer_provider()
        if isinstance(tracer_provider, trace.ProxyTracerProvider):
            raise UsageError(
                "No tracer provider is set, so spans would go nowhere. Set the global one first, "
                "pass tracer_provider=, or use Telemetry.otlp()."
            )
        self._tracing = Tracing(tracer_provider)
        self._meters = Meters(meter_provider or metrics.get_meter_provider())
        redactor = redactor or Redactor()
        self._content = Content(content, redactor)
        self._max_open_runs = max_open_runs
        self._stretches: dict[tuple[str, str], Stretch] = {}  # the idlest first
        self._lock = threading.Lock()
        self._owned: list[TracerProvider | MeterProvider] = []

    @classmethod
    def otlp(
        cls,
        endpoint: str | None = None,
        *,
        content: bool | None = None,
        redactor: Callable[[str], str] | None = None,
    ) -> Self:
        """Export over OTLP/HTTP, to `endpoint` or as the standard OTEL_* variables say.

        What is buffered is sent by `close`, or at exit.

        It sets no global provider. `content` defaults to
        OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT.
        """
        traces_url = _url(endpoint, "traces")
        metrics_url = _url(endpoint, "metrics")
        if not traces_url and not metrics_url:
            raise UsageError("There is nowhere to send telemetry. Set OTEL_EXPORTER_OTLP_ENDPOINT.")
        resource = Resource.create()
        if str(resource.attributes["service.name"]).startswith("unknown_service"):
            resource = resource.merge(Resource({"service.name": "quarterdeck"}))
        tracers = TracerProvider(resource=resource)
        readers = []
        if traces_url:
            tracers.add_span_processor(BatchSpanProcessor(OTLPSpanExporter(traces_url)))
        if metrics_url:
            readers.append(PeriodicExportingMetricReader(OTLPMetricExporter(metrics_url)))
        meters = MeterProvider(readers, resource)
        if content is None:
            content = setting(_CONTENT).lower() in ("true", "span_only", "span_and_event")
        telemetry = cls(tracers, meters, content=content, redactor=redactor)
        telemetry._owned = [tracers, meters]
        return telemetry

    def __call__(self, event: Event) -> None:
        if not event.seq:  # live text
            return
        if kinds.SETTLED.of(event):  # it comes from outside the run, and begins no stretch of work
            return
        if withdrawal := kinds.WITHDRAWAL.of(event):  # its author may be a person, between runs
            self._meters.withdrawals.add(1, {"gen_ai.tool.name": withdrawal["tool"]})
            return
        run = (event.path[0], event.run_id)
        message = kinds.MESSAGE.of(event)
        begins = bool(message or kinds.RESUMED.of(event))
        with self._lock:
            stretch = self._stretches.pop(run, None)
            if stretch is not None and begins:
                stretch.abandon()
            if message and event.seq == 1:
                self._send_root(event, message)
            if stretch is None or begins:
                stretch = Stretch(event, self._tracing, self._meters, self._content)
            if not kinds.ENDING.of(event):
                self._stretches[run] = stretch
            if not begins:
                stretch.take(event)
            if len(self._stretches) > self._max_open_runs:
                self._stretches.pop(next(iter(self._stretches))).abandon()

    def close(self) -> None:
        """End the spans that are open. After `otlp`, also send what is buffered, and stop."""
        with self._lock:
            while self._stretches:
                self._stretches.popitem()[1].abandon()
            owned = self._owned
            self._owned = []
        for provider in owned:
            provider.shutdown()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _send_root(self, first: Event, message: payloads.Message) -> None:
        """The root has no length: the run may go on days later, in another process."""
        attributes = {
            "gen_ai.workflow.name": first.path[0],
            "gen_ai.conversation.id": self._content.redact(first.run_id),
            **self._content.input(message["input"]),
        }
        around = trace.get_current_span().get_span_context()
        links = [trace.Link(around)] if around.is_valid else []
        root = self._tracing.start(first, ROOT, None, root_name(first), attributes, links=links)
        root.end(nanos(first))


def _url(endpoint: str | None, signal: str) -> str | None:
    prefix = "OTEL_EXPORTER_OTLP"
    base = endpoint or setting(f"{prefix}_ENDPOINT")
    url = None if endpoint else setting(f"{prefix}_{signal.upper()}_ENDPOINT")
    url = url or (base and f"{base.rstrip('/')}/v1/{signal}")
    if not url or setting(f"OTEL_{signal.upper()}_EXPORTER").lower() == "none":
        return None
    protocol = setting(f"{prefix}_{signal.upper()}_PROTOCOL") or setting(f"{prefix}_PROTOCOL")
    if origin_of(url) is None or (protocol == "grpc" and not endpoint):
        raise UsageError(
            "Telemetry is sent over OTLP/HTTP. Give an endpoint such as http://localhost:4318, "
            f"and leave {prefix}_PROTOCOL unset or at http/protobuf."
        )
    return url
