"""A model that runs in this process."""

from quarterdeck.models.local.model import Local

__all__ = ["Local"]
