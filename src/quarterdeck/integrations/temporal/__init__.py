"""A fleet of workers: Temporal schedules, and the store remembers.

Only a run's id, its team's name and its status enter Temporal's history.
"""

from quarterdeck.core.errors import needs_extra

with needs_extra("temporal", "Running on Temporal"):
    from quarterdeck.integrations.temporal.client import TemporalClient, TemporalError
    from quarterdeck.integrations.temporal.worker import TemporalWorker

__all__ = ["TemporalClient", "TemporalError", "TemporalWorker"]
