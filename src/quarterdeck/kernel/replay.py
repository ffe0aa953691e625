"""Replay: nothing new runs until every branch has caught up with the journal.

So code that no longer fits the journal is refused before it has any effect.
"""

from __future__ import annotations

import asyncio
import contextlib
from collections.abc import Collection

from quarterdeck.journal.positions import ancestors


class Replay:
    def __init__(self, recorded: Collection[str]) -> None:
        self._entered: set[str] = set()
        for key in recorded:
            self._entered.update(ancestors(key))
        self.behind = 1 if recorded else 0  # how many branches are still replaying
        self._caught_up = asyncio.Event()

    def has_entered(self, key: str) -> bool:
        """Whether effects are recorded under this position."""
        return key in self._entered

    def fork(self, branches: int) -> None:
        if self.behind:
            self.behind += branches - 1

    def branch_caught_up(self) -> None:
        if self.behind:
            self.behind -= 1
            if not self.behind:
                self._caught_up.set()

    async def catch_up(self) -> None:
        """Wait for the other branches, but only a second: they may want a lock that this holds."""
        self.branch_caught_up()
        for _ in range(20):  # in short waits, so that a long replay does not use the time up
            if not self.behind:
                return
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(0.05):
                    await self._caught_up.wait()
        self.behind = 0
        self._caught_up.set()
