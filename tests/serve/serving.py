"""Real servers on loopback, in this process or in their own, and clients for them."""

import asyncio
import contextlib
import json
import os
import re
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

import httpx2
import uvicorn

import quarterdeck as qd
from quarterdeck.serve import Tokens, create_app
from quarterdeck.serve.app import listen, url_of
from tests.serve import desk

ROOT = Path(__file__).parents[2]
_PATH = os.pathsep.join([str(ROOT / "src"), str(ROOT)])
ROLES = {
    "shop": ["submit"],
    "other shop": ["submit"],
    "auditor": ["view"],
    "maria": ["approve"],
    "owner": ["submit", "view", "approve"],
}
QUARTERDECK = [sys.executable, "-c", "from quarterdeck.cli import main; main()"]


async def until(check, seconds=60):
    """What `check` returns, once that is true."""
    deadline = time.monotonic() + seconds
    while True:
        found = check()
        if found := await found if asyncio.iscoroutine(found) else found:
            return found
        assert time.monotonic() < deadline, "it never happened"
        await asyncio.sleep(0.02)


class Client(httpx2.AsyncClient):
    def __init__(self, url, secret=None):
        headers = {"Authorization": f"Bearer {secret}"} if secret else {}
        super().__init__(base_url=url, headers=headers, trust_env=False, verify=False, timeout=60)

    async def read(self, path, **query):
        return (await self.get(path, params=query)).raise_for_status().json()

    async def submit(self, input, **body):
        response = await self.post("/api/runs", json={"input": input, **body})
        return response.raise_for_status().json()["run_id"]

    async def settled(self, run_id):
        async def at_rest():
            run = await self.read(f"/api/runs/{run_id}")
            return run["status"] not in ("queued", "running") and run

        return await until(at_rest)

    async def run(self, input, **body):
        return await self.settled(await self.submit(input, **body))

    async def events(self, run_id, headers=None, **query):
        """Each server-sent event, as a dict of its fields."""
        path, frame = f"/api/runs/{run_id}/events", {}
        async with self.stream("GET", path, headers=headers, params=query) as response:
            async for line in response.raise_for_status().aiter_lines():
                name, _, value = line.partition(": ")
                if line:
                    frame[name] = json.loads(value) if name == "data" else value
                    continue
                if "data" in frame:
                    yield frame
                frame = {}


@dataclass
class Served:
    url: str
    app: object
    runtime: qd.Runtime
    tokens: Tokens
    shop: desk.Shop
    secrets: dict
    clients: dict

    def __getitem__(self, name):
        """A client with the token of that name, or with none."""
        return self.clients[name]


@contextlib.asynccontextmanager
async def hosted(app, listener=None):
    config = uvicorn.Config(app, log_level="warning", ws="none", timeout_graceful_shutdown=0.2)
    server = uvicorn.Server(config)
    server.capture_signals = contextlib.nullcontext
    with listener or listen("127.0.0.1", 0) as listener:
        task = asyncio.create_task(server.serve([listener]))
        await until(lambda: server.started or task.done())
        try:
            yield url_of(listener)
        finally:
            server.should_exit = True
            await task


@contextlib.asynccontextmanager
async def serving(
    store="memory://", *, token_file=None, team=desk.team, limits=None, model=desk.model, **options
):
    shop = desk.Shop()
    async with contextlib.AsyncExitStack() as stack:
        tokens = stack.enter_context(contextlib.closing(Tokens(token_file)))
        for token in tokens.all():
            tokens.revoke(token.name)
        secrets = {name: tokens.create(name, roles) for name, roles in ROLES.items()}
        runtime = qd.Runtime(store, model=model, deps=shop, limits=limits)
        await stack.enter_async_context(runtime)
        app = create_app(team, runtime, tokens, **{"grace": 0, **options})
        url = await stack.enter_async_context(hosted(app))
        clients = {
            name: await stack.enter_async_context(Client(url, secrets.get(name)))
            for name in (*ROLES, None)
        }
        yield Served(url, app, runtime, tokens, shop, secrets, clients)


class Process:
    """A `quarterdeck` command that keeps running, in `folder`."""

    def __init__(self, folder, *words, **environment):
        self.log = Path(folder, f"{words[0]}-{time.monotonic_ns()}.log")
        with self.log.open("w") as log:
            self.process = subprocess.Popen(
                [*QUARTERDECK, *words], cwd=folder, stdout=log, stderr=log,
                env=os.environ | {"PYTHONPATH": _PATH, **environment},
            )  # fmt: skip

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()

    async def owner(self):
        """A token for a server that started with none, and so has said how to make them."""
        await self.printed("--approver-role ROLE")
        with contextlib.closing(Tokens(self.log.with_name("quarterdeck-tokens.db"))) as tokens:
            return tokens.create("owner", ROLES["owner"])

    async def printed(self, pattern):
        def search():
            found = re.search(pattern, self.log.read_text())
            assert found or self.process.poll() is None, self.log.read_text()
            return found

        return (await until(search, 120))[0]
