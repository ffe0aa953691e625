"""A run's journal, read as A2A tasks. The run is the context, and each message in it is a task."""

from __future__ import annotations

from collections.abc import Sequence

from a2a.types import Artifact, Message, Role, Task, TaskState

from quarterdeck.core.codec import Json, plain
from quarterdeck.core.events import Event
from quarterdeck.core.results import Pending, Status
from quarterdeck.integrations.a2a.parts import WAITING_FOR, part_of
from quarterdeck.journal.record import Record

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


def task_id(run_id: str, turn: int) -> str:
    """A task that has ended cannot go on, so a follow-up needs an id of its own."""
    return f"{run_id}~{turn}" if turn else run_id


def messages(events: Sequence[Event]) -> list[Event]:
    return [event for event in events if event.kind == "message"]


def open_question(record: Record) -> Pending | None:
    return next((item for item in record.items.values() if item.kind == "question"), None)


def task_of(events: Sequence[Event], turn: int) -> Task:
    first, *later = messages(events)[turn:]
    events = events[: later[0].seq - 1] if later else events
    record, own = Record.load(first.run_id, events), events[first.seq - 1 :]
    task = Task(id=task_id(first.run_id, turn), context_id=first.run_id)

    def message(name: object, role: Role, value: Json) -> Message:
        ids: Json = {"task_id": task.id, "context_id": task.context_id}
        return Message(message_id=f"{task.id}#{name}", role=role, parts=[part_of(value)], **ids)

    for event in own:
        if event.kind == "message":
            task.history.append(message(event.seq, Role.ROLE_USER, plain(event.data["input"])))
        elif event.kind == "pending" and event.data["kind"] == "question":
            task.history.append(message(event.data["id"], Role.ROLE_AGENT, event.data["reason"]))
        elif event.kind == "decision" and event.data["action"] == "answer":
            task.history.append(message(event.seq, Role.ROLE_USER, plain(event.data["text"])))

    status = record.status
    if len(own) == 1:
        status = Status.QUEUED
    elif status is Status.QUEUED or (status is Status.PAUSED and record.news):
        status = Status.RUNNING  # it only waits for its turn to go on
    task.status.state = STATES[status]
    task.status.timestamp.FromNanoseconds(int(own[-1].time * 1e3) * 10**6)
    task.metadata["quarterdeck/status"] = status.value
    if status in (Status.QUEUED, Status.RUNNING):
        return task

    question = open_question(record) if status is Status.PAUSED else None
    name, said = (question.id, question.reason) if question else (own[-1].seq, record.turn.reason)
    if status is Status.PAUSED:
        kinds = [item.kind for item in record.items.values()]
        task.metadata[WAITING_FOR] = "question" if question else next(iter(kinds), "approval")
        if question is None:
            said += ". A person decides this on the server; no message can."
    elif record.turn.output.data is not None:
        output = part_of(plain(record.turn.output.data))
        title = "output" if status is Status.COMPLETED else "output so far"
        task.artifacts.append(Artifact(artifact_id="output", name=title, parts=[output]))
    if said:
        task.status.message.CopyFrom(message(name, Role.ROLE_AGENT, said))
    return task
