"""A LangGraph StateGraph of plain functions. Its sync entry is its faster one."""

import itertools
import operator
import sqlite3
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, closing, nullcontext
from typing import Annotated, Any, TypedDict

from langgraph.channels.delta import DeltaChannel
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.graph import END, START, StateGraph

from benchmarks import work
from benchmarks.work import Job, Setup


class Counting(TypedDict):
    done: int
    next: str


class Growing(Counting):
    items: Annotated[list[str], operator.add]


def _extend(items: list[str], writes: Any) -> list[str]:
    return [*items, *itertools.chain.from_iterable(writes)]


class GrowingByDelta(Counting):
    items: Annotated[list[str], DeltaChannel(_extend)]


@asynccontextmanager
async def functions(setup: Setup, state_type: Any = Counting) -> AsyncIterator[Job]:
    def supervisor(state: Counting) -> dict[str, Any]:
        return {"next": work.next_worker(state["done"], setup.hops) or END}

    def worker(state: Counting) -> dict[str, Any]:
        work.worker_step()
        if state_type is not Counting:
            return {"done": state["done"] + 1, "items": [work.item(state["done"])]}
        return {"done": state["done"] + 1}

    builder = StateGraph(state_type).add_node(supervisor).add_edge(START, "supervisor")
    for name in work.NAMES:
        builder.add_node(name, worker).add_edge(name, "supervisor")
    builder.add_conditional_edges("supervisor", lambda state: state["next"], [*work.NAMES, END])
    in_memory, threads = setup.store == "memory", itertools.count()
    with (
        nullcontext()
        if in_memory
        else closing(sqlite3.connect(setup.store, check_same_thread=False)) as db
    ):
        if db is not None:
            db.execute("PRAGMA synchronous = NORMAL")
        graph = builder.compile(checkpointer=db and SqliteSaver(db))

        async def job() -> object:
            thread = {"thread_id": str(next(threads))}
            return graph.invoke({"done": 0}, {"recursion_limit": 100_000, "configurable": thread})

        yield job


def growing(setup: Setup) -> Any:
    return functions(setup, Growing)


def growing_by_delta(setup: Setup) -> Any:
    return functions(setup, GrowingByDelta)
