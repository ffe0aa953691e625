"""What tracing tools export: OpenTelemetry's spans, Langfuse's observations, LangSmith's runs."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from typing import Any, Literal, NamedTuple

from quarterdeck.core.chat_logs import seconds
from quarterdeck.core.message_shapes import Fields, decoded, is_message, listed, unwrapped
from quarterdeck.files.columns import by_snake_case
from quarterdeck.values.codec import Json

Kind = Literal["model", "tool", "outer", "message", "other"]

THREAD_IDS = ("conversation_id", "thread_id", "session_id", "chat_id")

# Each tool's words for a kind of span. An outer span is an agent's or a chain's.
_KINDS: dict[str, Kind] = {
    **dict.fromkeys(("chat", "generate_content", "text_completion", "generation", "llm"), "model"),
    **dict.fromkeys(("execute_tool", "tool"), "tool"),
    **dict.fromkeys(("invoke_agent", "invoke_workflow", "agent", "chain", "span"), "outer"),
}
# The attributes that give each thing, in the GenAI conventions and as Langfuse's SDK sends them.
_ATTRIBUTES = {
    "kind": ("gen_ai.operation.name", "langfuse.observation.type"),
    "conversation": ("gen_ai.conversation.id", "session.id", "langfuse.session.id"),
    "input": ("gen_ai.input.messages", "gen_ai.tool.call.arguments", "langfuse.observation.input"),
    "output": ("gen_ai.output.messages", "gen_ai.tool.call.result", "langfuse.observation.output"),
}
_OTHER_CONVENTIONS = ("gen_ai.prompt", "llm.", "ai.", "openinference.", "traceloop.")
_HOLDS_MESSAGES = ("messages", "generations", "input", "contents", "output", "update")


class Span(NamedTuple):
    """A part of a conversation that a log holds apart from the rest.

    A tool's `input` and `output` are its arguments and its result. Those of other spans hold
    messages. A span of the kind "message" is known to be one message of the user's and its answer.
    """

    kind: Kind
    trace: str
    row: Fields  # what the user's own functions are told of it
    conversation: str = ""
    id: str = ""
    parent: str = ""
    start: float | None = None
    end: float | None = None
    input: Json = None
    output: Json = None
    tool: str = ""
    call_id: str = ""
    outcome: Literal["ok", "failed", "unknown"] = "ok"
    problem: str = ""


def spans_in(row: Fields) -> Iterator[Span] | None:
    """The spans in a row whose keys are in snake case, or None if it is no tracing tool's.

    They raise ValueError at a time that cannot be read.
    """
    for keys, read in _SHAPES:
        if row.keys() >= keys:
            return read(row)
    return None


def _otlp(row: Fields) -> Iterator[Span]:
    for signal, items in (("spans", "spans"), ("logs", "log_records")):
        for resource in _objects(row.get(f"resource_{signal}")):
            for scope in _objects(resource.get(f"scope_{signal}")):
                yield from map(_otel_span, _objects(scope.get(items)))


def _otel_span(given: Fields) -> Span:
    attributes = _any_value({"kvlistValue": {"values": given.get("attributes")}})
    is_a_reply = "gen_ai.output.messages" in attributes
    is_a_call = "gen_ai.tool.call.arguments" in attributes
    found = {
        thing: next((attributes.pop(key) for key in keys if key in attributes), None)
        for thing, keys in _ATTRIBUTES.items()
    }
    kind = _kind(found["kind"])
    if kind == "other" and (is_a_reply or is_a_call):  # the conventions allow other operations
        kind = "tool" if is_a_call else "model"
    has_failed = _object(given.get("status")).get("code") in (2, "STATUS_CODE_ERROR")
    span = Span(
        kind=kind,
        trace=identifier(given, "trace_id"),
        conversation=identifier(found, "conversation"),
        id=identifier(given, "span_id"),
        parent=identifier(given, "parent_span_id"),
        start=_time(given.get("start_time_unix_nano") or given.get("time_unix_nano")),
        end=_time(given.get("end_time_unix_nano")),
        input=found["input"],
        output=found["output"],
        tool=identifier(attributes, "gen_ai.tool.name") or identifier(given, "name"),
        call_id=identifier(attributes, "gen_ai.tool.call.id"),
        outcome="failed" if has_failed or "error.type" in attributes else "ok",
        row=attributes,
    )
    if "quarterdeck.outcome" in attributes:
        return _of_quarterdeck(span, str(attributes["quarterdeck.outcome"]))
    event = identifier(given, "event_name") or identifier(attributes, "event.name")
    if kind == "other" and event.startswith("gen_ai."):
        return span._replace(
            problem=f"the event {event!r:.80} is not known, and was left out.", id=""
        )
    if kind == "other" and any(key.startswith(_OTHER_CONVENTIONS) for key in attributes):
        return span._replace(problem="a span in other conventions than GenAI's was left out.")
    return span


def _of_quarterdeck(span: Span, outcome: str) -> Span:
    """Its model calls and its workers' tasks add nothing that a user said or that a tool did."""
    position = identifier(span.row, "quarterdeck.position")
    if span.kind != "tool":
        return span._replace(kind="other" if position else "message")
    span = span._replace(call_id=position)  # a call that waited has a span before and one after
    if outcome in ("paused", "frozen", "in_doubt", "abandoned"):
        return span._replace(outcome="unknown")
    return span._replace(outcome="ok" if outcome in ("ok", "accepted") else "failed")


def _any_value(value: Json) -> Json:
    """An attribute's value, which OTLP wraps in the name of its type."""
    if not isinstance(value, dict) or not value:
        return None
    kind, inner = next(iter(value.items()))
    if kind in ("arrayValue", "array_value"):
        return list(map(_any_value, listed(_object(inner).get("values"))))
    if kind in ("kvlistValue", "kvlist_value"):
        pairs = (pair for pair in listed(_object(inner).get("values")) if isinstance(pair, dict))
        return {str(pair.get("key")): _any_value(pair.get("value")) for pair in pairs}
    if kind in ("intValue", "int_value") and isinstance(inner, str):
        return decoded(inner)
    return inner


def _langsmith(run: Fields, trace: str = "") -> Iterator[Span]:
    """A run's own `session_id` is its project. A thread is named in its metadata."""
    extra = _object(run.get("extra"))
    metadata = _object(extra.get("metadata") or run.get("metadata"))
    kind = _kind(run["run_type"])
    trace = identifier(run, "trace_id") or trace or identifier(run, "parent_run_id", "id")
    output = decoded(run.get("outputs"))
    if isinstance(output, Mapping) and output.keys() == {"output"}:
        output = output["output"]
    is_unfinished = run.get("outputs") is None and not run.get("end_time")
    yield Span(
        kind=kind,
        trace=trace,
        conversation=identifier(metadata, *THREAD_IDS) or identifier(run, "thread_id"),
        id=identifier(run, "id", "run_id"),
        parent=identifier(run, "parent_run_id"),
        start=_time(run.get("start_time")),
        end=_time(run.get("end_time")),
        input=run.get("inputs"),
        output=output,
        tool=identifier(run, "name"),
        call_id=identifier(extra, "tool_call_id"),
        outcome="failed" if run.get("error") else "unknown" if is_unfinished else "ok",
        row=metadata,
    )
    for child in _objects(run.get("child_runs")):
        yield from _langsmith({"run_type": "", **child}, trace)


def _langfuse_observation(observation: Fields) -> Iterator[Span]:
    metadata = _object(observation.get("metadata"))
    yield Span(
        kind=_kind(observation.get("type")),
        trace=identifier(observation, "trace_id"),
        conversation=identifier(observation, "session_id"),
        id=identifier(observation, "id"),
        parent=identifier(observation, "parent_observation_id"),
        start=_time(observation.get("start_time")),
        end=_time(observation.get("end_time")),
        input=observation.get("input"),
        output=observation.get("output"),
        tool=identifier(observation, "name"),
        call_id=identifier(metadata, "tool_call_id"),
        outcome="failed" if observation.get("level") == "ERROR" else "ok",
        row={"user_id": observation.get("user_id"), **metadata},
    )


def _langfuse_trace(row: Fields) -> Iterator[Span]:
    trace = by_snake_case(_object(row.get("trace"))) or row
    shared = {"trace_id": trace.get("id")}
    yield from _langfuse_observation(
        {**trace, **shared, "type": "span", "start_time": trace.get("timestamp")}
    )
    # A list of traces has only the ids of their observations.
    for each in _objects(row.get("observations") or trace.get("observations")):
        yield from _langfuse_observation({**shared, **each})


_SHAPES: tuple[tuple[set[str], Callable[[Fields], Iterator[Span]]], ...] = (
    ({"resource_spans"}, _otlp),
    ({"resource_logs"}, _otlp),
    ({"resource_metrics"}, _otlp),
    ({"run_type"}, _langsmith),
    ({"trace", "observations"}, _langfuse_trace),
    ({"id", "timestamp", "observations"}, _langfuse_trace),
    ({"trace_id", "type", "start_time"}, _langfuse_observation),
    ({"id", "timestamp", "project_id", "bookmarked"}, _langfuse_trace),
)


def messages_in(value: Json, role: str | None) -> list[Json] | None:
    """The messages in a span's input or output, or None if it holds something else.

    Plain text is a message of this `role`, if there is one.
    """
    data = decoded(value)
    if isinstance(data, list):
        if data and isinstance(data[0], list):  # LangChain sends a batch, and gets one back
            data = data[0]
        while data and _describes_a_tool(data[-1]):
            data = data[:-1]
        return data if not data or any(map(is_message, data)) else None
    if isinstance(data, Mapping):
        if is_message(data):
            return [data]
        key = next((key for key in _HOLDS_MESSAGES if data.get(key)), None)
        return None if key is None else messages_in(data[key], role)
    if data is None:
        return []
    text = data if isinstance(data, str) else str(value)
    # Tracing tools cut long values, and what is left of a list of messages is no one's words.
    is_cut = text.lstrip().startswith(("[{", '{"'))
    return None if role is None or is_cut else [{"role": role, "content": text}]


def _describes_a_tool(message: Json) -> bool:
    """Langfuse adds the tools that a model was offered to its input, as messages of theirs."""
    is_bare = isinstance(message, dict) and message.keys() == {"role", "content"}
    return is_bare and message["role"] == "tool" and isinstance(message["content"], dict)


def arguments_of(span: Span) -> Json:
    arguments = decoded(span.input)
    if isinstance(arguments, Mapping) and arguments.keys() == {"args", "kwargs"}:
        return arguments if arguments["args"] else arguments["kwargs"]  # Langfuse's decorator
    return arguments


def result_holder(span: Span) -> Fields:
    """A tool's output as a tool's message, which in LangChain it already is."""
    output = span.output
    if isinstance(output, str) and '"tool_call_id"' in output:
        output = decoded(output)
    fields = unwrapped(output) if isinstance(output, Mapping) else {}
    return fields if "tool_call_id" in fields and "content" in fields else {"content": span.output}


def identifier(row: Fields, *keys: str) -> str:
    for key in keys:
        if (given := row.get(key)) not in (None, ""):
            if isinstance(given, float) and given.is_integer():
                given = int(given)
            return str(given).strip()
    return ""


def _kind(word: Json) -> Kind:
    return _KINDS.get(str(word).lower(), "other")


def _time(given: Json) -> float | None:
    return seconds(given) if given else None


def _object(value: Json) -> Fields:
    value = decoded(value)
    return value if isinstance(value, Mapping) else {}


def _objects(value: Json) -> Iterator[dict[str, Any]]:
    return (by_snake_case(each) for each in listed(value) if isinstance(each, Mapping))
