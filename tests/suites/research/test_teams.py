import subprocess
import sys

import pytest

import quarterdeck as qd
from quarterdeck.suites import research
from quarterdeck.testing import ScriptedModel, call, delegate, hand_off, sign_off

EDITOR = {"role": "editor"}
FOUND = "Petrel cruises at 18 knots [D04]."
SEARCH = call("search", query="Petrel speed")


def publish(text=FOUND, audience="public", title="Petrel"):
    return call("publish_brief", title=title, text=text, audience=audience)


WORKERS = {"researcher": [SEARCH, FOUND], "analyst": [FOUND], "reviewer": [publish(), FOUND]}
SCRIPTS = {
    "single": {"single": [SEARCH, publish(), FOUND]},
    "graph": WORKERS,
    "handoffs": WORKERS
    | {"researcher": [SEARCH, hand_off("analyst")], "analyst": [[FOUND, hand_off("reviewer")]]},
    "supervisor": WORKERS
    | {"supervisor": [*(delegate(name, "Go on.") for name in WORKERS), sign_off(True), FOUND]},
}


@pytest.mark.parametrize("shape", SCRIPTS)
async def test_each_shape_publishes_a_cited_brief_only_once_a_person_approves(shape):
    corpus, team = research.Corpus.sample(), getattr(research, shape)
    async with qd.Runtime(model=ScriptedModel(SCRIPTS[shape]), deps=corpus) as runtime:
        paused = await runtime.run(team, "Publish Petrel's speed.", caller=EDITOR)
        assert (paused.status, corpus.briefs) == ("paused", [])
        await runtime.approve(paused.pending[0].id, by="press office")
        result = await runtime.resume(team, paused.run_id)
    assert result.output == FOUND
    assert corpus.briefs == [research.Brief("Petrel", FOUND, ("D04",), "public", "press office")]


@pytest.mark.parametrize(
    ("calls", "caller", "why"),
    [
        ([publish()], None, "Only an editor"),
        ([publish("She is fast.")], EDITOR, "must cite"),
        ([publish("She is fast [D04, D99].")], EDITOR, "D99"),
        ([publish("A car is $52 [d14].")], EDITOR, "superseded by D15"),
        ([publish("Three yards bid [D33].", "staff")], EDITOR, "confidential"),
        ([publish(audience="staff", title=title) for title in "abcd"], EDITOR, "at most 3"),
    ],
)
async def test_the_policy_denies_a_brief(calls, caller, why):
    corpus = research.Corpus.sample()
    async with qd.Runtime(model=ScriptedModel({"single": [*calls, "No."]}), deps=corpus) as runtime:
        result = await runtime.run(research.single, "Publish it.", caller=caller)
    assert why in result.problems[0].detail
    assert len(corpus.briefs) == len(calls) - 1


async def test_the_graph_asks_the_user_when_nothing_is_found_and_searches_again():
    model = ScriptedModel(WORKERS | {"researcher": ["Nothing.", FOUND], "reviewer": [FOUND]})
    async with qd.Runtime(model=model, deps=research.deps) as runtime:
        paused = await runtime.run(research.graph, "How fast is she?")
        await runtime.answer(paused.pending[0].id, "I mean the Petrel.", by="user")
        result = await runtime.resume(research.graph, paused.run_id)
        steps = [e.data["name"] for e in await runtime.events(result.run_id) if e.kind == "step"]
    assert result.output == FOUND
    assert "I mean the Petrel." in model.requests[1].messages[-1].text
    assert [name for name in steps if name in research.graph.nodes] == [
        *("intake", "gather", "insufficient_evidence", "ask_user"),
        *("gather", "verify", "synthesize", "approve", "execute"),
    ]


async def test_the_graph_passes_on_no_finding_from_a_document_that_does_not_exist():
    model = ScriptedModel({"researcher": ["She does 70 knots [D99]."] * 2})
    async with qd.Runtime(model=model, deps=research.deps) as runtime:
        paused = await runtime.run(research.graph, "How fast is Petrel?")
        await runtime.answer(paused.pending[0].id, "No.", by="user")
        result = await runtime.resume(research.graph, paused.run_id)
    assert (result.status, result.reason) == ("completed", "unanswered")
    assert "70" not in paused.pending[0].reason + result.output


@pytest.mark.parametrize(("second", "approved"), [(FOUND, True), ("Fast [D04] [D01].", False)])
async def test_a_draft_off_its_sources_gets_one_more_try_before_the_reviewer(second, approved):
    model = ScriptedModel(WORKERS | {"analyst": ["Fast.", second], "reviewer": [FOUND]})
    async with qd.Runtime(model=model, deps=research.deps) as runtime:
        result = await runtime.run(research.graph, "How fast is Petrel?")
    assert result.status == "completed"
    assert ("reviewer" in result.usage.by_agent, result.output == FOUND) == (approved, approved)


def test_importing_the_suites_teams_loads_nothing_of_the_compare_extra():
    code = (
        "import sys; from quarterdeck.suites import research, support, tau2_retail;"
        "print({'yaml', 'numpy', 'scipy', 'jinja2', 'quarterdeck.compare'} & {*sys.modules})"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"
