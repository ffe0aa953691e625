"""A gateway as an MCP server: its tools, their confirmations, and the Tasks extension."""

from __future__ import annotations

import contextlib
from collections.abc import Awaitable, Callable, Mapping
from datetime import UTC, datetime
from importlib.metadata import version
from typing import Any

from mcp import types
from mcp.server import Server, ServerRequestContext
from mcp.shared.exceptions import MCPError
from mcp_types.version import MODERN_PROTOCOL_VERSIONS

from quarterdeck.core.errors import AlreadyDecided, NotFound, QuarterdeckError, UsageError
from quarterdeck.core.results import Pending
from quarterdeck.core.store import CallRef
from quarterdeck.core.text import check_name
from quarterdeck.integrations.mcp import call_tool_result, definition_of
from quarterdeck.integrations.mcp.arguments import refuses
from quarterdeck.integrations.mcp.toolset import IDEMPOTENCY_KEY
from quarterdeck.journal.record import Record
from quarterdeck.serve.gateway.calls import Gateway, Request, Standing, note_on_caller
from quarterdeck.serve.refusals import explained
from quarterdeck.serve.tokens import Token
from quarterdeck.tools.tool import Tool
from quarterdeck.values.codec import Json

CALLER = "quarterdeck/caller"
CONVERSATION = "quarterdeck/conversation"
STATUS = "quarterdeck/status"
JOINED = "quarterdeck/joined"
PENDING = "quarterdeck/pending"
TASKS = "io.modelcontextprotocol/tasks"

Context = ServerRequestContext[Any, Any]
Handler = Callable[[Context, Any], Awaitable[Any]]

_POLL_MS = 2000
_NO_FIELDS = {"type": "object", "properties": {}}  # accepting the form is the yes
_ANSWERS = {"accept": True, "decline": False, "cancel": None}
_WAS_JOINED = (
    "An identical call was made before, so no second one was made. This is how that one stands."
)
_HAS_NO_SHAPE = (
    "The call did not fail, so do not make it again. Only its result is not in the tool's usual "
    "form. This is what is known of it."
)


class TaskParams(types.RequestParams):
    task_id: str


class TaskUpdateParams(TaskParams):
    input_responses: dict[str, types.ElicitResult]


def mcp_server(gateway: Gateway, token_of: Callable[[Context], Token]) -> Server[Any]:
    """`token_of` says who sent a request."""
    handlers = _Handlers(gateway, token_of)
    held = gateway.team.held
    listed = types.ListToolsResult(tools=list(map(_definition, held.values())))
    schemas = {tool.name: tool.input_schema for tool in listed.tools}

    async def list_tools(_: Context, __: object) -> types.ListToolsResult:
        return listed

    server = Server(
        "quarterdeck",
        version=version("quarterdeck"),
        on_list_tools=list_tools,
        on_call_tool=_refusing(handlers.call_tool),
        get_tool_input_schema=schemas.get,
    )
    server.extensions[TASKS] = {}
    server.add_request_handler("tasks/get", TaskParams, _refusing(handlers.get_task))
    server.add_request_handler("tasks/update", TaskUpdateParams, _refusing(handlers.update_task))
    server.add_request_handler("tasks/cancel", TaskParams, _refusing(handlers.cancel_task))
    server.add_notification_handler(
        "notifications/cancelled", types.CancelledNotificationParams, handlers.give_up
    )
    return server


class _Handlers:
    def __init__(self, gateway: Gateway, token_of: Callable[[Context], Token]) -> None:
        self._gateway = gateway
        self._token_of = token_of
        self._awaited: dict[int, Context] = {}  # the calls whose answers are still wanted

    async def call_tool(self, ctx: Context, params: types.CallToolRequestParams) -> object:
        self._awaited[id(ctx)] = ctx
        try:
            return await self._call_tool(ctx, params)
        finally:
            self._awaited.pop(id(ctx), None)

    async def give_up(self, ctx: Context, params: types.CancelledNotificationParams) -> None:
        """Before 2026-07-28, a client that gives up on a call says so, and stays connected.

        With no session, the SDK cannot tell which call it means. Two clients with one token may use
        the same request id, and then an identical write is joined that need not have been.
        """
        owner = self._token_of(ctx).name
        for call in list(self._awaited.values()):
            is_meant = call.request_id == params.request_id and self._token_of(call).name == owner
            if is_meant and not _is_modern(call):
                del self._awaited[id(call)]

    async def _call_tool(self, ctx: Context, params: types.CallToolRequestParams) -> object:
        gateway = self._gateway
        request = self._request(ctx, params)
        if params.request_state is None and not params.input_responses:
            standing = await gateway.call(request)
            is_dismissed = False
        else:
            item_id, is_yes = _answer_in(params)
            standing = await gateway.answer(request, item_id, is_yes)
            is_dismissed = is_yes is None
        while (item := standing.confirmation) and request.can_confirm and not is_dismissed:
            if _is_modern(ctx):
                asking: types.InputRequests = {item.id: _question(item)}
                return types.InputRequiredResult(input_requests=asking, request_state=item.id)
            is_yes = await _ask_now(ctx, item)
            is_dismissed = is_yes is None
            try:
                standing = await gateway.answer(request, item.id, is_yes)
            except AlreadyDecided:  # in the inbox, or by a retry, while the user was being asked
                standing = await gateway.answer(request, item.id, None)
        if standing.outcome.status == "pending" and _has_tasks(ctx):
            _, record = await gateway.look_up(request.token, standing.ref, request.caller)
            return {**_task(standing, record), "resultType": "task"}
        result = await self._delivered(ctx, standing, is_awaited=id(ctx) in self._awaited)
        if note := note_on_caller(request.token, request.caller, standing.outcome):
            result.content.append(types.TextContent(text=note))
        return result

    async def get_task(self, ctx: Context, params: TaskParams) -> Json:
        standing, record = await self._look_up(ctx, params)
        task = _task(standing, record)
        if standing.outcome.status != "pending":
            result = await self._delivered(ctx, standing)
            if standing.slot is not None and standing.slot.withdrawn:
                return {**task, "status": "cancelled"}
            return {**task, "status": "completed", "result": _on_the_wire(result)}
        if (item := standing.confirmation) and _can_confirm(ctx):
            asking = {item.id: _on_the_wire(_question(item))}
            return {**task, "status": "input_required", "inputRequests": asking}
        return task

    async def update_task(self, ctx: Context, params: TaskUpdateParams) -> Json:
        standing, _ = await self._look_up(ctx, params)
        item = standing.confirmation
        # The extension has a server ignore answers to what it is not asking now.
        if item is not None and (answer := params.input_responses.get(item.id)):
            token = self._token_of(ctx)
            # A task would ask again at once, so a question that is dismissed is declined.
            await self._gateway.decide(token, item, answer.action == "accept")
            self._gateway.scheduler.wake(item.run_id)
        return {}

    async def cancel_task(self, ctx: Context, params: TaskParams) -> Json:
        standing, _ = await self._look_up(ctx, params)
        await self._gateway.withdraw(self._token_of(ctx), standing)
        return {}

    def _request(self, ctx: Context, params: types.CallToolRequestParams) -> Request:
        held = self._gateway.team.held
        if params.name not in held:
            raise NotFound(f"There is no tool {params.name!r:.140}. List the tools to see them.")
        meta = _meta(ctx)
        names = {
            key: check_name(meta[key], f'_meta["{key}"]')
            for key in (CONVERSATION, IDEMPOTENCY_KEY)
            if meta.get(key) is not None
        }
        return Request(
            token=self._token_of(ctx),
            tool=held[params.name],
            args=params.arguments or {},
            caller=meta.get(CALLER),
            conversation=names.get(CONVERSATION),
            key=names.get(IDEMPOTENCY_KEY),
            can_confirm=_can_confirm(ctx),
        )

    async def _look_up(self, ctx: Context, params: TaskParams) -> tuple[Standing, Record]:
        call_id, _, run_id = params.task_id.partition("@")
        caller = _meta(ctx).get(CALLER)
        return await self._gateway.look_up(self._token_of(ctx), CallRef(run_id, call_id), caller)

    async def _delivered(
        self, ctx: Context, standing: Standing, is_awaited: bool = True
    ) -> types.CallToolResult:
        outcome = standing.outcome
        result = call_tool_result(outcome)
        tool = standing.slot and self._gateway.team.held.get(standing.slot.name)
        if tool and outcome.ok and outcome.source is None:
            _fit_to_schema(result, definition_of(tool))
        result.meta = {**(result.meta or {}), STATUS: outcome.status, JOINED: standing.is_joined}
        if standing.is_joined:
            result.content.append(types.TextContent(text=_WAS_JOINED))
        if (item := outcome.pending) is not None:
            result.meta[PENDING] = {"id": item.id, "kind": item.kind}
        if standing.can_be_joined and is_awaited and await _is_connected(ctx):
            await self._gateway.note_fetched(standing)
        return result


def _refusing(handler: Handler) -> Handler:
    """Our errors as the protocol's, in the words that the HTTP API has for them."""

    async def handle(ctx: Context, params: Any) -> Any:
        try:
            return await handler(ctx, params)
        except QuarterdeckError as error:
            status, detail = explained(error)
            code = types.INTERNAL_ERROR if status >= 500 else types.INVALID_PARAMS
            raise MCPError(code, detail, {"error": type(error).__name__}) from None

    return handle


def _definition(tool: Tool) -> types.Tool:
    """Whether a tool writes is what the gate takes it to do, whatever its own server says."""
    listed = definition_of(tool)
    hints = listed.annotations or types.ToolAnnotations()
    hints = hints.model_copy(update={"read_only_hint": not tool.writes})
    return listed.model_copy(update={"annotations": hints})


def _fit_to_schema(result: types.CallToolResult, listed: types.Tool) -> None:
    """A result may come from a person or a webhook, and lack the shape that the tool declares.

    Clients throw such a result away, text and all, unless it is marked as an error.
    """
    schema = listed.output_schema
    content = result.structured_content
    if schema is not None and (content is None or refuses(listed.name, schema, content)):
        result.content.insert(0, types.TextContent(text=_HAS_NO_SHAPE))
        result.structured_content = None
        result.is_error = True


def _task(standing: Standing, record: Record) -> Json:
    """A task that is at work. It lasts as long as its run is kept."""
    began = standing.slot.proposed_at if standing.slot else record.time
    task = {
        "taskId": f"{standing.ref.call_id}@{standing.ref.run_id}",
        "status": "working",
        "createdAt": datetime.fromtimestamp(began, UTC).isoformat(),
        "lastUpdatedAt": datetime.fromtimestamp(record.time, UTC).isoformat(),
        "ttlMs": None,
        "pollIntervalMs": _POLL_MS,
    }
    if standing.outcome.status == "pending":
        joined = f" {_WAS_JOINED}" if standing.is_joined else ""
        task["statusMessage"] = standing.outcome.text + joined
    return task


def _question(item: Pending) -> types.ElicitRequest:
    form = types.ElicitRequestFormParams(message=item.reason, requested_schema=_NO_FIELDS)
    return types.ElicitRequest(params=form)


async def _ask_now(ctx: Context, item: Pending) -> bool | None:
    """Before 2026-07-28, a server asks in the middle of the call. None is no answer."""
    with contextlib.suppress(MCPError):
        answer = await ctx.session.elicit_form(item.reason, _NO_FIELDS, ctx.request_id)
        return _ANSWERS[answer.action]
    return None


def _answer_in(params: types.CallToolRequestParams) -> tuple[str, bool | None]:
    """The item that a call brings the answer to, and that answer."""
    item_id = params.request_state or ""
    answer = (params.input_responses or {}).get(item_id)
    if not isinstance(answer, types.ElicitResult):
        raise UsageError(
            "Send the requestState that you were given, with the user's answer to its question."
        )
    return item_id, _ANSWERS[answer.action]


async def _is_connected(ctx: Context) -> bool:
    return ctx.request is None or not await ctx.request.is_disconnected()


def _meta(ctx: Context) -> Mapping[str, Any]:
    return (ctx.params or {}).get("_meta") or {}


def _is_modern(ctx: Context) -> bool:
    return ctx.protocol_version in MODERN_PROTOCOL_VERSIONS


def _can_confirm(ctx: Context) -> bool:
    forms = types.ElicitationCapability(form=types.FormElicitationCapability())
    return ctx.session.check_client_capability(types.ClientCapabilities(elicitation=forms))


def _has_tasks(ctx: Context) -> bool:
    declared = ctx.session.client_capabilities
    return _is_modern(ctx) and declared is not None and TASKS in (declared.extensions or {})


def _on_the_wire(model: types.CallToolResult | types.ElicitRequest) -> Json:
    return model.model_dump(mode="json", by_alias=True, exclude_none=True)
