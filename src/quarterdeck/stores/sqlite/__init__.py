"""A store in SQLite, on disk or in memory."""

from quarterdeck.stores.sqlite.store import SQLiteStore

__all__ = ["SQLiteStore"]
