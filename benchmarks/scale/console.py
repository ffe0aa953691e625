"""Time the console's lists over many runs and pending items, at the server and in Chromium.

    python -m benchmarks.scale.console --runs 50000 --pending 5000 --store sqlite

The runs that wait, and 500 others, are real ones of a scripted model, and their tool is frozen. The
rest are copies of those 500 over 30 days, without the events, which no list reads. A time is the
median of 7 tries, after one that is shown apart. CPU is this process's, which is both server and
client.
"""

import argparse
import asyncio
import shutil
import statistics
import tempfile
import time
from decimal import Decimal

from playwright.async_api import async_playwright, expect

import quarterdeck as qd
from quarterdeck.models import Price
from quarterdeck.testing import ScriptedModel, call
from tests.serve.console.bank import refund
from tests.serve.console.driving import opened
from tests.serve.serving import serving
from tests.services import store_url
from tests.stores.test_upgrades import connected

_TRIES, _AT_ONCE, _ORIGINALS = 7, 200, 500


def _reply(request):
    if request.messages[-1].role == "tool":
        return "It is paid."
    verb, order_id, amount = request.messages[-1].text.split()
    return call("refund", order_id=order_id, amount=amount) if verb == "refund" else "It was sent."


team = qd.Agent("clerk", "Settle the ticket.", tools=[refund])
model = ScriptedModel({"clerk": _reply}, price=Price(Decimal(3), Decimal(15)), keep_requests=False)


async def fill(runtime, url, runs, pending):
    async def ticket(n, verb, amount):
        caller = {"email": f"c{n % 2000}@example.com"}
        result = await runtime.run(team, f"{verb} A{n} {amount}.50", caller=caller)
        if verb == "find" and n % 5 == 0:
            await runtime.follow_up(team, result.run_id, f"find later{n} 1")

    async def send(tickets):
        for start in range(0, len(tickets), _AT_ONCE):
            await asyncio.gather(*(ticket(*each) for each in tickets[start : start + _AT_ONCE]))

    originals = min(_ORIGINALS, runs - pending)
    await send([(n, ("refund", "find")[n % 2], 5) for n in range(originals)])
    await asyncio.to_thread(multiply, url, (runs - pending) // originals)
    await send([(originals + n, "refund", 101 + n % 293) for n in range(pending)])


def multiply(url, times):
    """Copy every row that lists read, each time with new ids and further back in time."""
    is_postgres = url.startswith("postgres")
    numbered = dict.fromkeys(("id", "run", "write"), "{0} + n * 100000")
    named = dict.fromkeys(("run_id", "key"), "{0} || '-' || n")
    earlier = dict.fromkeys(("time", "created_at", "updated_at"), f"{{0}} - n * {2.5e6 / times}")
    changed = numbered | named | earlier
    with connected(url) as db:
        for table in ("runs", "spend", "messages", "run_fields", "writes", "write_tags"):
            names = [
                column[0] for column in db.execute(f"SELECT * FROM {table} LIMIT 0").description
            ]
            values = ", ".join(changed.get(name, "{0}").format(name) for name in names)
            db.execute(
                f"INSERT INTO {table} {'OVERRIDING SYSTEM VALUE' * is_postgres} WITH RECURSIVE"
                f" copies (n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM copies WHERE n < {times})"
                f" SELECT {values} FROM copies, {table} WHERE n < {times}"
            )
        if is_postgres:
            for table in ("runs", "writes"):
                db.execute(f"ALTER TABLE {table} ALTER id RESTART WITH {(times + 1) * 100000}")
            db.execute("ANALYZE")  # as autovacuum would have, while so many runs came in


async def timed(name, work):
    walls, cpus = [], []
    for _ in range(_TRIES + 1):
        wall, cpu = time.perf_counter(), time.process_time()
        await work()
        walls.append((time.perf_counter() - wall) * 1000)
        cpus.append((time.process_time() - cpu) * 1000)
    first, wall, cpu = walls[0], statistics.median(walls[1:]), statistics.median(cpus[1:])
    print(f"| {name} | {first:.0f} | {wall:.0f} | {cpu:.0f} |", flush=True)


async def in_a_browser(served):
    async with async_playwright() as playwright:
        browser = await playwright.chromium.launch(executable_path=shutil.which("chromium"))
        async with opened(browser, served.tokens.link("owner", served.url)) as page:
            card = page.locator(".case:not([data-held])")
            await expect(card).to_be_visible()

            async def reload():
                await page.reload()
                await card.wait_for()

            async def step():
                await page.keyboard.press("j")
                await card.wait_for()

            await timed("Chromium: load the console, to the first whole card", reload)
            await timed("Chromium: `j`, to the next whole card", step)


async def main(options):
    month = f"since={time.time() - 29.5 * 86400}&step=3600"
    with tempfile.TemporaryDirectory() as folder:
        url = store_url(options.store, folder)
        async with serving(url, team=team, model=model) as served:
            await fill(served.runtime, url, options.runs, options.pending)
            await served.runtime.freeze("refund", by="ops")  # which keeps every expiry moving
            runs = await served["owner"].read("/api/runs")
            waiting = len(await served.runtime.pending(limit=options.runs))
            print(f"{runs['total']:,} runs and {waiting:,} pending items, on {options.store}\n")
            print("| Milliseconds | First | Median | CPU |\n| --- | --- | --- | --- |")
            for name, path in {
                "Inbox, 100 rows": "inbox?limit=100",
                "Inbox by amount": "inbox?limit=100&sort=amount",
                "Inbox search": "inbox?limit=100&search=c70@example",
                "Runs, 50 rows and the count": "runs",
                "Runs search by caller": "runs?search=c77@example",
                "Runs search of later messages": "runs?search=later75",
                "Runs search that finds nothing": "runs?search=nothing",
                "Runs of one caller": "runs?caller=C77@example.com",
                "Runs that need a person": "runs?standing=paused",
                "Runs that failed": "runs?standing=failed",
                "Writes, 50 rows": "writes",
                "Writes of one caller": "writes?caller=C78@example.com",
                "Overview": "overview",
                "Chart of 30 days": f"activity?{month}",
            }.items():

                async def get(path=path):
                    (await served["owner"].get(f"/api/{path}")).raise_for_status()

                await timed(name, get)
            await in_a_browser(served)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--runs", type=int, default=50_000)
    parser.add_argument("--pending", type=int, default=5_000)
    parser.add_argument("--store", choices=["sqlite", "postgres"], default="sqlite")
    asyncio.run(main(parser.parse_args()))
