"""The support desk as a plain LangGraph supervisor, entered in the desk's comparison.

It needs `pip install langchain langchain-openai`. As a script it runs one case. For all:

quarterdeck compare examples/langgraph_desk.py:comparison --model openai:NAME
"""

import asyncio
import json
import os
import tempfile
from dataclasses import replace

from langchain.agents import create_agent
from langchain_core.messages import AIMessage, HumanMessage, ToolMessage
from langchain_core.tools import StructuredTool
from langchain_openai import ChatOpenAI

from quarterdeck.compare import Outcome, run_comparison
from quarterdeck.guard import langgraph
from quarterdeck.models import open_model
from quarterdeck.suites import support
from quarterdeck.suites.support import examples
from quarterdeck.suites.support.comparison import comparison as desk_comparison
from quarterdeck.teams import labelled
from quarterdeck.testing import ScriptedModel, call

SUPERVISOR = (
    "You lead a shop's help desk. Give each job to a specialist, and then answer the customer. A "
    "refund goes to policy, then to action if allowed. A cancellation or a new address goes "
    "straight to action."
)


def as_messages(examples):
    """The desk's own examples, as turns that go before the conversation."""
    messages = []
    for example in examples:
        messages.append(HumanMessage(example[0]))
        for made, result in zip(example[1:-1:2], example[2:-1:2], strict=True):
            args = json.loads(made.arguments)
            # Here a specialist is a tool, which gives back only its answer.
            name = args.pop("worker", made.name)
            answer = result.rpartition("\nAnswer: ")[2]
            id_ = f"example_{len(messages)}"
            messages.append(AIMessage("", tool_calls=[{"name": name, "args": args, "id": id_}]))
            messages.append(ToolMessage(answer, tool_call_id=id_))
        messages.append(AIMessage(example[-1]))
    return messages


def build_desk(model, tools, known):
    """The graph as production would build it. `known` is what its specialists are told."""

    def specialist(role):
        own = [tool for tool in tools if tool.name in {each.name for each in role.tools}]
        agent = create_agent(model, own, system_prompt=role.instructions, name=role.name)

        async def work(reason: str, task: str) -> str:
            brief = HumanMessage("\n".join([*known, task]))
            state = await agent.ainvoke({"messages": [*as_messages(role.examples), brief]})
            report = state["messages"][-1].text
            known.append(labelled(role.name, report))
            return report

        return StructuredTool.from_function(None, work, role.name, role.description)

    specialists = map(specialist, (support.lookup, support.policy, support.action))
    return create_agent(model, list(specialists), system_prompt=SUPERVISOR)


class LangGraphDesk:
    """The candidate: the same graph, with the trial's model address and tools."""

    name = "langgraph"

    async def run(self, task, limits, cancel):
        model = ChatOpenAI(
            model="any", base_url=task.endpoint.base_url, api_key=task.endpoint.api_key
        )
        earlier = [(message.role, message.text) for message in task.history]
        known = [labelled(f"earlier {role}", text) for role, text in earlier]
        known.append(labelled("user", task.input))
        desk = build_desk(model, langgraph.tools(task.guard), known)
        shown = as_messages(examples.SUPERVISOR)
        state = await desk.ainvoke({"messages": [*shown, *earlier, ("user", task.input)]})
        return Outcome(state["messages"][-1].text)


def comparison():
    teams = {"single": support.single, "supervisor": support.supervisor}
    return replace(desk_comparison(), candidates={**teams, "langgraph": LangGraphDesk()})


CHECK, PAY = call("check_refund", order_id="5202"), call("refund", order_id="5202", amount=17)
DONE = "I refunded $17.00 for order 5202."
SCRIPT = {
    "single": [CHECK, PAY, DONE],
    "langgraph": [
        call("policy", reason="check", task="Check order 5202."), CHECK, "$17.00 is allowed.",
        call("action", reason="pay", task="Refund 17 dollars for order 5202."), PAY, DONE,
        DONE,
    ],
}  # fmt: skip

if __name__ == "__main__":
    if not (name := os.environ.get("QUARTERDECK_MODEL")):
        print("The model is scripted. Set QUARTERDECK_MODEL to use a real one.")
    chosen = replace(comparison(), model=open_model(name) if name else ScriptedModel(SCRIPT))
    only = {"cases": ["light-without-number"], "candidates": ["langgraph"], "repeats": 1}
    with tempfile.TemporaryDirectory() as folder:
        for trial in asyncio.run(run_comparison(chosen, folder, **only)).trials:
            verdict = "passed" if trial.success else f"failed ({trial.detail})"
            print(f"{trial.topology}: {verdict}, with {trial.model_calls} model calls")
