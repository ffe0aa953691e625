"""Run a whole team through `openai:` against a real llama.cpp server, and check the wire.

    micromamba create -n llama -c conda-forge llama.cpp && micromamba activate llama
    python -m benchmarks.checks.llama MODEL.gguf [further llama-server options]

It starts `llama-server` on this machine and stops it at the end. The team needs a model that can
call tools and a chat template that writes its calls. For SmolLM2-360M-Instruct, add
`--chat-template-file benchmarks/checks/llama.jinja`. The exit status counts the failed checks.
"""

import asyncio
import base64
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Literal

import httpx2
from pydantic import BaseModel

import quarterdeck as qd
from quarterdeck.models import Message, ModelError, Request, open_model
from quarterdeck.testing import delegate, sign_off
from tests.services import free_port

MODEL = "openai:llama"
WINDOW = 4096
SETTINGS = qd.ModelSettings(temperature=0, seed=1, max_output_tokens=200)
LIMITS = qd.Limits(max_model_calls=16, deadline=None)
PIXEL = base64.b64decode("R0lGODlhAQABAIAAAAAAAP///yH5BAEAAAAALAAAAAABAAEAAAIBRAA7")


class Mood(BaseModel):
    mood: Literal["happy", "angry"]


def desk(refunded: list[str]) -> qd.Supervisor:
    @qd.read_tool
    def find_order(order_id: str) -> str:
        """Look up an order's status."""
        return f"Order {order_id} arrived broken."

    @qd.write_tool(policy=lambda: qd.ask("Every refund needs a person."))
    def refund(order_id: str) -> str:
        """Refund an order."""
        refunded.append(order_id)
        return f"Order {order_id} is refunded."

    # So small a model needs examples. This checks the wire, and is no measure of the model.
    look_ups, refunds, routes, sign_offs = [], [], [], []
    for order_id in ("52", "730"):
        task, done = f"Refund order {order_id}.", f"Order {order_id} is refunded."
        found = f"Order {order_id} arrived broken."
        look_up = qd.call("find_order", order_id=order_id)
        look_ups.append((f"Where is order {order_id}?", look_up, found, found))
        refunds.append((task, qd.call("refund", order_id=order_id), done, done))
        routes.append(
            (f"Please refund order {order_id}.", delegate("refunds", task, "A refund."), done, done)
        )
        sign_offs.append((f"The task: {task}", sign_off(True, "The user asked for it.")))
    workers = [
        qd.Agent("orders", "Look up orders.", tools=[find_order], examples=look_ups, timeout=None),
        qd.Agent("refunds", "Refund orders.", tools=[refund], examples=refunds, timeout=None),
    ]
    return qd.Supervisor(workers, examples=routes, sign_off_examples=sign_offs)


async def a_team_pauses_for_approval_and_refunds_once(runtime: qd.Runtime) -> bool:
    refunded: list[str] = []
    team = desk(refunded)
    # Streamed up to the approval and whole after it, so that both forms are read.
    result = [event async for event in runtime.stream(team, "Please refund order 1001.")][-1].result
    assert result is not None
    waited = bool(result.pending) and not refunded
    if waited:
        await runtime.approve(result.pending[0].id, by="maria")
        result = await runtime.resume(team, result.run_id)
    for event in await runtime.events(result.run_id):
        if event.kind in ("model_reply", "model_error", "invalid"):
            said = [event.data.get(field) for field in ("text", "calls", "error")]
            print(f"  {event.agent}, {event.kind}:", *(repr(part) for part in said if part))
    print(f"  {result.status}, refunded {refunded}: {result.output or result.reason!r}")
    return waited and result.status == "completed" and refunded == ["1001"]


async def streamed_text_is_the_answer_and_its_usage_is_reported(runtime: qd.Runtime) -> bool:
    agent = qd.Agent("greeter", "Answer in one sentence.", timeout=None)
    events = [event async for event in runtime.stream(agent, "Say hello.")]
    pieces, result = [e.data["text"] for e in events if e.kind == "text"], events[-1].result
    assert result is not None
    print(f"  {len(pieces)} pieces: {result.output or result.reason!r}")
    return "".join(pieces) == result.output and not result.usage.estimated


async def a_typed_answer_has_its_type(runtime: qd.Runtime) -> bool:
    agent = qd.Agent("reader", "Say how the customer feels.", returns=Mood, timeout=None)
    result = await runtime.run(agent, "This is the third broken kettle!")
    print(f"  {result.output or result.reason!r}")
    return isinstance(result.output, Mood)


async def a_request_past_the_window_is_too_long(_: qd.Runtime) -> bool:
    return (await failure(Message("user", "kettle " * 2 * WINDOW))).too_long


async def a_text_model_refuses_a_photo_and_a_pdf(_: qd.Runtime) -> bool:
    files = qd.File(PIXEL, "image/gif"), qd.File(b"%PDF-1.7", "application/pdf")
    errors = [await failure(Message("user", "See.", files=(file,))) for file in files]
    return all(error.file_refused for error in errors)


async def failure(message: Message) -> ModelError:
    try:
        await open_model(MODEL).complete(Request("check", "", [message], settings=SETTINGS))
    except ModelError as error:
        print(f"  {error}")
        return error
    return ModelError("It was answered.")


CHECKS = [
    streamed_text_is_the_answer_and_its_usage_is_reported,
    a_typed_answer_has_its_type,
    a_request_past_the_window_is_too_long,
    a_text_model_refuses_a_photo_and_a_pdf,
    a_team_pauses_for_approval_and_refunds_once,
]


async def failed_checks() -> int:
    failed = 0
    async with qd.Runtime("memory://", model=MODEL, settings=SETTINGS, limits=LIMITS) as runtime:
        for check in CHECKS:
            passed = await check(runtime)
            print("passed:" if passed else "FAILED:", check.__name__.replace("_", " "), flush=True)
            failed += not passed
    return failed


def is_up(url: str) -> bool:
    try:
        return httpx2.get(f"{url}/health", trust_env=False).is_success
    except httpx2.TransportError:
        return False


def main(gguf: str, *options: str) -> int:
    port = free_port()
    url = f"http://127.0.0.1:{port}"
    os.environ.update(OPENAI_BASE_URL=f"{url}/v1", OPENAI_API_KEY="", no_proxy="127.0.0.1")
    command = ["llama-server", "--model", gguf, "--port", str(port), "--ctx-size", str(WINDOW)]
    command += ["--jinja", "--parallel", "1", "--threads", "1", *options]
    with tempfile.NamedTemporaryFile() as log:
        server = subprocess.Popen(command, stdout=log, stderr=log)
        try:
            while not is_up(url):
                if server.poll() is not None:
                    sys.exit(f"llama-server stopped:\n{Path(log.name).read_text()[-2000:]}")
                time.sleep(0.5)
            return asyncio.run(failed_checks())
        finally:
            server.kill()
            server.wait()


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]) if sys.argv[1:] else __doc__)
