"""Every error that Quarterdeck raises.

QuarterdeckError
├── UsageError          a bad argument, option or file
│   ├── BadTeam         a team or tool that cannot be built
│   ├── BadValue        a value that the journal cannot hold
│   └── MissingExtra    an optional dependency is not installed
├── NotFound            no such run or pending item
├── NotAllowed          the person lacks the role that an item needs
├── Conflict            the run is not in a state that allows this
│   ├── AlreadyDecided
│   ├── RunBusy         another process owns the run
│   │   └── LeaseLost   this process owned it, and no longer does
│   └── TeamChanged     the code does not match the journal
├── StoreError          the store cannot be read or written
│   └── CorruptJournal
├── ModelError          a provider call failed
├── StepFailed          a step, delegation or reply failed; seen by nodes and topologies
│   ├── ToolFailed
│   └── WorkerFailed    a worker of `build_team` failed, and its policy is to stop
└── NotDone             raised by a write tool to say that nothing happened
"""

from __future__ import annotations

import re
import traceback
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, Literal

from quarterdeck.core.secrets import without_keys

if TYPE_CHECKING:
    from quarterdeck.core.model import Tokens

# Few servers give this a code, so their words are read: here, once, for users' own models too.
_TOO_LONG = re.compile(
    r"(maximum|exceeds?|exceeded|(greater|longer) than)[\w' ]{0,30}"
    r" context[ _](length|window|size|limit)"
    r"|context[ _](length|window|size)[\w ]{0,12}exceed|exceed_context_size"
    r"|(prompt|input) (is )?too long|maximum (prompt|model) length|model token limit"
    r"|input token count.{0,30} exceeds|input tokens exceed|reduce the length of the messages"
    r"|`max_new_tokens` must be <=|request_too_large",
    re.IGNORECASE,
)

_PRIVATE = "[private] "
_PRIVATE_TEXT = re.compile(rf"{re.escape(_PRIVATE)}([^:]*).*", re.DOTALL)


class QuarterdeckError(Exception):
    """The base of every error that Quarterdeck raises."""

    _is_for_models = False  # whether its message is written for a model to read


class UsageError(QuarterdeckError, ValueError):
    """A bad argument, option or file."""


class BadTeam(UsageError):
    """A team, agent or tool that cannot be built."""


class BadValue(UsageError):
    """A value that is too large, too deep or of a type that the journal cannot hold."""


class MissingExtra(UsageError):
    """An optional dependency is not installed."""


class NotFound(QuarterdeckError):
    """No run or pending item has this id."""


class NotAllowed(QuarterdeckError):
    """The person lacks the role that a pending item needs. The item still waits."""


class Conflict(QuarterdeckError):
    """The run is not in a state that allows this."""


class AlreadyDecided(Conflict):
    """The pending item was decided, withdrawn or has expired."""


class RunBusy(Conflict):
    """Another process owns the run."""


class LeaseLost(RunBusy):
    """This process no longer owns the run."""


class TeamChanged(Conflict):
    """The team's code no longer matches the run's journal.

    Changing instructions from text into a function is such a change. A run whose journal has only a
    digest of each schema outlasts new tools and workers, but no changed schema.
    """


class StoreError(QuarterdeckError):
    """The store cannot be read or written. What it already holds is intact."""


class CorruptJournal(StoreError):
    """A stored record cannot be read."""


class ModelError(QuarterdeckError):
    """A provider call failed. The kernel tries again if it is `retryable`.

    `tokens` is any usage that was reported. Without it, an estimate is charged if part of an
    answer, `received` characters long, had arrived.

    `too_long` says that the request outgrew the model's window, so that a shorter one may work.
    If it is not given, it is read from the message of an error that is not `retryable`.
    `file_refused` says that the model cannot take a file in the request.
    """

    def __init__(
        self,
        message: str,
        *,
        retryable: bool = False,
        retry_after: float | None = None,
        tokens: Tokens | None = None,
        received: int = 0,
        too_long: bool | None = None,
        file_refused: bool = False,
    ) -> None:
        super().__init__(message)
        self.retryable = retryable
        self.retry_after = retry_after
        self.tokens = tokens
        self.received = received
        if too_long is None:
            too_long = not retryable and says_too_long(str(message))
        self.too_long = too_long
        self.file_refused = file_refused


def says_too_long(reason: str) -> bool:
    """Whether these are a server's words for a request that outgrew the model's window."""
    return _TOO_LONG.search(reason[:2000]) is not None


class StepFailed(QuarterdeckError):
    """A step, delegation or model reply failed. Uncaught, it ends the run with `status`."""

    _is_for_models = True

    # What kind of failure a subclass is, for the event at which it first surfaces.
    fault: str | None = None

    def __init__(
        self, message: str, *, status: Literal["failed", "blocked", "budget_exhausted"] = "failed"
    ) -> None:
        super().__init__(message)
        self.status = status
        # The journal positions to try again if this failure ends the run and the run is resumed.
        self.positions: list[str] = []


class ToolFailed(StepFailed):
    """A tool call gave no result. `outcome` says why, as in the `tool_result` event."""

    def __init__(self, message: str, *, tool: str, outcome: str) -> None:
        refused = outcome in ("denied", "rejected", "expired")
        super().__init__(message, status="blocked" if refused else "failed")
        self.tool = tool
        self.outcome = outcome


class WorkerFailed(StepFailed):
    """A worker of `build_team` failed. `state` is the state before its turn."""

    def __init__(self, message: str, *, worker: str = "", state: Any = None) -> None:
        super().__init__(message)
        self.worker = worker
        self.state = state


class NotDone(QuarterdeckError):
    """Raise this from a write tool to say that nothing happened. The model sees the message."""

    _is_for_models = True


@contextmanager
def needs_extra(extra: str, purpose: str) -> Iterator[None]:
    """Turn a failed import inside the block into an error that gives the install command."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise MissingExtra(
            f"{purpose} needs the '{extra}' extra ({error.name} is not installed). "
            f'In a clone of Quarterdeck, run: pip install ".[{extra}]"'
        ) from error


def traceback_of(error: BaseException) -> str:
    """An exception's traceback, fit for a log: it quotes no key."""
    return without_keys("".join(traceback.format_exception(error)).rstrip())


def describe(error: BaseException, secrets: Iterable[str] = ()) -> str:
    """One short line for an exception, fit for an operator: it quotes no key."""
    text = without_keys(str(error)[:20_000], secrets)[:2000]
    if isinstance(error, QuarterdeckError):
        return text
    return f"{type(error).__name__}: {text}" if text else type(error).__name__


def describe_failure(error: BaseException, secrets: Iterable[str] = ()) -> str:
    """`describe`, for a failure that a model may hear of. It must end the text that it is put in.

    An unexpected exception can quote anything, such as a password or another customer's row, so it
    is marked as private. The mark is part of the text, so that it stays with a failure that other
    failures quote, through the journal and through the user's own `except` blocks.
    """
    text = describe(error, secrets)
    is_ours = isinstance(error, QuarterdeckError)
    if isinstance(error, LookupError | ValueError) or getattr(error, "_is_for_models", False):
        return text
    return f"{_PRIVATE}{type(error).__name__}: {text}" if is_ours else f"{_PRIVATE}{text}"


def without_private(failure: str) -> str:
    """A failure's text as a model is told it: of a private exception, only the type is left."""
    return _PRIVATE_TEXT.sub(r"\1", failure)
