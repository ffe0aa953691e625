"""Whose a request is: by a token, an issuer's access token, a session or a function."""

from __future__ import annotations

import asyncio
import base64
import inspect
import math
import secrets
import time
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import asdict, dataclass, replace

from cryptography.fernet import Fernet
from starlette.requests import HTTPConnection

from quarterdeck.core.store import Store
from quarterdeck.serve.oidc import TIMEOUT, Issuer, Vouched
from quarterdeck.serve.refusals import Forbidden, Unauthorized, Unavailable
from quarterdeck.serve.tokens import Credentials, Token, digest
from quarterdeck.values.codec import dumps, loads

Authenticate = Callable[[HTTPConnection], Token | Awaitable[Token | None] | None]

CSRF_HEADER = "X-CSRF-Token"
SESSION_SECONDS = 12 * 3600

_RENEWING = 4 * TIMEOUT  # seconds after which a server that was renewing a session is given up on
_MOST_REMEMBERED = 10_000  # names


@dataclass(frozen=True, slots=True)
class _Session:
    """It has the hash of the token that opened it, or else what the issuer vouched for."""

    csrf: str
    token_hash: str = ""
    vouched: Vouched | None = None
    renewing_until: float = 0.0


class People:
    """Sessions are kept in the store, so that every server on it knows them.

    Each is encrypted with its cookie, so that a copy of the store gives nobody a session, a
    person's claims or a refresh token.
    """

    def __init__(
        self,
        store: Store,
        tokens: Credentials,
        issuer: Issuer | None,
        authenticate: Authenticate | None,
    ) -> None:
        self.store = store
        self.tokens = tokens
        self.issuer = issuer
        self.authenticate = authenticate
        self._remembered: set[str] = set()

    async def token_of(self, request: HTTPConnection) -> Token:
        """By the request's bearer token, or else by what a browser sends with every request."""
        scheme, _, secret = request.headers.get("authorization", "").partition(" ")
        if scheme.lower() == "bearer":
            return await self._by_bearer(request, secret.strip())
        csrf = None
        if found := await self._by_cookie(request.cookies.get(cookie_name(request), "")):
            token, csrf = found
        elif recognised := await self._by_function(request):
            token = recognised
            # Another site's page cannot add a header, so this one need not be a secret.
            request.state.csrf = digest(token.name)
            if "origin" in request.headers or "sec-fetch-site" in request.headers:
                csrf = request.state.csrf
        else:
            raise Unauthorized("Send a token, as `Authorization: Bearer TOKEN`.")
        if csrf is not None and request.scope["method"] not in ("GET", "HEAD"):
            refuse_other_sites(request)
            if digest(request.headers.get(CSRF_HEADER, "")) != digest(csrf):
                raise Forbidden(
                    f"A change made with a session needs its {CSRF_HEADER}. Sign in again."
                )
        return token

    async def check_again(self, request: HTTPConnection) -> None:
        """For a stream, which must end once its reader is gone or has other roles."""
        if await self.token_of(request) != request.state.token:
            raise Unauthorized("This token has changed. Connect again.")

    async def open_session(self, proof: str | Vouched) -> tuple[str, str]:
        """A browser's cookie and its CSRF token, for a token's hash or an issuer's word.

        The cookie reads, and a change needs both.
        """
        cookie = secrets.token_urlsafe(32)
        csrf = secrets.token_urlsafe(32)
        if isinstance(proof, str):
            session = _Session(csrf, token_hash=proof)
        else:
            session = _Session(csrf, vouched=proof)
        until = time.time() + SESSION_SECONDS
        await self.store.put_note(self._key(cookie), _seal(cookie, session), until)
        return cookie, csrf

    async def close_session(self, cookie: str) -> None:
        await self.store.drop_note(self._key(cookie))

    async def owns(self, token: Token, owner: str) -> bool:
        """Whether this token's person is that owner, though they may have signed in otherwise."""
        return token.name == owner or await self._was_called(owner, token.person)

    async def name_among(self, token: Token, names: Sequence[str]) -> str:
        """The person's name, or the one of these that they had before. A new name is no new say."""
        for name in names:
            if await self._was_called(token.name, name):
                return name
        return token.person

    async def _by_bearer(self, request: HTTPConnection, secret: str) -> Token:
        if token := self.tokens.by_hash(digest(secret)) or await self._by_function(request):
            return token
        if self.issuer is not None and secret.count(".") == 2:
            return await self._remember(await self.issuer.by_access_token(secret, path_of(request)))
        raise Unauthorized("This token is unknown or was revoked.")

    async def _by_function(self, request: HTTPConnection) -> Token | None:
        answer = self.authenticate(request) if self.authenticate else None
        token = await answer if inspect.isawaitable(answer) else answer
        if token is None:
            return None
        if not isinstance(token, Token):
            raise TypeError(
                f"authenticate must return a Token or None, not {type(token).__name__}."
            )
        return await self._remember(token)

    async def _by_cookie(self, cookie: str) -> tuple[Token, str] | None:
        session = await self._current_session(cookie) if cookie else None
        if session is None:
            return None
        if session.vouched is None or self.issuer is None:
            token = self.tokens.by_hash(session.token_hash)
            return None if token is None else (token, session.csrf)
        try:
            return await self._remember(self.issuer.token_of(session.vouched.claims)), session.csrf
        except Forbidden:
            await self.close_session(cookie)
            return None

    async def _current_session(self, cookie: str) -> _Session | None:
        """A refresh token may work only once, so one request renews a session and the rest wait."""
        key = self._key(cookie)
        began = time.time()
        while sealed := await self.store.note(key):
            session = _unseal(cookie, sealed)
            now = time.time()
            if session.vouched is None or session.vouched.until > began:
                return session
            if now - began > TIMEOUT:
                raise Unavailable("The sign-in provider is slow to answer. Try again shortly.")
            if session.renewing_until < now:
                taken = _seal(cookie, replace(session, renewing_until=now + _RENEWING))
                if await self.store.change_note(key, sealed, taken):
                    # A reader that hangs up must not lose the next refresh token.
                    return await asyncio.shield(self._renew(cookie, session, taken))
            await asyncio.sleep(0.05)
        return None

    async def _renew(self, cookie: str, session: _Session, taken: str) -> _Session | None:
        old = session.vouched
        assert self.issuer is not None and old is not None
        try:
            tokens = await self.issuer.refresh(old)
            # The old refresh token is spent, even if the issuer goes down before the next step.
            session = replace(session, vouched=old._replace(refresh_token=tokens["refresh_token"]))
            session = replace(session, vouched=await self.issuer.renewed(old, tokens))
        except Unauthorized:
            await self.close_session(cookie)
            return None
        finally:
            await self.store.change_note(self._key(cookie), taken, _seal(cookie, session))
        return session

    def _key(self, cookie: str) -> str:
        """Servers with other issuers or clients may share the store, and not their sessions."""
        client = self.issuer and [self.issuer.settings.issuer, self.issuer.settings.client_id]
        return digest(dumps(["session", client, cookie]))

    async def _remember(self, token: Token) -> Token:
        """Note what this owner is called. The token file says so only of its own tokens."""
        key = _name_key(token.name, token.person)
        if token.person != token.name and key not in self._remembered:
            await self.store.put_note(key, "", math.inf)
            if len(self._remembered) >= _MOST_REMEMBERED:
                self._remembered.clear()
            self._remembered.add(key)
        return token

    async def _was_called(self, owner: str, person: str) -> bool:
        return await self.store.note(_name_key(owner, person)) is not None


def path_of(request: HTTPConnection) -> str:
    """Within this application, wherever that is mounted."""
    path: str = request.scope["path"]
    return path.removeprefix(request.scope.get("root_path", ""))


def refuse_other_sites(request: HTTPConnection) -> None:
    if request.headers.get("sec-fetch-site", "same-origin") != "same-origin":
        raise Forbidden("This request came from another site's page, and was not carried out.")


def cookie_name(request: HTTPConnection) -> str:
    """Browsers share cookies between ports, so each address on a host names its own."""
    place = request.headers.get("host", "") + request.scope.get("root_path", "")
    return f"quarterdeck_{digest(place)[:8]}"


def _name_key(owner: str, person: str) -> str:
    """A hash, since it outlives the runs of a customer who is erased."""
    return digest(dumps(["name", owner, person.strip().casefold()]))


def _seal(cookie: str, session: _Session) -> str:
    return _cipher(cookie).encrypt(dumps(asdict(session)).encode()).decode()


def _unseal(cookie: str, sealed: str) -> _Session:
    fields = loads(_cipher(cookie).decrypt(sealed).decode())
    return _Session(**fields | {"vouched": fields["vouched"] and Vouched(*fields["vouched"])})


def _cipher(cookie: str) -> Fernet:
    return Fernet(base64.urlsafe_b64encode(bytes.fromhex(digest(f"cipher {cookie}"))))
