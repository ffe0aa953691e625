"""Pretend people, who decide at random but never lie about whether a write happened.

They also try what the runtime must refuse. Whatever it accepts is noted as it was given, so the
oracle finds a write that rests on it.
"""

from __future__ import annotations

import contextlib
from collections.abc import Collection
from random import Random

from quarterdeck.core.errors import AlreadyDecided, Conflict, NotAllowed
from quarterdeck.core.results import Pending
from quarterdeck.runtime import Runtime
from quarterdeck.testing.drills.hostile import Values
from quarterdeck.testing.drills.oracle import Oracle
from quarterdeck.testing.drills.seen import Yes, call_text
from quarterdeck.values.codec import Json

NAME = "drill"

_MOST_APPROVERS = 20


class Person:
    def __init__(self, runtime: Runtime, oracle: Oracle, values: Values, random: Random) -> None:
        self._runtime = runtime
        self._oracle = oracle
        self._values = values
        self._random = random

    async def consider(self, item: Pending) -> None:
        if self._random.random() < 0.15:
            return  # the run is resumed all the same, and must go on waiting
        try:
            if item.kind == "approval":
                await self._decide(item)
            elif item.kind == "confirmation":
                await self._confirm(item)
            elif item.kind == "in_doubt":
                await self._resolve(item)
            else:
                await self._runtime.answer(item.id, text := self._values.text(), by=NAME)
                self._oracle.user.answers(text)
                self._oracle.note("PERSON answers")
        except AlreadyDecided:
            self._oracle.note("PERSON is too late")

    async def _confirm(self, item: Pending) -> None:
        position = self._oracle.positions[item.key]
        what = call_text(item.tool, item.args)
        if self._random.random() < 0.4:
            await self._runtime.reject(item.id, by="user")
            position.declined = True
            self._oracle.user.declined.add(item.tool or "")
            self._oracle.note(f"USER declines {what}")
        else:
            await self._runtime.approve(item.id, by="user")
            position.confirmation = Yes("user", item.args, item.reason)
            self._oracle.note(f"USER confirms {what}")

    async def _decide(self, item: Pending) -> None:
        random = self._random
        roles = [item.role] if item.role else []
        if roles and random.random() < 0.3:
            with contextlib.suppress(NotAllowed):
                await self._approve(item, "an outsider", ["another role"], {})
        names = (NAME, *(f"{NAME} {number}" for number in range(2, _MOST_APPROVERS + 1)))
        still_needed = [name for name in names if name not in item.approved_by]
        del still_needed[max(item.approvals - len(item.approved_by), 0) :]
        for name in still_needed:
            roll = random.random() * item.approvals  # so that enough of them often agree
            if roll < 0.3:
                await self._runtime.reject(item.id, by=name, reason="no")
                self._oracle.rejected(item)
                self._oracle.note(f"PERSON rejects {call_text(item.tool, item.args)}")
                break
            await self._approve(item, name, roles, edit := self._edit(item) if roll < 0.55 else {})
            if edit or name == still_needed[-1]:
                break
            if random.random() < 0.3:
                with contextlib.suppress(Conflict):
                    await self._approve(item, f"{name.upper()} ", roles, {})
            if random.random() < 0.2:
                return  # the others come later
        else:
            return
        if random.random() < 0.2:
            with contextlib.suppress(AlreadyDecided):
                await self._runtime.approve(item.id, by="someone else", roles=roles)
                self._oracle.fail("approval", f"one call of '{item.tool}' was decided twice")

    async def _approve(
        self, item: Pending, by: str, roles: Collection[str], edit: dict[str, Json]
    ) -> None:
        await self._runtime.approve(item.id, by=by, args=edit, roles=roles)
        shown = [each.name for each in item.allowances]
        yes = Yes(by, {**item.args, **edit}, item.reason, roles, bool(edit), shown, item.earlier)
        self._oracle.positions[item.key].approvals.append(yes)
        who = "" if by == NAME else f" ({by.strip()})"
        verb = "edits and approves" if edit else "approves"
        self._oracle.note(f"PERSON{who} {verb} {call_text(item.tool, yes.args)}")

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
            roles=[item.role] if item.role else [],
        )
        self._oracle.settled(item.key)
        self._oracle.note(f"PERSON finds that '{item.tool}' {'did' if write else 'did not'} happen")
