"""What can be found out about a call without running it: from its tool, and from its run's record.

None of this needs a run to be held, so backtests and the server's check of an edit use it too.
"""

from __future__ import annotations

import contextlib
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from quarterdeck.core.errors import BadValue, describe_failure
from quarterdeck.core.replies import parse_arguments
from quarterdeck.core.secrets import without, without_keys
from quarterdeck.gate.allowances import Overdraft
from quarterdeck.gate.rules import Circumstance, Facts, Refusal
from quarterdeck.journal.positions import turn_of
from quarterdeck.journal.record import Record
from quarterdeck.journal.slots import CallSlot, Item, same
from quarterdeck.kernel.threads import Threads
from quarterdeck.tools import arguments
from quarterdeck.tools.context import Arguments, Context
from quarterdeck.tools.tool import Tool, own_copy
from quarterdeck.tools.verdicts import Verdict, allow, ask, deny
from quarterdeck.values.codec import fingerprint
from quarterdeck.values.kept import Kept
from quarterdeck.values.schema import explain

Raw = str | Arguments
"""Arguments as they were given: a model's text, or code's values."""

_POLICY_TIMEOUT = 30.0
_NO_CONTEXT = Context()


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


def write_key(tool: Tool, context: Callable[[], Context], args: Arguments) -> str | Refusal | None:
    """What a repeat of this call is known by. None if it may be repeated."""
    if not tool.writes or tool.repeatable:
        return None
    try:
        identity = arguments.identity(tool, args, _NO_CONTEXT if tool.key is None else context())
    except Exception as error:
        return Refusal("error", f"its key function failed: {describe_failure(error)}", failed=True)
    return fingerprint([tool.name, identity])


def earlier_write(
    record: Record, tool: Tool, key: str | None, context: Callable[[], Context]
) -> CallSlot | None:
    """The run's latest write with this key."""
    if key is None:
        return None
    return record.write_by_key.get(key) or next(_keyed_now(record, tool, key, context), None)


def _keyed_now(
    record: Record, tool: Tool, key: str, context: Callable[[], Context]
) -> Iterator[CallSlot]:
    """Writes that were stored with no key, as when their tool was still repeatable."""
    for call in reversed(record.unkeyed_writes):
        if call.name == tool.name:
            with contextlib.suppress(BadValue):
                if write_key(tool, context, arguments.restore(tool, call.args)) == key:
                    yield call


def is_duplicate(record: Record, earlier: CallSlot | None) -> bool:
    """Whether an equal write was made since this message came, by it or by any other."""
    return earlier is not None and earlier.write_number >= record.turn.before.writes


def unreported_no(record: Record, call: CallSlot) -> CallSlot | None:
    """An equal call of an earlier message, which was rejected while that message waited."""
    for other in record.turn.before.waiting:
        is_rejected = other.result is None and any(item.is_rejected for item in other.approvals)
        if is_rejected and other.name == call.name and same(other.proposed.data, call.args.data):
            return other
    return None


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


def gather(
    record: Record,
    call: CallSlot,
    tool: Tool,
    verdict: Verdict,
    context: Callable[[], Context],
    key: str | None,
    not_given: Sequence[str],
    overdrafts: Sequence[Overdraft] = (),
) -> Facts:
    """The facts of the whole conversation as it is now, whichever message made the call."""
    circumstances: Sequence[Circumstance] = ()
    if record.latest or record.declined:
        earlier = earlier_write(record, tool, key, context)
        circumstances = list(_circumstances(record, call, earlier))
    return Facts(call, verdict, time.time(), not_given, circumstances, overdrafts)


def _circumstances(
    record: Record, call: CallSlot, earlier: CallSlot | None
) -> Iterator[Circumstance]:
    own = turn_of(call.key)
    before = record.turns[own].before
    if any(each.name == call.name and each.is_waiting for each in before.waiting):
        yield "another_waits"
    if _was_declined(record, call, own):
        yield "declined"
    unanswered = (turn.number for turn in before.unanswered)
    if earlier is not None and (earlier.is_untold or turn_of(earlier.key) in unanswered):
        yield "repeat"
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
