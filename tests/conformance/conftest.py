import pytest

import quarterdeck as qd
from tests.conformance.shapes import SHAPES, Script, World, build


class Desk:
    """One topology, on a SQLite store, with one run called "r"."""

    def __init__(self, shape, folder):
        self.shape, self.folder, self.world = shape, folder, World(folder)
        self.team, self.runtimes = build(shape), []

    def open(self, replies, **options):
        self.model = Script(self.world, replies)
        store = f"sqlite:///{self.folder}/runs.db"
        self.runtime = qd.Runtime(store, model=self.model, deps=self.world, **options)
        self.runtimes.append(self.runtime)
        return self.runtime

    async def run(self, replies, **options):
        return await self.open(replies).run(self.team, "help", run_id="r", **options)

    async def resume(self, **options):
        return await self.runtime.resume(self.team, "r", **options)

    async def events(self, *kinds):
        return [e for e in await self.runtime.events("r") if not kinds or e.kind in kinds]


@pytest.fixture(params=SHAPES)
async def desk(request, tmp_path):
    desk = Desk(request.param, tmp_path)
    yield desk
    for runtime in desk.runtimes:
        await runtime.aclose()
