"""A company that signs its people in with a real OpenID Connect provider, and its servers."""

import contextlib
import functools
import time
from dataclasses import dataclass
from urllib.parse import parse_qsl, urlencode, urlsplit

from joserfc import jwt
from joserfc.jwk import RSAKey

import quarterdeck as qd
from quarterdeck.serve import OIDC, Grant, Tokens, create_app
from quarterdeck.serve.app import listen, url_of
from tests.serve import desk
from tests.serve.console.bank import Bank
from tests.serve.serving import Client, hosted
from tests.services import issuer_url

ACCOUNTS = {
    "u1": {"email": "maria@example.com", "groups": ["support", "finance"]},
    "u2": {"email": "omar@example.com", "groups": ["support", "finance"]},
    "u3": {"email": "ada@example.com", "groups": ["customers"]},
    "u4": {"email": "guest@example.com", "groups": ["canteen"]},
}
GRANTS = [
    Grant("groups", "support", ["submit", "view"]),
    Grant("groups", "finance", ["approve"], approver_roles=["finance"]),
    Grant("groups", "customers", ["submit", "call"], caller={"email": "email"}),
    Grant("client_id", "robot", ["call"], any_caller=True),
]


@functools.cache
def key(name):
    return RSAKey.generate_key(2048, {"kid": name})


@dataclass
class Company:
    issuer: str
    urls: list  # of its servers, of which the first is the public one
    runtime: qd.Runtime
    tokens: Tokens
    shop: desk.Shop
    stack: contextlib.AsyncExitStack

    @property
    def url(self):
        return self.urls[0]

    async def client(self, secret=None):
        return await self.stack.enter_async_context(Client(self.url, secret))

    async def control(self, **settings):
        """Change the provider, and give the paths that it was asked for since the last time."""
        async with Client(self.issuer) as control:
            return (await control.post("/control", json=settings)).json()

    async def change(self, account, **claims):
        await self.control(accounts=ACCOUNTS | {account: ACCOUNTS[account] | claims})

    async def rotate(self, *names):
        """The first key signs."""
        await self.control(keys=[key(name).as_dict(private=True) for name in names])

    async def visit(self, url, account):
        """Do at the provider what a browser would, and give the URL that it is sent back to."""
        async with Client(self.issuer) as browser:
            page = (await browser.get(url)).headers["location"]
            resume = (await browser.post(page, data={"account": account})).headers["location"]
            return (await browser.get(resume)).headers["location"]

    async def reply(self, url, account):
        return dict(parse_qsl(urlsplit(await self.visit(url, account)).query))

    async def try_sign_in(self, account):
        """It begins on the first server and ends on the last."""
        browser = await self.client()
        browser.headers["Host"] = urlsplit(self.url).netloc
        begun = (await browser.post("/sign-in/provider")).json()
        proof = {"verifier": begun["verifier"], "reply": await self.reply(begun["url"], account)}
        return browser, await browser.post(f"{self.urls[-1]}/sign-in", json=proof)

    async def sign_in(self, account):
        browser, response = await self.try_sign_in(account)
        assert response.status_code == 200, response.text
        browser.headers["X-CSRF-Token"] = response.json()["csrf"]
        return browser

    async def access_token(self, account, scope="quarterdeck"):
        """From the provider, as a program that acts for this person would get it."""
        browser = await self.client()
        begun = (await browser.post("/sign-in/provider")).json()
        endpoint, _, query = begun["url"].partition("?")
        asked = dict(parse_qsl(query)) | {"scope": f"openid {scope}", "resource": self.url}
        reply = await self.reply(f"{endpoint}?{urlencode(asked)}", account)
        form = {
            "grant_type": "authorization_code",
            "code": reply["code"],
            "code_verifier": begun["verifier"],
            "redirect_uri": asked["redirect_uri"],
        }
        got = await browser.post(f"{self.issuer}/token", data=form, auth=("desk", "desk-secret"))
        return got.json()["access_token"]

    def signed(self, by="first", **changes):
        """An access token that the provider would not make. A claim that is None is left out."""
        claims = {"iss": self.issuer, "aud": self.url, "sub": "u1", "exp": time.time() + 600}
        claims = {k: v for k, v in (claims | ACCOUNTS["u1"] | changes).items() if v is not None}
        return jwt.encode({"alg": "RS256", "kid": by, "typ": "at+jwt"}, claims, key(by))

    async def waiting(self, text):
        """The path of the item that this ticket opens."""
        result = await self.runtime.run(Bank(), text)
        return f"/api/pending/{result.pending[0].id}"


@contextlib.asynccontextmanager
async def company(store="memory://", *, servers=1, provider=None, team=None, **settings):
    """`provider` has settings for the provider, and `settings` are those of `OIDC`."""
    settings = {"client_id": "desk", "client_secret": "desk-secret", "grants": GRANTS} | settings
    oidc = OIDC(settings.pop("issuer", issuer_url()), **settings)
    shop = desk.Shop()
    async with contextlib.AsyncExitStack() as stack:
        tokens = stack.enter_context(contextlib.closing(Tokens()))
        listeners = [listen("127.0.0.1", 0) for _ in range(servers)]
        urls = [url_of(listener) for listener in listeners]
        for listener in listeners:
            runtime = qd.Runtime(store, model=desk.model, deps=shop)
            await stack.enter_async_context(runtime)
            app = create_app(
                team or Bank(), runtime, tokens, public_url=urls[0], oidc=oidc, grace=0
            )
            await stack.enter_async_context(hosted(app, listener))
        found = Company(issuer_url(), urls, runtime, tokens, shop, stack)
        fresh = {"down": False, "spoil": None, "refreshes": True, "groupsInIdToken": False}
        await found.control(
            accounts=ACCOUNTS, redirects=[f"{urls[0]}/"], **fresh | (provider or {})
        )
        await found.rotate("first")
        yield found
