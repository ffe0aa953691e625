"""Failures that users of agent frameworks have met, on each topology, store and provider."""

import secrets

import pytest

import quarterdeck as qd
from quarterdeck.stores import open_store
from tests import services
from tests.conformance.shapes import SHAPES, Script, World, build
from tests.models.conftest import _no_provider_settings, model, provider, server  # noqa: F401


@pytest.fixture(scope="session")
def postgres_url():
    """One database serves all these tests, so each has a run id and a caller of its own."""
    return services.postgres_url()


@pytest.fixture(params=["memory", "sqlite", "postgres"])
def store(request, tmp_path):
    """What a runtime is given. A second runtime that is given the same sees the same runs."""
    if request.param == "postgres":
        return request.getfixturevalue("postgres_url")
    url = services.store_url(request.param, tmp_path)
    return open_store(url) if request.param == "memory" else url


@pytest.fixture(params=SHAPES)
def shape(request):
    return request.param


@pytest.fixture
def run_id():
    return secrets.token_hex(8)


@pytest.fixture
async def start(store):
    """Opens a runtime on the store, as a new process would."""
    opened = []

    def start(**options):
        opened.append(qd.Runtime(store, limits=qd.Limits(cost_guard=None), **options))
        return opened[-1]

    yield start
    for runtime in opened:
        await runtime.aclose()


class Desk:
    """The conformance suite's clerk under one topology. Each step is taken by a new runtime."""

    def __init__(self, shape, start, run_id, folder):
        self.shape, self.run_id, self.world, self._start = shape, run_id, World(folder), start
        self.team = build(shape)

    def give(self, *tools):
        scout, clerk = qd.Agent("scout", "Look first."), qd.Agent("clerk", "Do it.", tools=tools)
        self.team = SHAPES[self.shape](scout, clerk)

    def restart(self):
        self.model = Script(self.world, self.replies)
        self.runtime = self._start(model=self.model, deps=self.world)
        return self.runtime

    async def run(self, replies, **options):
        self.replies = replies
        own = {"run_id": self.run_id, "caller": self.run_id}
        return await self.restart().run(self.team, "help", **own, **options)

    async def resume(self, **options):
        return await self.restart().resume(self.team, self.run_id, **options)

    async def events(self, kind):
        return [event for event in await self.runtime.events(self.run_id) if event.kind == kind]


@pytest.fixture
def desk(shape, start, run_id, tmp_path):
    return Desk(shape, start, run_id, tmp_path)
