"""A store in one SQLite file."""

from quarterdeck.stores.sqlite.store import SQLiteStore

__all__ = ["SQLiteStore"]
