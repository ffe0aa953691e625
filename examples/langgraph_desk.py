"""The support desk as a plain LangGraph supervisor, entered in the desk's comparison.

It needs `pip install langchain langchain-openai`. As a script it runs one case. For all:

quarterdeck compare examples/langgraph_desk.py:comparison --model openai:NAME
"""

import asyncio
import os
import tempfile
from dataclasses import replace

from langchain.agents import create_agent
from langchain_core.tools import StructuredTool
from langchain_openai import ChatOpenAI

from quarterdeck.compare import Outcome, run_comparison
from quarterdeck.guard import langgraph
from quarterdeck.models import open_model
from quarterdeck.suites import support
from quarterdeck.suites.support.comparison import comparison as desk_comparison
from quarterdeck.testing import ScriptedModel, call

SUPERVISOR = (
    "You lead a shop's help desk. Give each job to a specialist, and then answer the customer. A "
    "refund goes to policy, then to action if allowed. A cancellation or a new address goes "
    "straight to action."
)


def build_desk(model, tools, ticket):
    """The graph as production would build it. It calls nothing of Quarterdeck's."""

    def specialist(role):
        own = [tool for tool in tools if tool.name in {each.name for each in role.tools}]
        agent = create_agent(model, own, system_prompt=role.instructions, name=role.name)

        async def work(task: str) -> str:
            state = await agent.ainvoke({"messages": [("user", f"Customer: {ticket}\n{task}")]})
            return state["messages"][-1].text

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
        desk = build_desk(model, langgraph.tools(task.guard), task.input)
        earlier = [(message.role, message.text) for message in task.history]
        state = await desk.ainvoke({"messages": [*earlier, ("user", task.input)]})
        return Outcome(state["messages"][-1].text)


def comparison():
    teams = {"single": support.single, "supervisor": support.supervisor}
    return replace(desk_comparison(), candidates={**teams, "langgraph": LangGraphDesk()})


CHECK, PAY = call("check_refund", order_id="5202"), call("refund", order_id="5202", amount=17)
DONE = "I refunded $17.00 for order 5202."
SCRIPT = {
    "single": [CHECK, PAY, DONE],
    "langgraph": [
        call("policy", task="Check a refund of order 5202."), CHECK, "$17.00 is allowed.",
        call("action", task="Refund 17 dollars for order 5202."), PAY, DONE,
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
