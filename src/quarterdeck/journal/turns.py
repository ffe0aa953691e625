"""One user message, and all that came of it."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import NamedTuple

from quarterdeck.core.results import Exchange, Problem, Status
from quarterdeck.journal import payloads
from quarterdeck.journal.slots import CallSlot, Slot
from quarterdeck.journal.spend import Spend
from quarterdeck.journal.transcript import work_by_agent
from quarterdeck.values.codec import decode
from quarterdeck.values.kept import Kept


class Lengths(NamedTuple):
    writes: int
    reads: int
    utterances: int
    left: int


@dataclass(slots=True, eq=False)
class Turn:
    """`seq` is that of its `message` event. `ending` is None again once the run is resumed.

    `began` has the lengths of the record's lists when it came, and `found_waiting` the earlier
    calls that waited then. `news` says that something was decided for it since its ending.
    """

    number: int
    seq: int
    message: payloads.Message
    owner: str
    began: Lengths
    found_waiting: tuple[CallSlot, ...]
    slots: dict[str, Slot] = field(default_factory=dict)
    spend: Spend = field(default_factory=Spend)
    done: dict[str, Kept] = field(default_factory=dict)  # a write's key: its result
    problems: dict[str, Problem] = field(default_factory=dict)
    ending: payloads.Ending | None = None
    seconds: float = 0.0
    news: bool = False
    file_refused: bool = False

    @property
    def status(self) -> Status:
        """Of this message. It is `completed` once answered, even if the run waits for another."""
        if self.ending is None:
            return Status.RUNNING
        return Status.COMPLETED if "answered" in self.ending else Status(self.ending["status"])

    def unfinished(self) -> list[CallSlot]:
        return [s for s in self.slots.values() if isinstance(s, CallSlot) and s.result is None]

    @property
    def reason(self) -> str:
        return self.ending["reason"] if self.ending else ""

    @property
    def output(self) -> Kept:
        return Kept(self.ending["output"], self.ending.get("form")) if self.ending else Kept(None)

    def exchange(self) -> Exchange:
        asked, answered = decode(self.message["input"]), decode(self.output.data)
        work = work_by_agent(self.slots.values())
        return Exchange(asked, answered, self.status, self.owner, work)
