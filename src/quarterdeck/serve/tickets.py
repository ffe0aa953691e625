"""What the console's ticket box offers."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True, slots=True)
class Ticket:
    """A sample input, and whom it is from."""

    title: str
    text: str
    caller: Any = None


@dataclass(frozen=True, slots=True)
class TicketBox:
    """`note` is shown on every page. With `samples_only`, the server takes no other input."""

    samples: Sequence[Ticket] = ()
    note: str = ""
    samples_only: bool = False

    def accepts(self, input: Any, caller: Any) -> bool:
        known = ((sample.text, sample.caller) for sample in self.samples)
        return not self.samples_only or (input, caller) in known
