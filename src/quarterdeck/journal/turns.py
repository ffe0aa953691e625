"""One user message, and all that came of it."""

from __future__ import annotations

from dataclasses import dataclass, field

from quarterdeck.core.codec import decode
from quarterdeck.core.results import Exchange, Problem, Status
from quarterdeck.core.values import Kept
from quarterdeck.journal import payloads
from quarterdeck.journal.slots import Slot
from quarterdeck.journal.spend import Spend
from quarterdeck.journal.transcript import work_by_agent


@dataclass(slots=True, eq=False)
class Turn:
    """`seq` is that of its `message` event. `ending` is None again once the run is resumed."""

    number: int
    seq: int
    message: payloads.Message
    owner: str
    first_write: int
    slots: dict[str, Slot] = field(default_factory=dict)
    spend: Spend = field(default_factory=Spend)
    done: dict[str, Kept] = field(default_factory=dict)  # a write's key: its result
    problems: dict[str, Problem] = field(default_factory=dict)
    ending: payloads.Ending | None = None
    seconds: float = 0.0

    @property
    def status(self) -> Status:
        return Status(self.ending["status"]) if self.ending else Status.RUNNING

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
