"""Whether new code could take up an unfinished run, found without running a model or a tool."""

from __future__ import annotations

from quarterdeck.core.errors import TeamChanged, describe
from quarterdeck.core.limits import Limits
from quarterdeck.core.results import Status
from quarterdeck.core.store import Lease, Store
from quarterdeck.journal.record import Record
from quarterdeck.journal.turns import Turn
from quarterdeck.kernel.budget import Budget
from quarterdeck.kernel.cost_guard import Usual
from quarterdeck.kernel.driver import play
from quarterdeck.kernel.execution import Execution
from quarterdeck.kernel.roster import Team
from quarterdeck.kernel.services import Services
from quarterdeck.kernel.shapes import Shape, breaking_changes
from quarterdeck.kernel.signals import Aborted, Halted
from quarterdeck.kernel.writer import Journal


def check_shape(record: Record, turn: Turn, shape: Shape) -> None:
    if changes := breaking_changes(record, turn, shape):
        raise TeamChanged(
            f"The team has changed since run '{record.run_id}' started: {'; '.join(changes[:8])}. "
            "Nothing was run. Resume it with the code that started it, or cancel it."
        )


async def rehearse(store: Store, services: Services, team: Team, shape: Shape, run_id: str) -> None:
    """Replay a run up to its first new effect, and store nothing. Raises `TeamChanged`."""
    events = await store.events(run_id)
    record = Record.load(run_id, events)
    for turn in [] if record.status.final else [record.turn, *record.set_aside.values()]:
        if turn.status is not Status.COMPLETED:
            check_shape(record, turn, shape)
            await _replay(store, services, team, Record.load(run_id, events), turn.number)


async def _replay(store: Store, services: Services, team: Team, record: Record, turn: int) -> None:
    run_id, had_failed = record.run_id, record.turns[turn].status.stopped
    journal = Journal(store, Lease(run_id, -1), record, ())  # the store would refuse this lease
    journal.resume(record.turns[turn], {})
    budget = Budget(Limits(deadline=None), record.turn.spend, Usual())
    ex = Execution(team, journal, budget, services, None)
    ex.halt(Halted.interrupted())
    try:
        outcome, to_raise = await play(ex)
    except Aborted as aborted:
        raise aborted.error from None
    if to_raise is not None:
        raise to_raise
    if isinstance(outcome, Exception) and not had_failed:
        raise TeamChanged(f"Replaying run '{run_id}' with this code fails: {describe(outcome)}")
