"""Hearing a supervisor's answer to a proposed write from the model or function that gives it."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import wraps
from typing import Any, NamedTuple

from quarterdeck.core.model import Reply, Request
from quarterdeck.core.text import labelled
from quarterdeck.teams.supervisor.supervisor import Supervisor
from quarterdeck.testing.drills.seen import Position, as_stored, as_verdict
from quarterdeck.tools.verdicts import Proposal, allow, deny
from quarterdeck.values.codec import encode, to_text
from quarterdeck.values.schema import is_async


class Proposed(NamedTuple):
    position: Position
    agent: str
    tool: str


AT_THE_GATE: ContextVar[Proposed | None] = ContextVar("quarterdeck_drilled_call", default=None)
"""The call that this task last brought to the gate. Its sign-off is asked for in the same task."""


def hear_model(request: Request, reply: Reply) -> None:
    if [tool.name for tool in request.tools] != ["sign_off"] or not (call := AT_THE_GATE.get()):
        return
    args = to_text(encode(as_stored(call.position.proposed)))
    was_shown = request.messages[0].text.endswith(labelled(call.agent, f"{call.tool}({args})"))
    agrees = any(c.name == "sign_off" and '"approve":true' in c.arguments for c in reply.calls)
    call.position.sign_off = allow() if was_shown and agrees else deny("")


@contextmanager
def hearing_functions(supervisors: Iterable[Supervisor]) -> Iterator[None]:
    """Outside a drill's runs, the stand-ins only pass the call on."""
    own = {supervisor: supervisor.sign_off for supervisor in supervisors}
    for supervisor, fn in own.items():
        supervisor.sign_off = fn and _overheard(fn)
    try:
        yield
    finally:
        for supervisor, fn in own.items():
            supervisor.sign_off = fn


def _overheard(fn: Callable[[Proposal], Any]) -> Callable[[Proposal], Any]:
    def hear(proposal: Proposal, answer: Any) -> Any:
        if call := AT_THE_GATE.get():
            was_shown = proposal.args == as_stored(call.position.proposed)
            verdict = allow() if answer is True else as_verdict(answer)
            call.position.sign_off = verdict if was_shown else deny("")
        return answer

    async def hear_later(proposal: Proposal, answer: Any) -> Any:
        return hear(proposal, await answer)

    def ask(proposal: Proposal) -> Any:
        answer = fn(proposal)
        return (hear_later if inspect.isawaitable(answer) else hear)(proposal, answer)

    async def ask_async(proposal: Proposal) -> Any:
        return await ask(proposal)

    return wraps(fn)(ask_async if is_async(fn) else ask)
