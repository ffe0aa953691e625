"""Keeping each run in the hands of one store, while copies of it are exported and imported.

A run is worked on only where its `custody` is `here`. An export that moves it makes it `leaving`
before reading it, and `moved` once the file is whole. So an export that is killed leaves its runs
at rest, for the next one to move. A copy of a run that its source kept is `held`.
"""

from __future__ import annotations

import asyncio
import contextlib
from collections.abc import Sequence

from quarterdeck.core.errors import Conflict, QuarterdeckError
from quarterdeck.core.store import Custody, Store

_BATCH = 500


class Move:
    """The runs that one export takes out of a store."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._retired: list[str] = []
        self._moved: list[str] = []

    async def begin(self, run_ids: Sequence[str]) -> None:
        """Retire those of the runs that are this store's, and that no process is running."""
        await self._change(run_ids, "here", "leaving", self._retired)

    async def finish(self, run_ids: Sequence[str]) -> None:
        """These runs are in a whole file, which says that they have moved."""
        await self._change(run_ids, "leaving", "moved", self._moved)
        if len(self._moved) < len(run_ids):
            raise Conflict(
                "Another export was moving the same runs, so this one was given up. "
                "Wait for that one to end."
            )

    async def undo(self) -> None:
        """There is no file. If the store fails too, the runs are left for the next move."""
        with contextlib.suppress(QuarterdeckError):
            await self._change(self._moved, "moved", "leaving", [])
            await self._change(self._retired, "leaving", "here", [])

    async def _change(
        self, run_ids: Sequence[str], was: Custody, now: Custody, changed: list[str]
    ) -> None:
        for at in range(0, len(run_ids), _BATCH):
            changed += await self._store.change_custody(run_ids[at : at + _BATCH], was, now)
            await asyncio.sleep(0)  # a SQLite store answers without yielding


def comes_to_stay(ours: Custody, lead: int, has_moved: bool) -> bool:
    """Whether a file hands over a run of which the store has a copy, with `lead` fewer events.

    A run that left this store must have gone on elsewhere, or this may be the file that took it.
    """
    return has_moved and lead >= (0 if ours == "held" else 1)
