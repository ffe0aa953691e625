"""What the demo offers in the console's ticket box."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True, slots=True)
class Ticket:
    """A sample. With a `run_id` it runs once, and sending it again gives that run."""

    text: str
    caller: Any = None
    run_id: str | None = None


@dataclass(frozen=True, slots=True)
class Sender:
    """A caller to choose from, and what someone writing as them needs to know."""

    caller: Any
    about: str = ""


@dataclass(frozen=True, slots=True)
class TicketBox:
    """`note` is shown on every page. With `samples_only`, the server takes no other input."""

    samples: Sequence[Ticket] = ()
    senders: Sequence[Sender] = ()
    note: str = ""
    samples_only: bool = False

    def sample(self, input: Any, caller: Any) -> Ticket | None:
        return next((s for s in self.samples if (s.text, s.caller) == (input, caller)), None)
