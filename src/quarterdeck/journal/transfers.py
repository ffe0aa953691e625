"""Reading the reports of agents that hand a conversation to one another.

Such an agent's turn in charge is recorded as a delegation. Its report wraps either its answer, or
its wish to hand off together with the notes that go along.
"""

from __future__ import annotations

from typing import NamedTuple

from quarterdeck.journal import payloads
from quarterdeck.journal.record import Record
from quarterdeck.journal.slots import HandoffSlot, Path
from quarterdeck.values.codec import Json


class Transfer(NamedTuple):
    agent: str
    said: str


class Transfers:
    def __init__(self, record: Record) -> None:
        self._in_charge = {
            (slot.path, slot.name)
            for turn in record.turns
            for slot in turn.slots.values()
            if isinstance(slot, HandoffSlot)
        }

    def was_in_charge(self, team: Path, agent: str) -> bool:
        return (team, agent) in self._in_charge

    def output(self, team: Path, report: payloads.Report) -> Json | Transfer:
        """What a member of this team reported, without the wrapping."""
        output = report.get("output")
        if isinstance(output, dict) and self.was_in_charge(team, report["worker"]):
            if output.keys() == {"answer"}:
                return output["answer"]
            if output.keys() >= {"to", "reason", "said", "notes"}:
                return Transfer(report["worker"], output["said"])
        return output
