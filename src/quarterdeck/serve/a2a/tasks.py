"""A run's journal, read as A2A tasks. The run is the context, and each message in it is a task."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Self

from a2a.types import Artifact, Message, Role, Task, TaskState

from quarterdeck.core.events import Event
from quarterdeck.core.results import Pending, Status
from quarterdeck.integrations.a2a.parts import ITEM, WAITING_FOR, part_of
from quarterdeck.journal import kinds
from quarterdeck.journal.positions import turn_of
from quarterdeck.journal.record import Record
from quarterdeck.journal.row import open_items_of
from quarterdeck.journal.turns import Turn
from quarterdeck.journal.views import notice, notice_of
from quarterdeck.runtime import Runtime
from quarterdeck.serve.service import GOING
from quarterdeck.serve.tokens import Token
from quarterdeck.serve.views import view_for
from quarterdeck.values.codec import Json, plain

STATES = {
    Status.QUEUED: TaskState.TASK_STATE_SUBMITTED,
    Status.RUNNING: TaskState.TASK_STATE_WORKING,
    Status.PAUSED: TaskState.TASK_STATE_INPUT_REQUIRED,
    Status.COMPLETED: TaskState.TASK_STATE_COMPLETED,
    Status.CANCELLED: TaskState.TASK_STATE_CANCELED,
    Status.FAILED: TaskState.TASK_STATE_FAILED,
    Status.BLOCKED: TaskState.TASK_STATE_FAILED,
    Status.BUDGET_EXHAUSTED: TaskState.TASK_STATE_FAILED,
}
_NOTICES = {
    Status.PAUSED: notice(()),
    **{status: "The request could not be finished." for status in Status if status.stopped},
}


class Reading:
    """A run's journal, as far as one request has read it. No event is read twice."""

    def __init__(self, runtime: Runtime, run_id: str) -> None:
        self.run_id = run_id
        self.events: list[Event] = []
        self.record = Record(run_id)
        self._runtime = runtime

    async def read(self, until: int | None = None) -> Self:
        """Read on to the event with this `seq`, or else to the last."""
        seen = len(self.events)
        limit = None if until is None else until - seen
        news = await self._runtime.events(self.run_id, after=seen, limit=limit)
        self.record = self.record.extend(news) if seen else Record.load(self.run_id, news)
        self.events += news
        return self

    def task(self, turn: int, token: Token) -> Task:
        """The task of one message, where -1 is the latest."""
        number = self.record.turns[turn].number
        return task_of(self.record, number, events_by_turn(self.events)[number], token)


def task_id(run_id: str, turn: int) -> str:
    """A task that has ended cannot go on, so a follow-up needs an id of its own."""
    return f"{run_id}~{turn}" if turn else run_id


def awaited(record: Record, turn: Turn) -> Pending | None:
    """What a message waits for: first a question or a confirmation, which are the sender's own."""
    order = {"question": 0, "confirmation": 1}
    items = (item.pending for item in open_items_of(record, turn))
    return min(items, key=lambda item: order.get(item.kind, 2), default=None)


def task_of(record: Record, number: int, own: Sequence[Event], token: Token) -> Task:
    """The task of one message, given that message's events, as this token is shown it."""
    view = view_for(token)
    turn = record.turns[number]
    task = Task(id=task_id(record.run_id, number), context_id=record.run_id)

    def message(name: object, role: Role, value: Json) -> Message:
        ids: Json = {"task_id": task.id, "context_id": task.context_id}
        return Message(message_id=f"{task.id}#{name}", role=role, parts=[part_of(value)], **ids)

    task.history.append(message(turn.seq, Role.ROLE_USER, plain(turn.message["input"])))
    for event in own:
        if (asked := kinds.PENDING.of(event)) and asked["kind"] == "question":
            task.history.append(message(asked["id"], Role.ROLE_AGENT, asked["reason"]))
        decision = kinds.DECISION.of(event)
        if decision and decision["action"] == "answer" and view.shows_answer(decision):
            task.history.append(message(event.seq, Role.ROLE_USER, plain(decision["text"])))

    status = turn.status
    if status is Status.PAUSED and turn is not record.turn and number not in record.set_aside:
        status = Status.CANCELLED  # a later message withdrew its calls, or the run was cancelled
    elif len(own) == 1:
        status = Status.QUEUED
    elif status is Status.QUEUED or (status is Status.PAUSED and turn.news):
        status = Status.RUNNING  # it only waits for its turn to go on
    task.status.state = STATES[status]
    task.status.timestamp.FromNanoseconds(int(own[-1].time * 1e3) * 10**6)
    task.metadata["quarterdeck/status"] = status.value
    if status in GOING:
        return task

    # The reason of a message that is over may be about another, which the run waits for.
    is_its_own = turn.ending is not None and turn.ending["status"] == status
    name = str(own[-1].seq)
    said = view.reason(turn.reason if is_its_own else "", instead=_NOTICES.get(status, ""))
    if status is Status.PAUSED and (item := awaited(record, turn)):
        task.metadata.update({WAITING_FOR: item.kind, ITEM: item.id})
        name = item.id
        said = _request(item, view.reason(f"{turn.reason}.", instead=notice_of(item)))
    elif status is Status.PAUSED:
        task.metadata[WAITING_FOR] = "unfreeze"
    elif turn.output.data is not None and view.shows_output(status):
        title = "output" if status is Status.COMPLETED else "output so far"
        output = part_of(plain(turn.output.data))
        task.artifacts.append(Artifact(artifact_id="output", name=title, parts=[output]))
    if said:
        task.status.message.CopyFrom(message(name, Role.ROLE_AGENT, said))
    return task


def _request(item: Pending, reason: str) -> str:
    if item.kind == "question":
        return item.reason
    if item.kind == "confirmation":
        return (
            f"{item.reason}\n\nA person confirms or declines this through the server's "
            f"/api/pending/{item.id}/approve or /reject; no message can."
        )
    return f"{reason} A person decides this on the server; no message can."


def events_by_turn(events: Iterable[Event]) -> list[list[Event]]:
    """A whole journal's events, in one list for each message.

    A message that was set aside has its events in several pieces.
    """
    turns: list[list[Event]] = []
    current = 0
    for event in events:
        if kinds.MESSAGE.of(event):
            current = len(turns)
            turns.append([])
        elif resumed := kinds.RESUMED.of(event):
            current = resumed.get("turn", current)
        turns[turn_of(event.key) if event.key else current].append(event)
    return turns
