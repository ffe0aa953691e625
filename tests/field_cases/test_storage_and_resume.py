"""What goes into a store comes back the same, as data, and only to code that fits it."""

import json
import sqlite3
from contextlib import closing
from datetime import datetime, timedelta, timezone
from decimal import Decimal
from uuid import UUID

import psycopg
import pytest
from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

import quarterdeck as qd
from quarterdeck.errors import CorruptJournal, StoreError, TeamChanged
from quarterdeck.integrations.otel import Telemetry
from quarterdeck.testing import call
from tests.cli.shell import Shell
from tests.models.loopback import Says
from tests.till import Code, Till, pay, script


class Tripwire:
    made = 0

    def __init__(self, *args, **kwargs):
        Tripwire.made += 1


ENVELOPES = [
    {"$": "decimal", "v": "1"},
    {"$": f"{__name__}.Tripwire", "v": []},
    {"lc": 1, "type": "constructor", "id": [__name__, "Tripwire"], "kwargs": {}},
    {"py/object": f"{__name__}.Tripwire", "__class__": "Tripwire", "__module__": __name__},
]
AWKWARD = {
    "total": Decimal("19.90"),
    "placed": datetime(2026, 1, 2, 3, 4, tzinfo=timezone(timedelta(hours=5, minutes=30))),
    "id": UUID(int=7),
    "note": "half \udc00 and \0",
    "envelopes": ENVELOPES,
}


@qd.read_tool
async def find() -> dict:
    return AWKWARD


@pytest.mark.parametrize("store", ["memory"], indirect=True)
async def test_twice_the_turns_store_twice_as_much(desk):
    sizes = []
    for turns in (100, 200):
        desk.run_id = str(turns)
        limits = qd.Limits(max_model_calls=None)
        result = await desk.run([call("whoami")] * turns + ["done"], limits=limits)
        assert result.status == "completed"
        events = await desk.runtime.events(desk.run_id)
        sizes.append(sum(len(json.dumps(event.to_json())) for event in events))
    assert 1.8 < sizes[1] / sizes[0] < 2.1


async def test_a_resume_refuses_a_changed_tool_and_otherwise_shows_the_model_the_same(desk):
    @qd.read_tool
    async def connect() -> dict:
        desk.world.note("connect")
        return {"rows": [{"socket": object()}]}

    @qd.write_tool
    async def refund(order_id: str, amount: int) -> None:
        desk.world.note(f"refund {amount}")

    @qd.write_tool(name="refund")
    async def changed(order_id: str, amount: int, currency: str) -> None:
        desk.world.note("refund by new code")

    desk.give(find, connect, refund)
    big = call("refund", order_id="A", amount=500)
    replies = [["said \udc00", call("find"), call("connect")], big, "done"]
    (item,) = (await desk.run(replies)).pending
    live = [request for request in desk.model.requests if request.agent == "clerk"][-1].messages
    events = len(await desk.runtime.events(desk.run_id))
    found, refused = desk.model.told()
    assert json.loads(found) == AWKWARD | {
        "total": "19.90",
        "placed": "2026-01-02T03:04:00+05:30",
        "id": str(UUID(int=7)),
    }
    assert "result.rows[0].socket is of type object" in refused
    await desk.runtime.approve(item.id, by="ops")

    desk.give(find, connect, changed)
    with pytest.raises(TeamChanged, match="'clerk' write tool 'refund' changed"):
        await desk.resume()
    assert len(await desk.runtime.events(desk.run_id)) == events + 1

    desk.give(find, connect, refund)
    assert (await desk.resume()).status == "completed"
    assert desk.model.requests[0].messages[: len(live)] == live
    assert (desk.world.did("connect"), desk.world.did("refund")) == (["connect"], ["refund 500"])


async def test_data_that_names_a_class_comes_back_as_data(start, run_id):
    async def lead(run, input):
        found = await run.call(find)
        await run.ask("Go on?")
        return [input, found, run.context.caller]

    team = Code(lead)
    (item,) = (await start().run(team, ENVELOPES[1], caller=ENVELOPES[0], run_id=run_id)).pending
    await start().answer(item.id, "yes", by="ann")
    output = (await start().resume(team, run_id)).output
    assert (output, Tripwire.made) == ([ENVELOPES[1], AWKWARD, ENVELOPES[0]], 0)
    assert str(output[1]["total"]) == "19.90"


@pytest.mark.parametrize("store", ["sqlite", "postgres"], indirect=True)
@pytest.mark.parametrize(
    ("data", "error", "fix"),
    [
        ("'cos.system'", CorruptJournal, "backup"),
        ("""replace(data, '"format":2', '"format":3')""", StoreError, "Upgrade"),
    ],
    ids=["not JSON", "newer"],
)
async def test_a_record_that_cannot_be_read_runs_nothing(store, start, run_id, data, error, fix):
    till, runtime = Till(), start(model=script(pay(500), "done"))
    (item,) = (await runtime.run(till.agent, run_id, run_id=run_id)).pending
    await runtime.approve(item.id, by="ops")
    if store.startswith("sqlite"):
        database, table = sqlite3.connect(store.removeprefix("sqlite:///")), "events"
    else:
        database, table = psycopg.connect(store), "quarterdeck.events"
    with closing(database):
        where = f"kind = 'message' AND data LIKE '%{run_id}%'"
        database.execute(f"UPDATE {table} SET data = {data} WHERE {where}")
        database.commit()
    with pytest.raises(error, match=fix):
        await runtime.resume(till.agent, run_id)
    assert till.paid == []


@pytest.mark.parametrize("store", ["sqlite", "postgres"], indirect=True)
@pytest.mark.parametrize("provider", ["openai"])
async def test_half_a_character_breaks_no_request_trace_page_or_terminal(
    store, start, run_id, server, model, tmp_path
):
    spans, tracing = InMemorySpanExporter(), TracerProvider()
    tracing.add_span_processor(SimpleSpanProcessor(spans))
    server.script(Says("looking \udc00", [("find", "{}")]), Says("answer \udc00"))
    runtime = start(model=model, observers=[Telemetry(tracing, content=True)])
    result = await runtime.run(qd.Agent("a", "Help.", tools=[find]), "help", run_id=run_id)
    assert (await start().result(run_id)).output == "answer \udc00"
    assert "looking \ufffd" in server.seen[1].text
    assert b"answer " in encode_spans(spans.get_finished_spans()).SerializeToString()
    assert "answer \ufffd".encode() in result._repr_html_().encode()
    assert "answer \ufffd" in Shell(tmp_path)("show", run_id, "--store", store)
