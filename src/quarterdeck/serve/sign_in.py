"""The routes of signing in and out, and of the metadata by which a client finds the issuer."""

from __future__ import annotations

from urllib.parse import urlsplit

from fastapi import APIRouter, Request, Response

from quarterdeck.core.errors import NotFound
from quarterdeck.serve import shapes
from quarterdeck.serve.access import AnyToken
from quarterdeck.serve.oidc import METADATA, Issuer, Vouched
from quarterdeck.serve.people import SESSION_SECONDS, People, cookie_name, refuse_other_sites
from quarterdeck.serve.refusals import JsonResponse, Unauthorized
from quarterdeck.serve.tokens import digest


def sign_in_routes(people: People) -> APIRouter:
    router = APIRouter(tags=["console"])

    def issuer() -> Issuer:
        if people.issuer is None:
            raise NotFound("This server has no sign-in provider. Use one of its tokens.")
        return people.issuer

    async def proof_of(body: shapes.SignIn) -> str | Vouched:
        if body.reply is not None:
            vouched = await issuer().finish_sign_in(body.verifier, body.reply)
            issuer().token_of(vouched.claims)  # someone with no role gets no session
            return vouched
        if body.code:
            if token_hash := people.tokens.spend_link(body.code):
                return token_hash
            raise Unauthorized(
                "This link was already used, or has expired. Ask for a new one, or use a token."
            )
        if people.tokens.by_hash(token_hash := digest(body.token.strip())):
            return token_hash
        raise Unauthorized("This token is unknown or was revoked.")

    @router.get("/sign-in", include_in_schema=False)
    async def ways_in() -> Response:
        provider = people.issuer and urlsplit(people.issuer.settings.issuer).hostname
        return JsonResponse({"provider": provider})

    @router.post("/sign-in/provider", include_in_schema=False)
    async def begin_sign_in() -> Response:
        return JsonResponse(await issuer().begin_sign_in())

    @router.post("/sign-in", include_in_schema=False)
    async def sign_in(request: Request, body: shapes.SignIn) -> Response:
        refuse_other_sites(request)
        cookie, csrf = await people.open_session(await proof_of(body))
        if replaced := request.cookies.get(cookie_name(request)):
            await people.close_session(replaced)
        response = JsonResponse({"csrf": csrf})
        response.set_cookie(
            cookie_name(request),
            cookie,
            max_age=SESSION_SECONDS,
            path=_cookie_path(request),
            secure=request.url.scheme == "https",
            httponly=True,
            samesite="strict",
        )
        return response

    @router.delete("/api/session", status_code=204)
    async def sign_out(_: AnyToken, request: Request) -> Response:
        """End the console session that this request carries."""
        await people.close_session(request.cookies.get(cookie_name(request), ""))
        response = Response(status_code=204)
        response.delete_cookie(cookie_name(request), _cookie_path(request))
        return response

    @router.get(METADATA, include_in_schema=False)
    async def about_the_server() -> Response:
        return JsonResponse(issuer().metadata(""))

    @router.get(f"{METADATA}/mcp", include_in_schema=False)
    async def about_mcp() -> Response:
        return JsonResponse(issuer().metadata("/mcp"))

    return router


def _cookie_path(request: Request) -> str:
    return f"{request.scope.get('root_path', '')}/"
