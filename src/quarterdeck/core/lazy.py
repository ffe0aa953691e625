"""Names that a package imports on first use, so that a program loads only what it uses."""

from __future__ import annotations

from collections.abc import Mapping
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
