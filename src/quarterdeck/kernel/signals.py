"""How the kernel unwinds a team's code. These pass through `except Exception`."""

from __future__ import annotations

from quarterdeck.core.errors import QuarterdeckError, StepFailed
from quarterdeck.core.results import Status


class Paused(BaseException):
    """This branch waits for a person. Other branches go on."""


class Halted(BaseException):
    """The whole run ends with this status. `limit` is the field of `Limits` that it met."""

    def __init__(self, status: Status, reason: str, limit: str | None = None) -> None:
        super().__init__(reason)
        self.status = status
        self.reason = reason
        self.limit = limit

    @classmethod
    def interrupted(cls) -> Halted:
        return cls(Status.QUEUED, "The run was interrupted. Resume it to go on.")


class Aborted(BaseException):
    """This process cannot go on with the run, and raises `error` to whoever called it."""

    def __init__(self, error: QuarterdeckError) -> None:
        super().__init__(str(error))
        self.error = error


def failed_positions(error: BaseException | None) -> list[str]:
    """The journal positions of the failures that led to this exception."""
    found: list[str] = []
    for _ in range(100):
        if error is None:
            break
        if isinstance(error, StepFailed):
            found += error.positions
        error = error.__cause__ or error.__context__
    return list(dict.fromkeys(found))
