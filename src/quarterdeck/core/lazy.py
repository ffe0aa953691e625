"""Names and patterns that are loaded on first use, so that a program pays only for what it uses."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping
from functools import cache, partial
from importlib import import_module
from typing import Any


def offer_lazily(package: dict[str, Any], modules: Mapping[str, str]) -> None:
    """`package` is the package's globals, and `modules` says which module has each name."""

    def find(name: str) -> Any:
        if name not in modules:
            raise AttributeError(f"module {package['__name__']!r} has no attribute {name!r}")
        package[name] = getattr(import_module(modules[name]), name)
        return package[name]

    package["__getattr__"] = find
    package["__dir__"] = lambda: sorted({*package, *modules})


def on_first_use(pattern: str, flags: int = 0) -> Callable[[], re.Pattern[str]]:
    """For a pattern that is long or has wide ranges of letters, and so is slow to compile."""
    return cache(partial(re.compile, pattern, flags))
