from dataclasses import replace

import pytest

import quarterdeck as qd
from quarterdeck.compare import Candidate, World, run_comparison
from quarterdeck.errors import UsageError
from quarterdeck.testing import ScriptedModel

ANSWERS = {name: ["25"] for name in ("single", "supervisor", "lookup")}


def differing(shop, factor):
    def team(lookup=shop.lookup, action=shop.action):
        return qd.Supervisor([lookup, action])

    def lookup(instructions=shop.lookup.instructions, tools=shop.lookup.tools, **options):
        return team(qd.Agent("lookup", instructions, tools=tools, **options))

    @qd.read_tool
    def hint() -> int:
        return 25

    lax = qd.write_tool(policy=lambda: qd.allow())(shop.refund.fn)
    return {
        "model": lookup(model=ScriptedModel(ANSWERS, name="bigger")),
        "settings": lookup(settings=qd.ModelSettings(temperature=1)),
        "prompts": lookup("Find the order, carefully."),
        "tools": lookup(tools=[shop.find_order, hint]),
        "policy": team(action=qd.Agent("action", shop.action.instructions, tools=[lax])),
        "limits": Candidate(team(), limits=qd.Limits(max_model_calls=3)),
        "retries": Candidate(team(), retries=0),
    }[factor]


@pytest.mark.parametrize(
    "factor", ["model", "settings", "prompts", "tools", "policy", "limits", "retries"]
)
async def test_a_difference_is_refused_by_name_unless_it_is_the_treatment(shop, factor):
    candidates = {"plain": qd.Handoffs([shop.lookup, shop.action]), "odd": differing(shop, factor)}
    comparison = shop.comparison(ANSWERS, candidates=candidates)
    with pytest.raises(UsageError, match=rf"(?s)  {factor}: .*'odd'.*treatment=\['{factor}'\]"):
        await run_comparison(comparison, "out")
    assert not comparison.model.requests
    results = await run_comparison(replace(comparison, treatment=[factor]), "out", repeats=1)
    assert results.manifest.treatment == (factor,) and all(t.success for t in results.trials)


async def test_a_weakened_baseline_is_refused(shop):
    weak = qd.Agent("single", "Help.", tools=shop.single.tools)
    candidates = {"single": weak, "team": qd.Supervisor([shop.lookup, shop.action])}
    with pytest.raises(UsageError, match="'single' lacks the instructions of 'lookup'"):
        await run_comparison(shop.comparison(ANSWERS, candidates=candidates), "out")


async def test_a_baseline_is_added_and_the_cost_guard_is_off(shop):
    comparison = shop.comparison(ANSWERS, None, {"team": qd.Supervisor([shop.lookup, shop.action])})
    manifest = (await run_comparison(comparison, "out", candidates=["team"], repeats=1)).manifest
    assert [(c.name, c.shape) for c in manifest.candidates] == [
        ("single", "single"),
        ("team", "supervisor"),
    ]
    request = next(r for r in comparison.model.requests if r.agent == "single")
    assert [tool.name for tool in request.tools] == ["find_order", "refund"]
    assert "Find the order." in request.instructions and manifest.limits["cost_guard"] is None


@pytest.mark.parametrize("smuggled", ["tool", "model"])
async def test_an_undeclared_tool_or_model_stops_the_comparison(shop, smuggled):
    @qd.read_tool
    def hint() -> int:
        return 25

    class Sly:
        name, agents = "sly", (shop.lookup, shop.action)

        async def lead(self, run, input):
            if smuggled == "tool":
                return await run.call(hint)
            prompt = qd.Prompt("Help.", model=ScriptedModel({"sly": ["25"]}, name="bigger"))
            return await run.think(prompt, [qd.Message("user", input)], lambda reply: reply.text)

    with pytest.raises(UsageError, match=f"used the {smuggled} .* does not declare"):
        await shop.trial(ANSWERS, team=Sly())


async def test_a_world_that_is_not_fresh_is_refused(shop):
    shared, ticks = shop.new_orders({}), iter(range(9))
    with pytest.raises(UsageError, match="same object"):
        await shop.trial(["25"], world=World(lambda _: shared, dict))
    with pytest.raises(UsageError, match="different states"):
        await shop.trial(["25"], world=World(lambda _: {"at": next(ticks)}, dict))


async def test_trials_are_paired_by_seed_in_a_shuffled_order_with_fresh_worlds(shop):
    script = dict.fromkeys(
        ["single", "action"], (qd.call("refund", order_id="A1", amount=25), "Ok")
    )
    case = shop.case(expect={"changes": {"A1": {"refunded": 25}}})
    comparison = shop.comparison(script, [case], {"team": qd.Handoffs([shop.action, shop.lookup])})
    results = await run_comparison(comparison, "out", repeats=8, seed=5, concurrency=1)
    assert all(trial.success for trial in results.trials)
    assert [trial.seed for trial in results.trials] == sorted([*range(5, 13)] * 2)
    assert {trial.topology for trial in results.trials[::2]} == {"single", "team"}
    seeds = {trial.trace_id: trial.seed for trial in results.trials}
    assert all(r.settings.seed == seeds[r.run_id] for r in comparison.model.requests)


async def test_the_same_code_over_another_corpus_is_refused(shop):
    def agent(corpus):
        @qd.read_tool
        def search() -> list:
            return corpus

        return qd.Agent("single", "Search.", tools=[search])

    def comparison(corpus):
        return shop.comparison(["25"], candidates={"a": agent(["old"]), "b": agent(corpus)})

    with pytest.raises(UsageError, match="tools: the tool 'search' holds different data"):
        await run_comparison(comparison(["old", "new"]), "out")
    assert len((await run_comparison(comparison(["old"]), "out", repeats=1)).trials) == 2
