"""A store in Postgres, for many machines."""

from quarterdeck.stores.postgres.store import PostgresStore

__all__ = ["PostgresStore"]
