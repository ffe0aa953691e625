import asyncio
import copy
import random
import sqlite3
from collections import deque
from decimal import Decimal
from typing import TypedDict

import pytest

import quarterdeck as qd
from quarterdeck.errors import UsageError, WorkerFailed
from quarterdeck.testing import ScriptedModel


def adds(name):
    return lambda state: {"log": [*state.get("log", []), name]}


def in_turn(*names):
    """A supervisor that chooses these, and then finishes."""

    def supervisor(state):
        turn = state.get("turn", 0)
        return {"next": [*names, "FINISH"][turn], "turn": turn + 1}

    return supervisor


def boom(state):
    raise ValueError("boom")


def test_workers_run_in_the_order_chosen_and_the_state_says_why_it_ended():
    team = qd.build_team(in_turn("a", "b"), {"a": adds("a"), "b": adds("b")})
    final = team({"topic": "sea"})
    assert final == {
        "topic": "sea", "turn": 3, "log": ["a", "b"], "next": "FINISH", "finish_reason": "finished"
    }  # fmt: skip
    assert qd.build_custom_multi_agent is qd.build_team


@pytest.mark.parametrize(
    ("allow_repeat", "turns", "reason"), [(False, 1, "repeat"), (True, 3, "max_turns")]
)
def test_a_repeat_or_the_turn_cap_forces_a_finish(allow_repeat, turns, reason):
    final = qd.build_team(lambda state: "a", {"a": adds("a")}, "DONE", 3, allow_repeat)({})
    assert (len(final["log"]), final["next"], final["finish_reason"]) == (turns, "DONE", reason)


def test_a_workers_error_goes_to_the_supervisor_until_a_worker_succeeds():
    def supervisor(state):
        return "FINISH" if "log" in state else "fix" if state.get("error") else "bad"

    final = qd.build_team(supervisor, {"bad": boom, "fix": adds("fix")})({})
    assert (final["log"], final["error"]) == (["fix"], None)
    assert final["worker_errors"] == ["Worker 'bad' failed: ValueError: boom"]


def test_the_stop_policy_raises_with_the_worker_and_the_state_so_far():
    workers = {"a": adds("a"), "bad": boom}
    with pytest.raises(WorkerFailed, match="'bad'.*boom") as caught:
        qd.build_team(in_turn("a", "bad"), workers, worker_error_policy="stop")({})
    assert (caught.value.worker, caught.value.state["log"]) == ("bad", ["a"])
    assert isinstance(caught.value.__cause__, ValueError)


def test_neither_the_defaults_nor_the_callers_dict_are_changed():
    def change(state):
        state["log"].append("new")
        state["deep"]["list"].append(1)
        return state

    defaults, given = {"log": [], "who": "default"}, {"deep": {"list": [0]}, "who": "given"}
    team = qd.build_team(in_turn("a"), {"a": change}, default_state=defaults)
    for final in (team(given), team(given)):
        assert (final["log"], final["deep"], final["who"]) == (["new"], {"list": [0, 1]}, "given")
    assert (defaults["log"], given["deep"]) == ([], {"list": [0]})


def test_the_checkpointer_gets_the_state_after_every_node():
    saved = []
    qd.build_team(
        in_turn("a", "b"),
        {"a": adds("a"), "b": adds("b")},
        checkpointer=lambda state, node: saved.append((node, state.get("log"))),
    )({})
    assert saved == [
        ("supervisor", None), ("a", ["a"]), ("supervisor", ["a"]), ("b", ["a", "b"]),
        ("supervisor", ["a", "b"]),
    ]  # fmt: skip


async def test_a_direct_call_works_in_a_running_loop_with_objects_of_the_callers_thread():
    async def wait(state):
        await asyncio.sleep(0)
        return {"waited": True}

    def query(state):
        return {"cursor": state["db"].execute("select 7")}

    db = sqlite3.connect(":memory:")
    final = qd.build_team(in_turn("wait", "query"), {"wait": wait, "query": query})({"db": db})
    assert final["db"] is db and final["waited"] and final["cursor"].fetchone() == (7,)
    db.close()


async def test_run_async_keeps_async_workers_on_the_callers_loop():
    async def where(state):
        return {"loop": asyncio.get_running_loop()}

    final = await qd.build_team(in_turn("a"), {"a": where}).run_async({})
    assert final["loop"] is asyncio.get_running_loop()


@pytest.mark.parametrize("journaled", [False, True])
def test_workers_may_be_objects_teams_graphs_and_agents(journaled):
    class Keys(TypedDict):
        log: list[str]

    class Runner:
        async def run(self, state):
            return adds("object")(state)

    def inner(name):
        return qd.build_team(lambda s: "FINISH" if name in s["log"] else "w", {"w": adds(name)})

    workers = {
        "object": Runner(),
        "one": inner("one"),
        "two": inner("two"),
        "graph": qd.Graph(Keys, nodes={"n": adds("graph")}, start="n", edges={"n": qd.END}),
        "poet": qd.Agent("poet", "Write."),
    }
    team = qd.build_team(in_turn(*workers, "object", "poet"), workers)
    model = ScriptedModel({"poet": ["first", lambda request: request.messages[-1].text]})
    final = (
        qd.Runtime(model=model).run_sync(team, {}).output if journaled else team({}, model=model)
    )
    assert final["log"] == ["object", "one", "two", "graph", "object"]
    assert '"poet":"first"' in final["poet"] and final["finish_reason"] == "finished"


async def test_a_resume_repeats_no_finished_node_or_checkpoint():
    ran, saved = [], []

    def flaky(state):
        ran.append("flaky")
        return boom(state) if ran.count("flaky") == 1 else {"ok": True}

    team = qd.build_team(
        in_turn("a", "flaky"),
        {"a": lambda state: ran.append("a"), "flaky": flaky},
        worker_error_policy="stop",
        checkpointer=lambda state, node: saved.append(node),
    )
    runtime = qd.Runtime("memory://")
    result = await runtime.run(team, {}, run_id="r")
    assert (result.status, result.output["turn"]) == ("failed", 2) and "'flaky'" in result.reason
    assert (await runtime.resume(team, "r")).output["ok"]
    assert ran == ["a", "flaky", "flaky"]
    assert saved == ["supervisor", "a", "supervisor", "flaky", "supervisor"]


async def test_the_journal_holds_only_what_was_added():
    def grow(state):
        new = "x" * 1000
        notes = {**state["notes"], str(len(state["items"])): new}
        return {
            **state,
            "items": state["items"] + [new],
            "text": state["text"] + new,
            "notes": notes,
        }

    team = qd.build_team(lambda state: "a", {"a": grow}, max_turns=30, allow_repeat=True)
    runtime = qd.Runtime("memory://")
    result = await runtime.run(team, {"items": [], "text": "", "notes": {}})
    steps = [len(str(e.data)) for e in await runtime.events(result.run_id) if e.kind == "step"]
    assert len(result.output["text"]) == 30_000 and max(steps) < 3200


@pytest.mark.parametrize("seed", range(20))
async def test_whatever_workers_do_to_the_state_a_replay_sees_what_a_live_run_saw(seed):
    def scramble(value, dice):
        """Changes containers in place and swaps values for equal ones of another type."""
        if not isinstance(value, list | dict):
            return dice.choice([value, 1, True, 1.0, [], {}, "y" * 40, [value], f"{value}z"])
        for key in list(range(len(value)) if isinstance(value, list) else value):
            value[key] = scramble(value[key], dice) if dice.random() < 0.3 else value[key]
        if dice.random() < 0.15:
            value.clear()
        more = dice.choice([0, 1, False, [1], {"k": 1}])
        value.append(more) if isinstance(value, list) else value.update({dice.choice("pq$"): more})
        return copy.deepcopy(value) if dice.random() < 0.3 else value

    dice, expected = random.Random(seed), {"v": [1], "w": {"k": [0]}}

    async def worker(run, state):
        assert repr({key: state[key] for key in expected}) == repr(expected)
        if state["turn"] == 25:
            await run.ask("Go on?")
        updates = {key: scramble(state[key], dice) for key in expected}
        updates = {key: value for key, value in updates.items() if dice.random() < 0.7}
        expected.update(copy.deepcopy(updates))
        return updates

    team = qd.build_team(in_turn(*"a" * 30), {"a": worker}, "FINISH", 30, True, "stop")
    runtime = qd.Runtime("memory://")
    paused = await runtime.run(team, expected)
    assert paused.status == "paused", paused.reason
    await runtime.answer(paused.pending[0].id, "yes", by="ann")
    assert (await runtime.resume(team, paused.run_id)).status == "completed"


async def test_a_worker_that_runs_out_of_an_iterator_fails_like_any_other():
    team = qd.build_team(in_turn("a"), {"a": lambda state: next(iter(()))})
    for final in (team({}), await team.run_async({})):
        assert "StopIteration" in final["error"]
    assert "StopIteration" in (await qd.Runtime().run(team, {})).problems[0].detail


def test_sorting_a_long_dict_is_a_change():
    team = qd.build_team(
        in_turn("a"), {"a": lambda s: {"scores": dict(sorted(s["scores"].items()))}}
    )
    assert list(team({"scores": dict.fromkeys(range(99, -1, -1))})["scores"]) == list(range(100))


def test_both_gives_the_team_and_its_diagram():
    options = {"supervisor": in_turn("a"), "workers": {"a": adds("a")}, "direction": "LR"}
    both = qd.build_team(**options, output="both")
    assert both.mermaid == both.graph.mermaid() == qd.build_team(**options, output="mermaid")
    assert both.mermaid.startswith("flowchart LR")
    assert both.mermaid(direction="TD").startswith("flowchart TD")
    assert both.run({}) == both.graph({}) == qd.Runtime("memory://").run_sync(both, {}).output


@pytest.mark.parametrize("choice", ["z", None, {"turn": 1}, ["a"]])
def test_an_unknown_choice_lists_the_valid_ones(choice):
    with pytest.raises(UsageError, match="valid choices are: 'a', 'FINISH'"):
        qd.build_team(lambda state: choice, {"a": adds("a")})({})


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"worker_error_policy": "ignore"}, "'return_to_supervisor' or 'stop'"),
        ({"output": "png"}, "'agent', 'mermaid' or 'both'"),
        ({"direction": "up"}, "'TD' or 'LR'"),
        ({"subgraphs": {"Group": ["z"]}}, "valid names are: supervisor, a"),
        ({"finish_token": "a"}, "finish token"),
        ({"max_turns": "ten"}, "max_turns must be"),
        ({"workers": {}}, "at least one"),
        ({"workers": {"a": 3}}, "The worker 'a' must be a function"),
        ({"checkpointer": lambda state: None}, "state, current_node"),
    ],
)
def test_a_bad_option_says_what_is_valid(options, message):
    with pytest.raises(UsageError, match=message):
        qd.build_team(**{"supervisor": in_turn(), "workers": {"a": adds("a")}, **options})


@pytest.mark.parametrize(
    ("old", "new"), [(0, False), (1, 1.0), (0.0, -0.0), (Decimal("1.0"), Decimal("1.00"))], ids=str
)
@pytest.mark.parametrize(
    "holding",
    [
        lambda value: [*range(2, 50), value],
        lambda value: [*["text"] * 50, value],
        lambda value: [{"n": value} for _ in range(50)],
        lambda value: {**dict.fromkeys(range(50)), "n": (value,)},
        lambda value: {value},
        lambda value: deque([value]),
    ],
)
def test_an_equal_value_of_another_type_or_spelling_is_a_change(holding, old, new):
    team = qd.build_team(in_turn("a"), {"a": lambda state: {"held": holding(new)}})
    assert repr(team({"held": holding(old)})["held"]) == repr(holding(new))


def test_a_list_of_text_that_gains_a_number_is_compared_exactly():
    workers = {
        "a": lambda state: {"held": [*state["held"], 0]},
        "b": lambda state: state["held"].__setitem__(-1, 0.0),  # not returned, so it does not count
        "c": lambda state: {"saw": repr(state["held"][-1]), "held": [*state["held"][:-1], False]},
    }
    final = qd.build_team(in_turn("a", "b", "c"), workers)({"held": ["text"] * 50})
    assert final["saw"] == "0" and final["held"][-1] is False
