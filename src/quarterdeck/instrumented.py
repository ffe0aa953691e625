"""The seam through which comparisons and drills stand in for models, tools and threads."""

from __future__ import annotations

from typing import Any

from quarterdeck.core.store import Store
from quarterdeck.kernel.services import Instruments
from quarterdeck.kernel.session import Sessions
from quarterdeck.kernel.threads import Threads
from quarterdeck.runtime import Runtime


class InstrumentedRuntime(Runtime):
    def __init__(self, store: str | Store = "memory://", *, threads: Threads, **options: Any):
        super().__init__(store, **options)
        self._services.threads = threads

    @property
    def sessions(self) -> Sessions:
        return self._sessions

    def instrument(self, instruments: Instruments, deps: Any) -> None:
        """Put `instruments` before every model and tool of the runs from now on."""
        self._services.instruments, self._services.deps = instruments, deps
