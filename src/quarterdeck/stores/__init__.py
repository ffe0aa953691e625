"""Where journals are kept."""

from __future__ import annotations

import re

from quarterdeck.core.errors import UsageError, needs_extra
from quarterdeck.core.store import Store


def open_store(url: str) -> Store:
    """The store that a URL names. It connects on `open()`."""
    if url == "memory://":
        from quarterdeck.stores.memory import MemoryStore

        return MemoryStore()
    path = url.removeprefix("sqlite:///")
    if path != url and path not in ("", ":memory:"):
        from quarterdeck.stores.sqlite.store import SQLiteStore

        return SQLiteStore(path)
    if url.startswith(("postgresql://", "postgres://")):
        with needs_extra("postgres", "A Postgres store"):
            from quarterdeck.stores.postgres.store import PostgresStore
        return PostgresStore(url)
    shown = re.sub(r"(?<=//).*@|(?<=password=)\S+", "…", url)
    raise UsageError(
        f"Bad store URL {shown!r:.120}. Write sqlite:///runs.db (four slashes for an absolute "
        "path), postgresql://USER@HOST/DATABASE or memory://."
    )
