"""Judging one call: its arguments, its key and its policy. None of this needs a run."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from quarterdeck.core.errors import describe
from quarterdeck.core.replies import parse_arguments
from quarterdeck.core.secrets import without, without_keys
from quarterdeck.journal.payloads import Outcome
from quarterdeck.kernel.threads import Threads
from quarterdeck.tools import arguments
from quarterdeck.tools.context import Arguments, Context
from quarterdeck.tools.tool import Tool, own_copy
from quarterdeck.tools.verdicts import Verdict, allow, ask, deny
from quarterdeck.values.codec import encode, fingerprint
from quarterdeck.values.kept import Kept
from quarterdeck.values.schema import explain

_POLICY_TIMEOUT = 30.0


class Valid(NamedTuple):
    tool: Tool
    args: Arguments
    kept: Kept


class Refusal(NamedTuple):
    outcome: Outcome
    error: str


class Judgement(NamedTuple):
    """`failed` marks the denial that stands in for a verdict that was not given."""

    verdict: Verdict
    failed: bool = False


def validate(name: str, held: Mapping[str, Tool], raw: str | Arguments) -> Valid | Refusal:
    """The one validation of a call's arguments, given as a model's text or by code."""
    tool = held.get(name)
    if tool is None:
        error = f"you have no tool '{name}'. Your tools: {', '.join(held) or 'none'}."
        return Refusal("unknown_tool", error)
    try:
        args = tool.validate(parse_arguments(raw) if isinstance(raw, str) else raw)
        return Valid(tool, args, arguments.keep(tool, args))
    except Exception as error:
        return Refusal("invalid", why_invalid(error))


def why_invalid(error: Exception) -> str:
    return explain(error) if isinstance(error, ValueError) else describe(error)


def write_keys(tool: Tool, context: Context, args: Arguments, old: bool = False) -> tuple[str, ...]:
    """What a repeat of this write is known by. Raises what the tool's key function raises.

    The first is stored. `old` adds the one that release 1 stored, which counts the defaults too.
    """
    if not tool.writes or tool.repeatable:
        return ()
    identities = [arguments.identity(tool, args, context)]
    if old and (tool.key is None or tool.key.fn is dict):
        identities.append(encode(dict(tool.key(context, args) if tool.key else args), "key"))
    return tuple(fingerprint([tool.name, each]) for each in identities)


async def ask_policy(tool: Tool, context: Context, args: Arguments, threads: Threads) -> Judgement:
    if tool.policy is None:
        no_policy = f"'{tool.name}' has no policy, so each call needs approval"
        return Judgement(ask(no_policy) if tool.writes else allow())
    seconds = min(_POLICY_TIMEOUT, tool.timeout)
    verdict, error, late = await threads.call(tool.policy, context, own_copy(args), seconds)
    if late:
        return Judgement(deny(f"the policy gave no verdict in {seconds:g} s"), True)
    if error is not None:
        return Judgement(deny(f"the policy failed: {describe(error)}"), True)
    return checked(verdict, "policy")


def checked(verdict: object, source: str, secrets: Sequence[str] | None = None) -> Judgement:
    """`secrets` are the environment's, if the caller has them already."""
    if isinstance(verdict, Verdict) and verdict.action in ("allow", "confirm", "ask", "deny"):
        if reason := str(verdict.reason):
            reason = without_keys(reason) if secrets is None else without(reason, secrets)
        is_same = type(verdict.reason) is str and reason == verdict.reason
        return Judgement(verdict if is_same else replace(verdict, reason=reason))
    wanted = "allow(), confirm(), ask() or deny()"
    return Judgement(deny(f"the {source} returned {type(verdict).__name__}, not {wanted}"), True)
