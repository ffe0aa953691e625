"""LangGraph with langgraph-supervisor, at its defaults."""

from __future__ import annotations

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

from langchain_core.messages import AIMessage
from langgraph_supervisor import create_supervisor

from benchmarks import work
from benchmarks.sides import langchain_parts as parts
from benchmarks.work import Job, Setup


def build(setup: Setup = Setup(), saver: Any = None) -> Any:  # noqa: B008
    def supervise(messages: Any) -> AIMessage:
        done = sum(message.content == work.WORKER_ANSWER for message in messages)
        worker = work.next_worker(done, setup.hops)
        return parts.calling(f"transfer_to_{worker}") if worker else AIMessage(work.FINAL_ANSWER)

    workers, model = list(parts.workers(setup).values()), parts.model_for(setup, supervise)
    graph = create_supervisor(workers, model=model, prompt=work.SUPERVISOR_PROMPT)
    return graph.compile(checkpointer=saver)


@asynccontextmanager
async def agents(setup: Setup) -> AsyncIterator[Job]:
    async with parts.checkpointer(setup.store) as saver:
        yield parts.job_for(build(setup, saver))
