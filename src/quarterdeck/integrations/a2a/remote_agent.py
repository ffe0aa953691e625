"""`RemoteAgent`: a worker whose one tool sends its task to another server."""

from __future__ import annotations

import asyncio
import contextlib
import ssl
import uuid
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import httpx2
from a2a.client import A2ACardResolver, Client, ClientConfig, ClientFactory
from a2a.client.errors import A2AClientError
from a2a.types import (
    CancelTaskRequest,
    GetTaskRequest,
    Message,
    Role,
    SendMessageRequest,
    StreamResponse,
    Task,
    TaskState,
    TaskStatus,
)
from a2a.utils.constants import AGENT_CARD_WELL_KNOWN_PATH, TERMINAL_TASK_STATES
from a2a.utils.errors import ContentTypeNotSupportedError, VersionNotSupportedError
from google.protobuf.json_format import MessageToDict

from quarterdeck.core.errors import BadTeam, NotDone
from quarterdeck.core.options import Flag, check_option
from quarterdeck.core.replies import find_json
from quarterdeck.core.secrets import without_keys
from quarterdeck.core.text import check_name
from quarterdeck.integrations.a2a.parts import WAITING_FOR, output_of, part_of, value_of
from quarterdeck.integrations.outside import (
    TURNED_AWAY,
    Address,
    RemoteError,
    cause_of,
    origin_of,
    tool_name,
)
from quarterdeck.journal.slots import CallSlot
from quarterdeck.kernel.roster import Team, returns_adapter
from quarterdeck.kernel.run import Run, execution_of, pass_on
from quarterdeck.tools.context import Context
from quarterdeck.tools.decorators import read_tool, write_tool
from quarterdeck.values.codec import Json, decode, encode, plain, to_text

_FASTEST_POLL = 0.05  # seconds, as are the next two
_SLOWEST_POLL = 2.0
_TO_CANCEL = 2.0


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
    is_remote = True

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
        check_option(f"read_only of '{name}'", read_only, Flag, BadTeam)
        bearer = {} if token is None else {"Authorization": f"Bearer {token.strip()}"}
        self._address = Address.of(url, {**(headers or {}), **bearer})
        self.description = description
        self.returns = returns
        kind: Any = read_tool if read_only else write_tool
        tool = kind(self._send, name=tool_name(name), timeout=timeout, **options)
        # The judge asks whether the user wants what the tool's description says.
        about = description or f"Give a task to {name}."
        self.tools = (replace(tool, spec=replace(tool.spec, description=about)),)

    async def lead(self, run: Run, input: Any) -> Any:
        # A call that waits is what people were shown, though a deploy may have changed `share=`.
        recorded = execution_of(run).upcoming()
        if isinstance(recorded, CallSlot) and recorded.proposed.data is not None:
            input = decode(recorded.proposed.data)["task"]
        reply = await pass_on(run, self.tools[0], task=input)
        number = 0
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
            message.task_id = answering.task_id
            message.context_id = answering.context_id
        return await _exchange(self._address, message)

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


async def _exchange(address: Address, message: Message) -> Json:
    """`{"output": …}`, or `{"question", "task_id", "context_id"}`.

    Raises `NotDone` only if the agent cannot have acted on the message.
    """
    timeout = httpx2.Timeout(30, read=None)  # the tool has a timeout of its own
    async with httpx2.AsyncClient(headers=address.headers, timeout=timeout, verify=_tls()) as http:
        remote = _RemoteTask(address, await _connect(address, http))
        if message.task_id:
            await remote.note_question(message)
        sending = asyncio.create_task(remote.send(message))
        try:
            first = await asyncio.shield(sending)
            if not first.HasField("task"):
                return {"output": value_of(first.message.parts)}
            return remote.outcome(await remote.follow(first.task))
        except (asyncio.CancelledError, RemoteError):
            await remote.cancel(sending)
            raise


@cache
def _tls() -> ssl.SSLContext:
    return httpx2.create_ssl_context()


async def _connect(address: Address, http: httpx2.AsyncClient) -> Client:
    base = address.url.removesuffix(AGENT_CARD_WELL_KNOWN_PATH)
    config = ClientConfig(
        streaming=False,
        polling=True,  # the task's id comes back at once, and a dropped connection loses nothing
        httpx_client=http,
        supported_protocol_bindings=["JSONRPC", "HTTP+JSON"],
    )
    try:
        card = await A2ACardResolver(http, base).get_agent_card(http_kwargs={"timeout": 30})
        # A card must not send the task and its credentials to some other host.
        offered = list(card.supported_interfaces)
        del card.supported_interfaces[:]
        card.supported_interfaces.extend(i for i in offered if origin_of(i.url) == address.origin)
        if offered and not card.supported_interfaces:
            raise RemoteError(f"its card points elsewhere, to {origin_of(offered[0].url)}")
        return ClientFactory(config).create(card)
    except Exception as error:
        raise NotDone(
            f"Cannot use the agent at {address.origin}: {_why(error, address)}. "
            "Check its address and credentials."
        ) from None


@dataclass(slots=True)
class _RemoteTask:
    address: Address
    client: Client
    is_over: bool = False
    answered: TaskStatus | None = None  # the status that holds the question being answered

    async def note_question(self, answer: Message) -> None:
        """A task may still show its old question after the answer, so learn how to tell it."""
        try:
            async with asyncio.timeout(30):
                task = await self.client.get_task(GetTaskRequest(id=answer.task_id))
        except Exception as error:
            raise NotDone(f"the answer was not sent: {_why(error, self.address)}") from None
        # If this answer has arrived before, what the task asks now is a new question.
        is_resent = any(each.message_id == answer.message_id for each in task.history)
        # Quarterdeck's server renames messages, but never shows a question once it is answered.
        if not is_resent and WAITING_FOR not in task.metadata:
            self.answered = task.status

    def _shows_old_question(self, status: TaskStatus) -> bool:
        if self.answered is None or status.state != TaskState.TASK_STATE_INPUT_REQUIRED:
            return False
        # The official SDK moves the question into the history, and leaves the rest of the status.
        is_same = not status.HasField("message") or status.message == self.answered.message
        return is_same and status.timestamp == self.answered.timestamp

    async def send(self, message: Message) -> StreamResponse:
        try:
            request = SendMessageRequest(message=message)
            (reply,) = [each async for each in self.client.send_message(request)]
        except Exception as error:
            unread = (
                _status(error) in TURNED_AWAY
                or isinstance(error, ContentTypeNotSupportedError | VersionNotSupportedError)
                or isinstance(error.__cause__, httpx2.ConnectError | httpx2.ConnectTimeout)
            )
            raise (NotDone if unread else RemoteError)(_why(error, self.address)) from None
        return reply

    async def follow(self, task: Task) -> Task:
        wait = _FASTEST_POLL
        while _is_going(task) or self._shows_old_question(task.status):
            if task.status.state != TaskState.TASK_STATE_INPUT_REQUIRED:
                self.answered = None  # it has moved on, so any further question is a new one
            await asyncio.sleep(wait)
            wait = min(wait * 1.3, _SLOWEST_POLL)
            try:
                async with asyncio.timeout(30):
                    task = await self.client.get_task(GetTaskRequest(id=task.id, history_length=0))
            except Exception as error:
                # The task goes on while its server restarts, and asking again is harmless.
                is_passing = isinstance(error, A2AClientError | TimeoutError)
                if not is_passing or _status(error) in (401, 403, 404):
                    why = _why(error, self.address)
                    raise RemoteError(f"no news of the task {task.id:.100}: {why}") from None
        self.is_over = task.status.state in TERMINAL_TASK_STATES
        return task

    def outcome(self, task: Task) -> Json:
        state = task.status.state
        said = value_of(task.status.message.parts)
        if state == TaskState.TASK_STATE_COMPLETED:
            has_output = any(artifact.parts for artifact in task.artifacts)
            return {"output": output_of(task.artifacts) if has_output else said}
        if state == TaskState.TASK_STATE_INPUT_REQUIRED:
            return {"question": to_text(said), "task_id": task.id, "context_id": task.context_id}
        name = TaskState.Name(state).removeprefix("TASK_STATE_").lower()
        why = without_keys(to_text(said), self.address.secrets) or "no reason given"
        kind = NotDone if state == TaskState.TASK_STATE_REJECTED else RemoteError
        raise kind(f"the remote task {task.id:.100} ended as {name}: {why}")

    async def cancel(self, sending: asyncio.Task[StreamResponse]) -> None:
        """Ask the agent to stop. If the message is still on its way, its answer has the id."""
        with contextlib.suppress(Exception):
            async with asyncio.timeout(_TO_CANCEL):
                first = await sending
                if first.HasField("task") and not self.is_over:
                    await self.client.cancel_task(CancelTaskRequest(id=first.task.id))


def _is_going(task: Task) -> bool:
    if task.status.state == TaskState.TASK_STATE_INPUT_REQUIRED:
        return bool(MessageToDict(task.metadata).get(WAITING_FOR, "question") != "question")
    return task.status.state not in (*TERMINAL_TASK_STATES, TaskState.TASK_STATE_AUTH_REQUIRED)


def _status(error: Exception) -> int | None:
    cause = error.__cause__
    return cause.response.status_code if isinstance(cause, httpx2.HTTPStatusError) else None


def _why(error: Exception, address: Address) -> str:
    return f"HTTP {status}" if (status := _status(error)) else cause_of(error, address.secrets)
