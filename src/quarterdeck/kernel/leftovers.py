"""What a stretch of work leaves for the run's ending, which stores it all in one commit."""

from __future__ import annotations

import secrets
import time
from collections.abc import Iterator
from typing import Any, Literal, NamedTuple, NoReturn

from quarterdeck.core.results import Pending
from quarterdeck.journal.slots import Path
from quarterdeck.kernel.signals import Paused
from quarterdeck.values.codec import Json


class Opening(NamedTuple):
    """An item to open. `form` is that of its arguments."""

    item: Pending
    form: Json = None


def new_item(
    kind: Literal["approval", "confirmation", "in_doubt", "question"],
    run_id: str,
    key: str,
    path: Path,
    reason: str,
    ttl: float | None = None,
    **details: Any,
) -> Pending:
    now = time.time()
    return Pending(
        f"p{secrets.token_hex(7)}", kind, run_id, reason, path=path, key=key,
        created_at=now, expires_at=None if ttl is None else now + ttl, **details,
    )  # fmt: skip


class Leftovers:
    def __init__(self) -> None:
        self.streamed = ""  # the last reply that went to the user as it was written
        self._openings: dict[str, Opening] = {}
        self._doubts: dict[str, str] = {}
        self._held_back = False
        self._frozen = ""
        self._so_far: object = None
        self._conclusion = ""

    def wait_for_person(self, item: Pending, form: Json = None) -> NoReturn:
        self._openings[item.key] = Opening(item, form)
        raise Paused

    def wait_for_unfreeze(self, why: str) -> NoReturn:
        self._frozen = why
        raise Paused

    @property
    def frozen(self) -> str:
        """Why a write waits for a freeze to be lifted, if one does."""
        return self._frozen

    def openings(self) -> Iterator[Opening]:
        return (self._openings[key] for key in sorted(self._openings))

    def doubt(self, key: str, why: str) -> None:
        """Say why a write would be in doubt, should the run end with no result for it."""
        self._doubts[key] = why

    def why_in_doubt(self, key: str) -> str:
        return self._doubts.get(key, "its process stopped while it ran")

    def hold_back(self) -> NoReturn:
        """Pause a write until another is no longer in doubt."""
        self._held_back = True
        raise Paused

    def release_held_back(self) -> bool:
        held_back, self._held_back = self._held_back, False
        return held_back

    def set_so_far(self, output: object) -> None:
        self._so_far = output

    def conclude(self, reason: str) -> None:
        self._conclusion = reason

    @property
    def so_far(self) -> object:
        return self._so_far

    @property
    def conclusion(self) -> str:
        return self._conclusion
