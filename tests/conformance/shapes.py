"""One clerk, with the same tools and policies, under every topology."""

import asyncio
import os
import re
import signal
from pathlib import Path

from pydantic import BaseModel

import quarterdeck as qd
from quarterdeck.teams import Node
from quarterdeck.testing import ScriptedModel, call, delegate, hand_off, sign_off

GUIDE = Path(__file__).parents[2] / "docs/guides/custom-topologies.md"


class World:
    """What the tools and models did, in a file that outlasts a process."""

    def __init__(self, folder):
        self.file = Path(folder, "world.log")
        self.file.touch()
        self.dies_at = None  # the write in which this process is killed
        self.frozen = False
        self.entered, self.release = asyncio.Event(), asyncio.Event()

    def note(self, line):
        with self.file.open("a") as log:
            print(line, file=log)
        if self.dies_at and line.startswith(self.dies_at):
            os.kill(os.getpid(), signal.SIGKILL)

    def did(self, start):
        return [line for line in self.file.read_text().splitlines() if line.startswith(start)]


def refund_policy(ctx, amount):
    if ctx.deps.frozen or amount > 1000:
        return qd.deny("not allowed")
    return qd.allow() if amount <= 100 else qd.ask("over 100")


@qd.write_tool(policy=refund_policy)
async def refund(ctx: qd.Context, order_id: str, amount: int) -> str:
    ctx.deps.note(f"refund {amount}")
    return f"paid {amount}"


def pay(amount):
    """Each amount is that of another order."""
    return call("refund", order_id=f"A{amount}", amount=amount)


@qd.write_tool(policy=lambda: qd.allow(), idempotent=True)
async def credit(ctx: qd.Context) -> str:
    ctx.deps.note(f"credit {ctx.idempotency_key}")
    return "credited"


@qd.write_tool
async def close_account(ctx: qd.Context) -> str:
    ctx.deps.note("close")
    return "closed"


@qd.read_tool
async def whoami(ctx: qd.Context) -> str:
    return f"caller {ctx.caller}"


@qd.read_tool
async def wait(ctx: qd.Context) -> str:
    ctx.deps.entered.set()
    try:
        await ctx.deps.release.wait()
    finally:
        ctx.deps.note("stopped waiting")
    return "waited"


class Case(BaseModel):
    ticket: str
    clerk: object = None
    scout: object = None


def as_agent(scout, clerk):
    return clerk


def as_supervisor(scout, clerk):
    return qd.Supervisor([scout, clerk])


def as_handoffs(scout, clerk):
    return qd.Handoffs([scout, clerk])


def as_graph(scout, clerk):
    nodes, edges = {"scout": scout, "clerk": clerk}, {"scout": "clerk", "clerk": qd.END}
    return qd.Graph(Case, nodes=nodes, start="scout", edges=edges)


def as_built_team(scout, clerk):
    def supervisor(state):
        return next((name for name in ("scout", "clerk") if name not in state), "FINISH")

    return qd.build_team(supervisor, {"scout": scout, "clerk": clerk}, worker_error_policy="stop")


def as_custom(scout, clerk):
    names = {}
    exec(re.search(r"```python\n(.*?)```", GUIDE.read_text(), re.S)[1], names)
    return names["Relay"]([scout, clerk])


def as_nested(scout, clerk):
    """A supervisor over a built team over a graph over handoffs."""
    node = Node(as_handoffs(scout, clerk), task="ticket", output="clerk")
    graph = qd.Graph(Case, nodes={"desk": node}, start="desk", edges={"desk": qd.END})
    inner = qd.build_team(
        lambda state: (
            "FINISH" if "ticket" in state else {"next": "graph", "ticket": state["input"]}
        ),
        {"graph": graph},
        worker_error_policy="stop",
    )
    return qd.Supervisor([inner], route=lambda progress: None if progress.reports else "team")


def as_parallel(scout, clerk):
    nodes = {"scout": scout, "clerk": clerk, "join": lambda state: None}
    edges = {"scout": "join", "clerk": "join", "join": qd.END}
    return qd.Graph(Case, nodes=nodes, start=["scout", "clerk"], edges=edges)


SHAPES = {name[3:]: build for name, build in list(globals().items()) if name.startswith("as_")}


def build(shape, scout_tools=(), **options):
    scout = qd.Agent("scout", "Look first.", tools=scout_tools)
    tools = [refund, credit, close_account, whoami, wait]
    return SHAPES[shape](scout, qd.Agent("clerk", "Do it.", tools=tools, **options))


class Script(ScriptedModel):
    """The clerk's replies are given. Everyone else does what sends the ticket to the clerk."""

    def __init__(self, world, clerk):
        super().__init__({"clerk": clerk, "scout": _scout, "supervisor": _supervisor})
        self.world = world

    async def complete(self, request):
        self.world.note(f"model {request.agent} {request.index}")
        return await super().complete(request)

    def told(self):
        """The tool results in the clerk's last request."""
        last = [request for request in self.requests if request.agent == "clerk"][-1]
        return [message.text for message in last.messages if message.role == "tool"]


def _scout(request):
    return hand_off("clerk") if any(tool.name == "hand_off" for tool in request.tools) else "seen"


def _supervisor(request):
    if request.tools[0].name == "sign_off":
        return sign_off(True)
    last = request.messages[-1]
    if last.role != "tool":
        return delegate("clerk", "do it")
    return call("finish", reason="failed", answer="sorry") if last.is_error else last.text
