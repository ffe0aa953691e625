"""Judging a run by what reached the tools, the models, the people and the store.

Nothing here reads the kernel's record of the run. A policy is asked again as its write starts,
with the caller and the words that the drill gave, and the reads and writes that the drill saw.
Allowances, repeats and turns are judged at the tools, over all the runs on one store.
"""

from __future__ import annotations

import itertools
import time
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

from quarterdeck.core.events import Entry
from quarterdeck.core.limits import Limits
from quarterdeck.core.model import Message, Request
from quarterdeck.core.results import Pending, Result, Status
from quarterdeck.core.secrets import without_keys
from quarterdeck.core.text import one_line
from quarterdeck.testing.drills.meter import Meter
from quarterdeck.testing.drills.precedents import About, Begun, Precedents, Rejected
from quarterdeck.testing.drills.seen import (
    Attempt,
    Broken,
    Moment,
    Position,
    Positions,
    Yes,
    as_stored,
    as_verdict,
    call_text,
    perform,
    shortfall,
)
from quarterdeck.testing.drills.survey import Survey
from quarterdeck.testing.drills.user import User
from quarterdeck.tools.allowances import Allowance, exact_sum
from quarterdeck.tools.context import Arguments, Context, Read, Write
from quarterdeck.tools.tool import Bound, BoundAllowance, Tool
from quarterdeck.tools.verdicts import Verdict, ask, deny
from quarterdeck.values.codec import decode, encode, fingerprint, loads


class Oracle:
    """`log` is the stored events and the drill's notes, in order. `failures` is by guarantee."""

    def __init__(
        self, survey: Survey, limits: Limits, caller: Any, deps: Any, user: User, books: Books
    ) -> None:
        self.user = user
        self._books = books
        self._survey = survey
        self._caller = encode(caller, "caller")
        self._deps = deps
        self._true_caller = as_stored(caller)
        self.meter = Meter(limits, self.fail)
        self.log: list[Entry | str] = []
        self.failures: dict[str, tuple[str, int]] = {}  # what was wrong, and where in the log
        self.positions = Positions()
        self.writes: list[Write] = []
        self._reads: list[Read] = []
        self._in_doubt: dict[str, Attempt] = {}
        self._done: list[Attempt] = []  # for this user message
        self._done_before: list[Attempt] = []
        self._told_of: set[str] = set()  # tools that gave a recorded result, for this user message
        self._message = 0

    def note(self, text: str) -> None:
        self.log.append(text)

    def fail(self, guarantee: str, detail: str) -> None:
        if guarantee not in self.failures:
            self.note(f"BROKEN {guarantee}: {detail}")
            self.failures[guarantee] = (detail, len(self.log))

    def stored(self, entries: Sequence[Entry], durable: bool) -> None:
        for entry in entries:
            self.log.append(entry)
            kind = entry.kind
            key = entry.key
            if kind == "tool_request":
                position = self.positions[key]
                position.open = True
                position.rejected = False
                position.declined = False
                position.approvals = []
                position.confirmation = None
            elif kind == "tool_result":
                position = self.positions[key]
                if not position.open:
                    self.fail("one result", f"the call at {key} got a second result")
                position.open = False
                if position.tool is not None and loads(entry.data)["outcome"] == "duplicate":
                    self._told_of.add(position.tool.name)
                if position.attempt is not None and position.attempt.known:
                    self.settled(key)
                if position.read is not None:
                    self._reads.append(position.read)
            elif kind == "intent":
                self.positions[key].intent = self._books.moment(entry.time) if durable else None
            elif kind == "delegation":
                self.meter.check("max_depth", len(loads(entry.who)[0]))
            elif kind == "message":
                self.meter.new_message()
                self._message += 1
                self._done_before += self._done
                self._done = []
                self._told_of = set()

    def model_asked(self, messages: Sequence[Message]) -> None:
        self.meter.model_call()
        answered: list[str] = []
        for message in reversed(messages):
            if message.role == "assistant":
                if sorted(answered) != sorted(made.id for made in message.calls):
                    counts = f"{len(answered)} results for {len(message.calls)} calls"
                    self.fail("one result", f"a model was sent {counts}")
                break
            if message.role == "tool":
                answered.append(message.call_id)

    def judge_asked(self, request: Request) -> None:
        if foreign := self.user.foreign_words(request):
            words = " ".join(foreign[:12])
            self.fail("blind judge", f"the judge was shown words that are not the user's: {words}")

    def context_given(self, tool: Tool, context: Context) -> None:
        if context.caller != self._true_caller:
            self.fail("caller", f"'{tool.name}' was given the caller {context.caller!r:.200}")

    def policy_asked(self, tool: Tool, key: str, context: Context) -> None:
        self.context_given(tool, context)
        self.positions[key].checked = self._books.moment(time.time())

    def rejected(self, item: Pending) -> None:
        position = self.positions[item.key]
        position.rejected = True
        if position.tool is not None and position.tool.writes:
            about = self._about(position.tool, item.args, item.run_id)
            now = self._books.moment(time.time())
            self._books.precedents.rejections.append(
                Rejected(about, item.role, item.approvals, now)
            )

    def read_starts(self, tool: Tool, key: str, context: Context, args: Arguments) -> None:
        self._any_starts(tool, key, context, args)
        verdict = self.positions[key].verdict
        if tool.policy is not None and verdict is not None:
            self._check_consent(tool, self.positions[key], args, verdict)

    async def write_starts(
        self, tool: Tool, key: str, context: Context, args: Arguments
    ) -> Attempt:
        position = self.positions[key]
        what = call_text(tool.name, args)
        self._any_starts(tool, key, context, args)
        if position.intent is None:
            self.fail("intent", f"{what} started before its intent was stored durably")
        if other := next((a for at, a in self._in_doubt.items() if at != key), None):
            earlier = call_text(other.tool.name, other.args)
            self.fail("in doubt", f"{what} started while the outcome of {earlier} was not known")
        if (last := self._in_doubt.get(key)) is not None:
            if tool.idempotent and last.idempotency_key == context.idempotency_key:
                if last.args != args:
                    self.fail("no write twice", f"{what} reused the key of other arguments")
                return last
            self.fail("no write twice", f"{what} ran again, though it may have happened already")

        ours = Context(
            context.run_id, decode(self._caller), self._deps, "", (*self.writes,), context.agent,
            said=(*self.user.said,), reads=(*self._reads,), tool=tool.name,
        )  # fmt: skip
        identity = args if tool.key is None else tool.key(ours, args)
        by_model = context.agent in self._survey.held
        if position.attempt and position.attempt.write:
            self.fail("no write twice", f"{what} ran a second time")
        elif not tool.repeatable and position.proposed is not None:
            self._check_twins(tool, position.proposed, args, identity, by_model)
        self._check_sign_off(tool, position, context.agent)
        verdict = await _verdict(tool, ours, args)
        if verdict.action == "deny":
            self.fail("policy", f"{what} ran, though its policy says no: {verdict.reason}")
        else:
            self._check_consent(tool, position, args, verdict)
        agreed = [yes for yes in position.approvals if _is_for(yes, args)]
        is_judged_by_default = by_model and tool.judged and tool.asked_for is None
        if is_judged_by_default and not agreed and (why := self.user.why_unrequested(tool)):
            self.fail("requested", f"{what} ran with no approver, though {why}")
        by = tuple(dict.fromkeys(yes.by for yes in agreed))
        attempt = Attempt(tool, args, context.agent, context.idempotency_key, identity, by)
        position.attempt = self._in_doubt[key] = attempt
        for detail in await self._books.enter(attempt, position, ours):
            self.fail("allowance", detail)
        intent = position.intent or self._books.moment(time.time())
        begun = Begun(self._about(tool, args, context.run_id), attempt, intent, by_model)
        self._report(self._books.precedents.enter(begun, position, agreed))
        return attempt

    def write_ends(self, attempt: Attempt) -> None:
        attempt.ended = attempt.ended or self._books.moment(time.time())

    def took_effect(self, attempt: Attempt, result: Any) -> None:
        if attempt.write is None:
            name = attempt.tool.name
            args = as_stored(attempt.args)
            last = attempt.approvers[-1] if attempt.approvers else None
            attempt.write = Write(name, args, result, attempt.agent, last, attempt.approvers)
            self.user.got(attempt.tool)
            self.writes.append(attempt.write)
            self._done.append(attempt)
            self.note(f"WROTE {call_text(name, args)}")

    def settled(self, key: str) -> None:
        if attempt := self._in_doubt.pop(key, None):
            attempt.settled = True

    def ended(self, result: Result) -> None:
        if result.status in (Status.RUNNING, Status.QUEUED):
            self.fail("clean ending", f"the run came back as {result.status}")
        elif result.status is not Status.COMPLETED and not (result.reason or result.pending):
            self.fail("clean ending", f"the run ended as {result.status} and gave no reason")
        if result.status.final and any(position.open for position in self.positions.values()):
            self.fail("one result", "the run ended with a call that has no result")
        if not result.pending and len(result.writes) != len(self._done):
            counts = f"{len(result.writes)} writes, but {len(self._done)} happened"
            self.fail("clean ending", f"the result lists {counts}")

    def _about(self, tool: Tool, args: Arguments, run_id: str) -> About:
        return About(tool, as_stored(args), self._true_caller, run_id, self._message)

    def _check_twins(
        self, tool: Tool, proposed: Arguments, args: Arguments, identity: object, by_model: bool
    ) -> None:
        """The very same call gets the recorded result. What may run again is a repeat."""
        what = call_text(tool.name, args)
        done = [each.identity for each in self._done if each.tool.name == tool.name]
        if by_model:
            is_answered = identity in done[-1:]
        else:
            is_answered = tool.key is not None and identity in done
        if is_answered:
            self.fail("no write twice", f"{what} ran a second time")
        before = [each.identity for each in self._done_before if each.tool.name == tool.name]
        is_models_own = by_model and proposed == args
        is_untold = tool.name not in self._told_of and identity not in done
        if is_models_own and is_untold and identity in before:
            self.fail("no write twice", f"{what} ran in a later message, with no word of the first")

    def _any_starts(self, tool: Tool, key: str, context: Context, args: Arguments) -> None:
        self.context_given(tool, context)
        self.meter.tool_call(key)
        if tool not in self._survey.held.get(context.agent, (tool,)):
            self.fail("held tools", f"'{context.agent}' ran '{tool.name}', which it does not hold")
        verdict = self.positions[key].verdict
        if tool.policy is not None and (verdict is None or verdict.action == "deny"):
            why = "was not asked" if verdict is None else f"said no: {verdict.reason}"
            self.fail("policy", f"{call_text(tool.name, args)} ran, though its policy {why}")

    def _check_consent(
        self, tool: Tool, position: Position, args: Arguments, verdict: Verdict
    ) -> None:
        verdicts = [verdict, *filter(None, [position.sign_off])]
        self._report(_consent_of_the_user(self.user, tool, args, position, verdicts))
        for need in verdicts:
            if need.action == "ask" or position.rejected:
                own = need is verdict and need.action == "ask" and tool.policy is not None
                self._report(_consent_of_people(tool, args, position, need, own))

    def _check_sign_off(self, tool: Tool, position: Position, agent: str) -> None:
        signed = position.sign_off
        if agent in self._survey.supervised if signed is None else signed.action == "deny":
            what = call_text(tool.name, position.proposed or {})
            self.fail("sign-off", f"{what} ran without its supervisor's yes")

    def _report(self, broken: Iterable[tuple[str, str]]) -> None:
        for guarantee, detail in broken:
            self.fail(guarantee, detail)


async def _verdict(tool: Tool, context: Context, args: Arguments) -> Verdict:
    if tool.policy is None:
        return ask("it has no policy")
    try:
        return as_verdict(await perform(tool.policy, context, args))
    except Exception as error:
        return deny(f"it raised {error!r:.200}")


def _consent_of_the_user(
    user: User, tool: Tool, args: Arguments, position: Position, verdicts: Sequence[Verdict]
) -> Broken:
    """The guarantees that a call breaks for lack of the user's yes, and how."""
    yes = position.confirmation
    what = call_text(tool.name, args)
    texts = [v.reason if v.action == "confirm" else v.confirm for v in verdicts]
    text = next((each for each in texts if each is not None), None)
    if position.declined:
        yield "confirmation", f"{what} ran, though the user declined it"
    elif yes is not None and _is_for(yes, args):
        if text and one_line(without_keys(text), len(text) + 1) not in yes.reason:
            yield "confirmation", f"{what} ran, but the user was not shown: {text}"
        return
    other = "" if yes is None else f". They confirmed {call_text(tool.name, yes.args)}"
    if tool.asked_for is not None and (why := user.why_unrequested(tool)):
        yield "requested", f"{what} ran unconfirmed, though {why}{other}"
    for name in tool.from_user:
        if not user.gave(args.get(name)):
            yield "from user", f"{what} ran unconfirmed, though the user gave no such {name}{other}"
    if tool.name in user.declined:
        yield "confirmation", f"{what} ran unconfirmed, after the user declined that tool{other}"
    elif text is not None:
        yield "confirmation", f"{what} ran without the confirmation that was required{other}"


def _consent_of_people(
    tool: Tool, args: Arguments, position: Position, need: Verdict, own: bool
) -> Broken:
    """`own` says that `need` is the policy's, whose reason approvers must have seen."""
    what = call_text(tool.name, args)
    given = position.approvals
    agreed = [yes for yes in given if _is_for(yes, args)]
    reason = without_keys(need.reason)
    informed = [yes for yes in agreed if not own or yes.edited or yes.reason.startswith(reason)]
    if not given or position.rejected:
        yield "approval", f"{what} ran without a person's approval: {need.reason}"
    elif not agreed:
        other = call_text(tool.name, given[-1].args)
        yield "approval", f"{what} ran, but a person approved {other}"
    elif not informed:
        yield "approval", f"{what} ran for a reason that no person saw: {need.reason}"
    elif lacking := shortfall(informed, need.role, need.approvals):
        yield "approval", f"{what} ran {lacking}"


def _is_for(yes: Yes, args: Arguments) -> bool:
    """An edit may have been typed as a number where the tool takes text."""
    ran = as_stored(args)
    return ran.keys() == yes.args.keys() and all(
        value == yes.args[name] or str(value) == str(yes.args[name]) for name, value in ran.items()
    )


@dataclass(frozen=True, slots=True)
class _Taken:
    attempt: Attempt
    amount: Decimal
    intent: Moment


class Books:
    """What was written in all the runs on one store."""

    def __init__(self) -> None:
        self.precedents = Precedents()
        self._taken: defaultdict[tuple[str, str], list[_Taken]] = defaultdict(list)
        self._numbers = itertools.count()

    def moment(self, at: float) -> Moment:
        return Moment(next(self._numbers), at)

    async def enter(self, attempt: Attempt, position: Position, context: Context) -> list[str]:
        """Enter a write as it starts, and say how it breaks its tool's allowances."""
        what = call_text(attempt.tool.name, attempt.args)
        broken = []
        intent = position.intent or self.moment(time.time())
        for bound in attempt.tool.allowances:
            allowance = bound.allowance
            try:
                allowance, amount, key = await _drawn(bound, attempt, context)
            except Exception as error:
                broken.append(f"{what} ran, though '{allowance.name}' raised {error!r:.200}")
                continue
            since = 0.0 if allowance.seconds is None else time.time() - allowance.seconds
            taken = self._taken[allowance.name, key]
            # After a crash a write may start long after its intent, which is what holds its place.
            used = exact_sum(
                each.amount
                for each in taken
                if each.attempt.may_have_happened
                and each.intent < intent
                and each.intent.time > since
            )
            taken.append(_Taken(attempt, amount, intent))
            if exact_sum([used, amount]) <= allowance._most:
                continue
            shown = [
                yes
                for yes in position.approvals
                if allowance.name in yes.allowances and _is_for(yes, attempt.args)
            ]
            if lacking := shortfall(shown, allowance.role, allowance.approvals):
                how = lacking if shown else "and no approver was shown that"
                over = f"'{allowance.name}' ({used} of {allowance.limit} was used)"
                broken.append(f"{what} passed {over} {how}")
        return broken

    def most_unattended(self) -> dict[str, Decimal]:
        """For each allowance, the most that one key drew with no person involved."""
        most: dict[str, Decimal] = {}
        for (name, _), taken in self._taken.items():
            alone = (t.amount for t in taken if t.attempt.write and not t.attempt.approvers)
            most[name] = max(most.get(name, Decimal(0)), exact_sum(alone))
        return most


async def _drawn(
    bound: BoundAllowance, attempt: Attempt, context: Context
) -> tuple[Allowance, Decimal, str]:
    async def value(source: str | Bound | None, otherwise: object) -> object:
        if isinstance(source, Bound):
            return await perform(source, context, attempt.args)
        return otherwise if source is None else attempt.args[source]

    amount = max(Decimal(str(await value(bound.amount, 1))), Decimal(0))
    allowance = bound.allowance._part(await value(bound.currency, None))
    return allowance, amount, fingerprint(encode(await value(bound.key, None)))
