"""Tools, the verdicts of their policies, and what both may know about the run."""

from __future__ import annotations

import copy
import inspect
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from datetime import timedelta
from decimal import Decimal
from typing import Any, Literal

from pydantic import TypeAdapter

from quarterdeck.core.errors import UsageError
from quarterdeck.core.model import ToolSpec
from quarterdeck.core.schema import is_async

Function = Callable[..., Any]
Arguments = Mapping[str, Any]

DEFAULT_TIMEOUT = 60.0
DEFAULT_APPROVAL_TTL = timedelta(days=14).total_seconds()

_UNCHANGING = frozenset({str, int, float, bool, Decimal, type(None)})


@dataclass(frozen=True, slots=True)
class Verdict:
    """A policy's answer. Make one with `allow`, `ask` or `deny`."""

    action: Literal["allow", "ask", "deny"]
    reason: str = ""


def allow(reason: str = "") -> Verdict:
    """The call may go ahead."""
    return Verdict("allow", reason)


def ask(reason: str) -> Verdict:
    """The call needs a person's approval. They see the reason."""
    return Verdict("ask", reason)


def deny(reason: str) -> Verdict:
    """The call must not run. The model sees the reason."""
    return Verdict("deny", reason)


@dataclass(frozen=True, slots=True)
class Write:
    """A write that happened, as `ctx.writes` and `result.writes` list it."""

    tool: str
    args: Arguments
    result: Any
    agent: str
    approved_by: str | None = None


@dataclass(frozen=True, slots=True)
class Proposal:
    """A write that waits for a supervisor's sign-off, with the policy's verdict on it."""

    agent: str
    tool: str
    args: Arguments
    verdict: Verdict
    task: Any = None


@dataclass(frozen=True, slots=True)
class Context:
    """What a tool or policy knows about its run. None of it comes from a model.

    `idempotency_key` is set while a write executes, and is the same for each try of that write.
    So is `approved_by`, if a person approved the write.
    """

    run_id: str = ""
    caller: Any = None
    deps: Any = None
    idempotency_key: str = ""
    writes: tuple[Write, ...] = ()
    agent: str = ""
    approved_by: str | None = None


@dataclass(frozen=True, slots=True)
class Bound:
    """A user's function, called with the context if it wants one and the arguments it names."""

    fn: Function
    takes_context: bool
    names: tuple[str, ...] | None
    is_async: bool

    @classmethod
    def of(cls, fn: Function, context_names: Collection[str] = ()) -> Bound:
        parameters = list(inspect.signature(fn).parameters.values())
        takes_context = any(is_context(p) or p.name in context_names for p in parameters[:1])
        rest = parameters[takes_context:]
        takes_all = any(p.kind is p.VAR_KEYWORD for p in rest)
        names = None if takes_all else tuple(p.name for p in rest)
        return cls(fn, takes_context, names, is_async(fn))

    def __call__(self, context: Context, args: Arguments) -> Any:
        if self.names is not None:
            args = {name: args[name] for name in self.names if name in args}
        return self.fn(context, **args) if self.takes_context else self.fn(**args)


@dataclass(frozen=True, slots=True, eq=False)
class Tool:
    """A function that a model may call. Make one with `read_tool` or `write_tool`."""

    spec: ToolSpec
    writes: bool
    body: Bound
    validate: Callable[[Any], Arguments]  # raw arguments to the function's, or ValueError
    returns: TypeAdapter[Any] | None = field(default=None, repr=False)
    policy: Bound | None = None
    key: Bound | None = None
    idempotent: bool = False
    repeatable: bool = False
    timeout: float = DEFAULT_TIMEOUT
    approval_ttl: float = DEFAULT_APPROVAL_TTL

    @property
    def name(self) -> str:
        """What a model calls it."""
        return self.spec.name

    @property
    def fn(self) -> Function:
        """The undecorated function, for its unit tests."""
        return self.body.fn

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if self.writes or self.policy:
            raise UsageError(
                f"Calling '{self.name}' directly would skip the gate. In a node, use "
                f"`await run.call({self.name}, ...)`; in a unit test, `{self.name}.fn(...)`."
            )
        return self.fn(*args, **kwargs)

    def __repr__(self) -> str:
        return f"<{'write' if self.writes else 'read'} tool {self.name}>"


def own_copy(args: Arguments) -> Arguments:
    """Arguments that a function may change without changing what was approved and recorded."""
    for value in args.values():
        if type(value) not in _UNCHANGING:
            return copy.deepcopy(args)
    return args


def is_context(parameter: inspect.Parameter) -> bool:
    hint = parameter.annotation
    if hint is Context or (isinstance(hint, str) and hint.rpartition(".")[2] == "Context"):
        return True
    return parameter.name in ("ctx", "_ctx") or parameter.kind is parameter.VAR_POSITIONAL
