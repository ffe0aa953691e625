"""Starts a run in a process of its own: first_process SHAPE FOLDER SCENARIO."""

import asyncio
import sys

import quarterdeck as qd
from quarterdeck.testing import call
from tests.conformance.shapes import Script, World, build

SCENARIOS = {
    "pause": [[call("refund", amount=5), call("refund", amount=500)], "done"],
    "kill": [call("refund", amount=1), call("refund", amount=2), call("refund", amount=3), "done"],
}


async def main(shape, folder, scenario):
    world = World(folder)
    world.dies_at = "refund 3"
    model = Script(world, SCENARIOS[scenario])
    async with qd.Runtime(f"sqlite:///{folder}/runs.db", model=model, deps=world) as runtime:
        print((await runtime.run(build(shape), "help", run_id="r")).status)


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
