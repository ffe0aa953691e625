"""Parse and render diagrams with Mermaid itself, and check that each name comes out as typed.

Needs npm and Chromium. From the repository's root: python -m benchmarks.checks.diagrams [FOLDER].
With a folder, it saves a picture of each topology there.
"""

import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from playwright.sync_api import sync_playwright

import quarterdeck as qd
from quarterdeck.teams import mermaid
from tests.conformance.shapes import SHAPES, Script, World, build, pay
from tests.teams.test_diagram import AWKWARD

RENDER = """async text => {
    await mermaid.parse(text)
    window.count = (window.count || 0) + 1
    document.body.innerHTML = (await mermaid.render("g" + window.count, text)).svg
    return [...document.querySelectorAll(".node, .cluster, .edgeLabel")].map(el => el.textContent)
}"""


def with_name(name):
    """Diagrams that hold the name as a box, a group, a stop and a link's label."""
    yield qd.build_team(dict, {name: dict}, subgraphs={name: [name]}, output="mermaid"), 2
    yield qd.build_team(dict, {"worker": dict}, finish_token=name, output="mermaid"), 1
    yield qd.Graph(dict, nodes={"a": dict}, start="a", edges={"a": name}, stops=[name]).mermaid(), 1


def with_path(shape, folder):
    world, team = World(folder), build(shape)
    events = []
    runtime = qd.Runtime("memory://", model=Script(world, [pay(5), "done"]), deps=world)
    runtime.run_sync(team, "help", on_event=events.append)
    return mermaid(team, path=events)


def wrong_names(page):
    def squeezed(text):  # a label may be wrapped
        return "".join(text.replace("\u2060", "").split())

    for name in AWKWARD:
        for text, times in with_name(name):
            shown = page.evaluate(RENDER, text)
            if list(map(squeezed, shown)).count(squeezed(name)) < times:
                yield f"{name!r} came out as {shown}"


def check(browser, version, pictures):
    with tempfile.TemporaryDirectory() as folder:
        install = ["npm", "install", "--silent", "--prefix", folder, f"mermaid@{version}"]
        subprocess.run(install, check=True)
        page = browser.new_page()
        page.add_script_tag(path=Path(folder, "node_modules/mermaid/dist/mermaid.min.js"))
        wrong = list(wrong_names(page))
        for shape in SHAPES:
            page.evaluate(RENDER, with_path(shape, folder))
            if pictures:
                page.locator("svg").screenshot(path=Path(pictures, f"{shape}-{version}.png"))
    print(*wrong, f"Mermaid {version}: {len(AWKWARD)} names, {len(wrong)} wrong", sep="\n")
    return len(wrong)


def main(pictures=None):
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        return sum(check(browser, version, pictures) for version in (11, 13)) > 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
