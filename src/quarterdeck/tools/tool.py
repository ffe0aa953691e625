"""A tool: its body, its arguments and its rules."""

from __future__ import annotations

import copy
import inspect
from collections.abc import AsyncIterator, Callable, Collection, Iterator
from concurrent.futures import Future
from contextlib import AsyncContextDecorator, ContextDecorator
from dataclasses import dataclass, field
from datetime import timedelta
from decimal import Decimal
from functools import partial
from typing import Any, Generic, TypeVar

from pydantic import TypeAdapter

from quarterdeck.core.errors import NotDone, UsageError
from quarterdeck.core.model import ToolSpec
from quarterdeck.tools.allowances import Allowance
from quarterdeck.tools.context import Arguments, Context
from quarterdeck.tools.signatures import innermost, is_context, open_parameters
from quarterdeck.values.schema import is_async

T = TypeVar("T")

Function = Callable[..., Any]

DEFAULT_TIMEOUT = 60.0
DEFAULT_APPROVAL_TTL = timedelta(days=14).total_seconds()

_UNCHANGING = frozenset({str, int, float, bool, Decimal, type(None)})
_LAZY = (Iterator, AsyncIterator, Future, ContextDecorator, AsyncContextDecorator)


@dataclass(frozen=True, slots=True)
class Accepted(Generic[T]):
    """What a write tool returns if the provider has taken the write, and will end it later.

    The run goes on with `result`, and the model is told that the write is not final. Its true end
    comes from `Runtime.settle`, or from the tool's `reconcile=`.
    """

    result: T = None  # type: ignore[assignment]


@dataclass(frozen=True, slots=True)
class Bound:
    """A user's function, called with the context if it wants one and the arguments it names."""

    fn: Function
    takes_context: bool
    names: tuple[str, ...] | None
    is_async: bool

    @classmethod
    def of(cls, fn: Function, context_names: Collection[str] = ()) -> Bound:
        parameters = open_parameters(fn)
        takes_context = any(is_context(p, fn) or p.name in context_names for p in parameters[:1])
        rest = parameters[takes_context:]
        takes_all = any(p.kind is p.VAR_KEYWORD for p in rest)
        names = None if takes_all else tuple(p.name for p in rest)
        if takes_context and parameters[0].kind is inspect.Parameter.KEYWORD_ONLY:
            by_name = partial(_with_context_by_name, fn, parameters[0].name)
            return cls(by_name, True, names, is_async(fn))
        return cls(fn, takes_context, names, is_async(fn))

    def __call__(self, context: Context, args: Arguments) -> Any:
        if self.names is not None:
            args = {name: args[name] for name in self.names if name in args}
        return self.fn(context, **args) if self.takes_context else self.fn(**args)


@dataclass(frozen=True, slots=True)
class BoundAllowance:
    """An allowance on one tool. Text is the name of the argument that holds the value."""

    allowance: Allowance
    amount: str | Bound | None
    key: str | Bound | None
    currency: str | Bound | None


DEFINED_WRITES: set[str] = set()
"""The names of the write tools that this process has made, which a freeze may therefore name."""


@dataclass(frozen=True, slots=True, eq=False)
class Tool:
    """A function that a model may call. Make one with `read_tool` or `write_tool`.

    A sync function runs on a thread. For a method, pass the bound one: `qd.read_tool(desk.find)`. A
    model can neither see nor set what `functools.partial` has bound.

    A result, like a run's input or output, may be 64 levels deep and 4 MiB, counted as characters
    plus 8 for each item. A generator, a future or a context manager is work that may not have been
    done, so it never counts as a write that happened.

    Arguments and results are validated once:

    - Defaults are left out when two calls are compared. So a default timestamp does not make a
      repeat look new, and an optional argument can be added while calls wait.
    - `run.call` gives a result as the declared return type, with its union member or subclass, and
      with unset fields still unset. With no declared type, it is plain data.
    - A secret, an excluded field, a private attribute set from outside, and whatever a custom
      serialiser drops are not stored. A model reads the result without them, and code that asks for
      the value back gets an error that names the field.
    - An argument that is not stored whole, such as a `SecretStr`, is the first exception. It is
      validated again from the original call on resume, and cannot be edited.
    - A type that only its own validator can build is the second. It is built by it again, if that
      was seen to give the same value.
    """

    spec: ToolSpec
    writes: bool
    body: Bound
    validate: Callable[[Any], Arguments]  # raw arguments to the function's, or ValueError
    returns: TypeAdapter[Any] | None = field(default=None, repr=False)
    policy: Bound | None = None
    reconcile: Bound | None = None
    key: Bound | None = None
    idempotent: bool = False
    repeatable: bool = False
    timeout: float = DEFAULT_TIMEOUT
    approval_ttl: float = DEFAULT_APPROVAL_TTL
    asked_for: str | None = None
    judged: bool = True  # whether a model's call is judged, though there is no `asked_for`
    subject: tuple[str, ...] = ()  # what `subject=` names; with nothing, its ids count
    repeats_need_approval: bool = True
    from_user: tuple[str, ...] = ()
    confirmation: Bound | None = None
    allowances: tuple[BoundAllowance, ...] = ()
    # The arguments' types. A tool that is made from a JSON Schema has none.
    parameters: TypeAdapter[Any] | None = field(default=None, repr=False)

    def __post_init__(self) -> None:
        if self.writes:
            DEFINED_WRITES.add(self.name)

    @property
    def name(self) -> str:
        """What a model calls it."""
        return self.spec.name

    @property
    def fn(self) -> Function:
        """The undecorated function, for its unit tests."""
        fn = self.body.fn
        if isinstance(fn, partial) and fn.func is _with_context_by_name:
            fn = fn.args[0]
        return fn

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


async def outcome_of(tool: Tool, returned: Any) -> Any:
    """What a body returned, once it has really run: a wrapper may hand back work not yet done."""
    while inspect.isawaitable(returned):
        returned = await returned
    if not isinstance(returned, _LAZY):
        return returned
    written = innermost(tool.fn)
    if inspect.isgeneratorfunction(written) or inspect.isasyncgenfunction(written):
        raise NotDone(f"'{tool.name}' uses yield, so it did not run. Have it return its result.")
    raise UsageError(
        f"'{tool.name}' returned a {type(returned).__name__}, whose work may not have been done. "
        "Have it return its whole result."
    )


def _with_context_by_name(fn: Function, name: str, context: Context, /, **args: Any) -> Any:
    return fn(**args, **{name: context})
