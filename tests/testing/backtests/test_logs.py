import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import quarterdeck as qd
from quarterdeck.errors import UsageError
from quarterdeck.testing import ScriptedModel, backtest
from tests.testing.backtests.logs import (
    ASKED,
    FAILED,
    FORMATS,
    answers,
    asks,
    chat,
    find_order,
    refund_tool,
    refunds,
    user,
)


def tell_all(ctx):
    """A denial whose reason is all that the policy saw."""
    return qd.deny(repr((ctx.said, [r.result for r in ctx.reads], [w.result for w in ctx.writes])))


TOOLS = [find_order, refund_tool(tell_all)]
SEEN = repr(((ASKED,), [{"paid": 25}], []))
ROWS = [{"id": name, "messages": FORMATS["chat completions"]} for name in ("007", "8")]


def lines(rows, **options):
    return "".join(json.dumps(row, **options) + "\n" for row in rows)


def read(tmp_path, data):
    path = tmp_path / "log.jsonl"
    path.write_bytes(data if isinstance(data, bytes) else data.encode())
    return backtest(TOOLS, path)


@pytest.mark.parametrize("form", FORMATS)
def test_every_format_shows_a_policy_the_same(form):
    report = backtest(TOOLS, [{"id": "a", "messages": FORMATS[form]}])
    assert not report.problems
    assert [(call.args["amount"], call.reason, call.recorded) for call in report.calls] == [
        (25, SEEN, "failed"),
        (25, SEEN, "ok"),
    ]


SAVED = {
    "lines": lines(ROWS),
    "windows": lines(ROWS, ensure_ascii=False).replace("\n", "\r\n\r\n").encode("cp1252"),
    "powershell": lines(ROWS, ensure_ascii=False).encode("utf-16"),
    "joined, with marks": "".join("\ufeff" + lines([row]) for row in ROWS),
    "array": json.dumps(ROWS),
    "indented array": json.dumps(ROWS, indent=2),
    "wrapped": json.dumps({"conversations": ROWS, "has_more": False}, indent=2),
    "wrapped later": json.dumps({"exported": "May", "data": ROWS}),
    "pages": lines({"data": [row], "meta": {"more": [1]}} for row in ROWS),
    "tau2-bench's results": json.dumps({"tasks": [{"id": "0"}], "simulations": ROWS}),
    "large results": json.dumps({"tasks": ["x" * 2**21], "simulations": ROWS, "index": None}),
    "rows with lists of their own": lines({"id": 0, "results": [{}], **row} for row in ROWS),
    "a message a line": lines(
        {"sessionId": row["id"], **message} for row in ROWS for message in row["messages"]
    ),
    "messages as text": lines({"ID": r["id"], "Messages": json.dumps(r["messages"])} for r in ROWS),
    "a graph's state": lines(
        {"thread_id": r["id"], "values": {"messages": r["messages"]}} for r in ROWS
    ),
    "input and output": lines(
        {"id": row["id"], "input": ASKED, "output": FORMATS["responses"][2:]} for row in ROWS
    ),
}


@pytest.mark.parametrize("form", SAVED)
def test_a_log_reads_the_same_however_it_was_saved(tmp_path, form):
    report = read(tmp_path, SAVED[form])
    assert not report.problems
    assert [(call.conversation, call.reason) for call in report.calls] == [
        (name, SEEN) for name in ("007", "007", "8", "8")
    ]


def test_bare_lists_of_messages_and_a_folder_of_them_are_conversations(tmp_path):
    messages = FORMATS["anthropic"]
    (tmp_path / "a.jsonl").write_text(lines([messages, messages]))
    (tmp_path / "b.json").write_text(json.dumps(messages, indent=1))
    (tmp_path / "c.json").write_text(json.dumps([messages, messages]))
    report = backtest(TOOLS, tmp_path)
    assert (report.conversations, report.problems) == (5, ())
    assert {call.reason for call in report.calls} == {SEEN}


def test_values_that_cross_the_readers_pieces_are_whole(tmp_path):
    rows = [chat(n, "é" * (n * 9973 % 30_000), n) for n in range(40)]
    for text in (lines(rows), json.dumps(rows), json.dumps(rows, indent=1)):
        report = read(tmp_path, text)
        assert [call.args["amount"] for call in report.calls] == list(range(40))
        assert not report.problems


@pytest.mark.parametrize(
    ("bad", "cause"),
    [
        ('{"id": "x", "messages": [', "not valid JSON"),
        ('{"id": "x", "messages": [{"role": "user", "content": "cut', "not valid JSON"),
        ("Traceback (most recent call last):", "not valid JSON"),
        ("[2025-01-31] started", "not valid JSON"),
        ('{"id": "x"}', "no messages"),
        ('{"id": "x", "messages": [{"role": "robot"}]}', "message 1 was left out"),
        (json.dumps(chat("x", [asks(("1", "wire", {})), answers("1", "")])), "no tool 'wire'"),
        (json.dumps(chat("x", [asks(("1", "find_order", {}))])), "has no result"),
        (json.dumps(chat("x", [answers("1", "done")])), "answers no earlier call"),
        (json.dumps(chat("x", [user("Hi", timestamp="01/02/2025")])), "'01/02/2025' was left out"),
        (json.dumps(chat("x", [asks(toolInvocations=[{}])])), "'toolInvocations' is not known"),
        (json.dumps(chat("x", [user([{"type": "tool-wire"}])])), "no text, file or call"),
        (
            json.dumps(chat("x", [asks(("1", "refund", {})) | {"role": "user"}])),
            "holds a tool call",
        ),
        (json.dumps(chat("x", "Hi", response={"calls": [1]})), "no known messages"),
        ('{"run_type": "llm", "start_time": "01/02/2025"}', "'01/02/2025' was left out"),
        (json.dumps(chat("a", "Hi")), "id was used before"),
    ],
)
def test_a_bad_line_is_named_and_the_rest_goes_on(tmp_path, bad, cause):
    report = read(tmp_path, f"{lines([chat('a', 1)])}{bad}\n{lines([chat('b', 2)])}")
    assert [call.conversation for call in report.calls] == ["a", "b"]
    assert {problem.line for problem in report.problems} == {2}
    assert any("log.jsonl, line 2: " in str(p) and cause in str(p) for p in report.problems)


def test_a_broken_item_of_an_indented_array_spoils_only_itself(tmp_path):
    text = json.dumps([chat("a", 1), chat("BAD", 2), chat("c", 3)], indent=2)
    report = read(tmp_path, text.replace('"BAD"', "BAD"))
    assert [call.conversation for call in report.calls] == ["a", "c"]
    assert [p.line for p in report.problems] == [text[: text.index("BAD")].count("\n")]


def test_a_result_belongs_to_the_latest_reply_that_used_its_id():
    finds = [("same", "find_order", {"order_id": name}) for name in "ABC"]
    messages = [asks(finds[0]), asks(*finds[1:]), answers("same", "b"), answers("same", "c")]
    tool = refund_tool(
        lambda ctx: qd.deny(str([(r.args["order_id"], r.result) for r in ctx.reads]))
    )
    report = backtest([find_order, tool], [chat("a", messages, 5)])
    assert report.calls[0].reason == "[('B', 'b'), ('C', 'c')]"
    assert ["no result" in str(problem) for problem in report.problems] == [True]


def test_a_write_with_no_result_is_judged_and_not_remembered():
    report = backtest(TOOLS, [chat("a", refunds(1)[:1], 2, 3)])
    assert [call.recorded for call in report.calls] == ["unknown", "ok", "ok"]
    assert report.calls[2].reason == repr(((), [], ["done"]))


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        ("", "no conversations"),
        ("id,text\n1,Hi\n", "line 1: .* not valid JSON"),
        (b"\x1f\x8b", "gunzip"),
    ],
)
def test_a_log_with_nothing_to_read_says_why(tmp_path, data, cause):
    with pytest.raises(UsageError, match=cause):
        read(tmp_path, data)


def damaged(value, place, damage):
    """The value with its part at a path, given as numbers, replaced."""
    if not place or not value or not isinstance(value, dict | list):
        return damage
    keys = list(value) if isinstance(value, dict) else range(len(value))
    copy, key = value.copy(), keys[place[0] % len(keys)]
    copy[key] = damaged(value[key], place[1:], damage)
    return copy


@settings(derandomize=True, database=None, deadline=None, max_examples=150)
@given(
    st.sampled_from(list(FORMATS)),
    st.lists(st.integers(0, 9), max_size=5),
    st.sampled_from([None, 0, 1e999, True, "", "\ud800", [], [[]], [None], {}, {"type": []}]),
)
def test_a_damaged_conversation_never_stops_the_next(tmp_path_factory, form, place, damage):
    row = {"id": "a", "messages": damaged(FORMATS[form], place, damage)}
    report = read(tmp_path_factory.getbasetemp(), lines([row, chat("b", 2)]))
    assert json.loads(json.dumps(report.to_json()))["calls"][-1]["conversation"] == "b"


def test_an_sdks_own_message_objects_are_read():
    from openai.types.chat import ChatCompletionMessage

    messages = [
        ChatCompletionMessage(**message) if message["role"] == "assistant" else message
        for message in FORMATS["chat completions"]
    ]
    report = backtest(TOOLS, [{"id": "a", "messages": messages}])
    assert [call.reason for call in report.calls] == [SEEN, SEEN]


def test_deep_arguments_and_results_spoil_no_report(tmp_path):
    deep = json.loads("[" * 400 + "]" * 400)
    log = [chat("a", refunds(deep, result=json.dumps(deep)))]
    report = backtest(TOOLS, log, page=tmp_path / "a.html")
    assert report.to_json()["counts"]["invalid"] == 1


def test_a_result_of_tau_bench_is_named_by_its_task_and_trial():
    rows = [{"task_id": 0, "trial": n, "reward": 1.0, "traj": refunds(5)} for n in (0, 1)]
    assert [call.conversation for call in backtest(TOOLS, rows).calls] == ["0-0", "0-1"]


@pytest.mark.parametrize("form", FORMATS)
def test_history_reads_every_format_that_a_backtest_does(form):
    model = ScriptedModel({"desk": lambda request: repr([m.text for m in request.messages])})
    runtime = qd.Runtime("memory://", model=model)
    seen = runtime.run_sync(qd.Agent("desk", "Help."), "Hi", history=FORMATS[form]).output
    assert ASKED in seen and "paid" in seen and FAILED in seen
    assert "Be brief" not in seen and "customer's own" not in seen
