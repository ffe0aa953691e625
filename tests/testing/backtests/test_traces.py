"""Logs that spread a conversation over spans, or over a row for each request."""

import json
import random
from pathlib import Path

import pytest
from google.protobuf.json_format import MessageToDict
from hypothesis import given, settings
from hypothesis import strategies as st
from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

import quarterdeck as qd
from benchmarks.scale.backtest import write_log
from benchmarks.scale.log_formats import FORMATS
from quarterdeck.errors import UsageError
from quarterdeck.integrations.otel import Telemetry
from quarterdeck.testing import ScriptedModel, backtest, call
from tests.testing.backtests.logs import answers, asks, chat, refund_tool, refunds, user
from tests.testing.backtests.test_logs import TOOLS, damaged, lines, read

RECORDED = Path(__file__).with_name("recorded")
FILES = sorted(file.name for file in RECORDED.glob("*.json*"))
SAID = ("What did order A1 cost?", "Refund it, please.")
SEEN = repr((SAID, [{"paid": 25}], []))
WRITES = [(26, "failed", SEEN), (25, "ok", SEEN)]


def writes(report):
    return [(each.args["amount"], each.recorded, each.reason) for each in report.calls]


def rows_of(name):
    return [json.loads(line) for line in (RECORDED / name).read_text("utf-8").splitlines()]


def says(text):
    return {"role": "assistant", "content": text}


@pytest.mark.parametrize("name", FILES)
def test_what_a_real_tool_wrote_shows_a_policy_the_conversation(name):
    report = backtest(TOOLS, RECORDED / name)
    copies = 2 if name == "otel-langfuse.jsonl" else 1
    assert (report.conversations, report.problems) == (copies, ())
    assert writes(report) == WRITES * copies
    assert all(each.time > 1.7e9 for each in report.calls)


@pytest.mark.parametrize("name", [name for name in FILES if name.endswith(".jsonl")])
def test_spans_may_come_in_any_order_and_twice(tmp_path, name):
    rows = rows_of(name) * 2
    random.Random(1).shuffle(rows)
    (tmp_path / "a.jsonl").write_text(lines(rows[:3]))
    (tmp_path / "b.json").write_text(json.dumps(rows[3:], indent=1))
    assert writes(backtest(TOOLS, tmp_path)) == writes(backtest(TOOLS, RECORDED / name))


@pytest.mark.parametrize(
    "is_kept",
    [
        lambda run: run["run_type"] == "llm",
        lambda run: run["run_type"] != "llm",
        lambda run: run["parent_run_id"] is None,
    ],
    ids=["only the model's", "all but the model's", "only the roots"],
)
def test_an_export_of_some_kinds_of_run_is_enough(is_kept):
    report = backtest(TOOLS, filter(is_kept, rows_of("langsmith-langgraph.jsonl")))
    assert (writes(report), report.problems) == (WRITES, ())
    assert {each.conversation for each in report.calls} == {"chat-7"}


def test_langfuse_traces_give_their_session_and_user_to_their_observations():
    [page] = rows_of("langfuse-observations.json")
    traces = {}
    for each in page["data"]:
        about = {"sessionId": each.pop("sessionId"), "userId": each.pop("userId")}
        trace = {"trace": {"id": each["traceId"], "timestamp": each["startTime"], **about}}
        traces.setdefault(each["traceId"], trace | {"observations": []})["observations"] += [each]
    assert writes(backtest(TOOLS, traces.values())) == WRITES
    tool = refund_tool(lambda ctx: qd.deny(ctx.caller))
    report = backtest([tool], traces.values(), caller=lambda row: f"{row['id']} {row['user_id']}")
    assert {each.reason for each in report.calls} == {"plain ada"}


async def own_spans(content):
    @qd.read_tool
    def find_order(order_id: str) -> dict:
        return {"paid": 25}

    @qd.write_tool(policy=lambda amount: qd.deny("no") if amount > 25 else qd.ask("check"))
    def refund(order_id: str, amount: int) -> str:
        return "done"

    script = [
        call("find_order", order_id="A1"),
        "It cost 25.",
        call("refund", order_id="A1", amount=26),
        call("refund", order_id="A1", amount=25),
        "Refunded.",
    ]
    agent = qd.Agent("a", "Help.", tools=[find_order, refund], model=ScriptedModel({"a": script}))
    exporter = InMemorySpanExporter()
    provider = TracerProvider()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    telemetry = Telemetry(tracer_provider=provider, content=content)
    async with qd.Runtime("memory://", observers=[telemetry]) as runtime:
        await runtime.run(agent, SAID[0], run_id="r")
        [item] = (await runtime.follow_up(agent, "r", SAID[1])).pending
        await runtime.approve(item.id, by="ann")
        await runtime.resume(agent, "r")
    return MessageToDict(encode_spans(exporter.get_finished_spans()))


async def test_a_write_that_waited_in_quarterdecks_own_spans_counts_once():
    report = backtest(TOOLS, [await own_spans(content=True)])
    assert (writes(report), report.problems) == (WRITES, ())


async def test_spans_without_content_say_what_to_turn_on():
    report = backtest(TOOLS, [await own_spans(content=False)])
    assert not report.calls
    assert any("'refund' has no arguments. Have the tracing" in str(p) for p in report.problems)


@pytest.mark.parametrize(
    ("key", "cause"),
    [("http.route", "no span here is a model's"), ("llm.model_name", "other conventions")],
)
def test_spans_that_are_not_understood_are_reported(key, cause):
    span = {"traceId": "1", "attributes": [{"key": key, "value": {"stringValue": "x"}}]}
    try:
        problems = backtest(
            TOOLS, [{"resourceSpans": [{"scopeSpans": [{"spans": [span]}]}]}]
        ).problems
    except UsageError as error:
        problems = [error]
    assert [cause in str(problem) for problem in problems] == [True]


def run(id, kind, inputs, outputs, **more):
    fields = {"run_type": kind, "inputs": inputs, "outputs": outputs, "start_time": 1e9 + id}
    return {"id": id, "trace_id": "t", **fields, **more}


def test_the_task_of_an_agent_inside_a_tool_is_not_the_users():
    made, _ = refunds(5)
    runs = [
        run(1, "llm", [user("Help.")], asks(("1", "find_order", {"order_id": "A1"}))),
        run(2, "tool", {"order_id": "A1"}, {"output": "x"}, name="find_order"),
        run(3, "llm", [user("The user wants a refund.")], made, parent_run_id=2),
    ]
    assert [each.reason for each in backtest(TOOLS, runs).calls] == [repr((("Help.",), ["x"], []))]


@pytest.mark.parametrize("call_id", ["c", "the framework's own", None])
def test_a_request_or_a_tool_that_two_layers_traced_counts_once(call_id):
    made, _ = refunds(5)
    arguments = {"order_id": "A1", "amount": 5}
    ran = {"name": "refund", "extra": {"tool_call_id": call_id}}
    runs = [
        run(1, "llm", [user("Help.")], made),
        run(2, "llm", [{"type": "human", "content": "Help."}], made),
        run(3, "tool", arguments, {"output": "done"}, **ran),
        run(4, "tool", arguments, {"output": "done"}, parent_run_id=3, **ran),
    ]
    assert writes(backtest(TOOLS, runs)) == [(5, "ok", repr((("Help.",), [], [])))]


def test_a_tool_that_ran_twice_for_one_call_counts_twice():
    tool = ("tool", {"order_id": "A1", "amount": 5}, {"output": "done"})
    runs = [run(1, "llm", [user("Help.")], refunds(5)[0])]
    runs += [run(number, *tool, name="refund") for number in (2, 3)]
    assert [each.recorded for each in backtest(TOOLS, runs).calls] == ["ok", "ok"]


@pytest.mark.parametrize(
    ("ran", "found"),
    [
        ({"order_id": "A1", "amount": "5", "note": ""}, [(5, "ok")]),
        ({"args": ["A1", 5], "kwargs": {}}, [(5, "ok")]),
        ({"order_id": "A1", "amount": 500}, [(5, "unknown"), (500, "ok")]),
    ],
)
def test_a_tools_span_answers_only_a_call_that_agrees_with_it(ran, found):
    runs = [run(1, "llm", [user("Help.")], refunds(5)[0]), run(2, "tool", ran, {}, name="refund")]
    assert [write[:2] for write in writes(backtest(TOOLS, runs))] == found


def test_a_span_with_messages_is_read_whatever_its_operation_is_called(tmp_path):
    text = (RECORDED / "otel-openai.jsonl").read_text("utf-8")
    assert writes(read(tmp_path, text.replace('"chat"', '"converse"'))) == WRITES


def test_a_cut_input_is_reported_and_its_reply_is_still_judged():
    report = backtest(TOOLS, [run(1, "llm", '[{"role": "user", "content": "Re', refunds(5)[0])])
    assert [each.reason for each in report.calls] == [repr(((), [], []))]
    assert "no known messages" in str(report.problems[0])


def requests(messages, window=None, **more):
    """A row for each reply, with the last `window` messages before it."""
    return [
        {
            "request": {"messages": messages[max(0, n - (window or n)) : n]},
            "response": {"choices": [{"message": message}]},
            **more,
        }
        for n, message in enumerate(messages)
        if message["role"] == "assistant"
    ]


# The same words, and the same call under the same id, each really come twice.
TWICE = chat("", "yes", 5, [says("Again?")], "yes", 5, [says("Again?")], "no", 7, [says("Bye.")])


@pytest.mark.parametrize("window", [None, 1, 2, 3, 5])
def test_a_row_for_each_request_is_judged_as_the_whole_conversation_is(window):
    report = backtest(TOOLS, requests(TWICE["messages"], window, session_id="s"))
    assert (report.conversations, report.problems) == (1, ())
    assert writes(report) == writes(backtest(TOOLS, [TWICE]))


@pytest.mark.parametrize("step", [1, -1], ids=["oldest first", "newest first"])
@pytest.mark.parametrize("named", [True, False])
def test_requests_of_conversations_that_begin_alike_are_told_apart(step, named):
    chats = [chat(n, "Hi", [says("Hello.")], f"Refund {n}.", n, [says("Done.")]) for n in (1, 2, 3)]
    each = [requests(c["messages"], **({"session_id": c["id"]} if named else {})) for c in chats]
    rows = [row for together in zip(*each, strict=True) for row in together][::step]
    report = backtest(TOOLS, [{"id": f"request {n}", **row} for n, row in enumerate(rows)])
    assert (report.conversations, report.problems) == (3, ())
    assert sorted(writes(report)) == writes(backtest(TOOLS, chats))


def test_requests_with_no_name_and_a_cut_history_are_joined_by_their_calls_ids():
    made = ("call_0123456789abcdef", "refund", {"order_id": "A1", "amount": 5})
    messages = [user("Refund."), asks(made), answers(made[0], "done"), says("Done.")]
    report = backtest(TOOLS, requests(messages, window=2))
    assert [each.recorded for each in report.calls] == ["ok"]


def test_requests_with_no_times_are_put_in_order_by_their_histories():
    rows = requests(TWICE["messages"], session_id="s")
    random.Random(3).shuffle(rows)
    assert writes(backtest(TOOLS, rows)) == writes(backtest(TOOLS, [TWICE]))


def test_a_model_that_loops_makes_each_of_its_calls():
    messages = chat("", "Refund.", 5, 5, 5, 5, [says("Done.")])["messages"]
    assert len(backtest(TOOLS, requests(messages, window=1, session_id="s")).calls) == 4


def test_a_request_that_was_logged_twice_counts_once():
    rows = requests(chat("", "Refund.", 5, [says("Done.")])["messages"], session_id="s")
    rows = [{"id": f"request {n}", **row} for n, row in enumerate(rows)]
    assert len(backtest(TOOLS, [*rows, *rows]).calls) == 1


def test_snapshots_of_a_thread_count_a_write_once():
    states = [
        {"thread_id": "t", "values": {"messages": TWICE["messages"][:n]}} for n in range(1, 13)
    ]
    assert writes(backtest(TOOLS, states)) == writes(backtest(TOOLS, [TWICE]))


@pytest.mark.parametrize("form", FORMATS)
def test_the_benchmarks_formats_hold_the_same_conversations(tmp_path, form):
    write_log([TWICE | {"user_id": "ada"}], form, 2, tmp_path / "log.json")
    report = backtest(TOOLS, tmp_path / "log.json", caller=lambda row: row["user_id"])
    assert (writes(report), report.problems) == (writes(backtest(TOOLS, [TWICE])) * 2, ())


@settings(derandomize=True, database=None, deadline=None, max_examples=150)
@given(
    st.sampled_from(["otel-openai.jsonl", "langsmith-openai.jsonl", "langfuse-observations.json"]),
    st.lists(st.integers(0, 40), min_size=1, max_size=12),
    st.sampled_from([None, 0, 1e999, True, "", "\ud800", [], [[]], [None], {}, {"type": []}]),
)
def test_a_damaged_span_never_stops_the_rest(tmp_path_factory, name, place, damage):
    rows = damaged(rows_of(name), place, damage)
    report = read(tmp_path_factory.getbasetemp(), lines([*rows, chat("b", 2)]))
    assert "b" in [each["conversation"] for each in report.to_json()["calls"]]
