"""Threads for the stores' own blocking calls.

The loop's default executor will not do: the application's hung threads can fill it.
"""

from __future__ import annotations

import asyncio
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import TypeVar

T = TypeVar("T")


async def off_loop(fn: Callable[..., T], *args: object) -> T:
    return await asyncio.get_running_loop().run_in_executor(_executor(os.getpid()), fn, *args)


def in_background(fn: Callable[[], None]) -> None:
    _executor(os.getpid()).submit(fn)


@cache
def _executor(_process: int) -> ThreadPoolExecutor:
    """One for each process, since a fork has none of its parent's threads."""
    return ThreadPoolExecutor(32, "quarterdeck-store")
