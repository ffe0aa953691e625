import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from opentelemetry.sdk.trace.sampling import ParentBased, TraceIdRatioBased

import quarterdeck as qd
from quarterdeck.errors import ModelError, UsageError
from quarterdeck.integrations.otel import Redactor, Telemetry
from quarterdeck.models import Reply, Tokens
from quarterdeck.testing import ScriptedModel, delegate
from tests import parcels
from tests.integrations.otel import desk
from tests.integrations.otel.receiver import Receiver, attributes
from tests.serve.serving import Client, Process

TREE = """\
run desk
  invoke_workflow desk: paused
    chat made-up: ok
    invoke_agent action: paused
      chat made-up: ok
      execute_tool find_order: ok
      execute_tool broken: error
      execute_tool: unknown_tool
      chat made-up: ok
      execute_tool refund: paused
        chat made-up: ok
    chat made-up: ok
  invoke_workflow desk: completed
    invoke_agent action: completed
      execute_tool refund: ok
      chat made-up: ok
    chat made-up: ok""".splitlines()
ALONE = qd.Agent("a", "Work.")


@pytest.fixture
def receiver(monkeypatch):
    for name in [name for name in os.environ if name.startswith("OTEL_")]:
        monkeypatch.delenv(name)
    receiver = Receiver()
    yield receiver
    receiver.close()


async def settle(telemetry):
    with telemetry:
        async with qd.Runtime(model=desk.model, observers=[telemetry]) as runtime:
            paused = await runtime.run(desk.team, desk.TICKET, run_id="for ada@example.com")
            await runtime.resume(desk.team, paused.run_id)  # nothing is decided yet
            await runtime.approve(paused.pending[0].id, by="MARK-approver")
            await runtime.resume(desk.team, paused.run_id)
            return await runtime.resume(desk.team, paused.run_id), await runtime.events(
                paused.run_id
            )


def in_memory(**options):
    exporter, provider = InMemorySpanExporter(), TracerProvider(**options)
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    return exporter, provider


async def test_a_run_is_one_tree_with_the_journals_times_and_no_span_twice(receiver):
    result, events = await settle(Telemetry.otlp(receiver.url))
    assert receiver.tree() == TREE
    assert len({span.span_id for span in receiver.spans}) == len(receiver.spans) == len(TREE)
    chats = receiver.named("chat made-up")
    for kind, field in (("model_request", "start"), ("model_reply", "end")):
        times = [int(event.time * 1e9) for event in events if event.kind == kind]
        assert [getattr(span, f"{field}_time_unix_nano") for span in chats] == times
    assert attributes(chats[0])["gen_ai.provider.name"] == "openai"
    used = sum(attributes(span)["gen_ai.usage.input_tokens"] for span in chats)
    assert used == result.usage.input_tokens
    (broken,) = receiver.named("execute_tool broken")
    assert broken.status.code == broken.status.STATUS_CODE_ERROR
    assert attributes(receiver.named("execute_tool refund")[1])["quarterdeck.approved"] is True


async def test_metrics_add_up_to_the_runs_usage(receiver):
    usage = (await settle(Telemetry.otlp(receiver.url)))[0].usage
    assert receiver.total("gen_ai.client.inference.usage.input_tokens") == usage.input_tokens
    assert receiver.total("gen_ai.client.inference.usage.output_tokens") == usage.output_tokens
    calls = receiver.metrics["gen_ai.client.inference.duration"].data_points
    assert sum(point.count for point in calls) == usage.model_calls
    assert (receiver.total("quarterdeck.endings"), receiver.total("quarterdeck.pending")) == (2, 1)


async def test_tokens_read_from_and_written_to_the_cache_are_counted(receiver):
    reply = Reply("Hi", tokens=Tokens(input=100, output=2, cached=30, cache_written=60))
    with Telemetry.otlp(receiver.url) as telemetry:
        runtime = qd.Runtime(model=ScriptedModel({"a": [reply]}), observers=[telemetry])
        await runtime.run(qd.Agent("a", "Help."), "Hello")
    (chat,) = (span for span in receiver.spans if span.name.startswith("chat"))
    for name, tokens in (("cache_read.input_tokens", 30), ("cache_write.input_tokens", 60)):
        assert attributes(chat)[f"gen_ai.usage.{name}"] == tokens
        assert receiver.total(f"gen_ai.client.inference.usage.{name}") == tokens


async def test_no_content_leaves_unless_it_is_asked_for(receiver):
    await settle(Telemetry.otlp(receiver.url))
    assert b"find_order" in receiver.raw
    assert b"MARK" not in receiver.raw and b"example.com" not in receiver.raw


async def test_content_that_is_asked_for_is_redacted_errors_included(receiver):
    await settle(Telemetry.otlp(receiver.url, content=True, redactor=Redactor(r"M-\d+")))
    sent = receiver.raw.decode("latin-1")
    for word in ["ticket", "task", "argument", "result", "error", "reason", "receipt", "answer"]:
        assert f"MARK-{word}" in sent
    for secret in ["example.com", "4242 4242", "42424242", "hunter2", "M-1234"]:
        assert secret not in sent
    (message,) = json.loads(attributes(receiver.named("run desk")[0])["gen_ai.input.messages"])
    expected = "MARK-ticket from [email], card [card], member [redacted]"
    assert message == {"role": "user", "parts": [{"type": "text", "content": expected}]}
    assert receiver.named("execute_tool broken")[0].status.message.endswith("for [email]")


def test_the_standard_variables_link_a_pause_between_processes(receiver, tmp_path):
    def quarterdeck(*args):
        variables = {
            "OTEL_EXPORTER_OTLP_ENDPOINT": receiver.url,
            "QUARTERDECK_STORE": f"sqlite:///{tmp_path}/runs.db",
        }
        command = [sys.executable, "-m", "quarterdeck", *args]
        here = Path(__file__).parent
        done = subprocess.run(command, env=os.environ | variables, cwd=here, capture_output=True)
        assert done.returncode in (0, 3), done.stderr
        return done.stdout

    paused = json.loads(quarterdeck("run", "desk:team", desk.TICKET, "--json"))
    quarterdeck("approve", paused["pending"][0]["id"], "--by", "ops")
    quarterdeck("resume", "desk:team", paused["run_id"])
    assert receiver.tree() == TREE
    assert len({span.trace_id for span in receiver.spans}) == 1
    before, after = receiver.named("invoke_workflow desk")
    assert [link.span_id for link in after.links] == [before.span_id]
    assert b"MARK" not in receiver.raw


async def test_a_server_sends_what_it_holds_when_it_is_stopped(receiver, tmp_path):
    words = ("serve", "tests.serve.desk:team", "--port", "0")
    with Process(tmp_path, *words, OTEL_EXPORTER_OTLP_ENDPOINT=receiver.url) as server:
        url, secret = await server.printed(r"http://[\d.:]+"), await server.owner()
        async with Client(url, secret) as client:
            await client.run("ask")
        server.process.terminate()
        server.process.wait(60)
    assert receiver.tree() == ["run desk", "  invoke_workflow desk: paused"]
    assert receiver.total("quarterdeck.pending") == 1


async def test_parallel_tasks_of_one_worker_each_keep_their_calls(receiver):
    both = [delegate("a", "one"), delegate("a", "two")]
    model = ScriptedModel({"supervisor": [both, "done"], "a": ["1", "2"]}, delay=0.01)
    with Telemetry.otlp(receiver.url) as telemetry:
        async with qd.Runtime(model=model, observers=[telemetry]) as runtime:
            await runtime.run(qd.Supervisor([ALONE]), "go")
    assert receiver.tree()[3:7] == ["    invoke_agent a: completed", "      chat scripted: ok"] * 2


async def test_a_failed_run_and_its_model_call_are_errors(receiver):
    model = ScriptedModel({"a": [ModelError("MARK-refused")]})
    with Telemetry.otlp(receiver.url) as telemetry:
        async with qd.Runtime(model=model, observers=[telemetry]) as runtime:
            await runtime.run(ALONE, "go")
    kinds = {span.name: attributes(span).get("error.type") for span in receiver.spans}
    assert kinds == {"run a": None, "invoke_workflow a": "failed", "chat scripted": "model_error"}
    assert b"MARK" not in receiver.raw


async def test_a_queued_run_and_a_cancelled_pause_leave_whole_trees(receiver):
    with Telemetry.otlp(receiver.url) as telemetry:
        async with qd.Runtime(model=desk.model, observers=[telemetry]) as runtime:
            queued = await runtime.submit(desk.team, "go")
            await runtime.resume(desk.team, queued.run_id)
            await runtime.cancel(queued.run_id)
    assert receiver.tree() == [
        *TREE[:12],
        "  invoke_workflow desk: cancelled",
        "    invoke_agent action: cancelled",
        "      execute_tool refund: cancelled",
    ]


async def test_only_so_many_runs_are_held_open():
    exporter, provider = in_memory()
    telemetry = Telemetry(provider, max_open_runs=3)

    def never_ending(event):
        if event.kind != "ending":
            telemetry(event)

    async with qd.Runtime(model=ScriptedModel({"a": ["ok"]}), observers=[never_ending]) as runtime:
        for _ in range(10):
            await runtime.run(ALONE, "go")
    outcomes = [
        span.attributes.get("quarterdeck.outcome") for span in exporter.get_finished_spans()
    ]
    assert outcomes.count("abandoned") == 7


async def test_a_sampler_keeps_or_drops_a_run_whole():
    exporter, provider = in_memory(sampler=ParentBased(TraceIdRatioBased(0.5)))
    model = ScriptedModel({"a": ["ok"]})
    async with qd.Runtime(model=model, observers=[Telemetry(provider)]) as runtime:
        for number in range(20):
            await runtime.run(ALONE, "go", run_id=str(number))
    runs = [span.attributes["gen_ai.conversation.id"] for span in exporter.get_finished_spans()]
    assert 0 < len(set(runs)) < 20 and len(runs) == 3 * len(set(runs))


async def test_a_run_links_to_the_applications_span_and_leaves_its_ids_alone():
    exporter, provider = in_memory()
    tracer = provider.get_tracer("shop")
    model = ScriptedModel({"a": ["ok"]})
    async with qd.Runtime(model=model, observers=[Telemetry(provider)]) as runtime:
        with tracer.start_as_current_span("request") as request:
            await runtime.run(ALONE, "go")
    root = exporter.get_finished_spans()[0]
    assert root.links[0].context == request.get_span_context()
    assert tracer.start_span("next").get_span_context().trace_id != root.context.trace_id


async def test_long_content_is_cut_without_splitting_a_secret_open():
    exporter, provider = in_memory()
    observers = [Telemetry(provider, content=True)]
    async with qd.Runtime(model=ScriptedModel({"a": ["ok"]}), observers=observers) as runtime:
        for shift in range(17):
            await runtime.submit(ALONE, "\udc00" + " " * shift + "ada@example.com, " * 5000)
        await runtime.submit(ALONE, [{"n": None}] * 50_000)
    for span in exporter.get_finished_spans():
        sent = span.attributes["gen_ai.input.messages"]
        assert len(sent.encode()) < 20_000 and "…" in sent and "ada" not in sent


def test_telemetry_with_nowhere_to_go_is_refused(receiver, monkeypatch):
    with pytest.raises(UsageError, match="No tracer provider"):
        Telemetry()
    with pytest.raises(UsageError, match="OTEL_EXPORTER_OTLP_ENDPOINT"):
        Telemetry.otlp()
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", receiver.url)
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_PROTOCOL", "grpc")
    with pytest.raises(UsageError, match="OTLP/HTTP"):
        Telemetry.otlp()


async def test_the_judge_a_confirmation_an_edit_and_each_count_of_approvals_show(receiver):
    with Telemetry.otlp(receiver.url) as telemetry:
        async with qd.Runtime("memory://", observers=[telemetry]) as runtime:
            result = await runtime.run(parcels.team, "Order 4417 is urgent")
            for person in ("ada", "omar", "ada", "ana"):
                edit = {"speed": "air"} if person == "omar" else None
                item = result.pending[0].id
                await runtime.approve(item, by=f"MARK-{person}", args=edit, roles=["finance"])
                result = await runtime.resume(parcels.team, result.run_id)
    assert result.output == "Done." and b"MARK" not in receiver.raw and b"Dock" not in receiver.raw
    tree = receiver.tree()
    assert tree[tree.index("    execute_tool redirect: paused") + 1] == "      chat scripted: ok"
    spans = receiver.named("execute_tool redirect")
    notes = [(event.name, attributes(event)) for span in spans for event in span.events]
    assert ("quarterdeck.asked", {"answer": "yes"}) in notes
    waits = [facts for name, facts in notes if name == "quarterdeck.pending"]
    assert [(each["kind"], each.get("cause"), each.get("approved")) for each in waits] == [
        ("confirmation", "not_given", None),
        ("approval", None, 0),
        ("confirmation", "not_given", None),
        ("approval", None, 1),
    ]
    assert [n for n, span in enumerate(spans) if "quarterdeck.edited" in attributes(span)] == [2]
    assert attributes(spans[-1])["quarterdeck.approvals"] == 2
    assert receiver.total("quarterdeck.judgements") == 1


async def test_a_frozen_write_an_answer_meanwhile_and_a_withdrawal_show(receiver):
    with Telemetry.otlp(receiver.url) as telemetry:
        async with qd.Runtime("memory://", observers=[telemetry]) as runtime:
            await runtime.freeze(by="MARK-ops", reason="MARK-incident")
            [item] = (await runtime.run(parcels.team, "Order 4417?", run_id="r")).pending
            await runtime.approve(item.id, by="MARK-ada")
            await runtime.resume(parcels.team, "r")
            await runtime.follow_up(parcels.team, "r", "Hello?", while_waiting=True)
            await runtime.withdraw(item.id, by="MARK-ada")
    assert "    execute_tool redirect: frozen" in receiver.tree() and b"MARK" not in receiver.raw
    assert attributes(receiver.named("invoke_workflow clerk")[-1])["quarterdeck.answered"]
    assert [receiver.total(f"quarterdeck.{name}") for name in ("frozen", "withdrawals")] == [1, 1]


async def test_an_accepted_write_says_so_and_late_word_opens_no_span():
    @qd.write_tool(policy=lambda: qd.allow())
    def refund():
        return qd.Accepted()

    model = ScriptedModel({"a": [qd.call("refund"), "On its way."]})
    async with qd.Runtime(model=model) as runtime:
        await runtime.run(qd.Agent("a", "Pay.", tools=[refund]), "Refund me", run_id="r")
        await runtime.settle((await runtime.writes())[0].id, happened=False, by="bank")
        events = await runtime.events("r")
    exporter, tracers = InMemorySpanExporter(), TracerProvider()
    tracers.add_span_processor(SimpleSpanProcessor(exporter))
    with Telemetry(tracers) as telemetry:
        for event in events:
            telemetry(event)
    spans = exporter.get_finished_spans()
    outcomes = {span.name: span.attributes.get("quarterdeck.outcome") for span in spans}
    assert outcomes["execute_tool refund"] == "accepted"
    assert outcomes["invoke_workflow a"] == "completed"
