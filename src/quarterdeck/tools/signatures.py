"""What a user's function takes, however it is wrapped or bound, and which part is the context."""

from __future__ import annotations

import inspect
import re
import typing
from collections.abc import Callable, Iterator
from functools import partial
from inspect import Parameter
from types import MethodType, UnionType
from typing import Annotated, Any, Union, get_args, get_origin

from quarterdeck.tools.context import Context

Function = Callable[..., Any]

_POSITIONAL = (Parameter.POSITIONAL_ONLY, Parameter.POSITIONAL_OR_KEYWORD)
_CONTEXT_AS_TEXT = re.compile(
    r"""((\w+\.)?(Optional|Annotated|Union)\[|None ?[|,] ?|['"])*(\w+\.)*Context\b"""
)


def layers(fn: Function) -> Iterator[Function]:
    """`fn`, and each function that it stands for, down to the one that was written."""
    yield fn
    if isinstance(fn, partial):
        yield from layers(fn.func)
    elif hasattr(fn, "__wrapped__"):
        yield from layers(fn.__wrapped__)
    elif not inspect.isroutine(fn) and not inspect.isclass(fn):
        yield from layers(fn.__call__)  # type: ignore[operator]


def innermost(fn: Function) -> Function:
    return list(layers(fn))[-1]


def bound_keywords(fn: Function) -> set[str]:
    return {name for each in layers(fn) if isinstance(each, partial) for name in each.keywords}


def open_parameters(fn: Function) -> list[Parameter]:
    """The parameters that are left for a caller: none that a partial or a wrapper fills."""
    if isinstance(fn, partial):
        return _without(open_parameters(fn.func), len(fn.args), fn.keywords)
    if isinstance(fn, MethodType):
        return _without(open_parameters(fn.__func__), 1, ())
    inner = list(layers(fn))[1:2]
    if not inner or getattr(fn, "__signature__", None):
        return list(inspect.signature(fn).parameters.values())
    wrapped = open_parameters(inner[0])
    if inspect.isfunction(fn):
        own = inspect.signature(fn, follow_wrapped=False).parameters
        if own.keys() < {each.name for each in wrapped}:
            return [each for each in wrapped if each.name in own]
    return wrapped


def _without(
    parameters: list[Parameter], positions: int, keywords: typing.Container[str]
) -> list[Parameter]:
    left = []
    by_name = False
    for number, each in enumerate(parameters):
        if each.kind in _POSITIONAL and number < positions:
            continue
        if each.name in keywords:
            by_name = True
        elif by_name and each.kind in _POSITIONAL:
            left.append(each.replace(kind=Parameter.KEYWORD_ONLY))
        else:
            left.append(each)
    return left


def resolved(hint: Any, fn: Function) -> Any:
    """One of `fn`'s hints, with the names that it has as text looked up. Raises NameError."""
    holder = type("Hint", (), {"__annotations__": {"hint": hint}})
    namespace = getattr(innermost(fn), "__globals__", {})
    return typing.get_type_hints(holder, namespace, {}, include_extras=True)["hint"]


def is_context(parameter: Parameter, fn: Function) -> bool:
    hint = parameter.annotation
    if parameter.name in ("ctx", "_ctx") or parameter.kind is parameter.VAR_POSITIONAL:
        return True
    if isinstance(hint, str) and hint.rpartition(".")[2] == "Context":
        return True
    try:
        return _may_be_context(resolved(hint, fn))
    except (NameError, TypeError, SyntaxError, AttributeError):  # imported only for type checkers
        return isinstance(hint, str) and _CONTEXT_AS_TEXT.match(hint) is not None


def _may_be_context(hint: Any) -> bool:
    origin = get_origin(hint)
    if origin is Annotated:
        return _may_be_context(get_args(hint)[0])
    if origin in (Union, UnionType):
        return any(map(_may_be_context, get_args(hint)))
    if isinstance(origin or hint, type):
        return issubclass(origin or hint, Context)
    # A type alias, a NewType or a TypeVar.
    behind = (getattr(hint, name, None) for name in ("__value__", "__supertype__", "__bound__"))
    return any(_may_be_context(each) for each in behind if each is not None)
