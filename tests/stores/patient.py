"""A run in a process of its own, for tests that freeze it or fill its disk."""

import asyncio
import os
import resource
import signal
import sys
from decimal import Decimal

import quarterdeck as qd
from quarterdeck.testing import ScriptedModel, call

FREEZE_AT = None


def reach(point):
    if point == FREEZE_AT:
        os.kill(os.getpid(), signal.SIGSTOP)


async def policy() -> qd.Verdict:
    reach("policy")
    return qd.allow()


@qd.write_tool(policy=policy, repeatable=True)
async def refund(ctx: qd.Context, amount: Decimal) -> str:
    reach("write")
    ctx.deps(amount)
    return "paid"


team = qd.Agent("action", "Pay.", tools=[refund])
model = ScriptedModel({"action": [call("refund", amount=5), call("refund", amount=6), "Done."]})


async def frozen(url):
    async with qd.Runtime(url, model=model, deps=print, lease=0.3) as runtime:
        await runtime.run(team, "go", run_id="r")


async def short_of_space(folder):
    """For each n, a store whose files can grow no more after its run's nth event."""
    unlimited = resource.getrlimit(resource.RLIMIT_FSIZE)
    for n in range(1, 1000):

        def fill(event, n=n):
            if event.seq == n:
                size = os.path.getsize(f"{folder}/{n}.db-wal")
                resource.setrlimit(resource.RLIMIT_FSIZE, (size, unlimited[1]))

        url, pay = f"sqlite:///{folder}/{n}.db", lambda amount, n=n: print(n, amount)
        async with qd.Runtime(url, model=model, deps=pay, observers=[fill]) as runtime:
            try:
                await runtime.run(team, "go", run_id="r")
                return
            except qd.errors.StoreError as error:
                print(n, error)
            finally:
                resource.setrlimit(resource.RLIMIT_FSIZE, unlimited)


if __name__ == "__main__":
    FREEZE_AT, place = sys.argv[1:]
    try:
        asyncio.run(short_of_space(place) if FREEZE_AT == "nowhere" else frozen(place))
    except qd.QuarterdeckError as error:
        sys.exit(f"{type(error).__name__}: {error}")
