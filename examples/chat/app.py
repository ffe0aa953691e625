"""A chat page: `python examples/chat/app.py`, then open http://127.0.0.1:8000.

It has no logins, so the customer and the approver share one page. In your own application, put
the `/staff` routes behind the approvers' login, or leave approvals to `quarterdeck serve`.
"""

import asyncio
import contextlib
import json
import logging
import os
import secrets
from pathlib import Path
from typing import Annotated, Literal

import uvicorn
from fastapi import Cookie, FastAPI, HTTPException, Request
from fastapi.responses import FileResponse, JSONResponse, StreamingResponse
from pydantic import Base64Bytes, BaseModel
from shop import SCRIPTED, Shop, agent

import quarterdeck as qd
from quarterdeck.errors import NotFound, QuarterdeckError, RunBusy

MODEL = os.environ.get("QUARTERDECK_MODEL")
ChatId = Annotated[str, Cookie()]


class Upload(BaseModel):
    data: Base64Bytes
    media_type: str


class Message(BaseModel):
    text: str
    files: list[Upload] = []


def create_app(shop: Shop) -> FastAPI:
    runtime = qd.Runtime("sqlite:///chat.db", model=MODEL or SCRIPTED, deps=shop)
    stopping = asyncio.Event()

    async def carry_on(run_id: str) -> None:
        try:
            await runtime.resume(agent, run_id, retry=False)
        except RunBusy:
            pass
        except QuarterdeckError:
            logging.exception("Chat %s could not go on.", run_id)

    async def scheduler() -> None:
        """Takes up each chat that has had a decision, or whose tab was closed."""
        async with asyncio.TaskGroup() as chats:
            while not stopping.is_set():
                for run_id in await runtime.due(agent):
                    chats.create_task(carry_on(run_id))
                await asyncio.sleep(0.3)

    @contextlib.asynccontextmanager
    async def lifespan(app: FastAPI):
        async with runtime:
            await runtime.prepare(agent)
            task = asyncio.create_task(scheduler())
            yield
            stopping.set()
            runtime.hand_back()  # a payment in flight finishes first
            await task

    app = FastAPI(lifespan=lifespan)

    @app.exception_handler(QuarterdeckError)
    def refused(request: Request, error: QuarterdeckError) -> JSONResponse:
        busy = "The last message is still being worked on. Try again in a moment."
        return JSONResponse({"detail": busy if isinstance(error, RunBusy) else str(error)}, 400)

    async def events_of(chat: str) -> list[qd.Event]:
        try:
            return list(await runtime.events(chat))
        except NotFound:
            return []

    @app.get("/")
    def page(chat: Annotated[str | None, Cookie()] = None) -> FileResponse:
        response = FileResponse(Path(__file__).with_name("page.html"))
        response.set_cookie("chat", chat or secrets.token_hex(16), httponly=True, samesite="strict")
        return response

    @app.get("/chat")
    async def conversation(chat: ChatId) -> dict:
        """All that the page shows comes from the journal, so a new tab has it too."""
        events = await events_of(chat)
        result = await runtime.result(chat) if events else None
        return {
            "model": MODEL,
            "lines": [line for event in events if (line := line_of(event))],
            "notice": result.notice if result and result.pending else "",
            "waiting": [card_of(item) for item in result.pending] if result else [],
        }

    @app.post("/chat")
    async def send(message: Message, chat: ChatId) -> StreamingResponse:
        files = [qd.File(each.data, each.media_type) for each in message.files]
        events = runtime.stream(
            agent,
            [message.text, *files] if files else message.text,
            run_id=chat,
            caller={"name": "Ada"},
            follow_up=bool(await events_of(chat)),
            while_waiting=True,
        )
        await anext(events)  # a refusal comes now, while it can still be the response

        async def answer():
            # If the tab closes, a payment in flight finishes, and the scheduler does the rest.
            async with contextlib.aclosing(events):
                async for event in events:
                    if event.kind == "model_request" and event.agent != "claims":
                        yield "null\n"  # a new reply takes the place of the last
                    elif event.kind == "text" and event.data.get("answer"):
                        yield f"{json.dumps(event.data['text'])}\n"

        return StreamingResponse(answer(), media_type="application/x-ndjson")

    @app.post("/chat/{item_id}/{action}")
    async def settle(item_id: str, action: Literal["confirm", "withdraw"], chat: ChatId) -> None:
        kind = {item.id: item.kind for item in await runtime.pending(chat)}.get(item_id)
        if kind is None or (action == "confirm" and kind != "confirmation"):
            raise HTTPException(404, "That request is not waiting for you.")
        await (runtime.approve if action == "confirm" else runtime.withdraw)(item_id, by="customer")

    @app.get("/staff")
    async def back_office() -> dict:
        inbox = [item for item in await runtime.pending() if item.kind == "approval"]
        cards = [card_of(item) | {"reason": item.reason} for item in inbox]
        return {"inbox": cards, "done": shop.done}

    @app.post("/staff/{item_id}/{action}")
    async def decide(item_id: str, action: Literal["approve", "reject"]) -> None:
        await (runtime.approve if action == "approve" else runtime.reject)(item_id, by="staff")

    return app


def line_of(event: qd.Event) -> dict | None:
    data = event.data
    if event.kind == "message":
        return {"who": "customer", "text": data["input"], "files": len(data.get("files", ()))}
    if event.kind == "ending" and (data["status"] == "completed" or data.get("answered")):
        return {"who": "desk", "text": data["output"]}
    if event.kind == "ending" and data["status"] in ("failed", "blocked", "budget_exhausted"):
        return {"who": "desk", "text": "Sorry, I could not finish that."}
    return None


def card_of(item: qd.Pending) -> dict:
    """An approval's `reason` is the policy's, and is not for the customer."""
    text = item.reason if item.kind == "confirmation" else f"Refund of order {item.args['order']}"
    return {"id": item.id, "kind": item.kind, "text": text}


if __name__ == "__main__":
    if not MODEL:
        print("The model is scripted. Set QUARTERDECK_MODEL to use a real one.")
    print("Open http://127.0.0.1:8000")
    uvicorn.run(create_app(Shop()), log_level="warning")
