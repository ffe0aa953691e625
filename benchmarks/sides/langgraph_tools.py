"""LangGraph with each worker as a tool of the supervisor, which LangChain's docs now advise."""

from __future__ import annotations

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

from langchain.agents import create_agent
from langchain_core.messages import AIMessage
from langchain_core.tools import tool

from benchmarks import work
from benchmarks.sides import langchain_parts as parts
from benchmarks.work import Job, Setup


def build(setup: Setup = Setup(), saver: Any = None) -> Any:  # noqa: B008
    def supervise(messages: Any) -> AIMessage:
        done = sum(message.type == "tool" for message in messages)
        worker = work.next_worker(done, setup.hops)
        return (
            parts.calling(worker, task=work.task(done)) if worker else AIMessage(work.FINAL_ANSWER)
        )

    def as_tool(name: str, agent: Any) -> Any:
        @tool(name, description=work.WORKERS[name])
        async def delegate(task: str) -> str:
            return (await agent.ainvoke({"messages": [("user", task)]}))["messages"][-1].content

        return delegate

    tools = [as_tool(name, agent) for name, agent in parts.workers(setup).items()]
    model = parts.model_for(setup, supervise)
    return create_agent(model, tools, system_prompt=work.SUPERVISOR_PROMPT, checkpointer=saver)


@asynccontextmanager
async def agents(setup: Setup) -> AsyncIterator[Job]:
    async with parts.checkpointer(setup.store) as saver:
        yield parts.job_for(build(setup, saver))
