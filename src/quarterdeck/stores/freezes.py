"""What a store's freezes mean for its writes, runs and pending items."""

from __future__ import annotations

import time
from collections.abc import Iterable

from quarterdeck.core.results import Pending
from quarterdeck.core.store import Freeze, extended


def has_expired(item: Pending, freezes: Iterable[Freeze]) -> bool:
    now = time.time()
    expires_at = extended(item, freezes).expires_at
    return expires_at is not None and expires_at <= now
