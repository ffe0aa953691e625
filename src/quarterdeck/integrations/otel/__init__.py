"""OpenTelemetry spans and metrics, made from the journal's events."""

from quarterdeck.core.errors import needs_extra

with needs_extra("otel", "OpenTelemetry"):
    from quarterdeck.integrations.otel.content import Redactor
    from quarterdeck.integrations.otel.telemetry import Telemetry

__all__ = ["Redactor", "Telemetry"]
