"""The console's files, signing in to it, and the routes that only it needs."""

import asyncio
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

from fastapi import APIRouter, Query, Request, Response

from quarterdeck.core.errors import NotFound
from quarterdeck.kernel import roster
from quarterdeck.serve import shapes
from quarterdeck.serve.access import cookie_name, needs, refuse_other_sites
from quarterdeck.serve.overview import activity_json, overview_json
from quarterdeck.serve.refusals import JsonResponse, Unauthorized
from quarterdeck.serve.reports import PAGE_POLICY, Reports
from quarterdeck.serve.service import Service
from quarterdeck.serve.tokens import ROLES, SESSION_SECONDS, Token
from quarterdeck.values.codec import Json, shown

Anyone = Annotated[Token, needs(*ROLES)]
Viewer = Annotated[Token, needs("view")]

_FOLDER = Path(__file__).with_name("console")
_FILES = {file.relative_to(_FOLDER).as_posix(): file for file in _FOLDER.rglob("*.*")}
_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript"}


def page_routes(service: Service, reports: Reports) -> APIRouter:
    router, tokens = APIRouter(tags=["console"]), service.tokens

    @router.get("/", include_in_schema=False)
    async def index() -> Response:
        return await console_file("index.html")

    @router.get("/console/{name:path}", include_in_schema=False)
    async def console_file(name: str) -> Response:
        if (file := _FILES.get(name)) is None:
            raise NotFound("The console has no such file.")
        return Response(file.read_bytes(), media_type=_TYPES.get(file.suffix, "image/svg+xml"))

    @router.post("/sign-in", include_in_schema=False)
    async def sign_in(request: Request, body: shapes.SignIn) -> Response:
        refuse_other_sites(request)
        token = tokens.spend_link(body.code) if body.code else tokens.by_secret(body.token.strip())
        if token is None:
            raise Unauthorized(
                "This link was already used, or has expired. Ask for a new one, or use a token."
                if body.code
                else "This token is unknown or was revoked."
            )
        session = tokens.open_session(token.name)
        response = JsonResponse({"csrf": session.csrf})
        response.set_cookie(
            cookie_name(request),
            session.cookie,
            max_age=SESSION_SECONDS,
            path=_cookie_path(request),
            secure=request.url.scheme == "https",
            httponly=True,
            samesite="strict",
        )
        return response

    @router.delete("/api/session", status_code=204)
    async def sign_out(_: Anyone, request: Request) -> Response:
        """End the console session that this request carries."""
        tokens.close_session(request.cookies.get(cookie_name(request), ""))
        response = Response(status_code=204)
        response.delete_cookie(cookie_name(request), _cookie_path(request))
        return response

    @router.get("/api/me")
    async def me(token: Anyone) -> Response:
        """This token's name and roles, and the team that is served."""
        tools = (tool for each in roster.walk(service.team) for tool in roster.tools_of(each))
        about: Json = {
            **asdict(token),
            "team": service.team.name,
            "takes_runs": service.takes_runs,
            "write_tools": sorted({tool.name for tool in tools if tool.writes}),
            "ticket_box": service.ticket_box,
        }
        return JsonResponse(shown(about))

    @router.get("/api/overview")
    async def overview(_: Viewer) -> Response:
        """Endings and spend over the latest 1,000 runs.

        `unpriced` counts the runs that `cost` leaves out.
        """
        return JsonResponse(await overview_json(service))

    @router.get("/api/activity")
    async def activity(
        _: Viewer,
        since: Annotated[float, Query(ge=0, le=1e10)],
        step: Annotated[float, Query(ge=1, le=1e9)] = 3600,
    ) -> Response:
        """Runs, spend and writes in each `step` seconds from `since` until now.

        Spend counts at the time when its run began.
        """
        return JsonResponse(await activity_json(service, since, step))

    @router.get("/api/reports")
    async def list_reports(_: Viewer) -> Response:
        """The comparisons in the server's reports folder."""
        found = await asyncio.to_thread(reports.summaries)
        return JsonResponse({"reports": found, "configured": reports.folder is not None})

    @router.get("/api/reports/{name:path}", response_class=Response)
    async def read_report(_: Viewer, name: str) -> Response:
        """One comparison, as a web page."""
        page = await asyncio.to_thread(reports.page, name)
        return Response(page, 200, {"Content-Security-Policy": PAGE_POLICY}, "text/html")

    return router


def _cookie_path(request: Request) -> str:
    return f"{request.scope.get('root_path', '')}/"
