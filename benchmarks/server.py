"""A loopback OpenAI-compatible server that plays the script, whichever framework calls it."""

from __future__ import annotations

import itertools
import json
import threading
from collections import Counter
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

from benchmarks import work


class Server(ThreadingHTTPServer):
    """Serves from a thread. `requests` keeps the bodies of the first run's calls."""

    def __init__(self, hops: int) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
        self.calls: Counter[str] = Counter()
        self.requests: list[Any] = []
        self._hops, self._ids = hops, itertools.count()
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def reply(self, body: Any) -> dict[str, Any]:
        if self.calls["supervisor"] <= self._hops:
            self.requests.append(body)
        tools = {tool["function"]["name"]: tool["function"] for tool in body.get("tools", ())}
        if not tools:
            self.calls["judge"] += 1
            return {"content": "yes"}
        if "sign_off" in tools:
            self.calls["sign_off"] += 1
            return self._calling("sign_off", reason=work.REASON, approve=True)
        texts = [text_of(message) for message in body["messages"]]
        self.calls["worker" if "lookup" in tools else "supervisor"] += 1
        if "lookup" in tools:
            if texts[-1] == work.RECORD:
                return {"content": work.WORKER_ANSWER}
            return self._calling("lookup", order_id="1000")
        done = sum(work.WORKER_ANSWER in text for text in texts)
        worker, task = work.next_worker(done, self._hops), work.task(done)
        if worker is None:
            return {"content": work.FINAL_ANSWER}
        if "delegate" in tools:
            return self._calling("delegate", reason=work.REASON, worker=worker, task=task)
        name = worker if worker in tools else f"transfer_to_{worker}"
        return self._calling(name, **dict.fromkeys(tools[name]["parameters"]["properties"], task))

    def _calling(self, name: str, **args: object) -> dict[str, Any]:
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
