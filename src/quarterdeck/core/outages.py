"""Loading a team while a server that it takes tools from is down."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from contextvars import ContextVar

OUTAGES: ContextVar[list[str] | None] = ContextVar("outages", default=None)
"""If it is set, a toolset may use its server's last listing, and adds a sentence that says so."""


@contextlib.contextmanager
def outages_allowed() -> Iterator[list[str]]:
    """For a command that runs no tool. It must report each sentence beside its verdict."""
    outages: list[str] = []
    token = OUTAGES.set(outages)
    try:
        yield outages
    finally:
        OUTAGES.reset(token)
