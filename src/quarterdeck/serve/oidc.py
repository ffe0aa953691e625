"""OpenID Connect: what an issuer says of someone, and the roles that this gives them here."""

from __future__ import annotations

import ipaddress
import logging
import math
import os
import secrets
import time
import tomllib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import KW_ONLY, dataclass, field
from typing import Annotated, Any, NamedTuple
from urllib.parse import urlsplit

import httpx2
from authlib.common.errors import AuthlibBaseError
from authlib.integrations.starlette_client import OAuth
from joserfc import jwt
from joserfc.errors import InvalidKeyIdError, JoseError
from joserfc.jwk import KeySet
from joserfc.jws import JWSRegistry
from pydantic import Field

from quarterdeck.core.errors import UsageError, describe
from quarterdeck.core.options import Flag, SecondsOrZero, checks_options
from quarterdeck.core.text import one_line
from quarterdeck.files import read_text
from quarterdeck.integrations.outside import origin_of
from quarterdeck.serve.refusals import Forbidden, Unauthorized, Unavailable
from quarterdeck.serve.tokens import Token, digest

Claims = dict[str, Any]

METADATA = "/.well-known/oauth-protected-resource"
SCOPE = "quarterdeck"  # what a client is told to ask for
DECIDING_SCOPE = "quarterdeck:decide"
TIMEOUT = 10.0  # seconds, as are the next three
_CLOCK_SKEW = 30
_KEYS_LAST = 300.0
_BETWEEN_FETCHES = 5.0  # of keys, so that tokens with made-up key ids cannot flood the issuer
# A program that acts for an approver must not get her say along with her name.
_DECIDING_ROLES = ("approve", "freeze", "settle")
_SIGNATURES = JWSRegistry(
    algorithms=[
        *(f"{kind}{bits}" for kind in ("RS", "PS", "ES") for bits in (256, 384, 512)),
        "Ed25519",
    ],
    strict_check_header=False,
)
_LONGEST_NAME = 200
_REFUSALS = ("invalid_grant", "access_denied", "invalid_userinfo")

_Text = Annotated[str, Field(min_length=1), "text"]
_Claim = Annotated[
    Annotated[str, Field(min_length=1)] | Annotated[list[str], Field(min_length=1)],
    "a claim's name, or the list of names that leads to it",
]
_Names = Annotated[Sequence[str], "a list of names"]

_log = logging.getLogger("quarterdeck")


@checks_options()
@dataclass(frozen=True, slots=True)
class Grant:
    """Roles for everyone whose `claim` is `value`, or is a list that holds it.

    `caller` binds them to one caller, whose fields it takes from claims, as in `{"id": "sub"}`.
    With `any_caller` they may name whichever they like. With neither, they are the caller.
    """

    claim: _Claim
    value: Annotated[str | bool | int, "text, a whole number, True or False"]
    roles: _Names
    _: KW_ONLY
    approver_roles: _Names = ()
    caller: Annotated[Mapping[str, str | list[str]] | None, "a claim for each field"] = None
    any_caller: Flag = False

    def __post_init__(self) -> None:
        # A token checks the roles.
        Token("a grant", tuple(self.roles), approver_roles=tuple(self.approver_roles))
        if self.caller is not None and (self.any_caller or not self.caller):
            raise UsageError(
                "A grant has a caller with one field or more, or any_caller, or neither."
            )

    def _fits(self, claims: Claims) -> bool:
        found = _claim(claims, self.claim)
        has_caller = all(_claim(claims, each) for each in (self.caller or {}).values())
        return has_caller and self.value in (found if isinstance(found, list) else [found])


@checks_options()
@dataclass(frozen=True, slots=True)
class OIDC:
    """An OpenID Connect issuer whose people may use the server, with the roles of their `grants`.

    `person` is the claim under which decisions are recorded. An access token must be for the
    server's public URL, or for `audience`. The console asks for `scopes`, and has a session's
    claims renewed once they are `recheck` seconds old.
    """

    issuer: _Text
    _: KW_ONLY
    client_id: _Text
    grants: Sequence[Grant]
    client_secret: str | None = field(default=None, repr=False)
    person: _Claim = "email"
    audience: Annotated[str | None, "text"] = None
    scopes: _Names = ("openid", "email", "profile", "offline_access")
    recheck: SecondsOrZero = 60.0

    def __post_init__(self) -> None:
        if not _is_private(self.issuer):
            raise UsageError(
                f"The issuer must be an https:// URL, or on this machine, not {self.issuer!r:.80}."
            )
        if not self.grants or not all(isinstance(grant, Grant) for grant in self.grants):
            raise UsageError("Give one grant or more, since someone with no role gets nothing.")
        if "openid" not in self.scopes:
            raise UsageError("The scopes must include openid.")
        if self.audience == self.client_id:
            raise UsageError(
                "The audience must differ from client_id, or an ID token would pass for an access "
                "token. Register the API with the issuer under a name of its own."
            )


def read_settings(path: os.PathLike[str], issuer: str, client_secret: str | None) -> OIDC:
    """A TOML file has the other options of `OIDC`, with a table for each of its grants."""
    try:
        settings = tomllib.loads(read_text(path))
        if "client_secret" in settings:
            raise UsageError("Put the client's secret in QUARTERDECK_OIDC_SECRET instead.")
        if "client_id" not in settings:
            raise UsageError('Begin it with client_id = "…", as the issuer registered this server.')
        tables = settings.pop("grants", [])
        if not isinstance(tables, list) or not all(isinstance(each, dict) for each in tables):
            raise UsageError("Begin each grant with the line [[grants]].")
        grants = [Grant(**table) for table in tables]
        return OIDC(issuer, client_secret=client_secret, grants=grants, **settings)
    except (tomllib.TOMLDecodeError, TypeError, UsageError) as error:
        raise UsageError(f"Cannot use {path} for signing in: {error}") from None


class Vouched(NamedTuple):
    """What the issuer said of someone who signed in, and until when that is believed."""

    claims: Claims
    until: float
    refresh_token: str | None


class Issuer:
    """The server's side of an issuer. It is asked only when needed, so it may start later."""

    def __init__(self, settings: OIDC, public_url: str) -> None:
        self.settings = settings
        self.url = public_url.rstrip("/")
        self._client = OAuth().register(
            "issuer",
            issuer=settings.issuer,
            server_metadata_url=f"{settings.issuer.rstrip('/')}/.well-known/openid-configuration",
            client_id=settings.client_id,
            client_secret=settings.client_secret,
            client_kwargs={"code_challenge_method": "S256", "timeout": TIMEOUT},
        )
        # An ID token comes from the issuer itself, so a new key in one is always worth fetching.
        self._client.jwks_refresh_interval = 0
        self._keys: KeySet | None = None
        self._keys_asked_at = -math.inf
        self._unknown_key_at = -math.inf

    async def begin_sign_in(self) -> dict[str, str]:
        """Where to send a browser, and the PKCE verifier that its tab keeps meanwhile.

        The state and the nonce follow from the verifier, so any server can finish the sign-in.
        """
        verifier = secrets.token_urlsafe(48)
        with self._asking():
            begun = await self._client.create_authorization_url(
                f"{self.url}/",
                scope=" ".join(self.settings.scopes),
                code_verifier=verifier,
                state=_derived("state", verifier),
                nonce=_derived("nonce", verifier),
            )
        return {"url": begun["url"], "verifier": verifier}

    async def finish_sign_in(self, verifier: str, reply: Mapping[str, str]) -> Vouched:
        """`reply` is the query with which the issuer sent the browser back."""
        is_ours = reply.get("iss", self.settings.issuer) == self.settings.issuer
        if not verifier or not is_ours or reply.get("state") != _derived("state", verifier):
            raise Unauthorized("This sign-in was not begun in this tab. Sign in again.")
        if "code" not in reply:
            why = one_line(reply.get("error_description") or reply.get("error", "no code"), 200)
            raise Unauthorized(f"The sign-in provider did not sign you in: {why}")
        with self._asking():
            tokens = await self._client.fetch_access_token(
                f"{self.url}/", code=reply["code"], code_verifier=verifier
            )
            await self._current_keys()
            identity = await self._client.parse_id_token(
                tokens, _derived("nonce", verifier), leeway=_CLOCK_SKEW
            )
            if identity is None:
                raise Unauthorized("The sign-in provider sent no ID token.")
            return await self._vouched(tokens, identity)

    async def refresh(self, old: Vouched) -> dict[str, Any]:
        """New tokens, with the refresh token to use next time."""
        if old.refresh_token is None:
            raise Unauthorized("This session has ended. Sign in again.")
        with self._asking():
            tokens = await self._client.fetch_access_token(
                grant_type="refresh_token", refresh_token=old.refresh_token
            )
        return {**tokens, "refresh_token": tokens.get("refresh_token") or old.refresh_token}

    async def renewed(self, old: Vouched, tokens: Mapping[str, Any]) -> Vouched:
        """What the issuer says now. No claim is carried over, so a group that is gone is gone."""
        with self._asking():
            await self._current_keys()
            identity = await self._client.parse_refreshed_id_token(
                tokens, old.claims, leeway=_CLOCK_SKEW
            )
            unchanging = {name: old.claims[name] for name in ("iss", "sub", "aud")}
            return await self._vouched(tokens, identity or unchanging)

    async def by_access_token(self, secret: str, path: str) -> Token:
        """A token for `/mcp` is good only there, and one for the whole server anywhere."""
        audiences = [self.url, f"{self.url}/"]
        if self.settings.audience:
            audiences.append(self.settings.audience)
        if is_mcp(path):
            audiences.append(f"{self.url}/mcp")
        wanted = jwt.JWTClaimsRegistry(
            leeway=_CLOCK_SKEW,
            iss={"essential": True, "value": self.settings.issuer},
            aud={"essential": True, "values": [*audiences]},
            sub={"essential": True},
            exp={"essential": True},
        )
        try:
            claims = await self._signed_claims(secret)
            wanted.validate(claims)
        except (JoseError, ValueError, TypeError) as error:
            raise Unauthorized(
                f"This access token was refused: {one_line(str(error), 200)}"
            ) from None
        scopes = claims.get("scope") or claims.get("scp") or ""
        may_decide = DECIDING_SCOPE in (scopes if isinstance(scopes, list) else str(scopes).split())
        return self.token_of(claims, may_decide=may_decide)

    def token_of(self, claims: Claims, *, may_decide: bool = True) -> Token:
        """Apply the grants. The first that fits says whose runs are reached.

        Only grants that agree with it add roles, or a role for one caller could spread to all.
        """
        owner = f"{self.settings.issuer}#{claims['sub']}"
        if len(owner) > _LONGEST_NAME or not owner.isprintable():
            owner = _derived("owner", owner)
        person = _claim(claims, self.settings.person)
        person = person if isinstance(person, str) else ""
        fitting = [grant for grant in self.settings.grants if grant._fits(claims)]
        grants = [grant for grant in fitting if grant.caller == fitting[0].caller]
        roles = {role for grant in grants for role in grant.roles}
        lack = "none of its grants fits their claims"
        if not may_decide and roles.intersection(_DECIDING_ROLES):
            roles.difference_update(_DECIDING_ROLES)
            lack = f"an access token decides only with the scope {DECIDING_SCOPE}"
        if not person and "approve" in roles:  # under two names, they would count as two approvers
            roles.remove("approve")
            lack = f"an approver needs the claim {self.settings.person!r}, verified"
        if not roles:
            raise Forbidden(f"'{person or owner}' has no role on this server: {lack}.")
        approves_as = tuple(role for grant in grants for role in grant.approver_roles)
        fields = grants[0].caller
        return Token(
            owner,
            tuple(roles),
            caller=fields and {name: _claim(claims, claim) for name, claim in fields.items()},
            approver_roles=approves_as if "approve" in roles else (),
            person=person,
            any_caller=any(grant.any_caller for grant in grants),
        )

    def metadata(self, path: str) -> dict[str, Any]:
        """What RFC 9728 tells a client about the server, or about its `/mcp`."""
        return {
            "resource": self.url + path,
            "authorization_servers": [self.settings.issuer],
            "scopes_supported": [SCOPE],
            "bearer_methods_supported": ["header"],
        }

    def challenge(self, path: str) -> str:
        """The `WWW-Authenticate` header that leads a client to that."""
        where = f"{self.url}{METADATA}{'/mcp' if is_mcp(path) else ''}"
        return f'Bearer resource_metadata="{where}", scope="{SCOPE}"'

    async def _vouched(self, tokens: Mapping[str, Any], identity: Claims) -> Vouched:
        """Some issuers give groups in the ID token, and others only as user info."""
        claims = dict(identity)
        if "userinfo_endpoint" in self._client.server_metadata:
            claims = await self._client.userinfo(token={**tokens, "userinfo": identity}) | claims
        refresh_token = tokens.get("refresh_token")
        until = time.time() + self.settings.recheck if refresh_token else identity["exp"]
        return Vouched(claims, until, refresh_token)

    async def _signed_claims(self, secret: str) -> Claims:
        try:
            return jwt.decode(secret, await self._current_keys(), registry=_SIGNATURES).claims
        except InvalidKeyIdError:
            if time.monotonic() - self._unknown_key_at < _BETWEEN_FETCHES:
                raise
        self._unknown_key_at = time.monotonic()
        return jwt.decode(secret, await self._fetch_keys(), registry=_SIGNATURES).claims

    async def _current_keys(self) -> KeySet:
        """A key that is withdrawn stops working, but an issuer that is down takes none away."""
        if self._keys is None:
            return await self._fetch_keys()
        if time.monotonic() - self._keys_asked_at > _KEYS_LAST:
            with suppress(Unavailable):
                await self._fetch_keys()
        return self._keys

    async def _fetch_keys(self) -> KeySet:
        self._keys_asked_at = time.monotonic()
        with self._asking():
            self._keys = KeySet.import_key_set(await self._client.fetch_jwk_set(force=True))
        return self._keys

    @contextmanager
    def _asking(self) -> Iterator[None]:
        """Tell a refusal, which ends a session, from an outage or a wrong setting."""
        try:
            yield
        except (AuthlibBaseError, JoseError, httpx2.HTTPError, ValueError, RuntimeError) as error:
            why = one_line(describe(error), 300)
            if getattr(error, "error", None) in _REFUSALS or isinstance(error.__cause__, JoseError):
                raise Unauthorized(f"The sign-in was refused. {why}") from None
            _log.error("Cannot use the issuer %s. %s", self.settings.issuer, why)
            raise Unavailable(
                "The sign-in provider cannot be used just now. The server's log says why."
            ) from None


def is_mcp(path: str) -> bool:
    return path.rstrip("/") == "/mcp"


def _claim(claims: Claims, name: str | list[str]) -> Any:
    """None if it is missing, or if it is an address that the issuer says it has not verified."""
    found: Any = claims
    for step in [name] if isinstance(name, str) else name:
        if not isinstance(found, dict) or found.get(f"{step}_verified") in (False, "false"):
            return None
        found = found.get(step)
    return found


def _derived(purpose: str, text: str) -> str:
    return digest(f"{purpose} {text}")


def _is_private(url: str) -> bool:
    """Whether nobody on the network can change what this address answers."""
    if origin_of(url) is None:
        return False
    parts = urlsplit(url)
    with suppress(ValueError):
        if ipaddress.ip_address(parts.hostname or "").is_loopback:
            return True
    return parts.scheme == "https" or parts.hostname == "localhost"
