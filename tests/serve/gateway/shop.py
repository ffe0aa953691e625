"""The tools that the gateway's tests serve, and real servers and clients for them."""

import asyncio
import contextlib
from dataclasses import dataclass, field
from decimal import Decimal
from typing import Literal

import httpx2
from mcp import Client, types
from mcp.client.extension import ClientExtension, ResultClaim
from mcp.client.streamable_http import streamable_http_client

import quarterdeck as qd
from quarterdeck.serve import Tokens, create_app
from tests.serve import serving

MODERN = "2026-07-28"
LEGACY = "legacy"  # the SDK's name for the handshake, which ends on 2025-11-25
ADA = {"email": "ada@example.com"}


@dataclass
class Bank:
    paid: list = field(default_factory=list)
    callers: list = field(default_factory=list)
    entered: int = 0
    is_down: bool = False
    gate: asyncio.Event | None = None  # while there is one, tools wait for it

    async def enter(self, ctx):
        self.entered += 1
        self.callers.append(ctx.caller)
        if self.gate is not None:
            await self.gate.wait()
        if self.is_down:
            raise qd.NotDone("the bank is down")


def refund_policy(amount: Decimal) -> qd.Verdict:
    if amount > 1000:
        return qd.deny("too much")
    return qd.allow() if amount <= 100 else qd.ask("secret threshold")


async def pay(ctx: qd.Context, order_id: str, amount: Decimal) -> dict:
    """Refund an order."""
    await ctx.deps.enter(ctx)
    ctx.deps.paid.append((order_id, amount))
    return {"refunded": amount}


@qd.read_tool
async def order(ctx: qd.Context, order_id: str) -> dict:
    """Look an order up."""
    await ctx.deps.enter(ctx)
    return {"id": order_id, "total": 40}


refund = qd.write_tool(pay, name="refund", policy=refund_policy, asked_for=False)
credit = qd.write_tool(pay, name="credit", policy=refund_policy)
tip = qd.write_tool(pay, name="tip", policy=refund_policy, asked_for=False, repeatable=True)
tools = [order, refund, credit, tip]
deps = Bank()


@dataclass
class Site:
    url: str
    runtime: qd.Runtime
    bank: Bank
    secrets: dict

    @contextlib.asynccontextmanager
    async def client(self, token="agent", mode=MODERN, **options):
        async with (
            self.http(token) as http,
            Client(
                streamable_http_client(f"{self.url}/mcp", http_client=http), mode=mode, **options
            ) as client,
        ):
            yield client

    def http(self, token) -> httpx2.AsyncClient:
        return serving.Client(self.url, self.secrets.get(token))

    async def waiting(self):
        [item] = await self.runtime.pending()
        return item

    async def settled(self):
        """Wait until the server has nothing more to do."""

        async def is_idle():
            runs = await self.runtime.runs()
            return all(run.status in ("completed", "cancelled") for run in runs)

        await serving.until(is_idle)


@contextlib.asynccontextmanager
async def site(store="memory://", tools=tools, bank=None, authenticate=None, team=None, **options):
    bank = bank or Bank()
    with contextlib.closing(Tokens()) as tokens:
        secrets = {
            "agent": tokens.create("agent", ["call"]),
            "other": tokens.create("other", ["call"]),
            "ada": tokens.create("ada", ["call"], caller=ADA),
            "li": tokens.create("li", ["call"], person="Li"),
            "li approves": tokens.create("li approves", ["approve"], person="Li"),
            "maria": tokens.create("maria", ["view", "approve"]),
        }
        async with (
            qd.Runtime(store, deps=bank, **options) as runtime,
            serving.hosted(
                create_app(
                    team or tools,
                    runtime,
                    tokens,
                    gateway=tools if team else None,
                    grace=0,
                    authenticate=authenticate,
                )
            ) as url,
        ):
            yield Site(url, runtime, bank, secrets)


def args(amount, order_id="7"):
    return {"order_id": order_id, "amount": amount}


def text(result):
    return "\n".join(block.text for block in result.content)


def status(result):
    return result.meta["quarterdeck/status"]


def user(*actions):
    """An elicitation callback that gives these answers, and keeps the questions as `asked`."""

    async def answer(_, params):
        answer.asked.append(params.message)
        return types.ElicitResult(action=actions[len(answer.asked) - 1], content={})

    answer.asked = []
    return answer


class Reply(types.Result, extra="allow"):
    pass


class Params(types.RequestParams, extra="allow"):
    pass


async def send(client, method, **params):
    """A request that the SDK has no method for, and its result as it was on the wire."""
    request = types.Request[Params, str](method=method, params=Params(**params))
    return (await client.session.send_request(request, Reply)).model_dump(by_alias=True)


class Task(Reply):
    result_type: Literal["task"]


class Tasks(ClientExtension):
    """A client's side of the extension. It hands a task back as it is, as structured content."""

    identifier = "io.modelcontextprotocol/tasks"

    def claims(self):
        async def resolve(task, _):
            whole = task.model_dump(by_alias=True)
            return types.CallToolResult(content=[], structured_content=whole)

        return [ResultClaim(result_type="task", model=Task, resolve=resolve)]


TASKS = Tasks()
