"""A store that lasts as long as its process."""

from quarterdeck.stores.memory.store import MemoryStore

__all__ = ["MemoryStore"]
