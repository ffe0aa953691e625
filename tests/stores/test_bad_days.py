"""Outages, full disks and frozen processes. Each ends clearly, and the run can go on."""

import asyncio
import itertools
import json
import os
import signal
import subprocess
import sys
import threading
from collections import defaultdict
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import psycopg
import pytest

import quarterdeck as qd
from quarterdeck.errors import StoreError
from quarterdeck.stores.postgres import PostgresStore
from tests import services
from tests.stores import patient
from tests.stores.relay import Relay
from tests.till import Till, pay, script


@pytest.fixture(scope="module")
def server():
    with services.Postgres() as server:
        yield server


def once(action):
    calls = itertools.count()
    return lambda: next(calls) or action()


async def kinds(runtime, run_id="r"):
    return [event.kind for event in await runtime.events(run_id) if event.kind != "resumed"]


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGQUIT], ids=["shutdown", "crash"])
async def test_a_run_rides_out_a_database_restart(server, how):
    back = threading.Timer(0.2, server.start)
    till = Till(after=once(lambda: (server.stop(how), back.start())), repeatable=True)
    async with qd.Runtime(server.new_database(), model=script(pay(5), pay(6), "Done.")) as runtime:
        result = await runtime.run(till.agent, "go", run_id="r")
        back.join()
        assert (result.status, till.paid) == ("completed", [5, 6])
        await runtime.run(till.agent, "go", run_id="calm")
        assert await kinds(runtime) == await kinds(runtime, "calm")


@pytest.mark.parametrize("when", ["before the intent", "during the write"])
async def test_a_long_outage_stops_the_run_and_it_resumes_afterwards(server, when):
    stop = once(lambda: server.stop(signal.SIGINT))
    if when == "during the write":
        till = Till(after=stop)
    else:
        till = Till(policy=lambda: (stop(), qd.allow())[1])
    store = PostgresStore(server.new_database(), patience=0.2)
    async with qd.Runtime(store, model=script(pay(5), "Done.")) as runtime:
        with pytest.raises(StoreError, match="intact. Bring the server back, then resume"):
            await runtime.run(till.agent, "go", run_id="r")
        assert till.paid == ([5] if when == "during the write" else [])
        server.start()
        result = await runtime.resume(till.agent, "r")
        assert [item.kind for item in result.pending] == ["in_doubt"] * (when == "during the write")
        for item in result.pending:
            await runtime.resolve(item.id, happened=True, result="paid", by="ops")
        assert ((await runtime.resume(till.agent, "r")).status, till.paid) == ("completed", [5])


async def test_losing_the_answer_to_any_statement_changes_nothing():
    async def ticket(run_id):
        till = Till(repeatable=True)
        [item] = (await runtime.run(till.agent, "go", run_id=run_id)).pending
        await runtime.approve(item.id, by="ops")
        assert (await runtime.resume(till.agent, run_id)).status == "completed"
        assert till.paid == [5, 500]
        return await kinds(runtime, run_id)

    model = script(pay(5), pay(500), "Done.")
    async with (
        Relay(services.postgres_url()) as relay,
        qd.Runtime(relay.url, model=model) as runtime,
    ):
        calm = await ticket("calm")
        assert relay.statements > 15
        for n in range(1, relay.statements + 1):
            relay.lose_at = relay.statements + n
            assert await ticket(f"r{n}") == calm


async def test_no_write_starts_when_postgres_has_no_room_for_its_intent():
    """A trigger raises the error that the server gives for a full disk."""
    till, url = Till(), services.postgres_url()
    async with qd.Runtime(url, model=script(pay(5), "Done.")) as runtime:
        with psycopg.connect(url, autocommit=True) as admin:
            admin.execute(
                "CREATE FUNCTION no_room() RETURNS trigger LANGUAGE plpgsql AS"
                " 'BEGIN RAISE disk_full; END';"
                "CREATE TRIGGER no_room BEFORE INSERT ON quarterdeck.events FOR EACH ROW"
                " WHEN (NEW.kind = 'intent') EXECUTE FUNCTION no_room()"
            )
            with pytest.raises(StoreError, match="Free some disk space"):
                await runtime.run(till.agent, "go", run_id="r")
            assert (till.paid, await runtime.due(till.agent)) == ([], ["r"])
            admin.execute("DROP FUNCTION no_room CASCADE")
        assert ((await runtime.resume(till.agent, "r")).status, till.paid) == ("completed", [5])


async def test_a_sqlite_file_that_cannot_grow_stops_the_run_wherever_it_is(tmp_path):
    command = [sys.executable, patient.__file__, "nowhere", tmp_path]
    paid, errors = defaultdict(list), {}
    for line in subprocess.check_output(command, text=True).splitlines():
        n, _, said = line.partition(" ")
        paid[n].append(int(said)) if said.isdigit() else errors.update({n: said})
    assert {len(paid[n]) for n in errors} == {0, 1, 2}
    for n, error in errors.items():
        assert "intact. Free some disk space" in error
        url = f"sqlite:///{tmp_path}/{n}.db"
        async with qd.Runtime(url, model=patient.model, deps=paid[n].append) as runtime:
            assert (await kinds(runtime)).count("intent") == len(paid[n])
            for item in (await runtime.resume(patient.team, "r")).pending:
                await runtime.resolve(item.id, happened=True, result="paid", by="ops")
            assert (await runtime.resume(patient.team, "r")).status == "completed"
        assert paid[n] == [5, 6]


@pytest.mark.parametrize("kind", ["sqlite", "postgres"])
@pytest.mark.parametrize("frozen_in", ["policy", "write"])
async def test_a_frozen_process_that_wakes_has_lost_its_run(kind, frozen_in, tmp_path):
    url, paid = services.store_url(kind, tmp_path), []
    command = [sys.executable, patient.__file__, frozen_in, url]
    sleeper = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)
    try:
        assert os.WIFSTOPPED(os.waitpid(sleeper.pid, os.WUNTRACED)[1])
        async with qd.Runtime(url, model=patient.model, deps=paid.append) as runtime:
            while not await runtime.due(patient.team):
                await asyncio.sleep(0.05)
            result = await runtime.resume(patient.team, "r")
            sleeper.send_signal(signal.SIGCONT)
            out, err = sleeper.communicate()
            assert "LeaseLost: Another process took over run 'r'" in err
            if frozen_in == "policy":
                assert (result.status, out, paid) == ("completed", "", [5, 6])
                return
            assert [item.kind for item in result.pending] == ["in_doubt"]
            assert (out, paid, (await kinds(runtime))[-1]) == ("5\n", [], "settled")
            assert ((await runtime.resume(patient.team, "r")).status, paid) == ("completed", [6])
    finally:
        sleeper.kill()
        sleeper.wait()


async def test_a_provider_outage_fails_the_run_and_resuming_repeats_no_write(monkeypatch):
    function = {"name": "refund", "arguments": '{"order": "A", "amount": 5}'}
    replies = [{"tool_calls": [{"id": "c", "type": "function", "function": function}]}]

    class Provider(BaseHTTPRequestHandler):
        def do_POST(self):
            self.rfile.read(int(self.headers["Content-Length"]))
            status, body = 503, {"error": {"message": "overloaded"}}
            if replies:
                message = {"role": "assistant", "content": None, **replies.pop()}
                status, body = 200, {"choices": [{"message": message, "finish_reason": "stop"}]}
            self.send_response(status)
            self.send_header("Content-Type", "application/json")
            self.send_header("Retry-After", "0")
            self.end_headers()
            self.wfile.write(json.dumps(body).encode())

    till = Till(asked_for=False)
    with ThreadingHTTPServer(("127.0.0.1", 0), Provider) as provider:
        threading.Thread(target=provider.serve_forever, args=(0.01,), daemon=True).start()
        monkeypatch.setenv("OPENAI_BASE_URL", f"http://127.0.0.1:{provider.server_port}/v1")
        monkeypatch.setenv("OPENAI_API_KEY", "test")
        async with qd.Runtime(
            services.postgres_url(), model="openai:test", retries=1, receipt=False
        ) as runtime:
            failed = await runtime.run(till.agent, "go", run_id="r")
            replies.append({"content": "Done."})
            resumed = await runtime.resume(till.agent, "r")
        provider.shutdown()
    assert (failed.status, len(failed.writes)) == ("failed", 1) and "overloaded" in failed.reason
    assert (resumed.output, till.paid) == ("Done.", [5])
