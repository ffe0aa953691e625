"""A loopback OpenAI-compatible server that plays the script, whichever framework calls it."""

from __future__ import annotations

import itertools
import json
import threading
from collections import Counter, deque
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

from benchmarks import work


class Server(ThreadingHTTPServer):
    """Serves from a thread. `requests` keeps the bodies of the latest run's calls."""

    def __init__(self) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
        self.calls: Counter[str] = Counter()
        self.requests: deque[Any] = deque(maxlen=3 * work.HOPS + 1)
        self._ids = itertools.count()
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def reply(self, body: Any) -> dict[str, Any]:
        self.requests.append(body)
        tools = {tool["function"]["name"]: tool["function"] for tool in body["tools"]}
        texts = [text_of(message) for message in body["messages"]]
        self.calls["worker" if "lookup" in tools else "supervisor"] += 1
        if "lookup" in tools:
            if texts[-1] == work.RECORD:
                return {"content": work.WORKER_ANSWER}
            return self._calling("lookup", order_id="1000")
        done = texts.count(work.WORKER_ANSWER)
        worker, task = work.next_worker(done, work.HOPS), work.task(done)
        if worker is None:
            return {"content": work.FINAL_ANSWER}
        if "delegate" in tools:
            return self._calling("delegate", reason=work.REASON, worker=worker, task=task)
        name = worker if worker in tools else f"transfer_to_{worker}"
        return self._calling(name, **dict.fromkeys(tools[name]["parameters"]["properties"], task))

    def _calling(self, name: str, **args: str) -> dict[str, Any]:
        function = {"name": name, "arguments": json.dumps(args, separators=(",", ":"))}
        made = {"id": f"call_{next(self._ids)}", "type": "function", "function": function}
        return {"content": None, "tool_calls": [made]}


def text_of(message: Any) -> str:
    content = message.get("content") or ""
    return content if isinstance(content, str) else "".join(part["text"] for part in content)


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    wbufsize = -1
    server: Server

    def do_POST(self) -> None:
        message = self.server.reply(
            json.loads(self.rfile.read(int(self.headers["content-length"])))
        )
        reason = "tool_calls" if "tool_calls" in message else "stop"
        choice = {"index": 0, "finish_reason": reason, "message": {"role": "assistant", **message}}
        usage = {"prompt_tokens": 100, "completion_tokens": 10, "total_tokens": 110}
        head = {"id": "reply", "object": "chat.completion", "created": 1, "model": "bench"}
        body = json.dumps({**head, "choices": [choice], "usage": usage}).encode()
        self.send_response(200)
        self.send_header("content-type", "application/json")
        self.send_header("content-length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, format: str, *args: Any) -> None:
        pass
