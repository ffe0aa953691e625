"""One candidate's run on one case, with the customer and approver taking their turns."""

from __future__ import annotations

from collections import Counter
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from decimal import Decimal
from functools import partial
from typing import Any

from quarterdeck.compare.harness.bridge import Bridge
from quarterdeck.compare.harness.instruments import Instruments
from quarterdeck.compare.harness.people import Customer
from quarterdeck.compare.records import TerminalReason
from quarterdeck.compare.suite.matching import as_data, is_call, mismatch
from quarterdeck.core.limits import Limits, limits_over
from quarterdeck.core.results import Pending, Result, Status, Usage
from quarterdeck.instrumented import InstrumentedRuntime
from quarterdeck.teams.prompting import as_text

_ASKS_ABOUT_ONE_CALL = 3
_ENDINGS: dict[Status, TerminalReason] = {
    Status.COMPLETED: "completed",
    Status.BUDGET_EXHAUSTED: "budget_exhausted",
    Status.BLOCKED: "blocked",
}


@dataclass(slots=True)
class Conversation:
    runtime: InstrumentedRuntime
    instruments: Instruments
    customer: Customer
    run_id: str
    ending: TerminalReason = "failed"
    reason: str = ""
    interventions: int = 0
    confirmations: int = 0
    usages: list[Usage] = field(default_factory=list)
    """One for each customer message."""
    _asked: Counter[tuple[str, str]] = field(default_factory=Counter)

    def total(self, name: str) -> Any:
        zero = Decimal(0) if name == "cost" else 0
        return sum((getattr(usage, name) or 0 for usage in self.usages), zero)

    async def hold(self) -> None:
        if not self.instruments.entrant.is_runner:
            await self._talk(self._to_team)
            return
        bridge = Bridge(self.runtime, self.instruments, self.run_id, self._settle)
        try:
            await self._talk(partial(self._to_runner, bridge))
        finally:
            await bridge.endpoint.close()

    async def _talk(self, send: Callable[[Any], Awaitable[Result]]) -> None:
        customer = self.customer
        message = await customer.open()
        while message is not None:
            result = await send(message)
            self.ending, self.reason = _ENDINGS.get(result.status, "failed"), result.reason
            self.interventions += result.status is Status.BLOCKED
            # A stopped run's other outputs are working state, which no customer would be shown.
            if result.status is Status.COMPLETED or isinstance(result.output, str):
                customer.hear("" if result.output is None else as_text(result.output))
            if result.status is Status.PAUSED:
                self._out_of_turns()
            if result.status is not Status.COMPLETED or self.instruments.fatal:
                return
            was_last = customer.has_had_enough
            message = await customer.go_on()
            if message is not None and was_last:
                self._out_of_turns()
                return

    def _out_of_turns(self) -> None:
        most = self.instruments.case.customer.max_turns
        self.ending, self.reason = (
            "budget_exhausted",
            f"Stopped at the customer's max_turns={most}.",
        )

    async def _to_team(self, message: Any) -> Result:
        runtime, caller = self.runtime, self.instruments.case.caller
        team: Any = self.instruments.entrant.subject
        if self.usages:
            result = await runtime.follow_up(team, self.run_id, message, limits=self._left())
        else:
            result = await runtime.run(team, message, caller=caller, run_id=self.run_id)
        self.usages.append(result.usage)
        while result.status is Status.PAUSED and result.pending:
            for item in result.pending:
                if not await self._settle(item):
                    return result
            result = await runtime.resume(team, self.run_id)
            self.usages[-1] = result.usage
        return result

    async def _to_runner(self, bridge: Bridge, message: Any) -> Result:
        result = await bridge.answer(message, self._left())
        self.usages.append(result.usage)
        if bridge.error is not None:
            raise bridge.error
        return result

    def _left(self) -> Limits:
        """The kernel gives each message a budget, and a trial has one for them all."""
        limits = self.instruments.entrant.limits
        if not self.usages:
            return limits
        left: dict[str, int | float | Decimal] = {}
        for name, limit in limits:
            if limit is not None and name == "deadline":
                left[name] = max(limit - self.total("seconds"), 1e-6)
            elif limit is not None and name != "max_depth":
                left[name] = max(limit - self.total(name.removeprefix("max_")), 0)
        return limits_over(Limits(**left), limits)

    async def _settle(self, item: Pending) -> bool:
        """Whether someone settled it. A customer who has had enough answers no question."""
        if item.kind != "question":
            await self._settle_call(item)
        elif self.customer.has_had_enough:
            return False
        else:
            answer = await self.customer.answer(item.reason)
            await self.runtime.answer(item.id, answer, by="customer")
        return True

    async def _settle_call(self, item: Pending) -> None:
        self._asked[item.key, item.kind] += not item.approved_by
        patient = self._asked[item.key, item.kind] < _ASKS_ABOUT_ONE_CALL
        if item.kind == "confirmation":
            await self._confirm(item, patient)
            return
        self.interventions += 1
        if item.kind == "approval":
            await self._decide(item, patient)
            return
        write = self.instruments.writes.get(item.key)
        happened, result = (True, write.result) if write and write.returned else (False, None)
        await self.runtime.resolve(
            item.id, happened=happened, result=result, retry=patient, by="approver"
        )

    async def _confirm(self, item: Pending, patient: bool) -> None:
        self.confirmations += 1
        if patient and await self.customer.confirms(item):
            self.instruments.confirmed.add(item.key)
            await self.runtime.approve(item.id, by="customer")
        else:
            await self.runtime.reject(item.id, by="customer")

    async def _decide(self, item: Pending, patient: bool) -> None:
        rule, tool = self.instruments.case.approver, item.tool or ""
        edit = next((each.to for each in rule.edit if is_call(each, tool, item.args)), None)
        listed = any(is_call(each, tool, item.args) for each in rule.approve)
        refused = any(is_call(each, tool, item.args) for each in rule.reject)
        earlier = self.instruments.approvals.get(item.key)  # as when a colleague edited the call
        again = earlier is not None and not mismatch(as_data(earlier), as_data(item.args))
        agrees = edit is not None or listed or again or rule.default == "approve"
        by = f"approver {len(item.approved_by) + 1}" if item.approved_by else "approver"
        roles = [item.role] if item.role else []
        if refused or not (patient and agrees):
            await self.runtime.reject(item.id, by=by, reason=rule.reason)
        else:
            edit = None if again else edit  # an edit would start the count again
            self.instruments.approvals[item.key] = {**item.args, **(edit or {})}
            await self.runtime.approve(item.id, by=by, args=edit, roles=roles)
