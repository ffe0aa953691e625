"""The OpenAI Agents SDK, with agents as tools: its manager pattern."""

from __future__ import annotations

import asyncio
import itertools
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

from agents import (
    Agent,
    Model,
    ModelResponse,
    OpenAIChatCompletionsModel,
    Runner,
    Usage,
    function_tool,
    set_tracing_disabled,
)
from openai import AsyncOpenAI
from openai.types.responses import (
    ResponseFunctionToolCall,
    ResponseOutputMessage,
    ResponseOutputText,
)

from benchmarks import work
from benchmarks.work import Job, Setup

set_tracing_disabled(True)
_ids = itertools.count()


class Scripted(Model):
    def __init__(self, script: Any, delay: float) -> None:
        self.script, self.delay = script, delay

    async def get_response(
        self, system_instructions: Any, input: Any, *args: Any, **options: Any
    ) -> ModelResponse:
        if self.delay:
            await asyncio.sleep(self.delay)
        results = sum(item.get("type") == "function_call_output" for item in input)
        return ModelResponse(output=[self.script(results)], usage=Usage(), response_id=None)

    def stream_response(self, *args: Any, **options: Any) -> Any:
        raise NotImplementedError("The benchmark does not stream.")


def _calling(name: str, **args: object) -> Any:
    return ResponseFunctionToolCall(
        type="function_call",
        call_id=f"call_{next(_ids)}",
        name=name,
        arguments=work.arguments(**args),
    )


def _saying(text: str) -> Any:
    content = [ResponseOutputText(type="output_text", text=text, annotations=[])]
    return ResponseOutputMessage(
        type="message",
        id=f"msg_{next(_ids)}",
        role="assistant",
        status="completed",
        content=content,
    )


def build(setup: Setup = Setup()) -> Agent:  # noqa: B008
    def supervise(done: int) -> Any:
        worker = work.next_worker(done, setup.hops)
        return _calling(worker, input=work.task(done)) if worker else _saying(work.FINAL_ANSWER)

    def act(results: int) -> Any:
        work.worker_step()
        return _saying(work.WORKER_ANSWER) if results else _calling("lookup", order_id="1000")

    lead, specialist = Scripted(supervise, setup.delay), Scripted(act, setup.delay)
    if setup.server:
        client = AsyncOpenAI(base_url=setup.server, api_key="none")
        lead = specialist = OpenAIChatCompletionsModel("bench", client)
    lookup = function_tool(work.lookup)
    tools = [
        Agent(name, instructions=work.WORKER_PROMPT, model=specialist, tools=[lookup]).as_tool(
            name, description
        )
        for name, description in work.WORKERS.items()
    ]
    return Agent("supervisor", instructions=work.SUPERVISOR_PROMPT, model=lead, tools=tools)


@asynccontextmanager
async def agents(setup: Setup) -> AsyncIterator[Job]:
    supervisor = build(setup)

    async def job() -> object:
        return (await Runner.run(supervisor, work.TICKET, max_turns=setup.hops + 1)).final_output

    yield job
