import asyncio
import operator
import uuid
from dataclasses import dataclass, field
from decimal import Decimal
from typing import Annotated, Literal, TypedDict

import pytest
from pydantic import BaseModel, Field

import quarterdeck as qd
from quarterdeck.errors import BadTeam, TeamChanged
from quarterdeck.teams import Node, ask_user
from quarterdeck.testing import ScriptedModel, delegate


class Order(BaseModel):
    total: Decimal


class State(BaseModel):
    ticket: str
    x: int = 0
    y: int = 0
    items: list[str] = []
    log: Annotated[list[str], operator.add] = []
    order: Order | None = None
    answer: str = ""
    error: str = ""


@dataclass
class Fields:
    ticket: str
    x: int = 0
    items: list[str] = field(default_factory=list)


class Keys(TypedDict):
    ticket: str
    x: int
    items: list[str]


def logs(name, delay=0.0, **updates):
    async def node(state):
        await asyncio.sleep(delay)
        return {"log": [name], **updates}

    return node


def graph(edges, start="a", nodes=(), **options):
    nodes = {name: logs(name) for name in edges} | dict(nodes)
    return qd.Graph(State, nodes=nodes, start=start, edges=edges, **options)


def single(node, kind=State, **options):
    return qd.Graph(kind, nodes={"a": node}, start="a", edges={"a": qd.END}, **options)


async def run(team, input="help", script=None):
    return await qd.Runtime(model=ScriptedModel(script or {})).run(team, input)


@pytest.mark.parametrize("kind", [State, Fields, Keys])
async def test_every_kind_of_state_is_validated_after_a_node(kind):
    good = await run(single(lambda state: {"x": "7"}, kind))
    assert (good.output["x"] if kind is Keys else good.output.x) == 7
    for update, why in (({"x": "seven"}, "x: Input should be"), ({"z": 1}, "has no field 'z'")):
        bad = await run(single(lambda state, update=update: update, kind))
        assert bad.status == "failed" and "'a' failed" in bad.reason and why in bad.reason
        assert bad.output.get("x", 0) == 0


async def test_a_strict_state_with_aliases_stays_strict():
    class Strict(BaseModel, strict=True):
        order_id: int = Field(alias="orderId")
        order: Order | None = None

    good = await run(single(lambda state: {"order": Order(total=1)}, Strict), {"orderId": 7})
    assert (good.output.order_id, good.output.order) == (7, Order(total=1))
    assert (await run(single(lambda state: {"order_id": "8"}, Strict), 7)).status == "failed"


async def test_returns_picks_its_field_and_never_echoes_the_input():
    assert (await run(single(lambda state: {"answer": "hi"}, returns=str))).output == "hi"
    with pytest.raises(BadTeam, match="Name it in output="):
        single(dict, Fields, returns=str)


async def test_nodes_may_be_sync_or_async_and_take_the_run_or_not():
    async def d(run, state):
        return {"log": [type(await run.now()).__name__]}

    nodes = {"b": lambda state: {"log": [state.ticket]}, "d": d}
    nodes["c"] = lambda run, state: {"log": [run.context.caller]}
    team = graph({"a": "b", "b": "c", "c": "d", "d": qd.END}, nodes=nodes)
    result = await qd.Runtime("memory://").run(team, State(ticket="help"), caller="ann")
    assert result.output.log == ["a", "help", "ann", "datetime"]


async def test_changing_the_given_state_counts_only_if_it_is_returned():
    def change(state):
        state.items.append("changed")
        state.order.total += 1
        return state

    given = {"ticket": "t", "items": ["old"], "log": ["old"], "order": {"total": 1}}
    dropped = await run(single(lambda state: change(state) and None), given)
    assert (dropped.output.items, dropped.output.order.total) == (["old"], 1)
    kept = (await run(single(change), given)).output
    assert (kept.items, kept.order.total, kept.log) == (["old", "changed"], 2, ["old"])


async def test_defaults_and_edge_choices_are_not_made_again_on_resume():
    class Stamped(BaseModel):
        id: uuid.UUID = Field(default_factory=uuid.uuid4)
        said: str = ""

    choices = []

    def choose(state) -> Literal["ask", "END"]:
        choices.append(state.id)
        return "ask"

    nodes = {"ask": ask_user("Well?", output="said")}
    team = qd.Graph(Stamped, nodes=nodes, start=choose, edges={"ask": qd.END})
    runtime = qd.Runtime("memory://")
    paused = await runtime.run(team, {})
    await runtime.answer(paused.pending[0].id, "yes", by="ann")
    result = await runtime.resume(team, paused.run_id)
    assert ([result.output.id], result.output.said) == (choices, "yes")


@pytest.mark.parametrize("delays", [(0, 0.01), (0.01, 0)])
async def test_parallel_writes_both_survive_in_either_finishing_order(delays):
    nodes = {"b": logs("b", delays[0], x=1), "c": logs("c", delays[1], y=2)}
    result = await run(graph({"a": ["b", "c"], "b": "j", "c": "j", "j": qd.END}, nodes=nodes))
    assert (result.output.x, result.output.y, result.output.log) == (1, 2, ["a", "b", "c", "j"])


@pytest.mark.parametrize("first", [0, 1])
async def test_two_undeclared_writes_are_a_named_conflict_at_any_depth(first):
    edges = {"a": ["b", "c"], "b": qd.END, "c": "d", "d": qd.END}
    nodes = {"b": logs("b", x=first), "d": logs("d", x=2)}
    result = await run(graph(edges, nodes=nodes))
    assert result.status == "failed" and "'b' and 'd' both wrote 'x'" in result.reason
    assert (await run(graph(edges, nodes=nodes, merge={"x": max}))).output.x == 2


@pytest.mark.parametrize(
    ("edges", "order"),
    [
        ({"a": "bc", "b": "d", "d": "e", "e": "j", "c": "j"}, "abdecj"),
        ({"a": "bc", "b": "de", "c": "e", "d": "j", "e": "j"}, "abdcej"),
        ({"a": "bj", "b": "j"}, "abj"),
        ({"a": "bc", "b": "de", "d": "f", "e": "f", "f": "j", "c": "j"}, "abdefcj"),
    ],
)
async def test_a_join_runs_once_after_all_that_lead_to_it(edges, order):
    team = graph({**{name: list(to) for name, to in edges.items()}, "j": qd.END})
    assert "".join((await run(team)).output.log) == order


@pytest.mark.parametrize(("back", "order"), [("a", "abcdjabcdj"), ("c", "abcdjcdj")])
async def test_a_join_can_loop_back(back, order):
    again = (lambda state: back if state.log.count("j") < 2 else qd.END, [back, qd.END])
    team = graph({"a": ["b", "c"], "b": "j", "c": "d", "d": "j", "j": again})
    assert "".join((await run(team)).output.log) == order


async def test_a_paused_branch_does_not_hold_up_the_other():
    ran = []
    nodes = {"b": ask_user("Well?", output="answer"), "d": lambda state: ran.append("d")}
    team = graph({"a": ["b", "c"], "b": "j", "c": "d", "d": "j", "j": qd.END}, nodes=nodes)
    assert ((await run(team)).status, ran) == ("paused", ["d"])


async def test_fan_out_merges_or_collects_in_the_order_of_the_items():
    given = {"ticket": "t", "items": ["p", "q"]}
    merged = await run(single(Node(lambda state, item: {"log": [item]}, each="items")), given)
    assert merged.output.log == ["p", "q"]
    shout = Node(qd.Agent("loud", "Shout."), each="items", output="items")
    collected = await run(single(shout), given, {"loud": lambda r: r.messages[-1].text.upper()})
    assert collected.output.items == ["P", "Q"]
    assert (await run(single(shout))).output.items == []
    clash = await run(single(Node(lambda state, item: {"x": 1}, each="items")), given)
    assert "'a[0]' and 'a[1]' both wrote 'x'" in clash.reason


async def test_a_merge_may_change_its_arguments():
    team = graph({"a": ["b", "c"], "b": qd.END, "c": qd.END}, merge={"log": operator.iadd})
    assert (await run(team)).output.log == ["a", "b", "c"]


async def test_a_merge_that_fails_is_a_failure_of_its_node():
    result = await run(single(lambda state: {"log": "not a list"}))
    assert result.status == "failed" and "the merge of 'log' failed" in result.reason


async def test_a_cycle_stops_at_its_bound_and_goes_on_under_a_higher_one():
    edges = {"a": "b", "b": (lambda state: "a" if len(state.log) < 8 else qd.END, ["a", qd.END])}
    runtime = qd.Runtime("memory://")
    result = await runtime.run(graph(edges, max_visits=3), "help")
    assert result.status == "budget_exhausted" and "a → b → a" in result.reason
    assert len(result.output["log"]) == 6
    result = await runtime.resume(graph(edges, max_visits={"a": 4}), result.run_id)
    assert len(result.output.log) == 8


async def test_a_failed_node_takes_its_recovery_edge_or_is_tried_again_on_resume():
    tries = []

    def flaky(state):
        tries.append(1)
        return {"x": 1 // (len(tries) // 3)}

    team = graph({"a": qd.END, "b": qd.END}, nodes={"a": flaky}, on_error={"a": "b"})
    recovered = (await run(team)).output
    assert recovered.log == ["b"] and "ZeroDivisionError" in recovered.error
    runtime, team = qd.Runtime("memory://"), single(flaky)
    assert (await runtime.run(team, "help", run_id="r")).status == "failed"
    assert (await runtime.resume(team, "r")).output.x == 1


@pytest.mark.parametrize("status", ["completed", "blocked", "failed"])
async def test_a_named_stop_is_the_results_reason(status):
    result = await run(graph({"a": "no_evidence"}, stops={"no_evidence": status}))
    assert (result.status, result.reason) == (status, "no_evidence")


async def test_an_edge_function_may_choose_only_what_it_declared():
    result = await run(graph({"a": (lambda state: "z", [qd.END])}))
    assert result.status == "failed" and "chose 'z'. Return one of: END" in result.reason


async def test_an_agents_output_goes_to_the_field_of_its_type_or_to_the_answer():
    nodes = {"a": qd.Agent("finder", "Find.", returns=Order), "b": qd.Agent("writer", "Write.")}
    script = {"finder": ['{"total": 19.90}'], "writer": lambda r: r.messages[-1].text}
    result = await run(graph({"a": "b", "b": qd.END}, nodes=nodes), script=script)
    assert result.output.order == Order(total=Decimal("19.9"))
    assert '"ticket":"help"' in result.output.answer and "19.9" in result.output.answer


async def test_a_node_chooses_an_agents_task_and_output_and_a_bad_field_never_becomes_state():
    node = Node(qd.Agent("counter", "Count."), task=lambda s: f"count {s.ticket}", output="x")
    good = await run(single(node, output="x"), script={"counter": lambda r: "3"})
    assert good.output == 3
    bad = await run(single(node), script={"counter": lambda r: r.messages[-1].text})
    assert (bad.status, bad.output["x"]) == ("failed", 0)


async def test_graphs_nest_in_graphs_and_under_a_supervisor():
    nodes = {"b": single(logs("one", x=1)), "c": single(logs("two", y=2))}
    outer = graph({"a": "b", "b": "c", "c": qd.END}, nodes=nodes, name="outer")
    assert (await run(outer)).output == State(ticket="help", x=1, y=2, log=["a", "one", "two"])
    script = {"supervisor": [delegate("outer", "go"), lambda r: r.messages[-1].text]}
    assert '"ticket":"go"' in (await run(qd.Supervisor([outer]), script=script)).output


async def test_parallel_graphs_add_only_their_own_entries_to_a_merged_field():
    nodes = {"b": single(logs("one", x=1)), "c": single(logs("two", y=2))}
    outer = graph({"a": ["b", "c"], "b": qd.END, "c": qd.END}, nodes=nodes, name="outer")
    assert (await run(outer)).output == State(ticket="help", x=1, y=2, log=["a", "one", "two"])


async def test_a_renamed_node_is_refused_on_resume():
    runtime, ask = qd.Runtime("memory://"), ask_user("Well?", output="answer")
    paused = await runtime.run(single(ask), "help")
    renamed = qd.Graph(State, nodes={"b": ask}, start="b", edges={"b": qd.END})
    with pytest.raises(TeamChanged, match="node 'a' is gone"):
        await runtime.resume(renamed, paused.run_id)


async def test_the_journal_holds_what_each_node_added():
    again = (lambda state: "a" if len(state.items) < 50 else qd.END, ["a", qd.END])
    nodes = {"a": lambda state: {"items": [*state.items, "x" * 1000]}}
    runtime = qd.Runtime("memory://")
    result = await runtime.run(graph({"a": again}, nodes=nodes), "help")
    steps = [len(str(e.data)) for e in await runtime.events(result.run_id) if e.kind == "step"]
    assert len(result.output.items) == 50 and max(steps) < 1100


def test_a_graph_can_be_called_directly():
    assert single(logs("a")).run({"ticket": "help"}).log == ["a"]
    with pytest.raises(qd.QuarterdeckError, match="runtime.run"):
        single(ask_user("Well?", output="answer")).run("help")


@pytest.mark.parametrize(
    ("edges", "options", "message"),
    [
        ({"a": "z"}, {}, "'a' leads to 'z', which is not a node"),
        ({"a": qd.END, "b": qd.END}, {}, "'b' is unreachable"),
        ({"a": "b"}, {"nodes": {"b": logs("b")}}, "No edge leaves 'b'"),
        ({"a": "b", "b": "a"}, {}, "No path leads from 'a', 'b' to an end"),
        ({"a": qd.END}, {"start": "z"}, "'start' leads to 'z'"),
        ({"a": lambda state: "a"}, {}, "does not say where it can lead"),
        ({"a": qd.END}, {"on_error": {"a": "z"}}, "leads to 'z'"),
        ({"a": qd.END}, {"merge": {"z": max}}, "no field 'z'"),
        ({"a": qd.END}, {"nodes": {"a": lambda: None}}, r"must take \(state\) or"),
        ({"a": qd.END}, {"nodes": {"a": Node(logs("a"), output="z")}}, "output='z'"),
        ({"a": "s"}, {"stops": {"s": "paused"}}, "completed, blocked, failed"),
    ],
)
def test_a_bad_graph_is_refused_when_built(edges, options, message):
    with pytest.raises(BadTeam, match=message):
        graph(edges, **options)


async def test_a_change_of_spelling_inside_a_model_is_a_change():
    team = single(lambda state: {"order": Order(total=Decimal("19.90"))})
    result = await qd.Runtime("memory://").run(team, {"ticket": "help", "order": {"total": "19.9"}})
    assert str(result.output.order.total) == "19.90"


@pytest.mark.parametrize("status", ["blocked", "failed"])
@pytest.mark.parametrize("start", ["a", ["a", "b"]], ids=["alone", "in a branch"])
async def test_resuming_tries_again_the_node_whose_failure_led_to_a_stop(status, start):
    outages = [OSError("down")]

    def flaky(state):
        if outages:
            raise outages.pop()
        return {"x": 1}

    edges = dict.fromkeys(start, qd.END)
    team = graph(edges, start, {"a": flaky}, on_error={"a": "gave_up"}, stops={"gave_up": status})
    runtime = qd.Runtime("memory://")
    stopped = await runtime.run(team, "help", run_id="r")
    assert (stopped.status, stopped.reason) == (status, "gave_up")
    result = await runtime.resume(team, "r")
    assert (result.output.x, result.output.error, result.problems) == (1, "", ())
    assert result.output.log == list(start[1:])


async def test_a_stop_that_an_edge_chose_stands_and_a_follow_up_starts_again():
    visits = []
    edges = {"a": (lambda state: qd.END if state.x else "no_x", [qd.END, "no_x"])}
    team, runtime = (
        graph(edges, nodes={"a": visits.append}, stops={"no_x": "blocked"}),
        qd.Runtime("memory://"),
    )
    await runtime.run(team, "help", run_id="r")
    assert ((await runtime.resume(team, "r")).reason, len(visits)) == ("no_x", 1)
    result = await runtime.follow_up(team, "r", {"x": 1})
    assert (result.status, result.output.ticket) == ("completed", "help")
