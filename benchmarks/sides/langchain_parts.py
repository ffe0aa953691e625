"""What the LangGraph sides share: a scripted chat model, the workers and the checkpointers."""

from __future__ import annotations

import asyncio
import itertools
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

from langchain.agents import create_agent
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from langchain_core.tools import tool

from benchmarks import work
from benchmarks.work import Job, Setup

_ids = itertools.count()


class Scripted(BaseChatModel):
    script: Any
    delay: float

    @property
    def _llm_type(self) -> str:
        return "scripted"

    def bind_tools(self, tools: Any, **options: Any) -> Any:
        return self

    def _generate(self, messages: Any, *args: Any, **options: Any) -> ChatResult:
        return ChatResult(generations=[ChatGeneration(message=self.script(messages))])

    async def _agenerate(self, messages: Any, *args: Any, **options: Any) -> ChatResult:
        if self.delay:
            await asyncio.sleep(self.delay)
        return self._generate(messages)


def model_for(setup: Setup, script: Any) -> Any:
    if setup.server:
        from langchain_openai import ChatOpenAI

        return ChatOpenAI(model="bench", base_url=setup.server, api_key="none")
    return Scripted(script=script, delay=setup.delay)


def calling(name: str, **args: object) -> AIMessage:
    return AIMessage("", tool_calls=[{"name": name, "args": args, "id": f"call_{next(_ids)}"}])


def workers(setup: Setup) -> dict[str, Any]:
    def act(messages: Any) -> AIMessage:
        work.worker_step()
        if messages[-1].name == "lookup":
            return AIMessage(work.WORKER_ANSWER)
        return calling("lookup", order_id="1000")

    model, tools = model_for(setup, act), [tool(work.lookup)]
    return {
        name: create_agent(
            model, tools, system_prompt=work.WORKER_PROMPT, name=name, checkpointer=False
        )
        for name in work.NAMES
    }


@asynccontextmanager
async def checkpointer(store: str) -> AsyncIterator[Any]:
    if store == "memory":
        yield None
    elif store.startswith("postgres"):
        from langgraph.checkpoint.postgres.aio import AsyncPostgresSaver

        async with AsyncPostgresSaver.from_conn_string(store) as saver:
            await saver.setup()
            yield saver
    else:
        from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver

        async with AsyncSqliteSaver.from_conn_string(store) as saver:
            await saver.setup()
            await saver.conn.execute("PRAGMA synchronous = NORMAL")
            yield saver


def config() -> dict[str, Any]:
    return {"recursion_limit": 100_000, "configurable": {"thread_id": str(next(_ids))}}


def job_for(graph: Any) -> Job:
    async def job() -> object:
        state = await graph.ainvoke({"messages": [("user", work.TICKET)]}, config())
        return state["messages"][-1].content

    return job
