"""The routes of A2A: the agent card and the JSON-RPC endpoint. Both need a token."""

from importlib.metadata import version

from a2a import types
from a2a.server.context import ServerCallContext
from a2a.server.request_handlers.response_helpers import agent_card_to_dict
from a2a.server.routes.common import DefaultServerCallContextBuilder
from a2a.server.routes.jsonrpc_dispatcher import JsonRpcDispatcher
from a2a.utils.constants import (
    AGENT_CARD_WELL_KNOWN_PATH,
    PROTOCOL_VERSION_0_3,
    PROTOCOL_VERSION_1_0,
)
from fastapi import APIRouter, Request, Response

from quarterdeck.core.text import utf8_safe
from quarterdeck.integrations.a2a.parts import JSON, TEXT
from quarterdeck.kernel.roster import Team
from quarterdeck.serve.a2a.handler import Handler
from quarterdeck.serve.refusals import JsonResponse
from quarterdeck.serve.service import Service

_PATH = "/a2a"
_FILES = ("image/jpeg", "image/png", "image/gif", "image/webp", "application/pdf")


class _WithRequest(DefaultServerCallContextBuilder):
    def build(self, request: Request) -> ServerCallContext:
        context = super().build(request)
        context.state["request"] = request
        return context


def a2a_routes(service: Service, public_url: str | None) -> APIRouter:
    router = APIRouter(include_in_schema=False)
    dispatcher = JsonRpcDispatcher(
        Handler(service), context_builder=_WithRequest(), enable_v0_3_compat=True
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
        default_input_modes=[TEXT, JSON, *_FILES],
        default_output_modes=[TEXT, JSON],
        skills=[types.AgentSkill(id="run", name=team.name, description=description, tags=["team"])],
    )
