"""One message to a remote agent, followed until its task ends or asks something."""

from __future__ import annotations

import asyncio
import contextlib
import ssl
from dataclasses import dataclass
from functools import cache

import httpx2
from a2a.client import A2ACardResolver, Client, ClientConfig, ClientFactory
from a2a.client.errors import A2AClientError
from a2a.types import (
    CancelTaskRequest,
    GetTaskRequest,
    Message,
    SendMessageRequest,
    StreamResponse,
    Task,
    TaskState,
)
from a2a.utils.constants import AGENT_CARD_WELL_KNOWN_PATH, TERMINAL_TASK_STATES
from a2a.utils.errors import ContentTypeNotSupportedError, VersionNotSupportedError
from google.protobuf.json_format import MessageToDict

from quarterdeck.core.errors import NotDone
from quarterdeck.core.secrets import without_keys
from quarterdeck.integrations.a2a.parts import WAITING_FOR, output_of, value_of
from quarterdeck.integrations.outside import Address, RemoteError, cause_of, origin_of
from quarterdeck.values.codec import Json, to_text

_FASTEST_POLL, _SLOWEST_POLL, _TO_CANCEL = 0.05, 2.0, 2.0  # seconds
_TURNED_AWAY = (401, 403, 404, 413, 429)


async def exchange(address: Address, message: Message) -> Json:
    """`{"output": …}`, or `{"question", "task_id", "context_id"}`.

    Raises `NotDone` only if the agent cannot have acted on the message.
    """
    timeout = httpx2.Timeout(30, read=None)  # the tool has a timeout of its own
    async with httpx2.AsyncClient(headers=address.headers, timeout=timeout, verify=_tls()) as http:
        talk = _Exchange(address, await _connect(address, http))
        sending = asyncio.create_task(talk.send(message))
        try:
            first = await asyncio.shield(sending)
            if not first.HasField("task"):
                return {"output": value_of(first.message.parts)}
            return talk.outcome(await talk.follow(first.task))
        except (asyncio.CancelledError, RemoteError):
            await talk.cancel(sending)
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
class _Exchange:
    address: Address
    client: Client
    is_over: bool = False

    async def send(self, message: Message) -> StreamResponse:
        try:
            request = SendMessageRequest(message=message)
            (reply,) = [each async for each in self.client.send_message(request)]
        except Exception as error:
            unread = (
                _status(error) in _TURNED_AWAY
                or isinstance(error, ContentTypeNotSupportedError | VersionNotSupportedError)
                or isinstance(error.__cause__, httpx2.ConnectError | httpx2.ConnectTimeout)
            )
            raise (NotDone if unread else RemoteError)(_why(error, self.address)) from None
        return reply

    async def follow(self, task: Task) -> Task:
        wait = _FASTEST_POLL
        while _is_going(task):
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
        state, said = task.status.state, value_of(task.status.message.parts)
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
