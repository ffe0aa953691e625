"""What each framework does around a pause, as the guide tells it. All run in this process."""

import asyncio

import agents
import pydantic_ai as pai
import pytest
from agents.testing import ScriptedModel as AgentsModel
from agents.testing import assistant_message, function_call
from langchain.agents import create_agent
from langchain.agents.middleware import wrap_tool_call
from langchain_core.language_models import GenericFakeChatModel
from langchain_core.messages import AIMessage, ToolMessage
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.errors import GraphBubbleUp
from pydantic_ai.models.function import DeltaToolCall, FunctionModel

import quarterdeck as qd
from quarterdeck.errors import Conflict
from quarterdeck.guard import langgraph, openai_agents, pydantic_ai

THREAD = {"configurable": {"thread_id": "chat"}}
QUIET = agents.RunConfig(tracing_disabled=True)


class Desk:
    def __init__(self, runtime):
        self.runtime = runtime
        self.paid = []
        self.verdict = qd.ask("a manager decides")

        @qd.write_tool(policy=lambda: self.verdict, asked_for=False)
        async def refund(amount: int = 5) -> str:
            self.paid.append(amount)
            return "refunded"

        self.tools = [refund]

    def guard(self):
        return self.runtime.guard(self.tools, run_id="chat")

    async def approve(self):
        (item,) = await self.runtime.pending("chat")
        await self.runtime.approve(item.id, by="ops")


@pytest.fixture
async def desk():
    async with qd.Runtime("memory://") as runtime:
        yield Desk(runtime)


class Chat(GenericFakeChatModel):
    def bind_tools(self, tools, **_):
        return self


def graph(tools, **options):
    refund = AIMessage("", tool_calls=[{"id": "c1", "name": "refund", "args": {}}])
    model = Chat(messages=iter([refund, "Noted.", "At nine."]))
    return create_agent(model, tools, checkpointer=InMemorySaver(), **options)


async def test_a_paused_graph_takes_no_message_until_it_has_been_resumed(desk):
    agent = graph(langgraph.tools(desk.guard()))
    await agent.ainvoke(await langgraph.user_said(desk.guard(), "Refund.", id="1"), THREAD)
    await langgraph.user_said(desk.guard(), "Refund.", id="1")
    with pytest.raises(Conflict, match="paused in a call of 'refund'"):
        await langgraph.user_said(desk.guard(), "When do you open?", id="2")
    await desk.approve()
    with pytest.raises(Conflict):
        await langgraph.user_said(desk.guard(), "When do you open?", id="2")
    await agent.ainvoke(None, THREAD)
    said = await langgraph.user_said(desk.guard(), "When do you open?", id="2")
    state = await agent.ainvoke(said, THREAD)
    assert (state["messages"][-1].text, desk.paid) == ("At nine.", [5])


@pytest.mark.parametrize("verdict", [qd.allow(), qd.deny("no")])
@pytest.mark.parametrize("most", [1, 2])
async def test_calls_that_ended_or_ran_out_of_budget_hold_no_message_back(desk, verdict, most):
    desk.verdict = verdict
    guard = desk.runtime.guard(desk.tools, run_id="chat", limits=qd.Limits(max_tool_calls=most))
    await langgraph.user_said(guard, "Refund.")
    for amount in (1, "lots", 1):
        assert (await guard.call("refund", {"amount": amount})).status != "pending"
    assert await langgraph.user_said(guard, "Thanks.")


async def test_a_graph_that_does_not_pause_chats_while_a_call_waits(desk):
    guard = desk.guard()
    agent = graph(langgraph.tools(guard, pause=False))
    for text in ("Refund.", "When do you open?"):
        state = await agent.ainvoke(await langgraph.user_said(guard, text), THREAD)
    assert (state["messages"][-1].text, len(await desk.runtime.pending())) == ("At nine.", 1)


@pytest.mark.parametrize("let_through", [(), GraphBubbleUp])
async def test_a_catch_all_middleware_swallows_the_pause_but_pays_nothing(desk, let_through):
    @wrap_tool_call
    async def catch_all(request, handler):
        try:
            return await handler(request)
        except let_through:
            raise
        except Exception:
            return ToolMessage("It failed.", tool_call_id=request.tool_call["id"])

    agent = graph(langgraph.tools(desk.guard()), middleware=[catch_all])
    state = await agent.ainvoke(await langgraph.user_said(desk.guard(), "Refund."), THREAD)
    assert ("__interrupt__" in state) == bool(let_through)
    assert (desk.paid, len(await desk.runtime.pending())) == ([], 1)


def sdk_agent(desk, arguments, **options):
    call = function_call("refund", {}, call_id="c1").model_copy(update={"arguments": arguments})
    model = AgentsModel([[call], [assistant_message("Done.")]])
    return agents.Agent("desk", model=model, tools=openai_agents.tools(desk.guard()), **options)


@pytest.mark.parametrize("streams", [False, True])
@pytest.mark.parametrize("arguments", ["", " ", "{", "[]", "null", '{"amount": NaN}'])
async def test_the_agents_sdk_pauses_for_nobody_over_odd_arguments(desk, arguments, streams):
    desk.verdict = qd.allow()
    agent = sdk_agent(desk, arguments)
    if streams:
        result = agents.Runner.run_streamed(agent, "Refund.", run_config=QUIET)
        _ = [event async for event in result.stream_events()]
    else:
        result = await agents.Runner.run(agent, "Refund.", run_config=QUIET)
    assert (result.final_output, result.interruptions) == ("Done.", [])
    assert desk.paid == ([5] if arguments in ("", " ") else [])


async def test_a_call_with_no_arguments_that_needs_a_person_is_in_the_inbox(desk):
    class Counting(agents.AgentHooks):
        replies = 0
        tools = 0

        async def on_llm_end(self, *_):
            self.replies += 1

        async def on_tool_end(self, *_):
            self.tools += 1

    agent = sdk_agent(desk, "", hooks=Counting())
    paused = await agents.Runner.run(agent, "Refund.", run_config=QUIET)
    assert (len(paused.interruptions), desk.paid) == (1, [])
    await desk.approve()
    state = await openai_agents.resume(desk.guard(), paused.to_state())
    assert (await agents.Runner.run(agent, state, run_config=QUIET)).final_output == "Done."
    assert (desk.paid, agent.hooks.replies, agent.clone().hooks.tools) == ([5], 2, 1)


@pytest.mark.parametrize("in_parallel", [True, False])
async def test_only_a_guardrail_that_runs_first_stops_a_write(desk, in_parallel):
    @agents.input_guardrail(run_in_parallel=in_parallel)
    async def slow(*_):
        async with asyncio.timeout(30):
            while in_parallel and not desk.paid:
                await asyncio.sleep(0.01)
        return agents.GuardrailFunctionOutput(None, tripwire_triggered=True)

    desk.verdict = qd.allow()
    agent = sdk_agent(desk, "{}", input_guardrails=[slow])
    with pytest.raises(agents.InputGuardrailTripwireTriggered):
        await agents.Runner.run(agent, "Refund.", run_config=QUIET)
    assert desk.paid == ([5] if in_parallel else [])


async def test_a_session_of_the_agents_sdk_leaves_a_waiting_call_out_of_the_next_request(desk):
    agent = sdk_agent(desk, "{}")
    session = agents.SQLiteSession("chat")
    for text in ("Refund.", "When do you open?"):
        result = await agents.Runner.run(agent, text, session=session, run_config=QUIET)
    session.close()
    assert result.final_output == "Done."
    assert [item.get("role") for item in agent.model.calls[-1].input] == ["user", "user"]


def pydantic_agent(desk):
    def respond(messages, _):
        part = pai.ToolCallPart("refund", {}) if len(messages) == 1 else pai.TextPart("Ok")
        return pai.ModelResponse([part])

    async def stream(*_):
        yield "One moment."
        yield {1: DeltaToolCall("refund", "{}")}

    return pai.Agent(
        FunctionModel(respond, stream_function=stream),
        tools=pydantic_ai.tools(desk.guard()),
        output_type=[str, pai.DeferredToolRequests],
    )


async def test_run_stream_ends_on_text_before_a_call_and_run_stream_events_pauses(desk):
    agent = pydantic_agent(desk)
    async with agent.run_stream("Refund.") as run:
        assert await run.get_output() == "One moment."
    assert len(await desk.runtime.pending()) == 1
    async with agent.run_stream_events("Refund.") as events:
        *_, last = [event async for event in events]
    assert isinstance(last.result.output, pai.DeferredToolRequests) and desk.paid == []


@pytest.mark.parametrize("is_approved", [False, True])
async def test_a_prompt_beside_deferred_results_is_dropped_if_the_call_waits_on(desk, is_approved):
    agent = pydantic_agent(desk)
    paused = await agent.run("Refund.")
    history = paused.all_messages()
    with pytest.raises(pai.UserError):
        await agent.run("When do you open?", message_history=history)
    if is_approved:
        await desk.approve()
    again = paused.output.build_results(approve_all=True)
    result = await agent.run(
        "When do you open?", message_history=history, deferred_tool_results=again
    )
    assert (b"When do you open?" in result.all_messages_json()) == is_approved
