"""Every Python block of the manual runs, and what the manual lists exists."""

import ast
import inspect
import pkgutil
import re
import sys
import textwrap
from pathlib import Path

import pytest
import typer

from quarterdeck.cli.app import app
from quarterdeck.journal import kinds

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
BLOCK = re.compile(r"^( *)```(python|\{\.python \.no-run\})\n(.*?)^\1```", re.MULTILINE | re.DOTALL)


def blocks(page, kind):
    """Each block's source, padded so that its line numbers are the page's."""
    text = page.read_text(encoding="utf-8")
    return [
        "\n" * text.count("\n", 0, found.start(3)) + textwrap.dedent(found[3])
        for found in BLOCK.finditer(text)
        if kind in found[2] and (kind == "no-run") == ("no-run" in found[2])
    ]


def compiled(source, page):
    return compile(source, str(page), "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT, dont_inherit=True)


@pytest.mark.parametrize("page", [p for p in PAGES if blocks(p, "python")], ids=lambda p: p.name)
async def test_the_examples_of_a_page_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    module = type(sys)("manual_page")
    monkeypatch.setitem(sys.modules, module.__name__, module)
    for source in blocks(page, "python"):
        outcome = eval(compiled(source, page), vars(module))
        if inspect.iscoroutine(outcome):
            await outcome


@pytest.mark.parametrize("page", [p for p in PAGES if blocks(p, "no-run")], ids=lambda p: p.name)
def test_the_fragments_of_a_page_compile(page):
    assert all(compiled(source, page) for source in blocks(page, "no-run"))


@pytest.mark.parametrize(
    "kind", [k for k in vars(kinds).values() if isinstance(k, kinds.Kind)], ids=lambda k: k.name
)
def test_the_journal_reference_has_every_field_of_every_event(kind):
    page = (ROOT / "docs/reference/journal.md").read_text(encoding="utf-8")
    (row,) = re.findall(rf"^\|[^|]*`{kind.name}`[^|]*\|.*\|(.*)\|$", page, re.MULTILINE)
    assert set(re.findall(r"`(\w+)`", row)) == set(kind.payload.__annotations__)


def test_the_command_reference_has_every_command():
    page = (ROOT / "docs/reference/cli.md").read_text(encoding="utf-8")
    names = [each.name or each.callback.__name__ for each in app.registered_commands]
    names += [group.name or group.typer_instance.info.name for group in app.registered_groups]
    assert [name for name in names if f"`{name}" not in page] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda p: p.name)
def test_the_commands_of_a_page_have_the_options_that_it_gives_them(page):
    text = page.read_text(encoding="utf-8").replace("\\\n", " ")
    commands = typer.main.get_command(app).commands
    for name, rest in re.findall(r"(?:^|[`$&] ?)quarterdeck ([a-z]+)([^`#&\n]*)", text, re.M):
        command = commands[name]
        if rest and hasattr(command, "commands"):
            command = command.commands[rest.split()[0]]
        known = {flag for each in command.params for flag in (*each.opts, *each.secondary_opts)}
        assert set(re.findall(r" (--[\w-]+)", rest)) <= known | {"--help"}, name


@pytest.mark.parametrize("page", PAGES, ids=lambda p: p.name)
def test_the_names_of_a_page_exist(page):
    text = page.read_text(encoding="utf-8")
    names = ["quarterdeck" + rest for rest in re.findall(r"\bqd((?:\.\w+)+)", text)]
    for module, imported in re.findall(r"from (quarterdeck\S*) import ([\w, ]+)", text):
        names += [f"{module}.{name.split()[0]}" for name in imported.split(",")]
    for name in names:
        pkgutil.resolve_name(name)


@pytest.mark.parametrize("name", ["README.md", "CONTRIBUTING.md", "CHANGELOG.md"])
def test_the_links_outside_the_site_lead_somewhere(name):
    text = (ROOT / name).read_text(encoding="utf-8")
    paths = re.findall(r"\]\((?!https?:)([^)#]+)", text)
    assert paths
    assert [path for path in paths if not (ROOT / path).exists()] == []


def test_the_tests_that_the_guarantees_cite_exist():
    page = (ROOT / "docs/guarantees.md").read_text(encoding="utf-8")
    cited = set(re.findall(r"`(test_\w+)`", page))
    sources = "".join(path.read_text(encoding="utf-8") for path in ROOT.glob("tests/**/*.py"))
    assert len(cited) >= 9
    assert cited - set(re.findall(r"def (test_\w+)", sources)) == set()
