"""The routes and methods of A2A, carried out by the service. None can confirm or approve."""

from __future__ import annotations

import base64
import logging
from collections.abc import AsyncGenerator, Collection, Iterator
from contextlib import aclosing, contextmanager, suppress
from importlib.metadata import version
from typing import Any, NamedTuple, NoReturn

from a2a import types
from a2a.server.context import ServerCallContext
from a2a.server.events import Event as Update
from a2a.server.request_handlers.request_handler import RequestHandler, validate_request_params
from a2a.server.request_handlers.response_helpers import agent_card_to_dict
from a2a.server.routes.common import DefaultServerCallContextBuilder
from a2a.server.routes.jsonrpc_dispatcher import JsonRpcDispatcher
from a2a.utils import errors
from a2a.utils.constants import (
    AGENT_CARD_WELL_KNOWN_PATH,
    INTERRUPTED_TASK_STATES,
    PROTOCOL_VERSION_0_3,
    PROTOCOL_VERSION_1_0,
    TERMINAL_TASK_STATES,
)
from a2a.utils.task import apply_history_length, validate_history_length, validate_page_size
from fastapi import APIRouter, Request, Response
from google.protobuf.json_format import MessageToDict

from quarterdeck.core.attachments import File
from quarterdeck.core.errors import (
    Conflict,
    CorruptJournal,
    NotFound,
    QuarterdeckError,
    UsageError,
    describe,
)
from quarterdeck.core.store import RunQuery
from quarterdeck.core.text import utf8_safe
from quarterdeck.integrations.a2a.parts import JSON, TEXT, WHILE_WAITING, value_of
from quarterdeck.journal import kinds
from quarterdeck.kernel.roster import Team
from quarterdeck.serve.a2a.tasks import STATES, Reading, awaited, events_by_turn, task_of
from quarterdeck.serve.access import require
from quarterdeck.serve.refusals import Forbidden, JsonResponse, refusal
from quarterdeck.serve.service import Service, status_of
from quarterdeck.serve.tokens import ROLES, Token
from quarterdeck.values.codec import Json, dumps, fingerprint, loads, to_text

_log = logging.getLogger("quarterdeck")

_AT_REST = TERMINAL_TASK_STATES | INTERRUPTED_TASK_STATES
_TURNING_POINTS = {
    kind.name
    for kind in (kinds.MESSAGE, kinds.RESUMED, kinds.DECISION, kinds.WITHDRAWAL, kinds.ENDING)
}
_LISTED = 1000  # runs

_PATH = "/a2a"
_FILE_TYPES = ("image/jpeg", "image/png", "image/gif", "image/webp", "application/pdf")


class _Place(NamedTuple):
    """Where a task stands in a listing, which has the greatest first.

    A page's token is the place of its last task, so tasks that arrive later shift nothing.
    """

    time: float
    run_id: str
    turn: int  # -1 for a run's latest

    def token(self) -> str:
        return base64.urlsafe_b64encode(dumps(list(self)).encode()).decode()

    @classmethod
    def of(cls, token: str) -> _Place:
        with suppress(ValueError):
            match loads(base64.urlsafe_b64decode(token).decode()):
                case [int(time) | float(time), str(run_id), int(turn)]:
                    return cls(time, run_id, turn)
        raise errors.InvalidParamsError("This page token is not one of this server's.")


class A2AHandler(RequestHandler):
    def __init__(self, service: Service) -> None:
        self.service = service
        self.runtime = service.runtime

    @validate_request_params
    async def on_message_send(
        self, params: types.SendMessageRequest, context: ServerCallContext
    ) -> types.Task:
        with self._as(context, "submit") as token:
            run, turn = await self._accept(token, params)
            async with aclosing(self._watch(context, run, turn, _AT_REST)) as states:
                async for task in states:  # noqa: B007
                    if params.configuration.return_immediately:
                        break
            return apply_history_length(task, params.configuration)

    @validate_request_params
    async def on_message_send_stream(
        self, params: types.SendMessageRequest, context: ServerCallContext
    ) -> AsyncGenerator[Update]:
        with self._as(context, "submit") as token:
            run, turn = await self._accept(token, params)
            states = self._watch(context, run, turn, _AT_REST)
            async with aclosing(states):
                yield apply_history_length(await anext(states), params.configuration)
                async for task in states:
                    for update in _updates(task):
                        yield update

    @validate_request_params
    async def on_subscribe_to_task(
        self, params: types.SubscribeToTaskRequest, context: ServerCallContext
    ) -> AsyncGenerator[Update]:
        """It stays open through a pause, so it is the way to wait for an approval."""
        with self._as(context, *ROLES) as token:
            run, turn = await self._find(token, params.id)
            states = self._watch(context, run, turn, TERMINAL_TASK_STATES)
            async with aclosing(states):
                if (first := await anext(states)).status.state in TERMINAL_TASK_STATES:
                    raise errors.UnsupportedOperationError("This task has ended. Use GetTask.")
                yield first
                async for task in states:
                    for update in _updates(task):
                        yield update

    @validate_request_params
    async def on_get_task(
        self, params: types.GetTaskRequest, context: ServerCallContext
    ) -> types.Task:
        with self._as(context, *ROLES) as token:
            validate_history_length(params)
            run, turn = await self._find(token, params.id)
            return apply_history_length(run.task(turn, token), params)

    @validate_request_params
    async def on_cancel_task(
        self, params: types.CancelTaskRequest, context: ServerCallContext
    ) -> types.Task:
        with self._as(context, "submit", "approve") as token:
            run, turn = await self._find(token, params.id)
            if run.task(turn, token).status.state in TERMINAL_TASK_STATES:
                raise errors.TaskNotCancelableError("This task has ended.")
            await self.service.cancel(token, run.run_id)
            states = self._watch(context, run, turn, TERMINAL_TASK_STATES)
            return [task async for task in states][-1]

    @validate_request_params
    async def on_list_tasks(
        self, params: types.ListTasksRequest, context: ServerCallContext
    ) -> types.ListTasksResponse:
        """Every task of one context, or else the latest task of each recent run."""
        with self._as(context, *ROLES) as token:
            validate_history_length(params)
            size = params.page_size if params.HasField("page_size") else 50
            validate_page_size(size)
            last = _Place.of(params.page_token) if params.page_token else None
            found = await self._matching(token, params)
            rest = [place for place in found if last is None or place < last]
            tasks = []
            for _, run_id, turn in rest[:size]:
                with suppress(CorruptJournal, NotFound):  # one run must not hide the others
                    tasks.append((await self._read(run_id)).task(turn, token))
        for task in () if params.include_artifacts else tasks:
            task.ClearField("artifacts")
        return types.ListTasksResponse(
            tasks=[apply_history_length(task, params) for task in tasks],
            next_page_token=rest[size - 1].token() if len(rest) > size else "",
            page_size=size,
            total_size=len(found),
        )

    async def on_get_extended_agent_card(self, params: Any, context: Any) -> NoReturn:
        raise errors.UnsupportedOperationError("This agent has only the one card.")

    async def _no_push(self, params: Any, context: Any) -> NoReturn:
        raise errors.PushNotificationNotSupportedError

    on_create_task_push_notification_config = on_get_task_push_notification_config = _no_push
    on_list_task_push_notification_configs = on_delete_task_push_notification_config = _no_push

    @contextmanager
    def _as(self, context: ServerCallContext, *roles: str) -> Iterator[Token]:
        """The token, if it has one of these roles. Our errors become the protocol's."""
        try:
            yield require(context.state["request"].state.token, roles)
        except NotFound as error:
            raise errors.TaskNotFoundError(str(error)) from None
        except (UsageError, Conflict) as error:
            raise errors.InvalidParamsError(str(error)) from None
        except QuarterdeckError as error:
            # A2A leaves these to HTTP. The route sends this, unless a stream has already begun.
            response = context.state["request"].state.refusal = refusal(error)
            detail = loads(bytes(response.body).decode())["detail"]
            raise errors.InvalidRequestError(detail) from None
        except errors.A2AError:
            raise
        except Exception as error:  # the SDK would send its text to the client
            _log.error("An A2A request failed. %s", describe(error))
            raise errors.InternalError("The server failed. Its log says why.") from None

    async def _accept(self, token: Token, params: types.SendMessageRequest) -> tuple[Reading, int]:
        """Start a run, follow one up, or answer its question. A resent message changes nothing."""
        validate_history_length(params.configuration)
        if params.configuration.HasField("task_push_notification_config"):
            raise errors.PushNotificationNotSupportedError
        message = params.message
        input, files = _input_of(message)
        key = f"a2a {fingerprint(message.message_id)}"
        if message.task_id:
            if files:
                raise errors.ContentTypeNotSupportedError("An answer is text, with no files.")
            run, turn = await self._find(token, message.task_id)
            if message.context_id not in ("", run.run_id):
                raise errors.InvalidParamsError("This task is not in that context.")
            await self._answer(token, run, turn, to_text(input), key)
            return run, turn
        input = [input, *files] if files else input
        if not message.context_id:
            accepted = await self.service.submit(token, input, key=key)
            return Reading(self.runtime, accepted.run_id), 0
        while_waiting = MessageToDict(message.metadata).get(WHILE_WAITING) is True
        try:
            await self.service.follow_up(
                token, message.context_id, input, key=key, while_waiting=while_waiting
            )
        except NotFound:
            raise errors.InvalidParamsError(
                "There is no such context. Leave contextId out to start one."
            ) from None
        run = await self._read(message.context_id)
        stored_key = fingerprint(key)
        sent = next(turn for turn in run.record.turns if turn.message.get("key") == stored_key)
        return run, sent.number

    async def _answer(self, token: Token, run: Reading, turn: int, text: str, key: str) -> None:
        if (await self.service.find(token, run.run_id)).origin != token.name:
            raise Forbidden("Only the token that submitted a task may answer its question here.")
        if any(decision.get("key") == key for _, decision in kinds.DECISION.among(run.events)):
            return
        if run.task(turn, token).status.state in TERMINAL_TASK_STATES:
            raise errors.UnsupportedOperationError(
                "This task has ended. To go on, send its contextId and no taskId."
            )
        question = awaited(run.record, run.record.turns[turn])
        if question is None or question.kind != "question":
            raise errors.UnsupportedOperationError(
                "This task has asked no question, and a message is never an approval or a "
                "confirmation. Subscribe to it, or cancel it."
            )
        await self.runtime.answer(question.id, text, by=token.person, key=key)
        self.service.go_on(question)

    async def _find(self, token: Token, task_id: str) -> tuple[Reading, int]:
        try:
            info = await self.service.find(token, task_id)
        except NotFound:
            run_id, _, turn = task_id.rpartition("~")
            if not run_id:
                raise
            await self.service.find(token, run_id)
            run = await self._read(run_id)
            if turn not in map(str, range(1, len(run.record.turns))):
                raise
            return run, int(turn)
        return await self._read(info.run_id), 0

    async def _read(self, run_id: str) -> Reading:
        return await Reading(self.runtime, run_id).read()

    async def _watch(
        self, context: ServerCallContext, run: Reading, turn: int, until: Collection[int]
    ) -> AsyncGenerator[types.Task]:
        """The task now, and again whenever its status changes. It ends if the server stops."""
        request = context.state["request"]
        token = request.state.token
        task = (await run.read()).task(turn, token)
        yield task
        if task.status.state in until:
            return
        async with aclosing(self.service.follow(run.run_id, run.record.seq, stay=True)) as news:
            async for event in news:
                if event is None and await request.is_disconnected():
                    return
                if event is not None and not event.seq:
                    continue
                await self.service.people.check_again(request)
                if event is not None and event.kind in _TURNING_POINTS:
                    before = task.status
                    task = (await run.read(until=event.seq)).task(turn, token)
                    if (task.status.state, task.status.message) != (before.state, before.message):
                        yield task
                    if task.status.state in until:
                        return

    async def _matching(self, token: Token, params: types.ListTasksRequest) -> list[_Place]:
        states: dict[_Place, int] = {}
        if not params.context_id:
            query = RunQuery(team=self.service.team.name, limit=_LISTED)
            for info in await self.service.runs(token, query):
                states[_Place(info.updated_at, info.run_id, -1)] = STATES[status_of(info)]
        else:
            try:
                run_id = (await self.service.find(token, params.context_id)).run_id
            except NotFound:
                return []
            run = await self._read(run_id)
            for turn, own in enumerate(events_by_turn(run.events)):
                status = task_of(run.record, turn, own, token).status
                states[_Place(status.timestamp.ToNanoseconds() / 1e9, run_id, turn)] = status.state
        since = params.status_timestamp_after.ToNanoseconds() / 1e9
        wanted = (place for place, state in states.items() if params.status in (0, state))
        return sorted((place for place in wanted if place.time >= since), reverse=True)


def _input_of(message: types.Message) -> tuple[Json, list[File]]:
    if any(part.HasField("url") for part in message.parts):
        raise errors.ContentTypeNotSupportedError("This agent fetches no file. Send its bytes.")
    try:
        files = [File(part.raw, part.media_type) for part in message.parts if part.HasField("raw")]
    except UsageError as error:
        raise errors.ContentTypeNotSupportedError(str(error)) from None
    try:
        input = value_of(part for part in message.parts if not part.HasField("raw"))
    except ValueError:
        raise errors.InvalidParamsError("The data has a number that is not finite.") from None
    if input is None or (isinstance(input, str) and not input.strip() and not files):
        raise errors.InvalidParamsError("The message is empty.")
    return input, files


def _updates(task: types.Task) -> Iterator[Update]:
    ids: dict[str, Any] = {"task_id": task.id, "context_id": task.context_id}
    for artifact in task.artifacts:
        yield types.TaskArtifactUpdateEvent(artifact=artifact, last_chunk=True, **ids)
    yield types.TaskStatusUpdateEvent(status=task.status, metadata=task.metadata, **ids)


class _WithRequest(DefaultServerCallContextBuilder):
    def build(self, request: Request) -> ServerCallContext:
        context = super().build(request)
        context.state["request"] = request
        return context


def a2a_routes(service: Service, public_url: str | None) -> APIRouter:
    router = APIRouter(include_in_schema=False)
    dispatcher = JsonRpcDispatcher(
        A2AHandler(service), context_builder=_WithRequest(), enable_v0_3_compat=True
    )

    @router.get(AGENT_CARD_WELL_KNOWN_PATH)
    async def agent_card(request: Request) -> Response:
        asked = request.url.replace(path=request.scope.get("root_path", ""), query="")
        url = (public_url or str(asked)).rstrip("/") + _PATH
        return JsonResponse(agent_card_to_dict(_card(service.team, url)))

    @router.post(_PATH)
    async def a2a(request: Request) -> Response:
        response = await dispatcher.handle_requests(request)
        return getattr(request.state, "refusal", response)

    return router


def _card(team: Team, url: str) -> types.AgentCard:
    description = utf8_safe(getattr(team, "description", "") or f"The team '{team.name}'.")
    bearer = types.HTTPAuthSecurityScheme(scheme="Bearer")
    return types.AgentCard(
        name=team.name,
        description=description,
        version=version("quarterdeck"),
        supported_interfaces=[
            types.AgentInterface(url=url, protocol_binding="JSONRPC", protocol_version=each)
            for each in (PROTOCOL_VERSION_1_0, PROTOCOL_VERSION_0_3)
        ],
        capabilities=types.AgentCapabilities(streaming=True, push_notifications=False),
        security_schemes={"token": types.SecurityScheme(http_auth_security_scheme=bearer)},
        security_requirements=[types.SecurityRequirement(schemes={"token": types.StringList()})],
        default_input_modes=[TEXT, JSON, *_FILE_TYPES],
        default_output_modes=[TEXT, JSON],
        skills=[types.AgentSkill(id="run", name=team.name, description=description, tags=["team"])],
    )
