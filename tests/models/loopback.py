"""A real HTTP server on 127.0.0.1 that speaks Chat Completions, Responses and Messages.

    with Loopback() as server:
        server.script(Says(calls=[("find_order", '{"order_id": "1"}')]), Says("Shipped."))
        model = server.model("openai")

The path picks the dialect, and `"stream": true` the framing. Like the real services, it answers
400 to unpaired call ids, malformed arguments, lone surrogates, empty Anthropic text blocks and,
in OpenAI's dialects, tools' arrays without `items`.
`services.py` adds what single services refuse.
"""

import base64
import json
import re
import threading
import time
from contextlib import suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from quarterdeck import models

PROVIDERS = {
    "openai": "OpenAIChat",
    "openai-responses": "OpenAIResponses",
    "anthropic": "Anthropic",
    "ollama": "Ollama",
}
# By the last word of the path. Bedrock and Vertex have their own for Messages.
DIALECTS = {"completions": "chat", "responses": "responses"}
DIALECTS |= dict.fromkeys(("messages", "invoke", "rawPredict", "streamRawPredict"), "messages")
MODEL_ID = "loopback-2026-01-01"


@dataclass
class Says:
    """A reply, in whichever dialect is asked. `usage` is (input, output, cached), or None."""

    text: str | None = None
    calls: list = field(default_factory=list)
    usage: tuple | None = (20, 5, 0)
    refusal: str | None = None
    truncated: bool = False
    opaque: str | None = None
    delay: float = 0


@dataclass
class Raw:
    """A response as given. Bytes go as they are, and anything else as JSON."""

    body: object
    status: int = 200
    headers: dict = field(default_factory=dict)


@dataclass
class Events:
    """A stream of these events. With `cut`, the connection then breaks."""

    events: list
    cut: bool = False


class Stall:
    """Never answers."""


class Drip:
    """Sends a byte every 50 ms, for ever."""


class Hangup:
    """Closes the connection without a word."""


def fails(status, message="it went wrong", headers=None, **error):
    return Raw({"error": {"message": message, **error}}, status, headers or {})


@dataclass
class Seen:
    dialect: str
    headers: dict
    body: dict
    text: str
    port: int
    at: float
    path: str

    @property
    def instructions(self):
        if self.dialect == "chat":
            return "".join(m["content"] for m in self.body["messages"] if m["role"] == "system")
        return self.body.get("instructions") or "".join(
            block["text"] for block in self.body.get("system", ())
        )

    @property
    def tools(self):
        return [tool.get("function", tool)["name"] for tool in self.body.get("tools", ())]

    @property
    def schema(self):
        """The schema that the server is asked to enforce, or None."""
        body = self.body
        shape = body.get("response_format", {}).get("json_schema")
        shape = shape or body.get("text", body.get("output_config", {})).get("format")
        return shape and shape["schema"]

    @property
    def turns(self):
        """The transcript: (role, text), ("file", media type, bytes), ("call", id, name, arguments)
        and ("result", id, text)."""
        return list(_TURNS[self.dialect](self.body))


class Loopback:
    def __init__(self):
        self.seen = []
        self.refused = []
        self.demand = lambda seen: None  # a further check: gives a 400's reason, a Raw, or None
        self.shown = Raw({})  # what Ollama's /api/show answers
        self.shows = []
        self.most_at_once = 0
        self.connections = 0
        self._at_once = 0
        self._answer = lambda seen: Says("ok")
        self._lock = threading.Lock()
        self._stopping = threading.Event()
        self._server = _Server(("127.0.0.1", 0), _Handler)
        self._server.loopback = self
        self.url = f"http://127.0.0.1:{self._server.server_port}"

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.005,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self._stopping.set()
        self._server.shutdown()
        self._server.server_close()

    def script(self, *replies):
        """Give these replies in order, and then the last one again and again."""
        queue = list(replies)
        self._answer = lambda seen: queue.pop(0) if len(queue) > 1 else queue[0]

    def answer(self, choose):
        """Reply with `choose(seen)`."""
        self._answer = choose

    def model(self, provider, name="test-model", **options):
        url = self.url if provider in ("anthropic", "ollama") else f"{self.url}/v1"
        return getattr(models, PROVIDERS[provider])(name, base_url=url, **options)

    def _reply_to(self, seen):
        with self._lock:
            self.seen.append(seen)
            if reason := _objection(seen) or self.demand(seen):
                self.refused.append(reason)
                if isinstance(reason, Raw):
                    return reason
                return fails(400, reason, type="invalid_request_error")
            reply = self._answer(seen)
            if not isinstance(reply, Says):
                return reply
            self._at_once += 1
            self.most_at_once = max(self.most_at_once, self._at_once)
        self._stopping.wait(reply.delay)
        with self._lock:
            self._at_once -= 1
        body = BODIES[seen.dialect](reply)
        return Events(STREAMS[seen.dialect](body, seen)) if seen.body.get("stream") else Raw(body)


class _Server(ThreadingHTTPServer):
    request_queue_size = 128


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def handle(self):
        loopback = self.server.loopback
        with loopback._lock:
            loopback.connections += 1
        with suppress(ConnectionError):
            super().handle()
        with loopback._lock:
            loopback.connections -= 1

    def do_POST(self):
        loopback = self.server.loopback
        text = self.rfile.read(int(self.headers["content-length"])).decode()
        headers = {name.lower(): value for name, value in self.headers.items()}
        if self.path.startswith("/api/show"):
            loopback.shows.append(json.loads(text))
            reply = loopback.shown
        else:
            dialect = DIALECTS[re.split("[/:]", self.path.partition("?")[0])[-1]]
            port = self.client_address[1]
            seen = Seen(dialect, headers, json.loads(text), text, port, time.monotonic(), self.path)
            reply = loopback._reply_to(seen)
        if isinstance(reply, Raw):
            body = reply.body if isinstance(reply.body, bytes) else json.dumps(reply.body).encode()
            plain = {"content-type": "application/json", "content-length": len(body)}
            self._start(reply.status, plain | reply.headers)
            self.wfile.write(body)
        elif isinstance(reply, Events):
            self._start(200, {"content-type": "text/event-stream", "transfer-encoding": "chunked"})
            for event in reply.events:
                named = isinstance(event, dict) and "type" in event
                data = event if isinstance(event, str) else json.dumps(event, ensure_ascii=False)
                lines = (f"event: {event['type']}\n" if named else "") + f"data: {data}\n\n"
                self._chunk(lines.encode(errors="backslashreplace"))
            self.close_connection = reply.cut
            if not reply.cut:
                self._chunk(b"")
        else:
            self.close_connection = True
            if isinstance(reply, Stall):
                loopback._stopping.wait()
            elif isinstance(reply, Drip):
                kind = "text/event-stream" if seen.body.get("stream") else "application/json"
                self._start(200, {"content-type": kind, "transfer-encoding": "chunked"})
                while not loopback._stopping.wait(0.05):
                    self._chunk(b"\n")

    def _start(self, status, headers):
        self.send_response_only(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()

    def _chunk(self, data):
        self.wfile.write(b"%x\r\n%s\r\n" % (len(data), data))


def _objection(seen):
    if seen.headers.get("content-type") != "application/json":
        return "the body is not declared as JSON"
    if any(not re.fullmatch(r"[\w-]{1,64}", name, re.ASCII) for name in seen.tools):
        return "invalid tool name"
    if seen.schema and seen.schema.get("type") != "object":
        return "the schema's root must be an object"
    if seen.dialect != "messages" and _lacks_items(seen.body.get("tools")):
        return "Invalid schema for function: array schema missing items."
    if seen.dialect == "responses" and (names := seen.body.keys() & {"reasoning_effort", "seed"}):
        return f"Unknown parameter: '{min(names)}'."
    try:
        turns = seen.turns
        json.dumps([seen.body, turns], ensure_ascii=False, default=repr).encode()
    except ValueError as error:
        return f"malformed arguments or text: {error}"
    used, waiting, answering = set(), set(), False
    for kind, first, *rest in turns:
        if kind == "call":
            if not first or first in used or (waiting and answering):
                return f"call id {first!r} is empty, repeated or misplaced"
            if not isinstance(rest[1], dict):
                return "arguments must be an object"
            used.add(first)
            waiting.add(first)
        elif kind == "result":
            if first not in waiting:
                return f"result {first!r} answers no call"
            waiting.remove(first)
        elif waiting and (kind == "user" or answering):
            break
        answering = kind == "result"
    if waiting:
        return f"calls {sorted(waiting)} have no result"
    if seen.dialect == "messages":
        if any(kind in ("user", "assistant") and not text.strip() for kind, text, *_ in turns):
            return "text blocks must not be empty"
        if {seen.body["messages"][end]["role"] for end in (0, -1)} != {"user"}:
            return "the user must speak first and last"
        if seen.text.count('"cache_control"') > 4:
            return "at most 4 cache breakpoints"
    return None


def _lacks_items(part):
    if isinstance(part, dict):
        bare = part.get("type") == "array" and "items" not in part
        return bare or _lacks_items(list(part.values()))
    return isinstance(part, list) and any(map(_lacks_items, part))


def _file(url):
    media_type, data = re.fullmatch("data:(.+);base64,(.+)", url).groups()
    return "file", media_type, base64.b64decode(data, validate=True)


def _said(role, content):
    for part in [{"text": content}] if isinstance(content, str) else content:
        match part:
            case {"type": "image_url", "image_url": {"url": url}}:
                yield _file(url)
            case {"type": "file", "file": {"filename": _, "file_data": url}}:
                yield _file(url)
            case {"type": "input_image", "image_url": url}:
                yield _file(url)
            case {"type": "input_file", "filename": _, "file_data": url}:
                yield _file(url)
            case _:
                yield role, part["text"]


def _chat_turns(body):
    for message in body["messages"]:
        if message["role"] == "tool":
            yield "result", message["tool_call_id"], message["content"]
        elif message["role"] != "system" and (message["content"] or "tool_calls" not in message):
            yield from _said(message["role"], message["content"])
        for call in message.get("tool_calls", ()):
            function = call["function"]
            yield "call", call["id"], function["name"], json.loads(function["arguments"])


def _responses_turns(body):
    for item in body["input"]:
        if item.get("type") == "function_call":
            yield "call", item["call_id"], item["name"], json.loads(item["arguments"])
        elif item.get("type") == "function_call_output":
            yield "result", item["call_id"], item["output"]
        elif "role" in item:
            yield from _said(item["role"], item["content"])


def _messages_turns(body):
    for message in body["messages"]:
        for block in message["content"]:
            if block["type"] == "text":
                yield message["role"], block["text"]
            elif block["type"] in ("image", "document"):
                source = block["source"]
                yield "file", source["media_type"], base64.b64decode(source["data"], validate=True)
            elif block["type"] == "tool_use":
                yield "call", block["id"], block["name"], block["input"]
            elif block["type"] == "tool_result":
                yield "result", block["tool_use_id"], block["content"]


def _chat_body(says):
    message = {"role": "assistant", "content": says.text, "refusal": says.refusal}
    signed = (
        {"extra_content": {"google": {"thought_signature": says.opaque}}} if says.opaque else {}
    )
    if says.calls:
        message["tool_calls"] = [
            {"id": f"srv_{n}", "type": "function", "function": {"name": name, "arguments": args}}
            | signed
            for n, (name, args) in enumerate(says.calls)
        ]
    finish = "length" if says.truncated else "tool_calls" if says.calls else "stop"
    body = {"id": "c1", "object": "chat.completion", "created": 1, "model": MODEL_ID}
    body["choices"] = [{"index": 0, "message": message, "finish_reason": finish}]
    if says.usage:
        read, output, cached = says.usage
        body["usage"] = {
            "prompt_tokens": read,
            "completion_tokens": output,
            "total_tokens": read + output,
            "prompt_tokens_details": {"cached_tokens": cached},
        }
    return body


def _responses_body(says):
    output = []
    if says.opaque:
        output.append(
            {"type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": says.opaque}
        )
    if says.text is not None or says.refusal:
        part = {"type": "output_text", "text": says.text, "annotations": []}
        content = [{"type": "refusal", "refusal": says.refusal} if says.refusal else part]
        message = {"type": "message", "id": "msg_1", "role": "assistant", "status": "completed"}
        output.append(message | {"content": content})
    for n, (name, args) in enumerate(says.calls):
        ids = {"id": f"fc_{n}", "call_id": f"srv_{n}"}
        output.append({"type": "function_call", "name": name, "arguments": args} | ids)
    body = {"id": "r1", "object": "response", "created_at": 1, "model": MODEL_ID, "output": output}
    body |= {"parallel_tool_calls": True, "tool_choice": "auto", "tools": [], "error": None}
    body["status"] = "incomplete" if says.truncated else "completed"
    body["incomplete_details"] = {"reason": "max_output_tokens"} if says.truncated else None
    if says.usage:
        read, written, cached = says.usage
        body["usage"] = {
            "input_tokens": read,
            "output_tokens": written,
            "total_tokens": read + written,
            "input_tokens_details": {"cached_tokens": cached, "cache_write_tokens": 0},
            "output_tokens_details": {"reasoning_tokens": 0},
        }
    return body


def _messages_body(says):
    content = []
    if says.opaque:
        content.append({"type": "thinking", "thinking": "Let me see.", "signature": says.opaque})
    if says.text is not None:
        content.append({"type": "text", "text": says.text})
    for n, (name, args) in enumerate(says.calls):
        given = json.loads(args.strip() or "{}")
        content.append({"type": "tool_use", "id": f"srv_{n}", "name": name, "input": given})
    stop = "max_tokens" if says.truncated else "tool_use" if says.calls else "end_turn"
    body = {"id": "m1", "type": "message", "role": "assistant", "model": MODEL_ID}
    body |= {"content": content, "stop_reason": "refusal" if says.refusal else stop}
    body["stop_details"] = says.refusal and {"type": "refusal", "explanation": says.refusal}
    if says.usage:
        read, output, cached = says.usage
        counts = {"input_tokens": read - cached, "cache_read_input_tokens": cached}
        body["usage"] = counts | {"output_tokens": output}
    return body


def _pieces(text):
    return [text[start : start + 4] for start in range(0, len(text or ""), 4)]


def _chat_stream(body, seen):
    choice = body["choices"][0]
    message = choice["message"]
    deltas = [{"role": "assistant", "content": None}]
    deltas += [{key: piece} for key in ("content", "refusal") for piece in _pieces(message[key])]
    for index, call in enumerate(message.get("tool_calls", ())):
        opening = call | {"index": index, "function": call["function"] | {"arguments": ""}}
        pieces = _pieces(call["function"]["arguments"])
        rest = [{"index": index, "function": {"arguments": piece}} for piece in pieces]
        deltas += [{"tool_calls": [part]} for part in (opening, *rest)]
    choices = [{"index": 0, "delta": delta, "finish_reason": None} for delta in deltas]
    choices.append({"index": 0, "delta": {}, "finish_reason": choice["finish_reason"]})
    chunk = {"id": "c1", "object": "chat.completion.chunk", "created": 1, "model": MODEL_ID}
    events = [chunk | {"choices": [choice]} for choice in choices]
    if "usage" in body and seen.body.get("stream_options", {}).get("include_usage"):
        events.append(chunk | {"choices": [], "usage": body["usage"]})
    return [*events, "[DONE]"]


def _responses_stream(body, seen):
    begun = body | {"status": "in_progress", "output": [], "usage": None}
    events = [{"type": "response.created", "response": begun}]
    for index, item in enumerate(body["output"]):
        for part in item.get("content", ()):
            pieces = _pieces(part.get("text"))
            events += [{"type": "response.output_text.delta", "delta": piece} for piece in pieces]
        events.append({"type": "response.output_item.done", "output_index": index, "item": item})
    return [*events, {"type": f"response.{body['status']}", "response": body}]


def _messages_stream(body, seen):
    begun = body | {"content": [], "stop_reason": None, "stop_details": None}
    end = {"type": "message_delta", "delta": {k: body[k] for k in ("stop_reason", "stop_details")}}
    if "usage" in body:
        begun["usage"] = body["usage"] | {"output_tokens": 1}
        end["usage"] = {"input_tokens": None, "output_tokens": body["usage"]["output_tokens"]}
    events = [{"type": "message_start", "message": begun}, {"type": "ping"}]
    for index, block in enumerate(body["content"]):
        keys = [key for key in ("text", "thinking", "signature") if key in block]
        empty = block | dict.fromkeys(keys, "")
        deltas = [{"type": f"{k}_delta", k: piece} for k in keys for piece in _pieces(block[k])]
        if block["type"] == "tool_use":
            empty["input"] = {}
            pieces = ["", *_pieces(json.dumps(block["input"]) if block["input"] else "")]
            deltas = [{"type": "input_json_delta", "partial_json": piece} for piece in pieces]
        events.append({"type": "content_block_start", "index": index, "content_block": empty})
        events += [{"type": "content_block_delta", "index": index, "delta": d} for d in deltas]
        events.append({"type": "content_block_stop", "index": index})
    return [*events, end, {"type": "message_stop"}]


_TURNS = {"chat": _chat_turns, "responses": _responses_turns, "messages": _messages_turns}
BODIES = {"chat": _chat_body, "responses": _responses_body, "messages": _messages_body}
STREAMS = {"chat": _chat_stream, "responses": _responses_stream, "messages": _messages_stream}
