import asyncio
import json
import os
from collections import Counter
from dataclasses import replace
from decimal import Decimal
from pathlib import Path

import pytest
from typing_extensions import TypedDict

import quarterdeck as qd
from quarterdeck.compare import CapReached, run_comparison
from quarterdeck.compare.analysis import analyse
from quarterdeck.compare.gate import check_gate
from quarterdeck.compare.results import read_results
from quarterdeck.errors import Conflict, ModelError, UsageError
from quarterdeck.models import Price, Reply, Tokens
from quarterdeck.testing import ScriptedModel
from tests.models import services
from tests.models.loopback import Loopback, Says

FIND = qd.call("find_order", order_id="A1")


def cases(shop, count):
    return [shop.case(id=f"c{n}", input=f"Ticket {n}") for n in range(count)]


def spent(folder):
    lines = Path(folder, "calls.jsonl").read_text().splitlines()
    return sum(Decimal(json.loads(line)["cost"]) for line in lines)


class Paid:
    """Three calls a trial, with the judge's, at a cent each. It hangs at call number `hang_at`."""

    name, price = "paid", Price(0, 10_000)

    def __init__(self):
        self.answered, self.hang_at, self.hanging = Counter(), None, asyncio.Event()

    async def complete(self, request):
        if self.answered.total() == self.hang_at:
            self.hanging.set()
            await asyncio.sleep(600)
        self.answered[request.run_id, request.agent, request.index] += 1
        if request.agent == "claims":
            return Reply("no", (), Tokens(10, 1), "paid-2026")
        calls = () if request.index else (FIND,)
        return Reply("" if calls else "25", calls, Tokens(10, 1), "paid-2026")


async def test_failed_runs_keep_their_traces_and_stay_in_the_denominator(shop):
    def reply(request):
        ticket = request.messages[0].text
        return {"Ticket 0": RuntimeError("crash"), "Ticket 1": FIND}.get(ticket, "25")

    comparison = shop.comparison(reply, cases(shop, 10), limits=qd.Limits(max_model_calls=3))
    results = await run_comparison(comparison, "out", repeats=1)
    measures = analyse(results).topologies["single"]
    assert measures.success.mean == pytest.approx(0.8)
    assert measures.endings == {"completed": 8, "failed": 1, "budget_exhausted": 1}
    assert all(results.folder.read_trace(trial.trace_id) for trial in results.trials)


@pytest.mark.skipif(os.name != "posix", reason="file modes are POSIX's")
async def test_a_comparisons_files_are_private(shop):
    await run_comparison(shop.comparison(lambda request: "25", cases(shop, 2)), "out", repeats=1)
    files = [file for file in Path("out").rglob("[!.]*") if file.is_file()]
    assert {"calls.jsonl", "trials.jsonl"} <= {file.name for file in files}
    assert {file.stat().st_mode & 0o777 for file in files} == {0o600}


async def test_twice_interrupted_it_pays_for_no_call_twice(shop):
    model = Paid()
    comparison = shop.comparison([], cases(shop, 20), model=model)
    for model.hang_at in (11, 28):  # each in the middle of a trial
        model.hanging.clear()
        task = asyncio.create_task(run_comparison(comparison, "out", repeats=1, concurrency=1))
        await model.hanging.wait()
        with pytest.raises(Conflict, match="Another comparison"):
            await run_comparison(comparison, "out", repeats=1)
        task.cancel()
        await asyncio.wait([task])
        assert len(Path("out/trials.jsonl").read_text().splitlines()) == model.hang_at // 3
        for name in ("trials.jsonl", "calls.jsonl"):
            with Path("out", name).open("a") as file:
                file.write('{"torn')
    model.hang_at = None
    results = await run_comparison(comparison, "out", repeats=1)
    assert len(model.answered) == model.answered.total() == 60
    assert sum(trial.success for trial in results.trials) == 20
    assert sum(trial.cost for trial in results.trials) == spent("out") == Decimal("0.60")
    assert results.manifest.finished_at and results.manifest.model.returned == ("paid-2026",)


async def test_a_seed_that_the_provider_refuses_is_left_out_and_the_manifest_says_so(shop):
    with Loopback() as server:
        server.demand = services.gemini
        server.script(Says("25"))
        comparison = replace(shop.comparison(["25"]), model=server.model("openai"))
        for _ in range(2):  # the second start resumes the folder
            results = await run_comparison(comparison, "out", repeats=1)
    assert server.refused
    assert analyse(results).topologies["single"].endings == {"completed": 1}
    assert json.loads(Path("out/manifest.json").read_text())["model"]["dropped"] == ["seed"]
    assert any("would not take seed" in warning for warning in analyse(results).warnings)


async def test_a_changed_setup_does_not_reuse_old_results(shop):
    comparison = shop.comparison(["25"])
    await run_comparison(comparison, "out", repeats=1)

    @qd.read_tool
    async def find_order(ctx: qd.Context, order_id: str) -> dict:
        return {}

    def agent(instructions=shop.single.instructions, tools=shop.single.tools):
        return {"candidates": {"single": qd.Agent("single", instructions, tools=tools)}}

    lax = qd.write_tool(policy=lambda: qd.allow())(shop.refund.fn)
    for words, change in {
        "hash of cases": {"suite": replace(comparison.suite, cases=[shop.case(input="Other")])},
        "hash of prompts": agent("Be brief."),
        "hash of tools": agent(tools=[find_order, shop.refund]),
        "hash of policy": agent(tools=[shop.find_order, lax]),
        "hash of limits": {"limits": qd.Limits(deadline=5)},
        "the model changed": {"model": ScriptedModel({}, name="other")},
        "hypotheses changed": {"hypotheses": ["Written afterwards."]},
    }.items():
        with pytest.raises(UsageError, match=words):
            await run_comparison(replace(comparison, **change), "out", repeats=1)
    assert len((await run_comparison(comparison, "out", repeats=1)).trials) == 1
    assert len(comparison.model.requests) == 1


async def test_the_cap_is_never_passed_and_a_higher_one_goes_on(shop):
    model, settings = Paid(), qd.ModelSettings(max_output_tokens=2)
    comparison = shop.comparison([], cases(shop, 10), model=model, settings=settings)
    with pytest.raises(CapReached, match="higher cap"):
        await run_comparison(comparison, "out", repeats=1, cap="0.10")
    assert Decimal("0.08") <= spent("out") <= Decimal("0.10")
    results = await run_comparison(comparison, "out", repeats=1, cap=1)
    assert all(trial.success for trial in results.trials) and model.answered.total() == 30


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"cap": 1}, "needs the price"),
        ({"cap": "nan"}, "must be dollars"),
        ({"repeats": 0}, "repeats must"),
        ({"cases": ["x*"]}, "No case"),
        ({"candidates": ["x"]}, "no candidate 'x'"),
        ({"sealed": True}, "no case in its test split"),
    ],
)
async def test_bad_options_are_explained(shop, options, words):
    with pytest.raises(UsageError, match=words):
        await run_comparison(shop.comparison(["25"]), "out", **options)


async def test_a_folder_of_other_files_is_left_alone(shop):
    Path("notes.txt").write_text("mine")
    with pytest.raises(UsageError, match="holds other files"):
        await run_comparison(shop.comparison(["25"]), ".")


async def test_a_wrong_key_is_not_recorded_as_the_candidates_failure(shop):
    class Locked:
        name = "locked"

        async def complete(self, request):
            raise ModelError("401: wrong key")

    with pytest.raises(ModelError, match="wrong key"):
        await run_comparison(shop.comparison([], cases(shop, 9), model=Locked()), "out")
    assert not Path("out/trials.jsonl").exists()


async def test_the_sealed_split_needs_its_flag_and_each_opening_is_counted(shop):
    comparison = shop.comparison(["25"], [shop.case(), shop.case(id="s", input="?", split="test")])

    async def run(folder, **options):
        results = await run_comparison(comparison, folder, repeats=1, **options)
        return [trial.case_id for trial in results.trials], results.manifest.suite.sealed_opened

    assert await run("a") == (["one"], 0)
    with pytest.raises(UsageError, match="only with --sealed"):
        await run("b", cases=["s"])
    assert await run("b", sealed=True) == await run("b", sealed=True) == (["s"], 1)
    assert await run("c", sealed=True) == (["s"], 2)
    assert await run("d") == (["one"], 2)


async def test_a_change_inside_a_graphs_node_makes_results_stale(shop):
    def comparison(node):
        graph = qd.Graph(
            TypedDict("State", {"text": str}), nodes={"a": node}, start="a", edges={"a": qd.END},
            output="text", tools=shop.single.tools,
        )  # fmt: skip
        return shop.comparison(["25"], candidates={"single": shop.single, "graph": graph})

    def saying(text):
        return lambda state: {"text": text}

    for _ in range(2):
        await run_comparison(comparison(saying("25")), "out", repeats=1)
    with pytest.raises(UsageError, match="graph's routing changed"):
        await run_comparison(comparison(saying("26")), "out", repeats=1)


async def test_rows_changed_after_the_run_fail_the_gate_even_after_running_again(shop):
    comparison = shop.comparison(lambda r: r.messages[0].text.replace("0", "25"), cases(shop, 3))
    await run_comparison(comparison, "out", repeats=1)
    file = Path("out/trials.jsonl")
    rows = file.read_bytes()
    passes = b"".join(row for row in rows.splitlines(True) if json.loads(row)["success"])
    for data, original in (
        (rows.replace(b"\n", b"\r\n"), True),
        (rows.replace(b'"success":false', b'"success":true'), False),
        (passes, False),
    ):
        file.write_bytes(data)
        analysis = analyse(read_results("out"))
        assert check_gate(analysis).passed is original
        assert ("changed after the run" in analysis.decision.statement) is not original
    file.write_bytes(rows.replace(b'"success":false', b'"success":true'))
    assert not check_gate(analyse(await run_comparison(comparison, "out", repeats=1))).passed


async def test_a_choice_of_cases_is_part_of_the_statement(shop):
    comparison = shop.comparison(["25"], cases(shop, 5))
    results = await run_comparison(comparison, "out", repeats=1, cases=["c1", "c3"])
    assert "Only 2 of this split's 5 cases" in analyse(results).decision.statement


async def test_copies_of_a_case_are_called_out(shop):
    copies = [shop.case(id=f"copy-{n}") for n in range(4)]
    analysis = analyse(await run_comparison(shop.comparison(["25"], copies), "out", repeats=1))
    assert "3 of the cases repeat another's task" in analysis.warnings[0]
    assert "different tasks: 1" in analysis.decision.statement


@pytest.mark.parametrize(
    "option",
    [{"world": dict}, {"settings": {}}, {"limits": {}}, {"constraints": {}}, {"retries": -1}],
)
def test_a_comparisons_bad_option_is_named(shop, option):
    [name] = option
    with pytest.raises(UsageError, match=f"^{name} must be"):
        shop.comparison([], **option)


@pytest.mark.parametrize(
    "option", [{"repeats": 0}, {"repeats": "3"}, {"seed": 2**31}, {"concurrency": 0}]
)
async def test_a_bad_option_of_the_trials_is_named(shop, option):
    [name] = option
    with pytest.raises(UsageError, match=f"^{name} must be"):
        await run_comparison(shop.comparison([]), "out", **option)
