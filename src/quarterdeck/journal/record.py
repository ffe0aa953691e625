"""A run's journal, folded into the state that replay, the gate and every reader need.

Every event passes through `apply`, whether it was just made or was read back, so a live run and a
resumed one cannot disagree. `Record.load(run_id, events[:seq])` is the run as of an event.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from copy import copy
from dataclasses import replace
from decimal import Decimal
from typing import Any, NamedTuple, TypeVar

from quarterdeck.core.errors import CorruptJournal
from quarterdeck.core.events import Event
from quarterdeck.core.results import Pending, Problem, Status, decode_item
from quarterdeck.journal import kinds, payloads
from quarterdeck.journal.positions import BEFORE_THE_RUN, ancestors, judge_of, parent, turn_of
from quarterdeck.journal.slots import (
    CallSlot,
    ClaimSlot,
    DelegationSlot,
    EscalationSlot,
    HandoffSlot,
    Item,
    NoteSlot,
    Path,
    QuestionSlot,
    ReplySlot,
    Slot,
    StepSlot,
    result_of,
)
from quarterdeck.journal.spend import Spending, Tally
from quarterdeck.journal.turns import Before, Turn
from quarterdeck.journal.upgrade import Upgrade
from quarterdeck.tools.context import Write
from quarterdeck.values.codec import Json, decode
from quarterdeck.values.kept import Kept

S = TypeVar("S", bound=Slot)

# What others add to a run, which is no sign that its holder was still alive.
_FROM_OUTSIDE = ("decision", "endorsement", "withdrawal", "cancel", "late_result", "settled")
_HAPPENED = ("ok", "unreadable")


class Utterance(NamedTuple):
    """A message of the user's, or an answer to the question at `key`."""

    key: str
    value: Json


class Declined(NamedTuple):
    """The user took back a call of `tool`, which belonged to the message `turn`, at event `seq`."""

    tool: str
    turn: int
    seq: int


class Record:
    """Whatever a new message needs is kept up to date here, so that it never walks the old ones."""

    # The message that was last worked on. It is the latest, unless an earlier one was taken up.
    turn: Turn

    def __init__(self, run_id: str) -> None:
        self.run_id = run_id
        self.team = ""
        self.caller: Json = None
        self.is_guarded = False  # whether its agent is another framework's
        self.is_served = False  # whether it is a gateway's, which runs its approved calls itself
        self.writers: tuple[str, ...] = ()
        self.limits: Json = {}
        self.seq = 0  # how many events have been applied
        self.time = 0.0  # of the last of them
        self.last_stretch = 0  # the `seq` that began the last stretch of work to reach an ending
        self._stretch = 0
        self.closed_at = 0  # the `seq` up to which an ending has brought the run's row up to date

        self.turns: list[Turn] = []
        self.set_aside: dict[int, Turn] = {}  # the other messages that have work left
        self.worked_on: list[Turn] = []  # by the latest run, follow-up or resume
        self.left: list[Turn] = []  # each message as it was, each time the run turned from it
        self.order: list[int] = []  # each message's last place in `left`
        # For each owner, the fields of its messages' inputs, the latest last. None is for an
        # input that is no dict. Each change makes new dicts, since earlier messages keep the old.
        self.given: dict[str, dict[Any, Any]] = {}
        self._place_of: dict[int, int] = {}
        self.message_keys: set[str] = set()
        self.utterances: list[Utterance] = []
        self.imported: Sequence[payloads.Imported] = ()
        self.files: dict[str, payloads.Attachment] = {}  # by digest, each with its data

        self.calls: list[CallSlot] = []  # those that a resume went back over, too
        self.in_view: dict[str, CallSlot] = {}  # met in the latest message, or owed an outcome
        self.reads: list[CallSlot] = []
        self.writes: list[CallSlot] = []
        self.write_by_key: dict[str, CallSlot] = {}  # the latest with each write key
        self.unkeyed_writes: list[CallSlot] = []
        self.last_write_of: dict[str, CallSlot] = {}  # by tool
        self.writes_about: dict[str, dict[str, list[CallSlot]]] = {}  # by subject, and by `task`
        self._routers: set[str] = set()  # the positions under which a model chose what came next
        # For each tool, the role and the count of each approval that someone has rejected.
        self.rejections: defaultdict[str, set[tuple[str | None, int]]] = defaultdict(set)
        self.unsettled: dict[str, CallSlot] = {}  # writes with an intent and no outcome
        self.late: dict[str, CallSlot] = {}  # writes that were accepted, or had word of their end
        self.unlisted: dict[str, CallSlot] = {}  # in doubt, and then not found by their provider
        self.has_late_word = False
        self.prompts: dict[str, dict[str, str]] = {}  # by digest, the text for each agent
        self._late_results: dict[str, Kept] = {}  # by idempotency key
        self.items: dict[str, Item] = {}
        self.open_items: dict[str, Item] = {}
        self.withdrawn_items: list[str] = []  # since the run was last taken up after an ending
        self.asked: dict[str, bool] = {}  # the judge's answer to each phrase, and
        self.declined: list[Declined] = []  # what the user declined, since they last spoke
        self.confirmed: set[str] = set()  # the positions of the calls that they confirmed since

        self.spent_elsewhere = Tally()  # by all messages but `turn`
        self.spending = Spending()
        self.most_tokens = 0  # of one answered message, as is
        self.most_cost = Decimal(0)
        self.room: dict[str, int] = {}  # for each agent whose messages had to be shortened
        self.model_calls: defaultdict[str, Numbers] = defaultdict(Numbers)
        self.last_reply: dict[str, int] = {}  # for each agent, the seq of its model's latest reply
        self.call_count = 0
        self.rewinds = 0

    @classmethod
    def load(cls, run_id: str, events: Sequence[Event]) -> Record:
        if not events:
            raise CorruptJournal(f"Run '{run_id}' has no events. Restore the store from a backup.")
        return cls(run_id).extend(events)

    def extend(self, events: Sequence[Event]) -> Record:
        """Apply all of a run's stored events, or those that came since it was last given up."""
        upgrade = Upgrade()
        since = last = 0.0
        for event in events:
            try:
                if event.seq != self.seq + 1 or (event.seq == 1 and event.kind != "message"):
                    raise ValueError(f"event {self.seq + 1} is missing")
                if event.kind == "resumed" and self.turn.ending is None:
                    self.turn.seconds += max(last - since, 0)  # the stretch before a crash
                if event.kind in ("message", "resumed"):
                    since = event.time
                if event.kind not in _FROM_OUTSIDE:
                    last = event.time
                self.apply(event.kind, event.key, event.path, upgrade.data_of(event), event.time)
            except (LookupError, TypeError, ValueError, AttributeError, ArithmeticError) as error:
                raise CorruptJournal(
                    f"The journal of run '{self.run_id}' is corrupt at event {event.seq} "
                    f"({event.kind}: {error!r:.100}). Restore the store from a backup."
                ) from error
        if self.turn.ending is None:
            self.turn.seconds += max(last - since, 0)
        return self

    def apply(self, kind: str, key: str, path: Path, data: object, time: float) -> None:
        self.seq += 1
        self.time = time
        if handler := _HANDLERS[kind]:
            handler(self, key, path, data)

    @property
    def status(self) -> Status:
        ending = self.turn.ending
        return Status(ending["status"]) if ending else Status.RUNNING

    @property
    def owner(self) -> str:
        return self.turn.owner

    @property
    def latest(self) -> int:
        """The number of the user's latest message."""
        return len(self.turns) - 1

    @property
    def has_words(self) -> bool:
        """Whether the user has said anything. A guard's run may begin with a call."""
        return any(each.value is not None for each in self.utterances)

    def open_turns(self) -> Iterator[Turn]:
        """The message that was last worked on, and those that were set aside."""
        yield self.turn
        yield from list(self.set_aside.values())

    def pending(self, now: float) -> list[Pending]:
        """What people can still decide."""
        return [item.pending for item in self.open_items.values() if not item.has_expired(now)]

    def slot(self, key: str) -> Slot | None:
        """What stands at a position, in whichever message."""
        return self.turn.slots.get(key) or self.turns[turn_of(key)].slots.get(key)

    def at(self, key: str, kind: type[S]) -> S:
        """The effect of this kind that stands at a position. Raises KeyError."""
        if not isinstance(slot := self.turn.slots.get(key) or self.slot(key), kind):
            raise KeyError(key)
        return slot

    def call_with(self, idempotency_key: str) -> CallSlot | None:
        made = (call for call in reversed(self.calls) if call.idempotency_key == idempotency_key)
        return next(made, None)

    def standing_writes(self) -> list[CallSlot]:
        """The writes, without those that turned out not to have happened."""
        return [call for call in self.writes if call.stands]

    def hear(self, key: str, value: Json) -> None:
        """The user has spoken, so what was concluded from their earlier words no longer stands."""
        self.utterances.append(Utterance(key, value))
        self.asked.clear()
        self.declined.clear()
        self.confirmed.clear()

    def _on_message(self, key: str, path: Path, data: payloads.Message) -> None:
        if "history" in data:
            self.imported = data["history"]
            said = (step["text"] for step in self.imported if step["role"] == "user")
            self.utterances += [Utterance(BEFORE_THE_RUN, text) for text in said]
        if "files" in data:
            self.files |= {each["digest"]: each for each in data["files"] if "data" in each}
        if "key" in data:
            self.message_keys.add(data["key"])
        schemas = data.get("schemas", {})
        if self.turns:
            if not schemas and data["shape"] == self.turns[-1].message["shape"]:
                schemas = self.turns[-1].schemas
            self._begin_stretch()
            self._leave_turn()
            self.in_view = {at: c for at, c in self.in_view.items() if None in c.told.values()}
        else:
            self.team = data["team"]
            self.caller = data["caller"]
            self.is_guarded = kinds.is_guards(data)
            self.is_served = "served" in data
            self._stretch = self.seq
        before = self._as_it_stands()
        self.turn = Turn(len(self.turns), self.seq, data, schemas, before.owner, before)
        self.turns.append(self.turn)
        self.worked_on = [self.turn]
        self.writers = tuple(data["writers"])
        self.limits = data["limits"]
        self.hear(str(self.turn.number), data["input"])

    def _as_it_stands(self) -> Before:
        previous = (*self.turns[-1].before.unanswered, self.turns[-1]) if self.turns else ()
        # A write that no answer has reported stays news, even once its message has been closed.
        unanswered = {
            turn.number: turn
            for turn in previous
            if turn.status is not Status.COMPLETED and not self.is_guarded
            if turn is self.turn or any(call.intent for call in turn.calls())
        } | self.set_aside
        aside = self.set_aside.values()
        return Before(
            owner=self.owner if self.turns else self.team,
            writes=len(self.writes),
            reads=len(self.reads),
            utterances=len(self.utterances),
            order=self.order,
            exchanges=len(self.order),
            given=self.given,
            waiting=tuple(call for turn in aside for call in turn.calls() if call.is_waiting),
            unanswered=tuple(unanswered[number] for number in sorted(unanswered)),
        )

    def _begin_stretch(self) -> None:
        self._stretch = self.seq
        if self.turn.ending is not None:  # it was stored together with the closing of its items
            self.withdrawn_items = []
            self.closed_at = self.seq - 1

    def _leave_turn(self) -> None:
        turn, spent = self.turn, self.turn.spend.total
        self._note_left(turn)
        self.spent_elsewhere.add(spent)
        if turn.has_work_left():
            self.set_aside[turn.number] = turn
        elif turn.status is Status.COMPLETED:
            self.most_tokens = max(self.most_tokens, spent.input + spent.output)
            self.most_cost = max(self.most_cost, spent.cost)

    def _note_left(self, turn: Turn) -> None:
        if (earlier := self._place_of.get(turn.number)) is not None:
            # A new list, since messages that came meanwhile keep the old one.
            self.order = [place for place in self.order if place != earlier]
        self._place_of[turn.number] = len(self.left)
        self.order.append(len(self.left))
        self.left.append(copy(turn))
        if (input := decode(turn.message["input"])) is not None:
            fields = input if isinstance(input, dict) else {None: input}
            older = self.given.get(turn.owner, {})
            kept = {name: value for name, value in older.items() if name not in fields}
            self.given = {**self.given, turn.owner: kept | fields}

    def _take_up(self, turn: Turn) -> None:
        self._leave_turn()
        self.turn = turn
        self.set_aside.pop(turn.number, None)
        self.asked.clear()  # one message's write uses up the request for the others
        self.spent_elsewhere = Tally()
        for other in self.turns:
            if other is not turn:
                self.spent_elsewhere.add(other.spend.total)

    def _on_resumed(self, key: str, path: Path, data: payloads.Resumed) -> None:
        self._begin_stretch()
        if "turn" in data:
            self._take_up(self.turns[data["turn"]])
        turn = self.turn
        self.worked_on = [*self.worked_on, turn] if "joins" in data else [turn]
        if "alias" in data:
            self._made_again(self.at(key, CallSlot), data["alias"])
        for slot in turn.slots.values():
            if isinstance(slot, CallSlot):
                # A gateway works on one call at a time, and the others still wait for the thaw.
                slot.frozen = slot.frozen and self.is_served and slot.key != key
            elif isinstance(slot, EscalationSlot) and turn.status is Status.BLOCKED:
                slot.lifted = True
        if turn.ending and turn.ending["retry"]:
            self.rewinds += 1
            turn.rewind(turn.ending["retry"])
        self._charge_lost_calls()
        turn.ending = None
        if turn.news <= data["seen"]:
            turn.news = 0
        self.limits = data["limits"]

    def _charge_lost_calls(self) -> None:
        """They count at the time when they were made, however much later the loss is found."""
        for call in self.turn.spend.abandon(self.seq):
            self.spending.add(self.seq, self.spending.asked_at, call.charge)

    def _made_again(self, call: CallSlot, call_id: str) -> None:
        call.made_as = call_id
        if call_id:  # or else a gateway goes on with it by itself, and tells no one
            call.told[call_id] = None if call.result is None else self.latest
        self.in_view[call.key] = call

    def _on_ending(self, key: str, path: Path, data: payloads.Ending) -> None:
        self._charge_lost_calls()
        self.turn.ending = data
        self.turn.seconds = data["seconds"]
        self.last_stretch = self._stretch
        for item_id in data["withdrawn"]:
            if item := self.open_items.get(item_id):
                self._withdraw(item)
                self._end_if_idle(self.turns[turn_of(item.pending.key)])

    def _withdraw(self, item: Item) -> None:
        item.withdrawn = True
        del self.open_items[item.pending.id]
        self.withdrawn_items.append(item.pending.id)

    def _on_model_request(self, key: str, path: Path, data: payloads.ModelRequest) -> None:
        self.turn.spend.reserve(key, path[-1], data)
        self.spending.asked_at = self.time

    def _on_model_error(self, key: str, path: Path, data: payloads.ModelError) -> None:
        self.turn.spend.settle(key, data)
        self.spending.add(self.seq, self.time, data)
        if "file_refused" in data:
            self.turn.file_refused = True
        if "index" in data:
            self.model_calls[path[-1]].add(data["index"])

    def _on_model_reply(self, key: str, path: Path, data: payloads.ModelReply) -> None:
        self.turn.spend.settle(key, data)
        self.spending.add(self.seq, self.time, data)
        self.model_calls[path[-1]].add(data["index"])
        self.last_reply[path[-1]] = self.seq
        if "calls" in data:
            self.call_count += len(data["calls"])
            self._routers.add(parent(key))
        if "shortened" in data:
            self.room[path[-1]] = data["shortened"]
        self.turn.slots[key] = ReplySlot(key, path[-1], path, data)

    def _on_invalid(self, key: str, path: Path, data: payloads.Invalid) -> None:
        del self.turn.slots[key]

    def _on_tool_request(self, key: str, path: Path, data: payloads.ToolRequest) -> None:
        call = CallSlot(
            key,
            data["tool"],
            path,
            request=data,
            args=Kept(data["args"], data.get("form")),
            seq=self.seq,
            time=self.time,
            proposed_at=self.time,
            proposed_in=self.latest,
            told={data["call_id"]: None},
            made_as=data["call_id"],
        )
        if "by_code" in data:
            call.task = self._task_around(key)
        if "texts" in data:
            self.prompts[data["prompts"]] = data["texts"]
        self.turn.slots[key] = self.in_view[key] = call
        self.calls.append(call)
        if data["charged"]:
            self.turn.spend.tool_call(path[-1])

    def _task_around(self, key: str) -> str:
        task = None
        for position in ancestors(key):
            if task is not None and position in self._routers:
                return task
            if isinstance(self.slot(position), DelegationSlot):
                task = position
        return str(turn_of(key))

    def _on_verdict(self, key: str, path: Path, data: payloads.Verdict) -> None:
        call = self.at(key, CallSlot)
        if call.verdict is None or "failed" not in data:
            call.verdict = data

    def _on_asked(self, key: str, path: Path, data: payloads.Asked) -> None:
        call = self.at(key, CallSlot)
        call.asked = data
        call.judged_in = self.latest
        self.turn.slots.pop(judge_of(key), None)  # the judge may be asked there again
        if "error" not in data and "again" not in data:
            self.asked[data["phrase"]] = data["yes"]

    def _on_sign_off(self, key: str, path: Path, data: payloads.Verdict) -> None:
        self.at(key, CallSlot).sign_off = data

    def _on_pending(self, key: str, path: Path, data: payloads.Pending) -> None:
        item = Item(decode_item(data), Kept(data["args"], data.get("form")))
        self.items[data["id"]] = self.open_items[data["id"]] = item
        if data["kind"] == "question":
            self.turn.slots[key] = QuestionSlot(key, "", path, item)
            return
        call = self.at(key, CallSlot)
        if data["kind"] == "in_doubt":
            call.doubt = item
        elif data["kind"] == "confirmation":
            call.confirmation = item
        else:
            call.approvals.append(item)
            call.args = item.shown

    def _on_endorsement(self, key: str, path: Path, data: payloads.Endorsement) -> None:
        item = self.items[data["item"]]
        item.pending = replace(item.pending, approved_by=(*item.pending.approved_by, data["by"]))

    def _on_decision(self, key: str, path: Path, data: payloads.Decision) -> None:
        item, slot = self.items[data["item"]], self.slot(key)
        item.decision = data
        item.decided_in = self.latest
        self.open_items.pop(data["item"], None)
        self.turns[turn_of(key)].news = self.seq
        if item.pending.kind == "question":
            self.hear(key, data["text"])
        elif item.pending.kind == "confirmation" and item.is_rejected:
            self.declined.append(Declined(item.pending.tool or "", turn_of(key), self.seq))
        elif item.pending.kind == "confirmation":
            self.confirmed.add(key)
        elif item.is_rejected:
            self.rejections[item.pending.tool or ""].add(
                (item.pending.role, item.pending.approvals)
            )
        elif isinstance(slot, CallSlot) and slot.doubt is item:
            self._resolve(slot, data)

    def _resolve(self, call: CallSlot, data: payloads.Decision) -> None:
        if call.key not in self.unsettled:  # a retry had settled it first
            call.doubt = None
            return
        self._settle(call)
        self.turns[turn_of(call.key)].problems.pop(call.key, None)
        if data["action"] == "happened":
            self._wrote(call, result_of(data))
        self._believe_late_result(call)

    def _settle(self, call: CallSlot) -> None:
        """Other writes are held back while one is in doubt, so its end is news to them."""
        del self.unsettled[call.key]
        if call.doubt is not None or self.set_aside:
            for turn in self.open_turns():
                held_back = (c for c in turn.unfinished() if c is not call and c.is_waiting)
                is_paused = turn.ending is not None
                if is_paused and not all(map(self._waits_on_something, held_back)):
                    turn.news = self.seq

    def _waits_on_something(self, call: CallSlot) -> bool:
        return call.frozen or any(item.is_open for item in call.latest_items)

    def _on_withdrawal(self, key: str, path: Path, data: payloads.Withdrawal) -> None:
        call = self.at(key, CallSlot)
        call.withdrawn = True
        self.turns[turn_of(key)].news = self.seq
        self.declined.append(Declined(call.name, turn_of(key), self.seq))
        for item in list(self.open_items.values()):
            if item.pending.key == key:
                self._withdraw(item)

    def _on_edit(self, key: str, path: Path, data: payloads.Edit) -> None:
        call = self.at(key, CallSlot)
        call.args = call.approvals[-1].edited = Kept(data["args"], data.get("form"))

    def _on_frozen(self, key: str, path: Path, data: payloads.Frozen) -> None:
        self.at(key, CallSlot).frozen = True

    def _on_intent(self, key: str, path: Path, data: payloads.Intent) -> None:
        call = self.unsettled[key] = self.at(key, CallSlot)
        call.intent = data
        call.idempotency_key = data["idempotency_key"]
        call.intent_seq = self.seq
        call.time = self.time
        call.begun_in = self.latest
        call.args = Kept(data["args"], data.get("form"))
        call.doubt = call.settled = None

    def _on_intent_withdrawn(self, key: str, path: Path, data: payloads.IntentWithdrawn) -> None:
        self.unsettled.pop(key).intent = None

    def _on_late_result(self, key: str, path: Path, data: payloads.ToolResult) -> None:
        if isinstance(call := self.slot(key), CallSlot):
            call.late = data
            self._believe_late_result(call)

    def _believe_late_result(self, call: CallSlot) -> None:
        """A write that returned has happened, even if a person has said that it did not."""
        has_returned = call.late is not None and call.late["outcome"] in _HAPPENED
        if call.late and has_returned and call.write is None and call.key not in self.unsettled:
            self._wrote(call, result_of(call.late))

    def _on_settled(self, key: str, path: Path, data: payloads.Settled) -> None:
        self.has_late_word = True
        if (call := self.call_with(data["idempotency_key"])) is None:
            raise KeyError(data["idempotency_key"])
        if "result" in data:
            self._late_results[call.idempotency_key] = result_of(data)
        if "outcome" not in data:
            return
        turn = self.turns[turn_of(key)]
        if key in self.unsettled:
            self._settle(call)
            turn.problems.pop(key, None)
        if call.doubt is not None and call.doubt.is_open:
            self._withdraw(call.doubt)
        if call.result is None:
            turn.news = self.seq
        call.settled = data
        self.late[key] = call
        self.unlisted.pop(key, None)
        if "may_have" in data:
            self.unlisted[key] = call
        if data["outcome"] == "not_done":
            self._set_standing(call, False)
        else:
            result = self._late_results.get(call.idempotency_key) or call.returned or Kept(None)
            self._wrote(call, result, is_final=data["outcome"] == "ok")

    def _set_standing(self, call: CallSlot, stands: bool) -> None:
        """A write that failed keeps its place in `writes`, and no longer bears on other calls."""
        if call.write is None or call.stands == stands:
            return
        call.reversals += (self.latest + 1,)
        self.write_by_key = {}
        self.unkeyed_writes = []
        self.last_write_of = {}
        self.writes_about = {}
        for each in self.standing_writes():
            self._index(each)

    def _on_tool_result(self, key: str, path: Path, data: payloads.ToolResult) -> None:
        call, outcome = self.at(key, CallSlot), data["outcome"]
        call.result = data
        if "repeats" in data:
            self.at(data["repeats"], CallSlot).repeats += (call,)
        if "unseen" not in data and call.made_as in call.told:
            call.told[call.made_as] = self.latest
        if key in self.unsettled and outcome != "in_doubt":
            self._settle(call)
        if call.intent is not None and "relayed" not in data:
            self._take_own_word(call, data)
        if outcome == "ok" and call.request["charged"] and not call.request["writes"]:
            self.reads.append(call)
        if key not in self.turn.slots:
            self._end_if_idle(self.turns[turn_of(key)])
        elif outcome not in ("ok", "duplicate"):
            self.turn.problems[key] = Problem(path[-1], call.name, outcome, data["error"])
        elif self.turn.problems:
            self._made_good(call)

    def _take_own_word(self, call: CallSlot, data: payloads.ToolResult) -> None:
        """How the write's latest try ended. Word that came before that try no longer stands."""
        if data["outcome"] in _HAPPENED:
            call.settled = None
            self.unlisted.pop(call.key, None)
            self._wrote(call, result_of(data), is_final="accepted" not in data)
            if "accepted" in data:
                self.late[call.key] = call
        elif "reconciled" in data:
            self.unlisted[call.key] = call

    def _end_if_idle(self, turn: Turn) -> None:
        """A message that was set aside is over once all that it waited for has been closed."""
        if turn.number in self.set_aside and not turn.has_work_left():
            del self.set_aside[turn.number]
            if turn.ending is not None and turn.status is Status.PAUSED:
                turn.ending = {**turn.ending, "status": Status.CANCELLED.value}
            self._note_left(turn)

    def _on_delegation(self, key: str, path: Path, data: payloads.Delegation) -> None:
        slot = DelegationSlot(key, data["worker"], path, data["task"], len(self.writes))
        self.turn.slots[key] = slot

    def _on_report(self, key: str, path: Path, data: payloads.Report) -> None:
        slot = self.at(key, DelegationSlot)
        slot.report = data
        if "error" in data:
            self.turn.problems[key] = Problem(slot.agent, slot.name, data["status"], data["error"])
        elif self.turn.problems:
            self._made_good(slot)

    def _on_step(self, key: str, path: Path, data: payloads.Step) -> None:
        self.turn.slots[key] = StepSlot(key, data["name"], path, data)
        if "error" in data:
            self.turn.problems[key] = Problem(path[-1], data["name"], data["status"], data["error"])

    def _on_handoff(self, key: str, path: Path, data: payloads.Handoff) -> None:
        self.turn.slots[key] = HandoffSlot(key, data["to"], path)
        if len(path) == 1:
            self.turn.owner = data["to"]

    def _on_not_done(self, key: str, path: Path, data: payloads.NotDone) -> None:
        self.turn.slots[key] = NoteSlot(key, "", path)
        self.turn.problems[key] = Problem(path[-1], data["subject"], "not_done", data["detail"])

    def _on_claimed(self, key: str, path: Path, data: payloads.Claimed) -> None:
        self.turn.slots[key] = ClaimSlot(key, "", path, data.get("receipt", ""))
        if "unsupported" in data:
            detail = "it seems to claim a write that did not happen"
            self.turn.problems[key] = Problem(self.owner, "answer", "unsupported_claim", detail)

    def _on_escalation(self, key: str, path: Path, data: payloads.Escalation) -> None:
        self.turn.slots[key] = EscalationSlot(key, "", path)

    def _wrote(self, call: CallSlot, result: Kept, is_final: bool = True) -> None:
        if (intent := call.intent) is None:
            return
        is_first_word = call.write is None
        call.write = Write(
            tool=call.name,
            args=decode(intent["args"]),
            result=decode(result.data),
            agent=call.agent,
            approved_by=intent["approved_by"],
            approvers=tuple(intent["approvers"]),
            is_final=is_final,
        )
        call.returned = result
        if is_first_word:
            call.write_number = len(self.writes)
            self.writes.append(call)
            self._index(call)
        else:
            self._set_standing(call, True)

    def _index(self, call: CallSlot) -> None:
        assert call.intent is not None
        self.last_write_of[call.name] = call
        for subject in call.intent["subjects"]:
            self.writes_about.setdefault(subject, {}).setdefault(call.task, []).append(call)
        if call.intent["write_key"] is None:
            self.unkeyed_writes.append(call)
        else:
            self.write_by_key[call.intent["write_key"]] = call

    def _made_good(self, slot: CallSlot | DelegationSlot) -> None:
        """Forget the earlier failures of the very work that has now succeeded."""
        problems = self.turn.problems
        for key, problem in list(problems.items()):
            failed = self.turn.slots.get(key)
            is_alike = isinstance(failed, type(slot)) and failed.name == slot.name
            if is_alike and (problem.outcome == "invalid" or _work(failed) == _work(slot)):
                del problems[key]


class Numbers:
    """The numbers that an agent's answered model calls have. Parallel calls can leave gaps."""

    __slots__ = ("_above", "first_free")

    def __init__(self) -> None:
        self.first_free = 0
        self._above: set[int] = set()

    def __contains__(self, number: int) -> bool:
        return number < self.first_free or number in self._above

    def add(self, number: int) -> None:
        if number > self.first_free:
            self._above.add(number)
        elif number == self.first_free:
            self.first_free += 1
            while self.first_free in self._above:
                self._above.remove(self.first_free)
                self.first_free += 1


def _work(slot: Slot | None) -> Json:
    return slot.request["args"] if isinstance(slot, CallSlot) else getattr(slot, "task", None)


_HANDLERS: Mapping[str, Callable[[Record, str, Path, Any], None] | None] = {
    "timeout": None,
    "cancel": None,
    **{name[4:]: handler for name, handler in vars(Record).items() if name.startswith("_on_")},
}
