"""The OpenAI SDK alone, making the same calls with no framework."""

from __future__ import annotations

import json
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

from openai import AsyncOpenAI

from benchmarks import work
from benchmarks.work import Job, Setup


def _tool(name: str, description: str, parameter: str) -> dict[str, Any]:
    properties = {parameter: {"type": "string"}}
    schema = {"type": "object", "properties": properties, "required": [parameter]}
    function = {"name": name, "description": description, "parameters": schema}
    return {"type": "function", "function": function}


@asynccontextmanager
async def agents(setup: Setup) -> AsyncIterator[Job]:
    workers = [_tool(name, description, "task") for name, description in work.WORKERS.items()]
    lookup = [_tool("lookup", work.TOOL_DESCRIPTION, "order_id")]

    async def loop(prompt: str, text: str, tools: Any, perform: Any) -> str | None:
        messages: Any = [{"role": "system", "content": prompt}, {"role": "user", "content": text}]
        while True:
            response = await client.chat.completions.create(
                model="bench", messages=messages, tools=tools
            )
            reply = response.choices[0].message
            if not reply.tool_calls:
                return reply.content
            (made,) = reply.tool_calls
            result = await perform(**json.loads(made.function.arguments))
            messages.append({"role": "assistant", "tool_calls": [made.to_dict()]})
            messages.append({"role": "tool", "tool_call_id": made.id, "content": result})

    async def delegate(task: str) -> str | None:
        return await loop(work.WORKER_PROMPT, task, lookup, work.lookup)

    async with AsyncOpenAI(base_url=setup.server, api_key="none") as client:
        yield lambda: loop(work.SUPERVISOR_PROMPT, work.TICKET, workers, delegate)
