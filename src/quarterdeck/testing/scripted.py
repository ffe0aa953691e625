"""A model that follows a script."""

from __future__ import annotations

import asyncio
import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, TypeAlias

from quarterdeck.core.errors import ModelError, UsageError
from quarterdeck.core.model import Price, Reply, Request, Tokens, ToolCall, call, prompt_size
from quarterdeck.gate import judge
from quarterdeck.kernel import claims

Scripted: TypeAlias = (
    str | ToolCall | Sequence[ToolCall | str] | Reply | Exception | Callable[[Request], Any]
)


def delegate(worker: str, task: str, reason: str = "scripted") -> ToolCall:
    """A supervisor's choice of a worker."""
    return call("delegate", reason=reason, worker=worker, task=task)


def sign_off(approve: bool, reason: str = "scripted") -> ToolCall:
    """A supervisor's decision on a proposed write."""
    return call("sign_off", reason=reason, approve=approve)


def asked(yes: bool) -> str:
    """The judge's answer to whether the user asked for a write. Its agent is `asked_for`."""
    return "yes" if yes else "no"


def hand_off(agent: str, reason: str = "scripted", **more: object) -> ToolCall:
    """An agent's transfer of the conversation."""
    return call("hand_off", reason=reason, agent=agent, **more)


class ScriptedModel:
    """A model for tests, which gives the replies that you wrote.

    An agent's nth model call in a run gets its nth reply, across resumes.

    A reply is a string (the final answer), a call, a list of calls and text, a `Reply`, an
    exception to raise, or a function from the `Request` to any of those. One function in place of
    an agent's list answers all its calls. Token counts are a quarter of the characters.
    With nothing for the judge `asked_for` it says yes, and with nothing for `claims` it says no.
    Those calls count in a run's usage, and are left out of `requests`.

    Args:
        delay: Seconds that each call takes.
        keep_requests: Whether `requests` collects what the model was sent.
    """

    scripted = True

    def __init__(
        self,
        script: Mapping[str, Sequence[Scripted] | Callable[[Request], Any]],
        *,
        name: str = "scripted",
        price: Price | None = None,
        delay: float = 0.0,
        keep_requests: bool = True,
    ) -> None:
        for agent, replies in script.items():
            if isinstance(replies, str) or not (isinstance(replies, Sequence) or callable(replies)):
                raise UsageError(f"The script for '{agent}' must be a list of replies.")
        self.script = script
        self.name = name
        self.price = price
        self.delay = delay
        self.requests: list[Request] = []
        self._keep_requests = keep_requests

    async def complete(self, request: Request) -> Reply:
        unscripted = self._unscripted_judgement(request)
        if self._keep_requests and unscripted is None:
            self.requests.append(request)
        if self.delay:
            await asyncio.sleep(self.delay)
        line = unscripted or self._line(request)
        if callable(line):
            line = line(request)
            line = await line if inspect.isawaitable(line) else line
        if isinstance(line, Exception):
            raise line
        reply = line if isinstance(line, Reply) else self._reply(request, line)
        if request.on_text is not None and reply.text:
            request.on_text(reply.text)
        return reply if reply.model else replace(reply, model=self.name)

    def _unscripted_judgement(self, request: Request) -> str | None:
        if self.script.get(request.agent):
            return None
        if request.agent == judge.AGENT:
            return "yes"
        return "no" if claims.is_for_judge(request) else None

    def _line(self, request: Request) -> Any:
        replies = self.script.get(request.agent)
        if replies is None and any(t.name in ("delegate", "sign_off") for t in request.tools):
            replies = self.script.get("supervisor")
        if callable(replies):
            return replies
        if replies is None or request.index >= len(replies):
            raise ModelError(
                f"the script has {len(replies or ())} replies for '{request.agent}', and this is "
                f"its call number {request.index + 1}. Add a reply."
            )
        return replies[request.index]

    def _reply(self, request: Request, line: Any) -> Reply:
        text = ""
        calls = []
        written = 0
        for part in line if isinstance(line, list | tuple) else (line,):
            if isinstance(part, ToolCall):
                calls.append(part)
                written += len(part.name) + len(part.arguments)
            elif isinstance(part, str):
                text += part
            else:
                raise ModelError(f"a scripted reply is text or calls, not {part!r:.80}.")
        read = prompt_size(
            request.instructions, request.messages, request.examples, request.tools, request.output
        )
        output = (written + len(text)) // 4 + 1
        cap = request.max_output_tokens
        tokens = Tokens(read // 4 + 1, min(output, cap))
        return Reply(text, tuple(calls), tokens, self.name, truncated=output > cap)
