"""Starts a run in a process of its own: first_process SHAPE FOLDER SCENARIO."""

import asyncio
import sys

import quarterdeck as qd
from tests.conformance.shapes import Script, World, build, pay

SCENARIOS = {
    "pause": [[pay(5), pay(500)], "done"],
    "kill": [pay(1), pay(2), pay(3), "done"],
}


async def main(shape, folder, scenario):
    world = World(folder)
    world.dies_at = "refund 3"
    model = Script(world, SCENARIOS[scenario])
    async with qd.Runtime(f"sqlite:///{folder}/runs.db", model=model, deps=world) as runtime:
        print((await runtime.run(build(shape), "help", run_id="r")).status)


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
