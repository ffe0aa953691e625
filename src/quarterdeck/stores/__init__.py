"""Where journals are kept."""

from __future__ import annotations

import re

from quarterdeck.core.errors import UsageError, needs_extra
from quarterdeck.core.store import Store


def open_store(url: str) -> Store:
    """The store that a URL names. It connects on `open()`."""
    path = url.removeprefix("sqlite:///")
    names_a_file = path != url and path not in ("", ":memory:")
    if names_a_file or url == "memory://":
        from quarterdeck.stores.sqlite.store import SQLiteStore

        return SQLiteStore(path if names_a_file else None)
    if url.startswith(("postgresql://", "postgres://")):
        with needs_extra("postgres", "A Postgres store"):
            from quarterdeck.stores.postgres.store import PostgresStore
        return PostgresStore(url)
    shown = re.sub(r"(?<=//).*@|(?<=password=)\S+", "…", url)
    raise UsageError(
        f"Bad store URL {shown!r:.120}. Write sqlite:///runs.db (four slashes for an absolute "
        "path), postgresql://USER@HOST/DATABASE or memory://."
    )
