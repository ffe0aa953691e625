"""What can be found out about a call without running it: from its tool, and from its run's record.

None of this needs a run to be held, so backtests and the server's check of an edit use it too.
"""

from __future__ import annotations

import contextlib
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from pydantic import ValidationError

from quarterdeck.core.errors import BadValue, describe_failure
from quarterdeck.core.replies import parse_arguments
from quarterdeck.core.secrets import without, without_keys
from quarterdeck.core.store import Precedents
from quarterdeck.gate import repeats
from quarterdeck.gate.allowances import Draw, Overdraft
from quarterdeck.gate.rules import Circumstance, Facts, Refusal
from quarterdeck.journal.positions import turn_of
from quarterdeck.journal.record import Record
from quarterdeck.journal.slots import CallSlot, Item, same
from quarterdeck.kernel.threads import Threads
from quarterdeck.tools import arguments
from quarterdeck.tools.amounts import negative_amounts
from quarterdeck.tools.context import Arguments, Context
from quarterdeck.tools.subjects import Marks
from quarterdeck.tools.tool import Tool, own_copy
from quarterdeck.tools.verdicts import Verdict, allow, ask, deny
from quarterdeck.values.kept import Kept
from quarterdeck.values.schema import describe_problems, explain

Raw = str | Arguments
"""Arguments as they were given: a model's text, or code's values."""

_POLICY_TIMEOUT = 30.0


class Valid(NamedTuple):
    tool: Tool
    args: Arguments
    kept: Kept


class Ruling(NamedTuple):
    """`failed` marks the denial that stands in for a verdict that was not given."""

    verdict: Verdict
    failed: bool = False


class Revision(NamedTuple):
    """A person's version of a call. Validation changed what they typed for `converted`."""

    args: Arguments
    kept: Kept
    converted: tuple[str, ...]


@dataclass(slots=True)
class Proposed:
    """A valid call on its run's record. `args` are `slot.args`, as the tool takes them."""

    record: Record
    slot: CallSlot
    tool: Tool
    args: Arguments
    context: Callable[[], Context]
    write_key: str | None
    marks: Marks

    def equal_write(self) -> CallSlot | None:
        return repeats.earlier_write(self.record, self.tool, self.write_key, self.context)


class Outside(NamedTuple):
    """What is known of a call from beyond its run's record.

    Some of it is worth finding only if the call `is_for_approvers`, who must be shown it all.
    """

    not_given: Sequence[str] = ()
    precedents: Precedents = repeats.NO_PRECEDENTS
    drawn: Sequence[Draw] = ()
    overdrafts: Sequence[Overdraft] = ()
    is_for_approvers: bool = False


def validate(name: str, held: Mapping[str, Tool], raw: Raw) -> Valid | Refusal:
    """The one validation of a call's arguments."""
    tool = held.get(name)
    if tool is None:
        error = f"you have no tool '{name}'. Your tools: {', '.join(held) or 'none'}."
        return Refusal("unknown_tool", error)
    try:
        args = tool.validate(parse_arguments(raw) if isinstance(raw, str) else raw)
        return Valid(tool, args, arguments.keep(tool, args))
    except Exception as error:
        return Refusal("invalid", _why_invalid(error))


def revise(
    tool: Tool, item: Item, changes: Arguments, raw: Raw | None = None
) -> Revision | Refusal:
    """The arguments that an item showed, with an approver's changes."""
    try:
        args, converted = arguments.edit(tool, arguments.restore(tool, item.shown, raw), changes)
        return Revision(args, arguments.keep(tool, args), converted)
    except ValidationError as error:
        return Refusal("invalid", describe_problems(error.errors()))
    except Exception as error:
        return Refusal("invalid", _why_invalid(error))


def is_equal(valid: Valid, recorded: Kept, raw: Raw) -> bool:
    """Whether a recorded call has the same arguments, bar their defaults. `key=` is not asked."""
    tool = replace(valid.tool, key=None)
    if isinstance(recorded.data, dict):
        with contextlib.suppress(BadValue):
            before = arguments.restore(tool, recorded, raw)
            return same(arguments.identity(tool, before), arguments.identity(tool, valid.args))
    return False


async def ask_policy(tool: Tool, context: Context, args: Arguments, threads: Threads) -> Ruling:
    if tool.policy is None:
        no_policy = f"'{tool.name}' has no policy, so each call needs approval"
        return Ruling(ask(no_policy) if tool.writes else allow())
    seconds = min(_POLICY_TIMEOUT, tool.timeout)
    verdict, error, late = await threads.call(tool.policy, context, own_copy(args), seconds)
    if late:
        return Ruling(deny(f"the policy gave no verdict in {seconds:g} s"), failed=True)
    if error is not None:
        return Ruling(deny(f"the policy failed: {describe_failure(error)}"), failed=True)
    return checked(verdict, "policy")


def checked(verdict: object, source: str, secrets: Sequence[str] | None = None) -> Ruling:
    """`secrets` are the environment's, if the caller has them already."""
    if isinstance(verdict, Verdict) and verdict.action in ("allow", "confirm", "ask", "deny"):
        if reason := str(verdict.reason):
            reason = without_keys(reason) if secrets is None else without(reason, secrets)
        is_same = type(verdict.reason) is str and reason == verdict.reason
        return Ruling(verdict if is_same else replace(verdict, reason=reason))
    wanted = "allow(), confirm(), ask() or deny()"
    return Ruling(deny(f"the {source} returned {type(verdict).__name__}, not {wanted}"), True)


def gather(call: Proposed, verdict: Verdict, outside: Outside) -> Facts:
    """The facts of the whole conversation as it is now, whichever message made the call."""
    record, slot, tool = call.record, call.slot, call.tool
    found = Facts(slot, verdict, time.time(), outside.not_given, overdrafts=outside.overdrafts)
    if record.latest or record.declined:
        found.circumstances = list(_circumstances(record, slot))
    others = outside.precedents
    if others.rejections or tool.name in record.rejections:
        elsewhere = {(each.role, each.approvals) for each in others.rejections}
        found.rejections = elsewhere.union(record.rejections.get(tool.name, ()))
    if not tool.writes:
        return found
    found.precedents = [repeats.of_row(record, row) for row in others.writes]
    if record.writes or record.unlisted:
        own = repeats.in_this_run(record, slot, tool, call.marks, call.equal_write())
        found.precedents = [*own, *found.precedents]
    if outside.is_for_approvers:
        waiting = repeats.waiting_beside(record, slot, tool, call.marks)
        found.precedents = [*found.precedents, *waiting]
    negative = negative_amounts(tool, slot.args.data)
    found.negative = [each.path for each in negative if not each.is_meant]
    if not negative:  # an allowance's function may make one of anything
        drawn = (each.allowance.name for each in outside.drawn if each.is_negative)
        found.negative = [f"that of the allowance '{name}'" for name in drawn]
    return found


def _circumstances(record: Record, call: CallSlot) -> Iterator[Circumstance]:
    own = turn_of(call.key)
    before = record.turns[own].before
    if any(each.name == call.name and each.is_waiting for each in before.waiting):
        yield "another_waits"
    if _was_declined(record, call, own):
        yield "declined"
    if call.request["writes"] and call.proposed_in > own:
        yield "overtaken"


def _was_declined(record: Record, call: CallSlot, own: int) -> bool:
    """A no is for the tool, except for what another message had asked for already.

    It lasts until the user speaks again. If the agent has not heard of it, it lasts for that call.
    """
    for no in record.declined:
        if no.tool == call.name and (no.turn == own or no.seq < call.seq):
            return True
    return own > 0 and any(
        other.is_taken_back
        and other.is_untold
        and other.seq < call.seq
        and other.name == call.name
        and same(other.proposed.data, call.proposed.data)
        for other in record.in_view.values()
    )


def _why_invalid(error: Exception) -> str:
    return explain(error) if isinstance(error, ValueError) else describe_failure(error)
