"""Who hears of a command's runs: the module's `observers`, and OpenTelemetry if it is set up."""

from __future__ import annotations

import os
from types import ModuleType

from quarterdeck.cli.output import progress, say
from quarterdeck.core.errors import UsageError
from quarterdeck.kernel.writer import Listener

_ENDPOINTS = [f"OTEL_EXPORTER_OTLP_{signal}ENDPOINT" for signal in ("", "TRACES_", "METRICS_")]


def observers_of(module: ModuleType) -> list[Listener]:
    given = getattr(module, "observers", ())
    observers = [each for each in given if callable(each)] if type(given) in (list, tuple) else []
    is_disabled = os.environ.get("OTEL_SDK_DISABLED", "").strip().lower() == "true"
    if is_disabled or not any(os.environ.get(name, "").strip() for name in _ENDPOINTS):
        return observers
    try:
        from quarterdeck.integrations.otel import Telemetry

        if not any(isinstance(each, Telemetry) for each in observers):
            observers.append(Telemetry.otlp())
    except UsageError as error:
        # The variables may be there for other programs, so they must not stop a run.
        say(progress, ("Warning: ", "yellow"), f"no telemetry is sent. {error}")
    return observers
