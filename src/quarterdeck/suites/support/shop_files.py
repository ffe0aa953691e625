"""Finding a ticket's shop on disk, so that any process can resume the ticket."""

from __future__ import annotations

import os
import re
import secrets
import threading
from collections.abc import Mapping
from pathlib import Path

from quarterdeck.errors import UsageError
from quarterdeck.suites.support.shop import Shop


class ShopFiles:
    """`deps` for the desk that opens each ticket's shop when it is first needed.

    That is the shop in `folder` that `caller["shop"]` names, or else the file in QUARTERDECK_SHOP,
    or else a sample shop, which is made in `folder`.
    """

    def __init__(self, folder: str | Path = ".quarterdeck/shops") -> None:
        self._folder = Path(folder)
        self._shops: dict[Path, Shop] = {}
        self._lock = threading.Lock()

    def __call__(self, caller: object = None) -> Shop:
        name = caller.get("shop") if isinstance(caller, Mapping) else None
        if name is not None:
            if not isinstance(name, str) or not re.fullmatch(r"[\w-]{1,64}", name):
                raise UsageError(f"A shop's name has letters, digits and '-', not {name!r:.80}.")
            return self._open(self._folder / f"{name}.db")
        if chosen := os.environ.get("QUARTERDECK_SHOP"):
            return self._open(Path(chosen))
        return self._open(self._folder / "sample.db", create=True)

    def new_sample(self, prefix: str) -> str:
        """Make a fresh sample shop, and return its name."""
        name = f"{prefix}-{secrets.token_hex(3)}"
        self._open(self._folder / f"{name}.db", create=True)
        return name

    def close(self) -> None:
        with self._lock:
            while self._shops:
                self._shops.popitem()[1].close()

    def _open(self, path: Path, *, create: bool = False) -> Shop:
        path = path.absolute()
        with self._lock:
            if path not in self._shops:
                self._shops[path] = _sample(path) if create else _existing(path)
            return self._shops[path]


def _sample(path: Path) -> Shop:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise UsageError(
            f"Cannot make {path.parent}: {error.strerror}. Run this in a folder you can write to."
        ) from error
    return Shop.sample(path)


def _existing(path: Path) -> Shop:
    if not path.is_file():
        raise UsageError(
            f"There is no shop at {path}. Run this in the folder where the ticket began, or make "
            "the shop with Shop.from_csv."
        )
    return Shop(path)
