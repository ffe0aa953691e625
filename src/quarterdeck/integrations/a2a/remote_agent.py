"""`RemoteAgent`: a worker whose one tool sends its task to another server."""

from __future__ import annotations

import contextlib
import uuid
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from a2a.types import Message, Role

from quarterdeck.core.errors import BadTeam
from quarterdeck.core.replies import find_json
from quarterdeck.core.text import check_name
from quarterdeck.integrations.a2a.exchange import exchange
from quarterdeck.integrations.a2a.parts import part_of
from quarterdeck.integrations.outside import Address, tool_name
from quarterdeck.kernel.roster import Team, returns_adapter
from quarterdeck.kernel.run import Run
from quarterdeck.tools.context import Context
from quarterdeck.tools.decorators import read_tool, write_tool
from quarterdeck.values.codec import Json, encode, plain


@dataclass(frozen=True, slots=True)
class Answering:
    """`number` keeps the same answer to a later question from counting as a write already done."""

    task_id: str
    context_id: str
    number: int


class RemoteAgent:
    """An A2A agent as a worker. Each message to it is a write that passes the gate.

    With `idempotent=True` a message is resent under the same `messageId`, which is safe with any
    server that ignores repeats, as Quarterdeck's does. The statuses 401, 403, 404, 413 and 429 mean
    that it was not done. An answer to the agent's question passes the gate too.

    An artifact's chunks are joined as they are. Files are named and never fetched, and a card
    cannot send the task to another host. A cancel or the run's deadline sends `CancelTask`, unless
    your process is killed or the run is cancelled while paused on this agent's question.

    Args:
        url: Where its card is, with or without `/.well-known/agent-card.json`.
        description: What a supervisor is told about it. The card's own words reach no prompt.
        token: Sent as a bearer token. `headers` serves other schemes.
        read_only: You know that it changes nothing, so messages to it are reads.
        returns: The type that its output must have.
        timeout: Seconds for one message. After that, the remote task is cancelled.
        options: Those of `qd.write_tool` or `qd.read_tool`. A policy may take `task`.
    """

    agents: Sequence[Team] = ()

    def __init__(
        self,
        name: str,
        url: str,
        description: str = "",
        *,
        token: str | None = None,
        headers: Mapping[str, str] | None = None,
        read_only: bool = False,
        returns: Any = None,
        timeout: float = 240.0,
        **options: Any,
    ) -> None:
        self.name = check_name(name, "An agent's name", BadTeam)
        if not isinstance(read_only, bool):
            raise BadTeam(f"read_only of '{name}' must be True or False, not {read_only!r:.80}.")
        bearer = {} if token is None else {"Authorization": f"Bearer {token.strip()}"}
        self._address = Address.of(url, {**(headers or {}), **bearer})
        self.description, self.returns = description, returns
        kind: Any = read_tool if read_only else write_tool
        self.tools = (kind(self._send, name=tool_name(name), timeout=timeout, **options),)

    async def lead(self, run: Run, input: Any) -> Any:
        reply, number = await run.call(self.tools[0], task=input), 0
        while _is_question(reply):
            answer = await run.ask(f"The remote agent '{self.name}' asks: {reply['question']}")
            number += 1
            answering = Answering(reply["task_id"], reply["context_id"], number)
            reply = await run.call(self.tools[0], task=answer, answering=answering)
        is_ours = isinstance(reply, dict) and reply.keys() == {"output"}
        # Otherwise a person resolved the write, and gave the output themselves.
        return self._typed(reply["output"] if is_ours else reply)

    async def _send(self, ctx: Context, task: Any, answering: Answering | None = None) -> Json:
        """Send a task, or the answer to its question, to a remote agent."""
        message = Message(
            message_id=ctx.idempotency_key or str(uuid.uuid4()),
            role=Role.ROLE_USER,
            parts=[part_of(plain(encode(task, "task")))],
        )
        if answering is not None:
            message.task_id, message.context_id = answering.task_id, answering.context_id
        return await exchange(self._address, message)

    def _typed(self, output: Any) -> Any:
        """Many agents give their JSON as text. The kernel then checks the type."""
        if isinstance(output, str) and (adapter := returns_adapter(self)):
            try:
                adapter.validate_python(output)
            except ValueError:
                with contextlib.suppress(ValueError):
                    return find_json(output)
        return output

    def __repr__(self) -> str:
        return f"RemoteAgent({self.name!r}, {self._address.origin!r})"


def _is_question(reply: Any) -> bool:
    return isinstance(reply, dict) and reply.keys() == {"question", "task_id", "context_id"}
