"""One refunding agent in each framework, on a scripted model, as an application would write it.

`python -m tests.guard.apps FRAMEWORK` imports the framework once. For each line of JSON on its
input it forks a new process, which takes one step of a conversation and knows only what is on disk.
"""

import asyncio
import importlib
import json
import os
import signal
import sys
import traceback
from dataclasses import dataclass, field
from decimal import Decimal
from pathlib import Path

import quarterdeck as qd
from quarterdeck.testing import ScriptedModel
from tests.till import over_100


@dataclass
class Step:
    """With `say`, a new message, and else a resume. The model asks for each of `amounts` in turn.

    `kill` is "in the tool" or "after the tool", in either case just after the payment.
    """

    folder: str
    store: str
    amounts: list
    say: str | None = None
    kill: str | None = None
    pause: bool = True
    guarded: bool = True
    sync: bool = False
    told: list = field(default_factory=list)

    def pay(self, amount):
        with open(self.file("paid"), "a") as paid:
            paid.write(f"{amount}\n")
        self.die_if("in the tool")
        return f"paid {amount}"

    def die_if(self, moment):
        if self.kill == moment:
            os.kill(os.getpid(), signal.SIGKILL)

    def next_call(self, told):
        """An id and arguments, or None if the model answers. Ids are new in each process."""
        self.told = told
        if len(told) == len(self.amounts):
            return None
        return f"call_{os.getpid()}_{len(told)}", {"order": "A", "amount": self.amounts[len(told)]}

    def file(self, name):
        return Path(self.folder, name)


def langgraph_agent(step, tools, saver):
    from langchain.agents import create_agent
    from langchain_core.language_models import BaseChatModel
    from langchain_core.messages import AIMessage
    from langchain_core.outputs import ChatGeneration, ChatResult

    class Scripted(BaseChatModel):
        _llm_type = "scripted"

        def bind_tools(self, tools, **_):
            return self

        def _generate(self, messages, *_, **__):
            made = step.next_call([each.content for each in messages if each.type == "tool"])
            calls = [{"id": made[0], "name": "refund", "args": made[1]}] if made else []
            return ChatResult(generations=[ChatGeneration(message=AIMessage("", tool_calls=calls))])

    return create_agent(Scripted(), tools, checkpointer=saver)


async def langgraph(step, guard, adapter):
    from langchain_core.tools import tool
    from langgraph.checkpoint.sqlite import SqliteSaver
    from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver

    @tool
    def refund(order: str, amount: int) -> str:
        """Refund an order."""
        return step.pay(amount)

    tools = adapter.tools(guard, pause=step.pause) if step.guarded else [refund]
    given = step.say and await adapter.user_said(guard, step.say, id="m1")
    # LangGraph's safest setting: each checkpoint is stored before the next node starts.
    options = {"config": {"configurable": {"thread_id": "chat"}}, "durability": "sync"}
    if step.sync:
        with SqliteSaver.from_conn_string(str(step.file("graph.db"))) as saver:
            state = langgraph_agent(step, tools, saver).invoke(given, **options)
    else:
        async with AsyncSqliteSaver.from_conn_string(str(step.file("graph.db"))) as saver:
            state = await langgraph_agent(step, tools, saver).ainvoke(given, **options)
    return [each.value["id"] for each in state.get("__interrupt__", ())]


async def openai_agents(step, guard, adapter):
    from agents import Agent, Runner, RunState, set_tracing_disabled
    from agents.testing import ModelStep, ScriptedModel, assistant_message, function_call

    def respond(request):
        told = [i["output"] for i in request.input if i.get("type") == "function_call_output"]
        if made := step.next_call(told):
            return [function_call("refund", made[1], call_id=made[0])]
        return [assistant_message("Done.")]

    set_tracing_disabled(True)
    model = ScriptedModel([ModelStep.respond(respond)] * 5)
    agent = Agent("desk", model=model, tools=adapter.tools(guard, pause=step.pause))
    if step.say:
        given = await adapter.user_said(guard, step.say, id="m1")
    else:
        state = await RunState.from_string(agent, step.file("state").read_text())
        given = await adapter.resume(guard, state)
    result = await Runner.run(agent, given)
    if result.interruptions:
        step.file("state").write_text(result.to_state().to_string())
    return [each.call_id for each in result.interruptions]


async def pydantic_ai(step, guard, adapter):
    from pydantic import TypeAdapter
    from pydantic_ai import Agent, DeferredToolRequests, ModelResponse, TextPart, ToolCallPart
    from pydantic_ai.messages import ModelMessagesTypeAdapter
    from pydantic_ai.models.function import FunctionModel

    def respond(messages, _):
        parts = [part for message in messages for part in message.parts]
        made = step.next_call([part.content for part in parts if part.part_kind == "tool-return"])
        return ModelResponse([ToolCallPart("refund", made[1], made[0]) if made else TextPart("Ok")])

    tools, requests = adapter.tools(guard, pause=step.pause), TypeAdapter(DeferredToolRequests)
    agent = Agent(FunctionModel(respond), tools=tools, output_type=[str, DeferredToolRequests])
    if step.say:
        result = await agent.run(await adapter.user_said(guard, step.say, id="m1"))
    else:
        waiting = requests.validate_json(step.file("requests").read_bytes())
        result = await agent.run(
            message_history=ModelMessagesTypeAdapter.validate_json(step.file("state").read_bytes()),
            deferred_tool_results=waiting.build_results(approve_all=True),
        )
    if isinstance(result.output, str):
        return []
    step.file("state").write_bytes(result.all_messages_json())
    step.file("requests").write_bytes(requests.dump_json(result.output))
    return [details["id"] for details in result.output.metadata.values()]


async def take(step, framework, adapter):
    def policy(ctx: qd.Context, amount: Decimal) -> qd.Verdict:
        return over_100(amount) if list(ctx.said) == ["Refund it."] else qd.deny("nobody asked")

    @qd.write_tool(policy=policy)
    def refund(order: str, amount: Decimal) -> str:
        """Refund an order."""
        return step.pay(amount)

    def watch(event):
        if event.kind == "tool_result":
            step.die_if("after the tool")

    runtime = qd.Runtime(step.store, model=ScriptedModel({}), observers=[watch])
    paused = await globals()[framework](step, runtime.guard([refund], run_id="chat"), adapter)
    return {"paused": paused, "told": step.told}


IMPORTS = {
    "langgraph": ["langchain.agents", "langgraph.checkpoint.sqlite.aio"],
    "openai_agents": ["agents.testing"],
    "pydantic_ai": ["pydantic_ai.models.function"],
}


def serve(framework):
    adapter = importlib.import_module(f"quarterdeck.guard.{framework}")
    for module in IMPORTS[framework]:
        importlib.import_module(module)
    for line in sys.stdin:
        step = Step(**json.loads(line))
        if not (child := os.fork()):
            try:
                seen = asyncio.run(take(step, framework, adapter))
                step.file("seen").write_text(json.dumps(seen))
            except BaseException:
                traceback.print_exc()
                os._exit(1)
            os._exit(0)
        print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), flush=True)


if __name__ == "__main__":
    serve(sys.argv[1])
