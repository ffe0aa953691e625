"""The gate, for an agent that another framework runs. Open one with `runtime.guard`."""

from quarterdeck.guard.guard import Guard
from quarterdeck.guard.outcome import Outcome

__all__ = ["Guard", "Outcome"]
