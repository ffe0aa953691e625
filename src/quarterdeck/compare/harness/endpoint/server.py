"""One trial's loopback server. It starts when its address is first asked for."""

from __future__ import annotations

import asyncio
import contextlib
import json
import secrets
import threading
from collections.abc import Awaitable, Callable, Sequence
from concurrent.futures import CancelledError
from http.server import BaseHTTPRequestHandler
from socketserver import ThreadingTCPServer
from typing import Any

from pydantic import ValidationError

from quarterdeck.compare.harness.endpoint.chat import ChatRequest, completion, ids_of
from quarterdeck.core.errors import QuarterdeckError, UsageError, describe
from quarterdeck.core.model import Message
from quarterdeck.journal.payloads import ModelReply
from quarterdeck.kernel.model_calls import Prompt
from quarterdeck.values.codec import MAX_SIZE, Json
from quarterdeck.values.schema import explain

_PATH = "/v1/chat/completions"
_PATIENCE = 30  # seconds for the comparison's event loop to take a request up


class Endpoint:
    """The comparison's model, for any client of OpenAI's Chat Completions.

    Give the client `base_url` and `api_key`, and any model name. Both last for one trial.
    """

    def __init__(self, think: Callable[[Prompt, Sequence[Message]], Awaitable[ModelReply]]) -> None:
        self.api_key = secrets.token_urlsafe(24)
        self._think, self._loop = think, asyncio.get_running_loop()
        self._replies: dict[tuple[str, ...], ModelReply] = {}
        self._server: _Server | None = None
        self._starting, self._is_closed = threading.Lock(), False

    @property
    def base_url(self) -> str:
        with self._starting:
            if self._is_closed:
                raise UsageError("This endpoint's trial is over. Use each task's own endpoint.")
            if self._server is None:
                self._server = _Server(self)
                threading.Thread(
                    target=self._server.serve_forever, args=[0.05], daemon=True
                ).start()
            return f"http://127.0.0.1:{self._server.server_address[1]}/v1"

    async def close(self) -> None:
        with self._starting:
            self._is_closed = True
        if (server := self._server) is not None:
            with server:
                await asyncio.to_thread(server.shutdown)

    def complete(self, request: ChatRequest) -> ModelReply:
        """Answer a request, from the thread that serves it."""
        taken_up = threading.Event()

        async def think() -> ModelReply:
            taken_up.set()
            reply = await self._think(request.prompt(), request.transcript(self._replies))
            self._replies[ids_of(reply)] = reply
            return reply

        reply = asyncio.run_coroutine_threadsafe(think(), self._loop)
        if not taken_up.wait(_PATIENCE) and reply.cancel():
            raise UsageError(
                "The comparison's event loop is blocked. In a runner, await the client, or call "
                "it in asyncio.to_thread."
            )
        return reply.result()


class _Server(ThreadingTCPServer):
    daemon_threads, request_queue_size = True, 128

    def __init__(self, endpoint: Endpoint) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.endpoint = endpoint


class _Handler(BaseHTTPRequestHandler):
    """No refusal has a status that clients retry, since the comparison does the retrying."""

    server: _Server
    timeout = _PATIENCE

    def do_POST(self) -> None:
        endpoint, size = self.server.endpoint, self.headers.get("content-length", "")
        if not size.isdecimal() or int(size) > MAX_SIZE:
            return self._refuse(413, f"Give a Content-Length of at most {MAX_SIZE // 2**20} MiB.")
        body, key = self.rfile.read(int(size)), self.headers.get("authorization", "")
        if not secrets.compare_digest(key.encode(), f"Bearer {endpoint.api_key}".encode()):
            return self._refuse(401, "Give the client task.endpoint.api_key as its key.")
        if self.path.partition("?")[0] != _PATH:
            return self._refuse(404, f"Only {_PATH} is served. Use a Chat Completions client.")
        try:
            request = ChatRequest.model_validate_json(body)
            response = completion(endpoint.complete(request), bool(request.stream))
        except ValidationError as error:
            return self._refuse(400, f"Only text and function tools are served: {explain(error)}")
        except (QuarterdeckError, CancelledError) as error:
            return self._refuse(400, describe(error))
        if not request.stream:
            return self._send_json(200, response)
        events = f"data: {json.dumps(response)}\n\ndata: [DONE]\n\n"
        return self._send(200, "text/event-stream", events)

    def log_message(self, format: str, *args: Any) -> None:
        """The trial's journal is the log."""

    def _refuse(self, status: int, why: str) -> None:
        self._send_json(status, {"error": {"message": why, "type": "invalid_request_error"}})

    def _send_json(self, status: int, body: Json) -> None:
        self._send(status, "application/json", json.dumps(body))

    def _send(self, status: int, kind: str, body: str) -> None:
        with contextlib.suppress(ConnectionError):  # the runner was stopped meanwhile
            self.send_response(status)
            self.send_header("Content-Type", kind)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body.encode("ascii"))
