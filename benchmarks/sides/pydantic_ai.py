"""Pydantic AI, with agent delegation through tools."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

from pydantic_ai import Agent, ModelResponse, RunContext, TextPart, Tool, ToolCallPart
from pydantic_ai.models.function import FunctionModel
from pydantic_ai.usage import RequestUsage

from benchmarks import work
from benchmarks.work import Job, Setup


def _model(setup: Setup, script: Any) -> Any:
    if setup.server:
        from pydantic_ai.models.openai import OpenAIChatModel
        from pydantic_ai.providers.openai import OpenAIProvider

        provider = OpenAIProvider(base_url=setup.server, api_key="none")
        return OpenAIChatModel("bench", provider=provider)

    async def reply(messages: Any, info: Any) -> ModelResponse:
        if setup.delay:
            await asyncio.sleep(setup.delay)
        # Given no usage, FunctionModel would spend time estimating it.
        usage = RequestUsage(input_tokens=1, output_tokens=1)
        return ModelResponse(parts=[script(len(messages) // 2)], usage=usage)

    return FunctionModel(reply)


def build(setup: Setup = Setup()) -> Agent:  # noqa: B008
    def supervise(done: int) -> Any:
        worker = work.next_worker(done, setup.hops)
        return (
            ToolCallPart(worker, {"task": work.task(done)})
            if worker
            else TextPart(work.FINAL_ANSWER)
        )

    def act(results: int) -> Any:
        work.worker_step()
        return (
            TextPart(work.WORKER_ANSWER)
            if results
            else ToolCallPart("lookup", {"order_id": "1000"})
        )

    def as_tool(name: str) -> Tool:
        agent = Agent(
            _model(setup, act), name=name, instructions=work.WORKER_PROMPT, tools=[work.lookup]
        )

        async def delegate(ctx: RunContext, task: str) -> str:
            return (await agent.run(task, usage=ctx.usage)).output

        return Tool(delegate, name=name, description=work.WORKERS[name])

    tools = [as_tool(name) for name in work.NAMES]
    model = _model(setup, supervise)
    return Agent(model, name="supervisor", instructions=work.SUPERVISOR_PROMPT, tools=tools)


@asynccontextmanager
async def agents(setup: Setup) -> AsyncIterator[Job]:
    supervisor = build(setup)

    async def job() -> object:
        return (await supervisor.run(work.TICKET)).output

    yield job
