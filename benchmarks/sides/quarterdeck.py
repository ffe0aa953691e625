"""Quarterdeck, with every guarantee on and its default settings, but for `share=`."""

from __future__ import annotations

import asyncio
import itertools
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

import quarterdeck as qd
from benchmarks import work
from benchmarks.work import Job, Setup
from quarterdeck.models import Reply, Request, Tokens, ToolCall

_USAGE = Tokens(100, 10)
_ORDERS = itertools.count(1000)
_UNLIMITED = qd.Limits(
    max_model_calls=None, max_tool_calls=None, max_input_tokens=None, max_total_tokens=None,
    max_output_tokens=None,
)  # fmt: skip


def runtime_for(setup: Setup, model: Any = None) -> qd.Runtime:
    store = {"memory": "memory://"}.get(setup.store, setup.store)
    limits = _UNLIMITED if setup.hops > work.HOPS else None
    return qd.Runtime(store if "://" in store else f"sqlite:///{store}", model=model, limits=limits)


def build(
    hops: int = work.HOPS, tool: qd.Tool | None = None, shares: bool = False
) -> qd.Supervisor:
    tools = [tool or qd.read_tool(work.lookup)]
    workers = [
        qd.Agent(name, work.WORKER_PROMPT, tools=tools, description=description)
        for name, description in work.WORKERS.items()
    ]
    # The other frameworks' workers get only their task. By default, ours get more.
    sharing: dict[str, Any] = {} if shares else {"share": ()}
    return qd.Supervisor(workers, max_turns=hops, many_writers=tool is not None, **sharing)


class Scripted:
    """Like the peers' scripted models, it reports a fixed usage and does not estimate one."""

    name = "scripted"

    def __init__(self, setup: Setup, writes: bool = False) -> None:
        self._setup = setup
        self._writes = writes
        self._calls_a_hop = 2 if writes else 1  # a write has its sign-off

    async def complete(self, request: Request) -> Reply:
        if self._setup.delay:
            await asyncio.sleep(self._setup.delay)
        if request.agent == "asked_for":
            return Reply("yes", tokens=_USAGE)
        if request.agent != "supervisor":
            work.worker_step()
            if request.messages[-1].role == "tool":
                return Reply(work.WORKER_ANSWER, tokens=_USAGE)
            if self._writes:
                arguments = f'{{"order_id": "{_new_order()}"}}'
                return Reply(calls=(ToolCall("lookup", arguments),), tokens=_USAGE)
            return _calling("lookup", order_id="1000")
        if request.must_call:
            return _calling("sign_off", reason=work.REASON, approve=True)
        done = request.index // self._calls_a_hop
        if worker := work.next_worker(done, self._setup.hops):
            return _calling("delegate", reason=work.REASON, worker=worker, task=work.task(done))
        return Reply(work.FINAL_ANSWER, tokens=_USAGE)


def _new_order() -> str:
    """A second write to one order would wait for an approver, so each is to another."""
    return str(next(_ORDERS))


def _calling(name: str, **args: object) -> Reply:
    return Reply(calls=(ToolCall(name, work.arguments(**args)),), tokens=_USAGE)


@asynccontextmanager
async def _jobs(team: qd.Team, runtime: qd.Runtime, request: Any) -> AsyncIterator[Job]:
    async def job() -> object:
        return (await runtime.run(team, request)).output

    async with runtime:
        yield job


def _tickets(setup: Setup, write: qd.Tool | None = None, shares: bool = False) -> Any:
    model: Any = Scripted(setup, writes=write is not None)
    if setup.server:
        from quarterdeck.models import OpenAIChat

        model = OpenAIChat("bench", base_url=setup.server, api_key="none")
    return _jobs(build(setup.hops, write, shares), runtime_for(setup, model), work.TICKET)


def _write(**options: Any) -> qd.Tool:
    async def policy() -> qd.Verdict:
        return qd.allow()

    return qd.write_tool(work.lookup, policy=policy, **options)


def agents(setup: Setup) -> Any:
    return _tickets(setup)


def sharing(setup: Setup) -> Any:
    """The same hops, with all that a supervisor shares with its workers by default."""
    return _tickets(setup, shares=True)


def gated_writes(setup: Setup) -> Any:
    """The same hops, but each tool call is a write, and passes every default stage."""
    return _tickets(setup, _write())


def counted_writes(setup: Setup) -> Any:
    """Gated writes that all draw on one allowance, with a sliding window."""
    return _tickets(setup, _write(allowances=[qd.Allowance("daily", 10**9, per=86_400)]))


@asynccontextmanager
async def guarded_writes(setup: Setup) -> AsyncIterator[Job]:
    """A conversation of another framework's agent: a message, and a write in place of each hop."""
    tools, chats = [_write()], itertools.count()

    async def job() -> object:
        guard = runtime.guard(tools, run_id=f"chat-{next(chats)}")
        await guard.user_said(work.TICKET, id="message")
        for hop in range(setup.hops):
            outcome = await guard.call("lookup", {"order_id": _new_order()}, call_id=f"call_{hop}")
        return outcome.result

    async with runtime_for(setup, Scripted(setup)) as runtime:
        yield job


def _team_of_functions(hops: int, grow: bool) -> Any:
    async def supervisor(state: dict[str, Any]) -> str:
        return work.next_worker(state["done"], hops) or "FINISH"

    async def worker(state: dict[str, Any]) -> dict[str, Any]:
        work.worker_step()
        if grow:
            return {"done": state["done"] + 1, "items": [*state["items"], work.item(state["done"])]}
        return {"done": state["done"] + 1}

    return qd.build_team(supervisor, dict.fromkeys(work.NAMES, worker), max_turns=hops + 1)


def functions(setup: Setup) -> Any:
    return _jobs(_team_of_functions(setup.hops, False), runtime_for(setup), {"done": 0})


def growing(setup: Setup) -> Any:
    return _jobs(_team_of_functions(setup.hops, True), runtime_for(setup), {"done": 0, "items": []})
