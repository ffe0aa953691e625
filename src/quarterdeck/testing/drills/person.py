"""A pretend person, who decides at random but never lies about whether a write happened."""

from __future__ import annotations

from random import Random

from quarterdeck.core.codec import Json
from quarterdeck.core.errors import AlreadyDecided
from quarterdeck.core.results import Pending
from quarterdeck.runtime import Runtime
from quarterdeck.testing.drills.oracle import Approval, Oracle, call_text
from quarterdeck.testing.drills.values import Values

NAME = "drill"


class Person:
    def __init__(self, runtime: Runtime, oracle: Oracle, values: Values, random: Random) -> None:
        self._runtime, self._oracle, self._values, self._random = runtime, oracle, values, random

    async def consider(self, item: Pending) -> None:
        if self._random.random() < 0.15:
            return  # the run is resumed all the same, and must go on waiting
        try:
            if item.kind == "approval":
                await self._decide(item)
            elif item.kind == "in_doubt":
                await self._resolve(item)
            else:
                await self._runtime.answer(item.id, self._values.text(), by=NAME)
                self._oracle.note("PERSON answers")
        except AlreadyDecided:
            self._oracle.note("PERSON is too late")

    async def _decide(self, item: Pending) -> None:
        position, roll = self._oracle.positions[item.key], self._random.random()
        if roll < 0.3:
            await self._runtime.reject(item.id, by=NAME, reason="no")
            position.rejected = True
            self._oracle.note(f"PERSON rejects {call_text(item.tool, item.args)}")
        else:
            edit = self._edit(item) if roll < 0.55 else {}
            await self._runtime.approve(item.id, by=NAME, args=edit)
            position.approval = Approval({**item.args, **edit}, item.reason, bool(edit), NAME)
            agreed = call_text(item.tool, position.approval.args)
            self._oracle.note(f"PERSON {'edits and ' * bool(edit)}approves {agreed}")
        if self._random.random() < 0.2:
            try:
                await self._runtime.approve(item.id, by="someone else")
            except AlreadyDecided:
                return
            self._oracle.fail("approval", f"one call of '{item.tool}' was decided twice")

    def _edit(self, item: Pending) -> dict[str, Json]:
        if not item.args:
            return {}
        name = self._random.choice(list(item.args))
        try:
            amount = float(item.args[name])
            return {name: self._random.choice((int(amount / 2), int(amount * 2), "lots"))}
        except (TypeError, ValueError, OverflowError):
            return {name: self._values.text()}

    async def _resolve(self, item: Pending) -> None:
        attempt = self._oracle.positions[item.key].attempt
        write = attempt.write if attempt else None
        await self._runtime.resolve(
            item.id,
            happened=write is not None,
            result=write.result if write else None,
            retry=self._random.random() < 0.7,
            by=NAME,
        )
        self._oracle.settled(item.key)
        self._oracle.note(f"PERSON finds that '{item.tool}' {'did' if write else 'did not'} happen")
