"""`benchmarks.checks.diagrams` puts the same names through Mermaid itself."""

import html
import re
import subprocess
import sys
from typing import Literal

import pytest

import quarterdeck as qd
from quarterdeck.errors import UsageError
from quarterdeck.teams import mermaid
from quarterdeck.testing import ScriptedModel, call, delegate, hand_off
from tests.conformance.shapes import SHAPES, World, build, pay, refund

AWKWARD = [
    "end", "graph", "subgraph", "default", "style a fill:#f00;", "click a call x()", "direction LR",
    'say "hi"', "a]-->b[c", "a|b", "{{x}}", "<b>bold</b>", "<img src=x>", "`**md**`", "_a_", "*a*",
    "1. first", "- item", "# title", "a & b", "&amp;", "#35;", "%% note", "%%{init: {}}%%", "a;b",
    "a\\nb", "$$x^2$$", "fa:fa-car", "www.example.com", "o", "x", "it's", "退款 🙂", "ﬂ°°35¶ß",
    "a:::b", "a@{shape: hex}", "snake_case-name", "Supervisor", "~~a~~", "[a](b)", "a  b",
]  # fmt: skip


def labels(text):
    found = re.findall(r'[\[{]"([^"]*)"[\]}]', text)
    return [
        re.sub(r"#(\d+);", lambda m: chr(int(m[1])), label).replace("\u2060", "") for label in found
    ]


def taken(text):
    """The thick links, as pairs of the names in their ids."""
    return set(re.findall(r"n\d+_(\w*) <?==>(?:\|.*\|)? n\d+_(\w*)", text))


@pytest.mark.parametrize("name", AWKWARD)
def test_any_name_stays_a_label(name):
    text = qd.build_team(lambda s: name, {name: dict}, subgraphs={name: [name]}, output="mermaid")
    assert labels(text).count(name) == 2 + (name == "end")
    raw = re.sub(r"#\d+;", "", "".join(re.findall(r'"([^"]*)"', text)))
    assert not set(raw) & set('"<>`*&#%;:$\\|[]{}') and "direction " not in text


@pytest.mark.parametrize("shape", SHAPES)
def test_every_topology_marks_its_writer_and_its_gates_even_without_style(shape):
    text = mermaid(build(shape), style=False, direction="LR")
    assert text.startswith("flowchart LR") and "class" not in text
    assert text.count("(writer)") == 1 and "clerk (writer)" in text
    assert "close_account<br/>gate · needs approval" in labels(text)
    assert "refund<br/>gate · policy or approval" in labels(text)


def test_a_supervisor_has_two_groups_unless_others_are_given():
    team = build("supervisor")
    assert re.findall(r"subgraph (\w+)", team.mermaid()) == ["Supervisor", "Workers"]
    assert "subgraph" not in team.mermaid(subgraphs={}) and "classDef" in team.mermaid()


@pytest.mark.parametrize(
    ("make", "script", "links"),
    [
        (qd.Supervisor, {"supervisor": [delegate("b", "go"), "done"], "b": ["ok"]},
         {("start", "supervisor"), ("supervisor", "b"), ("supervisor", "end")}),
        (qd.Handoffs, {"a": [hand_off("c")], "c": ["ok"]},
         {("start", "a"), ("a", "c"), ("c", "end")}),
        (lambda agents: agents[0], {"a": ["ok"]}, {("start", "a"), ("a", "end")}),
    ],
)  # fmt: skip
async def test_the_path_of_a_run_is_marked(make, script, links):
    team = make([qd.Agent(name, "Help.") for name in "abc"])
    runtime = qd.Runtime(model=ScriptedModel(script))
    result = await runtime.run(team, "help")
    assert taken(team.mermaid(path=await runtime.events(result.run_id))) == links


async def test_a_graphs_path_follows_its_choices_and_recoveries():
    def choose(state) -> Literal["b", "c"]:
        return "b"

    nodes = {"a": dict, "b": lambda state: 1 / 0, "c": dict, "d": dict}
    edges = {"a": choose, "b": "c", "c": qd.END, "d": "gave_up"}
    team = qd.Graph(
        dict, nodes=nodes, start="a", edges=edges, on_error={"b": "d"}, stops=["gave_up"]
    )
    runtime = qd.Runtime("memory://")
    result = await runtime.run(team, {})
    links = taken(team.mermaid(path=await runtime.events(result.run_id)))
    assert links == {("start", "a"), ("a", "b"), ("b", "d"), ("d", "gaveup")}


async def test_teams_and_results_display_in_a_notebook_and_text_stays_text(tmp_path):
    agent = qd.Agent("<i>a</i>", "Help.", tools=[refund])
    model = ScriptedModel({agent.name: [pay(5), pay(500)]})
    page = (await qd.Runtime(model=model, deps=World(tmp_path)).run(agent, "help"))._repr_html_()
    assert "<i>" not in page
    assert 'refund({"order_id":"A500","amount":500}): over 100' in html.unescape(page)
    assert agent._repr_markdown_() == f"```mermaid\n{agent.mermaid()}\n```"


@pytest.mark.parametrize("options", [{"path": "r1"}, {"colour": True}, {"subgraphs": {"A": "ab"}}])
def test_a_bad_option_is_refused(options):
    with pytest.raises(UsageError):
        build("supervisor").mermaid(**options)


def test_the_command_draws_a_team_and_a_stored_run(tmp_path):
    (tmp_path / "app.py").write_text(
        "import quarterdeck as qd\n"
        "team = qd.build_team(lambda s: 'FINISH' if s else 'a', {'a': dict, 'b': dict})\n"
        "qd.Runtime('sqlite:///quarterdeck.db').run_sync(team, {}, run_id='r')\n"
    )
    options = ["--direction", "lr", "--no-style", "--subgraph", "Mine=a,b", "--run", "r"]
    command = [sys.executable, "-c", "from quarterdeck.cli.app import main; main()", "diagram"]
    text = subprocess.check_output([*command, "app:team", *options], cwd=tmp_path, text=True)
    assert text.startswith("flowchart LR") and "subgraph Mine" in text and "class" not in text
    assert taken(text) == {("start", "supervisor"), ("supervisor", "a"), ("supervisor", "end")}


async def test_the_users_part_of_the_gate_is_drawn_and_a_confirmation_marked():
    @qd.write_tool(policy=lambda: qd.allow(), asked_for="to move an order", from_user=["address"])
    def move(address: str) -> str:
        return "moved"

    agent = qd.Agent("a", "Help.", tools=[move])
    stage = "did the user ask to move an order<br/>did the user give address"
    assert labels(agent.mermaid())[-3:-1] == [stage, "the user confirms"]
    for address, confirms in (("1 Elm Road", False), ("9 Oak Lane", True)):
        runtime = qd.Runtime(model=ScriptedModel({"a": [call("move", address=address), "Done."]}))
        result = await runtime.run(agent, "Send it to 1 Elm Road.")
        drawn = agent.mermaid(path=await runtime.events(result.run_id))
        assert re.search(r"==> \w+didtheuser", drawn)
        assert ('==>|"if not"|' in drawn) == confirms
