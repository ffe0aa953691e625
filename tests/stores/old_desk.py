"""A desk that every release can run. As a program, it is the process of an earlier release.

python old_desk.py fill URL FOLDER      leaves a paused run of each kind, and exports the store
python old_desk.py fill_and_prune ...   also prunes, if the ledger would keep the pruned write
python old_desk.py load URL FOLDER      imports that export
python old_desk.py linger URL FOLDER    is at work while a later release upgrades the store
"""

import asyncio
import sys
from pathlib import Path

import quarterdeck as qd
from quarterdeck.errors import StoreError
from quarterdeck.testing import ScriptedModel, call

HAS_CONTROLS = hasattr(qd.Runtime, "freeze")  # the first release has only approvals and doubts
CALLER = {"email": "ada@example.com"}


class Desk:
    """A run's id is its input and its order. `before` runs in a tool, before it pays."""

    def __init__(self, folder, before=None):
        self._bank = Path(folder) / "paid.txt"
        self._bank.touch()

        def policy(order: str):
            if order == "two":
                return qd.ask("a large one", approvals=2)
            if order == "confirmation":
                return qd.confirm("Refund it?")
            return qd.ask("a check") if order in ("approval", "aside", "guard") else qd.allow()

        async def pay(order: str) -> str:
            """Pay for an order."""
            if before is not None:
                await before(order)
            with self._bank.open("a") as bank:
                print(order, file=bank)
            return "paid"

        self.refund = qd.write_tool(name="refund", policy=policy)(pay)
        tools = [self.refund, qd.write_tool(name="wire", policy=policy, idempotent=True)(pay)]
        self.agent = qd.Agent("desk", "Pay.", tools=tools)

    @property
    def paid(self):
        return sorted(self._bank.read_text().split())

    def runtime(self, url):
        def first(request):
            order = request.messages[0].text
            return call("wire" if order in ("frozen", "retry", "stuck") else "refund", order=order)

        return qd.Runtime(url, model=ScriptedModel({"desk": [first, "Done.", "Done."]}))

    def run(self, runtime, order):
        return runtime.run(self.agent, order, run_id=order, caller=CALLER)

    def guarded(self, runtime):
        guard = runtime.guard([self.refund], run_id="guard", caller=CALLER)
        return guard.call("refund", {"order": "guard"}, call_id="1")


async def fill(url, folder, prunes=False):
    async def before(order):
        if order == "doubt":
            raise OSError("no answer")

    desk = Desk(folder, before)
    async with desk.runtime(url) as runtime:
        for order in ("done", "approval", "doubt"):
            await desk.run(runtime, order)
        if HAS_CONTROLS:
            await runtime.freeze("wire", by="ops")
            for order in ("confirmation", "frozen", "aside"):
                await desk.run(runtime, order)
            await runtime.follow_up(desk.agent, "aside", "Well?", while_waiting=True)
            await runtime.approve((await desk.run(runtime, "two")).pending[0].id, by="maria")
            await desk.guarded(runtime)
            if prunes:
                assert await runtime.prune(0) == 1
        await runtime.export_runs(f"{folder}/runs.jsonl")


async def fill_and_prune(url, folder):
    await fill(url, folder, prunes=True)


async def load(url, folder):
    async with Desk(folder).runtime(url) as runtime:
        await runtime.import_runs(f"{folder}/runs.jsonl")


async def linger(url, folder):
    upgraded, waiting, tries = asyncio.Event(), set(), []

    async def wait(order):
        waiting.add(order)
        await upgraded.wait()

    async def before(order):
        tries.append(order)
        if order == "stuck" and not upgraded.is_set():
            raise OSError("no answer")
        if order in ("begun", "retry"):
            await wait(order)
        if order == "retry" and tries.count(order) == 1:
            raise OSError("no answer")

    async def report(order, work):
        try:
            print(order, (await work).status, flush=True)
        except StoreError as error:
            print(order, "refused" if "must be upgraded" in str(error) else error, flush=True)

    class Thinking:
        name = "thinking"

        async def complete(self, request):
            await wait("thinking")
            script = ScriptedModel({"desk": [call("refund", order="thinking"), "Done."]})
            return await script.complete(request)

    desk = Desk(folder, before)
    async with desk.runtime(url) as runtime, qd.Runtime(url, model=Thinking()) as slow:
        await desk.run(runtime, "stuck")
        # The first release asks nothing of its store between the quick tries of one write.
        at_work = {"begun": runtime, "thinking": slow} | (
            {"retry": runtime} if HAS_CONTROLS else {}
        )
        reports = asyncio.gather(*(report(o, desk.run(r, o)) for o, r in at_work.items()))
        while waiting != set(at_work):
            await asyncio.sleep(0.01)
        print("ready", flush=True)
        await asyncio.to_thread(sys.stdin.readline)
        upgraded.set()
        await reports
        await report("new", desk.run(runtime, "new"))
        await report("stuck", runtime.resume(desk.agent, "stuck"))


if __name__ == "__main__":
    asyncio.run(globals()[sys.argv[1]](*sys.argv[2:]))
