"""A customer's chat, with the console for staff: `python examples/chat/app.py`."""

import contextlib
import hashlib
import json
import os
import secrets
from pathlib import Path
from typing import Annotated, Literal

import uvicorn
from fastapi import Cookie, Depends, FastAPI, HTTPException, Request
from fastapi.responses import FileResponse, JSONResponse, StreamingResponse
from pydantic import Base64Bytes, BaseModel
from shop import SCRIPTED, Bank, agent

import quarterdeck as qd
from quarterdeck import serve
from quarterdeck.errors import Conflict, NotFound, UsageError

MODEL = os.environ.get("QUARTERDECK_MODEL")
CUSTOMER = {"name": "Ada"}  # yours comes from your login


def run_id_of(chat: Annotated[str, Cookie()]) -> str:
    """Staff and logs see a run's id, so it must not be the secret that opens the chat."""
    return hashlib.sha256(chat.encode()).hexdigest()[:24]


RunId = Annotated[str, Depends(run_id_of)]


class Message(BaseModel):
    text: str
    files: list[tuple[Base64Bytes, str]] = []  # each with its media type


def create_app(runtime: qd.Runtime, tokens: serve.Tokens) -> FastAPI:
    app = FastAPI()
    # Besides the console, this takes up each chat after a decision, a closed tab or a crash.
    serve.mount(app, "/staff", serve.create_app(agent, runtime, tokens))

    @app.exception_handler(UsageError)
    @app.exception_handler(Conflict)
    def refused(request: Request, error: Exception) -> JSONResponse:
        busy = "This chat cannot take that just now. Try again in a moment, or start a new chat."
        # A conflict's own text is for developers.
        return JSONResponse({"detail": busy if isinstance(error, Conflict) else str(error)}, 400)

    async def events_of(run_id: str) -> list[qd.Event]:
        with contextlib.suppress(NotFound):
            return list(await runtime.events(run_id))
        return []

    @app.api_route("/", methods=["GET", "POST"])
    def page(request: Request, chat: Annotated[str, Cookie()] = "") -> FileResponse:
        response = FileResponse(Path(__file__).with_name("page.html"))
        if not chat or request.method == "POST":
            response.set_cookie("chat", secrets.token_hex(16), httponly=True, samesite="strict")
        return response

    @app.get("/chat")
    async def conversation(run_id: RunId) -> dict:
        """All that the page shows comes from the store, so a new tab has it too."""
        events = await events_of(run_id)
        result = await runtime.result(run_id) if events else None
        lines = [line for event in events if (line := line_of(event))]
        if result and result.notice:
            lines.append({"who": "notice", "text": result.notice})
        # An answer is never rewritten, so it is the ledger that tells of a refund's later end.
        refunds = await runtime.writes(tool="refund", caller=CUSTOMER)
        return {
            "model": MODEL,
            "lines": lines,
            "waiting": [card_of(item) for item in result.pending] if result else [],
            "refunds": [{"order": each.args["order"], "outcome": each.outcome} for each in refunds],
        }

    @app.post("/chat")
    async def send(message: Message, run_id: RunId) -> StreamingResponse:
        files = [qd.File(data, media_type) for data, media_type in message.files]
        events = runtime.stream(
            agent,
            [message.text, *files] if files else message.text,
            run_id=run_id,
            caller=CUSTOMER,
            follow_up=bool(await events_of(run_id)),
            while_waiting=True,
        )
        await anext(events)  # a refusal comes now, while it can still be the response

        async def answer():
            async with contextlib.aclosing(events):
                async for event in events:
                    if event.kind == "model_request" and event.agent != "claims":
                        yield "null\n"  # a new reply takes the place of the last
                    elif event.kind == "text" and event.data.get("answer"):
                        yield f"{json.dumps(event.data['text'])}\n"

        return StreamingResponse(answer(), media_type="application/x-ndjson")

    @app.post("/chat/{item_id}/{action}")
    async def decide(item_id: str, action: Literal["confirm", "withdraw"], run_id: RunId) -> None:
        kind = {item.id: item.kind for item in await runtime.pending(run_id)}.get(item_id)
        if kind != "confirmation" and (kind, action) != ("approval", "withdraw"):
            raise HTTPException(404, "That request is not waiting for you.")
        await (runtime.approve if action == "confirm" else runtime.withdraw)(item_id, by="customer")

    return app


def line_of(event: qd.Event) -> dict | None:
    data = event.data
    if event.kind == "message":
        return {"who": "customer", "text": data["input"], "files": len(data.get("files", ()))}
    if event.kind == "ending" and (data["status"] == "completed" or data.get("answered")):
        return {"who": "desk", "text": data["output"]}
    if event.kind == "ending" and data["status"] in ("failed", "blocked", "budget_exhausted"):
        return {"who": "desk", "text": "Sorry, I had to stop. Requests wait until you write again."}
    if event.kind == "ending" and data["status"] == "cancelled":
        return {"who": "desk", "text": "This chat is closed, and what waited will not be done."}
    return None


def card_of(item: qd.Pending) -> dict:
    """An approval's `reason` is the policy's, and is not for the customer."""
    request = f"{item.tool.replace('_', ' ').capitalize()}: order {item.args['order']}"
    text = item.reason if item.kind == "confirmation" else request
    return {"id": item.id, "kind": item.kind, "text": text}


if __name__ == "__main__":
    runtime = qd.Runtime("sqlite:///chat.db", model=MODEL or SCRIPTED, deps=Bank())
    tokens = serve.Tokens()
    tokens.create("staff", ["view", "approve", "freeze", "settle"])
    print("The customer's chat: http://127.0.0.1:8000")
    print(
        "The console, by a link that works once:",
        tokens.link("staff", "http://127.0.0.1:8000/staff"),
    )
    uvicorn.run(create_app(runtime, tokens), log_level="warning", timeout_graceful_shutdown=5)
