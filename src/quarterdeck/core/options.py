"""Checking the options that users give, with pydantic.

An option is checked if its annotation says in words what is wanted:

    @checks_options(BadTeam)
    def __init__(self, *, tries: Annotated[int, Field(le=5), "a whole number up to 5"] = 1): ...

Then `tries="9"` raises BadTeam("tries must be a whole number up to 5, not '9'.").
"""

from __future__ import annotations

import functools
import inspect
import typing
from collections.abc import Callable
from datetime import timedelta
from types import UnionType
from typing import Annotated, Any, TypeVar

from pydantic import ConfigDict, Field, TypeAdapter, ValidationError

from quarterdeck.core.errors import UsageError

_Checked = TypeVar("_Checked", bound=Callable[..., Any])

_MOST_SECONDS = 1e10  # a longer time from now is past the last date that Python can hold
_STRICT = ConfigDict(strict=True, arbitrary_types_allowed=True)

Count = Annotated[int, Field(ge=1), "a whole number from 1 up"]
CountOrZero = Annotated[int, Field(ge=0), "0 or more, as a whole number"]
Flag = Annotated[bool, "True or False"]
Seconds = Annotated[float, Field(gt=0, lt=_MOST_SECONDS), "a positive number of seconds"]
SecondsOrZero = Annotated[float, Field(ge=0, lt=_MOST_SECONDS), "0 or more seconds"]
Duration = Annotated[
    Seconds | Annotated[timedelta, Field(gt=timedelta(0), lt=timedelta(seconds=_MOST_SECONDS))],
    "a positive number of seconds, or a timedelta",
]


def in_seconds(duration: Duration) -> float:
    return duration.total_seconds() if isinstance(duration, timedelta) else duration


def check_option(name: str, value: Any, kind: Any, error: type[UsageError] = UsageError) -> Any:
    """The value, if it is of a `kind` such as `Count`. Text is never taken for a number."""
    try:
        return _adapter(kind).validate_python((value,))[0]
    except ValidationError:
        raise error(f"{name} must be {_wanted(kind)}, not {value!r:.80}.") from None


def checks_options(error: type[UsageError] = UsageError) -> Callable[[_Checked], _Checked]:
    """Have a function, a method or a dataclass raise `error` for a bad or unknown option.

    Defaults are not checked, and a validator is built only when its option is first given.
    """

    def decorate(target: Any) -> Any:
        if not isinstance(target, type):
            return _checking(target, target, error)
        target.__init__ = _checking(target.__init__, target, error)  # type: ignore[misc]
        return target

    return decorate


def _checking(fn: Callable[..., Any], annotated: Any, error: type[UsageError]) -> Any:
    @functools.cache
    def parameters() -> tuple[list[str], list[str], dict[str, Any]]:
        """Those that can be given by position, those that can by name, and the checked kinds."""
        every = inspect.signature(fn).parameters.values()
        positional = [p.name for p in every if p.kind is not p.KEYWORD_ONLY]
        named = [p.name for p in every if p.kind is not p.POSITIONAL_ONLY and p.name != "self"]
        hints = typing.get_type_hints(annotated, include_extras=True)
        return positional, named, {name: kind for name, kind in hints.items() if _wanted(kind)}

    @functools.wraps(fn)
    def call(*args: Any, **options: Any) -> Any:
        positional, named, kinds = parameters()
        if unknown := [name for name in options if name not in named]:
            owner = annotated.__qualname__.removesuffix(".__init__")
            raise error(f"{owner} has no option {', '.join(unknown)}. It takes {', '.join(named)}.")
        given = list(args)
        for at, name in enumerate(positional[: len(given)]):
            if name in kinds:
                given[at] = check_option(name, given[at], kinds[name], error)
        for name, value in options.items():
            if name in kinds:
                options[name] = check_option(name, value, kinds[name], error)
        return fn(*given, **options)

    return call


@functools.cache
def _adapter(kind: Any) -> TypeAdapter[Any]:
    """For a tuple of one, since pydantic takes no config for a bare model or dataclass."""
    return TypeAdapter(tuple[kind], config=_STRICT)


def _wanted(kind: Any) -> str:
    """The words in an annotation, also in one such as `Count | None`. Empty if it has none."""
    if typing.get_origin(kind) in (typing.Union, UnionType):
        return " or ".join(filter(None, map(_wanted, typing.get_args(kind))))
    notes = getattr(kind, "__metadata__", ())
    return next((note for note in reversed(notes) if isinstance(note, str)), "")
