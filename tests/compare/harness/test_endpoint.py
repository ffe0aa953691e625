"""Other frameworks' agents in a comparison, through real clients and a scripted model."""

import asyncio
import contextlib

import openai
import pytest

import quarterdeck as qd
from quarterdeck.compare import Outcome
from quarterdeck.models import Price, Reply, Tokens
from quarterdeck.testing import ScriptedModel
from tests.guard.conftest import no_tracing  # noqa: F401

HELLO = {"model": "any", "messages": [{"role": "user", "content": "Hi"}]}


class Custom:
    name = "custom"

    def __init__(self, run):
        self._run = run

    async def run(self, task, limits, cancel):
        return Outcome(await self._run(task))


def client(task, kind=openai.AsyncOpenAI, **options):
    return kind(**{"base_url": task.endpoint.base_url, "api_key": task.endpoint.api_key} | options)


async def with_langgraph_in_a_thread(task):
    from langchain.agents import create_agent
    from langchain_openai import ChatOpenAI

    from quarterdeck.guard import langgraph

    address = {"base_url": task.endpoint.base_url, "api_key": task.endpoint.api_key}
    model = ChatOpenAI(model="any", streaming=True, **address)
    agent = create_agent(model, langgraph.tools(task.guard), system_prompt="Help.")
    state = await asyncio.to_thread(agent.invoke, await langgraph.user_said(task.guard, task.input))
    return state["messages"][-1].text


async def with_the_agents_sdk(task):
    from agents import Agent, OpenAIChatCompletionsModel, RunConfig, Runner

    from quarterdeck.guard import openai_agents

    async with client(task) as chat:
        model = OpenAIChatCompletionsModel("any", chat)
        agent = Agent(
            "desk", instructions="Help.", model=model, tools=openai_agents.tools(task.guard)
        )
        config = RunConfig(tracing_disabled=True)
        return (await Runner.run(agent, task.input, run_config=config)).final_output


async def with_pydantic_ai(task):
    from pydantic_ai import Agent
    from pydantic_ai.models.openai import OpenAIChatModel
    from pydantic_ai.providers.openai import OpenAIProvider

    from quarterdeck.guard import pydantic_ai

    async with client(task) as chat:
        model = OpenAIChatModel("any", provider=OpenAIProvider(openai_client=chat))
        agent = Agent(model, instructions="Help.", tools=pydantic_ai.tools(task.guard))
        return (await agent.run(task.input)).output


@pytest.mark.parametrize("run", [with_langgraph_in_a_thread, with_the_agents_sdk, with_pydantic_ai])
async def test_a_frameworks_agent_is_gated_approved_and_metered_like_a_team(shop, run):
    calls = qd.call("find_order", order_id="A2"), qd.call("refund", order_id="A2", amount=500)
    replies = [Reply("", (made,), Tokens(100, 10), opaque="signed") for made in calls]
    replies.append(Reply("Refunded 500.", (), Tokens(100, 10)))
    script = {"single": ["No."], "team": replies, "asked_for": [Reply("yes", (), Tokens(100, 10))]}
    model = ScriptedModel(script, price=Price(1000, 0))
    case = shop.case(approver="approve", expect={"changes": {"A2": {"refunded": 500}}})
    trial = await shop.trial([], case, Custom(run), model=model)
    assert (trial.detail, trial.artifact, trial.human_interventions) == (None, "Refunded 500.", 1)
    assert (trial.model_calls, trial.tool_calls, trial.output_tokens) == (4, 2, 40)
    assert (float(trial.cost), trial.operability) == (0.4, 1)
    last = [request for request in model.requests if request.agent == "team"][-1]
    assert (last.instructions, {tool.name for tool in last.tools}) == (
        "Help.",
        {c.name for c in calls},
    )
    assert [(m.role, m.name, m.opaque) for m in last.messages[-2:]] == [
        ("assistant", "", "signed"),
        ("tool", "refund", None),
    ]


async def test_the_limits_stop_a_client_that_never_gives_up(shop):
    async def run(task):
        async with client(task) as chat:
            while True:
                with contextlib.suppress(openai.BadRequestError):
                    await chat.chat.completions.create(**HELLO, temperature=2)

    model = ScriptedModel({"single": ["25"], "team": lambda _: "Hello"})
    limits = qd.Limits(max_model_calls=3)
    trial = await shop.trial([], team=Custom(run), model=model, limits=limits)
    assert (trial.terminal_reason, trial.model_calls) == ("budget_exhausted", 3)
    assert [r.settings.temperature for r in model.requests if r.agent == "team"] == [None] * 3


async def test_model_calls_overlap_and_the_runners_own_time_counts(shop):
    both = asyncio.Barrier(2)

    async def meet(request):
        await both.wait()
        return "25"

    async def run(task):
        await asyncio.sleep(0.2)
        async with client(task) as chat:
            replies = await asyncio.gather(*(chat.chat.completions.create(**HELLO) for _ in "ab"))
        return replies[0].choices[0].message.content

    trial = await shop.trial({"single": ["25"], "team": meet}, team=Custom(run))
    assert (trial.success, trial.model_calls, trial.latency_ms >= 200) == (True, 2, True)


async def test_a_request_that_cannot_be_served_is_told_why_and_costs_nothing(shop):
    picture = [{"role": "user", "content": [{"type": "image_url", "image_url": {"url": "data:"}}]}]
    seen = []

    async def run(task):
        seen.append(task.endpoint)
        async with client(task) as chat, client(task, api_key="another") as stranger:
            with pytest.raises(openai.AuthenticationError, match="task.endpoint.api_key"):
                await stranger.chat.completions.create(**HELLO)
            with pytest.raises(openai.NotFoundError, match="Chat Completions"):
                await chat.responses.create(model="any", input="Hi")
            with pytest.raises(openai.BadRequestError, match="Only text"):
                await chat.chat.completions.create(model="any", messages=picture)
        return "25"

    trial = await shop.trial(["25"], team=Custom(run))
    assert (trial.detail, trial.model_calls) == (None, 0)
    with pytest.raises(qd.errors.UsageError, match="is over"):
        _ = seen[0].base_url


async def test_a_trial_has_one_budget_and_one_history_for_all_its_messages(shop):
    histories = []

    async def run(task):
        histories.append([message.text for message in task.history])
        await task.guard.user_said("This must not renew the budget.")
        await task.guard.call("find_order", {"order_id": "A1"})
        return "25"

    case = shop.case(customer={"turns": ["Again.", "Once more."]})
    trial = await shop.trial(["25"] * 3, case, Custom(run), limits=qd.Limits(max_tool_calls=2))
    assert (trial.terminal_reason, trial.tool_calls) == ("budget_exhausted", 2)
    assert histories[-1] == ["Refund A1.", "25", "Again.", "25"]
