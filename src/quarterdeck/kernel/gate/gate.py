"""The gate that every tool call passes. `Gate.write` is the whole path of a write."""

from __future__ import annotations

import re
import time
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NoReturn

from quarterdeck.core.codec import Json, decode, encode, fingerprint, to_text
from quarterdeck.core.context import Arguments
from quarterdeck.core.errors import describe
from quarterdeck.core.replies import parse_arguments
from quarterdeck.core.schema import explain
from quarterdeck.core.secrets import without_keys
from quarterdeck.core.tools import Tool, own_copy
from quarterdeck.core.verdicts import Proposal, Verdict, ask, deny
from quarterdeck.kernel.execution import Branch, Execution, Frame
from quarterdeck.kernel.gate.bodies import Call, Finished, run_read, run_write, settle_earlier_try
from quarterdeck.kernel.signals import Halted, Paused
from quarterdeck.kernel.timeouts import Timeout

_POLICY_TIMEOUT = 30.0


async def call_tool(
    ex: Execution,
    key: str,
    frame: Frame,
    name: str,
    held: Mapping[str, Tool],
    raw: str | Arguments,
    call_id: str,
) -> Json:
    """Take one call through the gate. Returns its `tool_result` data, or pauses."""
    tool, args, stored, problem = _validate(name, held, raw)
    slot = ex.recorded(key, "tool call", name)
    if slot is not None:
        was = slot.request["args"]
        if was != stored and fingerprint(was) != fingerprint(stored):
            reached = f"{name} with {to_text(stored)}"
            if problem is None and isinstance(raw, str):
                # A default such as a new id or the time is made once, and then it is the call's.
                raw = _filled(parse_arguments(raw), decode(was))
                tool, args, stored, problem = _validate(name, held, raw)
            if fingerprint(was) != fingerprint(stored):
                ex.mismatch(key, f"{name} with {to_text(was)}", reached)
        if slot.result is not None:
            return slot.result
    if ex.stop is not None:
        raise ex.stop

    write_key = None
    if slot is not None and slot.intent is not None:
        write_key = slot.intent["write_key"]  # it may have happened: no error can close it now
    elif tool is not None and problem is None and tool.writes:
        try:
            write_key = _write_key(ex, frame, tool, args)
        except Exception as error:
            problem = Finished("error", error=f"its key function failed: {describe(error)}")
    if slot is None:
        charged = problem is None and write_key not in ex.record.done
        if charged:
            try:
                ex.budget.check_tool_call()
            except Halted as stop:
                raise ex.halt(stop) from None
        writes = tool is not None and tool.writes
        request = {"call_id": call_id, "tool": name, "args": stored, "writes": writes}
        ex.journal.add("tool_request", key, frame.author, {**request, "charged": charged})
        slot = ex.record.slots[key]

    if tool is None or problem is not None:
        return Call.finish_slot(ex, key, frame.author, problem or Finished("unknown_tool"))
    if ex.services.instruments is not None:
        tool = ex.services.instruments.tool(tool, key, ex.context(frame.author), args)
    call = Call(ex, key, frame.author, slot, tool, args, stored, write_key)
    if not tool.writes and tool.policy is None:
        return call.finish(await run_read(call))
    try:
        gate = Gate(call, frame)
        await (gate.write() if tool.writes else gate.read())
    except _Closed as closed:
        call.finish(closed.finished)
    return slot.result


class _Closed(Exception):
    """The call goes no further."""

    def __init__(self, outcome: str, error: str | None = None, **more: Json) -> None:
        self.finished = Finished(outcome, error=error, **more)


@dataclass(slots=True)
class Gate:
    call: Call
    frame: Frame
    approved_reason: str | None = None

    async def write(self) -> None:
        """The arguments are valid and the budget has room. What remains, in order:"""
        call, ex = self.call, self.call.ex
        if call.slot.intent is not None and await settle_earlier_try(call):
            return
        self.refuse_if_already_done()
        verdict = await self.first_verdict()
        await self.sign_off(verdict)
        self.consult_person(verdict)
        await ex.ready()
        async with ex.write_lock:
            self.wait_while_a_write_is_in_doubt()
            self.refuse_if_already_done()
            await self.live_verdict()
            await run_write(call)  # journals the intent, executes, and journals the result

    async def read(self) -> None:
        replayed = self.call.slot.verdict is not None
        self.consult_person(await self.first_verdict())
        if replayed:
            await self.live_verdict()
        self.call.finish(await run_read(self.call))

    def refuse_if_already_done(self) -> None:
        done, write_key = self.call.ex.record.done, self.call.write_key
        if write_key is not None and write_key in done:
            note = "This was already done for this request, so it was not run again. The result:"
            raise _Closed("duplicate", result=done[write_key], note=note)

    def wait_while_a_write_is_in_doubt(self) -> None:
        if self.call.ex.record.unsettled:
            self.call.ex.held_back = True
            raise Paused

    async def first_verdict(self) -> Verdict:
        recorded = self.call.slot.verdict
        verdict = (
            Verdict(recorded["action"], recorded["reason"]) if recorded else await self.judge()
        )
        if verdict.action == "deny":
            raise _Closed("denied", verdict.reason)
        return verdict

    async def live_verdict(self) -> None:
        """The policy again, on today's world. An approval covers only the reason it was shown."""
        verdict = await self.judge()
        if verdict.action == "deny":
            raise _Closed("denied", verdict.reason)
        if verdict.action == "ask" and not self.is_approved_reason(verdict.reason):
            self.ask_person(verdict.reason)

    async def judge(self) -> Verdict:
        call, ex, policy = self.call, self.call.ex, self.call.tool.policy
        await ex.ready()
        if policy is None:
            verdict = ask(f"'{call.tool.name}' has no policy, so each call needs approval")
        else:
            timeout = min(_POLICY_TIMEOUT, call.tool.timeout)
            clock = Timeout(ex.timeouts, timeout)
            try:
                with clock:
                    context, args = ex.context(call.author), own_copy(call.args)
                    verdict = await ex.invoke(policy, policy.is_async, context, args)
            except Exception as error:
                verdict = deny(f"the policy failed: {describe(error)}")
            if clock.expired:
                verdict = deny(f"the policy gave no verdict in {timeout:g} s")
            verdict = _checked(verdict, "policy")
        data = {"tool": call.tool.name, "action": verdict.action, "reason": verdict.reason}
        ex.journal.add("verdict", call.key, call.author, data)
        return verdict

    async def sign_off(self, verdict: Verdict) -> None:
        call, ex = self.call, self.call.ex
        if call.slot.sign_off is None and self.frame.signer is not None:
            signer, supervisor = self.frame.signer
            proposal = Proposal(call.author.path[-1], call.tool.name, decode(call.stored), verdict)
            try:
                answer = await ex.within(Branch(call.key, supervisor), signer, proposal)
            except Exception as error:
                answer = deny(describe(error))
            answer = _checked(answer, "sign-off")
            data = {"tool": call.tool.name, "action": answer.action, "reason": answer.reason}
            ex.journal.add("sign_off", call.key, supervisor.author, data)
        signed = call.slot.sign_off
        if signed is not None and signed["action"] == "deny":
            raise _Closed("denied", f"the supervisor did not sign off: {signed['reason']}")

    def consult_person(self, verdict: Verdict) -> None:
        slot = self.call.slot
        item, decision = slot.item, slot.decision
        if item is None:
            if verdict.action == "ask":
                self.ask_person(verdict.reason)
            if slot.sign_off is not None and slot.sign_off["action"] == "ask":
                self.ask_person(slot.sign_off["reason"])
            return
        if decision is not None and decision["action"] == "reject":
            why = f": {decision['reason']}" if decision["reason"] else ""
            raise _Closed("rejected", f"a person rejected this call{why}")
        if item.expires_at is not None and item.expires_at <= time.time():
            raise _Closed("expired", "the request for a person's approval expired")
        if decision is None:
            raise Paused
        self.approved_reason = item.reason.partition(_BAD_EDIT)[0]
        self.call.approved_by = decision["by"]
        edit = decode(decision.get("args", {}))
        self.take_arguments(item.args)
        try:
            self.take_arguments({**item.args, **edit})
        except Exception as error:
            why = explain(error) if isinstance(error, ValueError) else describe(error)
            self.ask_person(f"{self.approved_reason}{_BAD_EDIT}{why})")

    def take_arguments(self, raw: Arguments) -> None:
        """Make a person's version of the arguments the call's."""
        call = self.call
        if fingerprint(encode(raw)) == fingerprint(call.stored):
            return
        args = call.tool.validate(dict(raw))
        stored = encode(args, "arguments")
        if call.tool.writes:
            call.write_key = _write_key(call.ex, self.frame, call.tool, args)
        call.args, call.stored = args, stored

    def is_approved_reason(self, reason: str) -> bool:
        """A reason that differs only by quoting the person's own edit is the same reason."""
        item, approved = self.call.slot.item, self.approved_reason
        if item is None or approved is None or reason == approved:
            return reason == approved
        for name, old in item.args.items():
            new = str(self.call.args.get(name, old)).replace("\\", "\\\\")
            approved = re.sub(rf"(?<![\w.]){re.escape(str(old))}(?!\w)", new, approved)
        return reason == approved

    def ask_person(self, reason: str) -> NoReturn:
        call, signed = self.call, self.call.slot.sign_off
        call.ex.wait_for_person(
            call.key, call.author, "approval", reason, call.tool.approval_ttl,
            tool=call.tool.name, args=decode(call.stored), sign_off=signed and signed["reason"],
        )  # fmt: skip


_BAD_EDIT = " (asked again, because the edit was not valid: "


def _validate(
    name: str, held: Mapping[str, Tool], raw: str | Arguments
) -> tuple[Tool | None, Arguments, Json, Finished | None]:
    """The tool, its normalised arguments and their stored form, or what is wrong."""
    tool = held.get(name)
    shown = raw[:2000] if isinstance(raw, str) else None
    if tool is None:
        error = f"you have no tool '{name}'. Your tools: {', '.join(held) or 'none'}."
        return None, {}, shown, Finished("unknown_tool", error=error)
    try:
        args = tool.validate(parse_arguments(raw) if isinstance(raw, str) else raw)
        return tool, args, encode(args, "arguments"), None
    except Exception as error:
        why = explain(error) if isinstance(error, ValueError) else describe(error)
        return tool, {}, shown, Finished("invalid", error=why)


def _filled(given: Any, recorded: Any) -> Any:
    """The arguments that were given, with those that were left out taken from the record."""
    if isinstance(given, dict) and isinstance(recorded, dict):
        return recorded | {name: _filled(part, recorded.get(name)) for name, part in given.items()}
    if isinstance(given, list) and isinstance(recorded, list | tuple):
        return list(map(_filled, given, recorded)) if len(given) == len(recorded) else given
    return given


def _write_key(ex: Execution, frame: Frame, tool: Tool, args: Arguments) -> str | None:
    if tool.repeatable:
        return None
    identity = args if tool.key is None else tool.key(ex.context(frame.author), own_copy(args))
    return fingerprint([tool.name, encode(identity, "key")])


def _checked(verdict: object, source: str) -> Verdict:
    if isinstance(verdict, Verdict) and verdict.action in ("allow", "ask", "deny"):
        reason = str(verdict.reason)
        return Verdict(verdict.action, reason and without_keys(reason))
    return deny(f"the {source} returned {type(verdict).__name__}, not allow(), ask() or deny()")
