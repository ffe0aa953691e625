"""The seam through which comparisons, drills and forks stand in for models, tools and threads."""

from __future__ import annotations

from typing import Any

from quarterdeck.core.model import Model
from quarterdeck.core.store import Store
from quarterdeck.kernel.services import Instruments
from quarterdeck.kernel.session import Sessions
from quarterdeck.kernel.threads import Threads
from quarterdeck.runtime import Runtime


class InstrumentedRuntime(Runtime):
    def __init__(self, store: str | Store = "memory://", *, threads: Threads, **options: Any):
        super().__init__(store, **options)
        self._services.threads = threads

    @classmethod
    def like(cls, runtime: Runtime) -> InstrumentedRuntime:
        """One with the other's models and options, on an empty store, and with no observers."""
        services = runtime._services
        return cls(
            threads=services.threads,
            model=services.model,
            limits=runtime._sessions.limits,
            settings=services.settings,
            retries=services.retries,
            fallbacks=services.fallbacks,
            max_concurrent_requests=services.max_concurrent_requests,
            receipt=services.receipt,
            version=services.version,
            lease=3600,
        )

    @property
    def sessions(self) -> Sessions:
        return self._sessions

    def instrument(self, instruments: Instruments, deps: Any) -> None:
        """Put `instruments` before every model and tool of the runs from now on."""
        self._services.instruments, self._services.deps = instruments, deps


def opened_model(runtime: Runtime, model: Model | str) -> Model:
    """A name is opened once by the runtime, which also closes it."""
    return runtime._services.resolve(model)
