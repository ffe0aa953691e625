"""One call on its way through the gate."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, NoReturn

from quarterdeck.core.results import Pending, Status
from quarterdeck.gate.allowances import Overdraft
from quarterdeck.journal import kinds
from quarterdeck.journal.kinds import Kind, P
from quarterdeck.journal.payloads import Outcome, ToolResult
from quarterdeck.journal.slots import CallSlot, result_of
from quarterdeck.kernel.execution import Execution, Frame
from quarterdeck.kernel.leftovers import new_item
from quarterdeck.kernel.signals import Halted
from quarterdeck.tools.context import Arguments, Context
from quarterdeck.tools.tool import Bound, Tool
from quarterdeck.values.codec import decode, fingerprint, to_text
from quarterdeck.values.kept import Kept

UNUSED = Context()


class Closed(Exception):
    """The call goes no further, and this is its result."""

    def __init__(self, result: ToolResult) -> None:
        self.result = result


class NeedsPerson(Exception):
    """The call waits for this item, whose sources have yet to be found."""

    def __init__(self, item: Pending, shown: Kept) -> None:
        self.item = item
        self.shown = shown


@dataclass(slots=True)
class Call:
    """`args` are `slot.args` as the tool takes them, and `raw` is what the caller gave.

    A repeat of the call would have one of its `write_keys`. `overdrafts` are the allowances that
    it was last found to pass.
    """

    ex: Execution
    frame: Frame
    slot: CallSlot
    tool: Tool
    args: Arguments
    raw: str | Arguments
    write_keys: tuple[str, ...] = ()
    overdrafts: Sequence[Overdraft] = ()

    def context(self) -> Context:
        return self.ex.context(self.frame.author, self.tool.name)

    def context_for(self, fn: Bound | None) -> Context:
        """The context, which is made only for a function that takes it."""
        return self.context() if fn is not None and fn.takes_context else UNUSED

    def add(self, kind: Kind[P], data: P) -> None:
        self.ex.journal.add(kind, self.slot.key, self.frame.author, data)

    def refuse(self, outcome: Outcome, error: str) -> NoReturn:
        raise Closed(self.slot.finished(outcome, error=error))

    def keep_approval(self, fault: str) -> None:
        """Fail the run if a person has said yes: a denial would use that up for a passing fault."""
        if self.slot.approvals or self.slot.confirmation:
            reason = f"'{self.tool.name}' was not run, because {fault}. Resume to try again."
            raise self.ex.halt(Halted(Status.FAILED, reason)) from None

    def finish(self, result: ToolResult) -> ToolResult:
        ran, proposed = self.slot.args.data, self.slot.request["args"]
        if ran is not proposed and not same(ran, proposed):
            edit = f"A person changed the arguments to {to_text(ran)}."
            result["note"] = f"{edit} {result.get('note', '')}".strip()
        self.add(kinds.TOOL_RESULT, result)
        return result

    def wait_for_person(
        self, kind: Literal["approval", "confirmation"], reason: str, shown: Kept, **details: Any
    ) -> NoReturn:
        slot, args = self.slot, decode(shown.data)
        item = new_item(
            kind, self.ex.record.run_id, slot.key, slot.path, reason, self.tool.approval_ttl,
            tool=slot.name, args=args, sign_off=slot.sign_off and slot.sign_off["reason"],
            **details,
        )  # fmt: skip
        raise NeedsPerson(item, shown)

    async def open_item(self, item: Pending, shown: Kept) -> NoReturn:
        record = self.ex.record
        reads = [(read.name, result_of(read.result).data) for read in record.reads if read.result]
        said = self.context().said
        sources = await self.ex.sources.sources_of(shown.data, said, record.caller, reads)
        self.ex.leftovers.wait_for_person(replace(item, sources=sources), shown.form)

    async def not_given(self) -> list[str]:
        if not self.tool.from_user:
            return []
        return await self.ex.sources.not_given(self.tool, self.slot.args.data, self.context().said)


def same(one: object, other: object) -> bool:
    """Whether two stored values differ at most in the order of keys or the spelling of numbers."""
    return fingerprint(one) == fingerprint(other)
