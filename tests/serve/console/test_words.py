"""The console has words for whatever a journal can hold."""

from dataclasses import asdict
from typing import get_args

import pytest

from quarterdeck.cli.output import CAUSES
from quarterdeck.gate.rules import Circumstance
from tests.journal.samples import last_rows, stories
from tests.serve.console.driving import console

pytestmark = pytest.mark.asyncio(loop_scope="session")

DRAW = """async (rows) => {
  const { timeline } = await import("./console/runs/timeline.js");
  return rows.map((row) => {
    const { list, show } = timeline("r");
    show([row]);
    return list.textContent;
  });
}"""


async def test_every_kind_of_event_and_every_choice_in_it_has_words(browser):
    rows = [(name, asdict(row)) for name, story in stories() for row in last_rows(story)]
    async with console(browser) as (_, page):
        drawn = await page.evaluate(DRAW, [row for _, row in rows])
    for (name, _), text in zip(rows, drawn, strict=True):
        assert text and not any(gap in text for gap in ("undefined", "NaN", "[object")), name


async def test_it_words_the_same_causes_of_a_confirmation_as_the_cli(browser):
    async with console(browser) as (_, page):
        worded = await page.evaluate("import('./console/inbox/details.js').then((m) => m.CAUSES)")
    assert worded.keys() == CAUSES.keys() >= set(get_args(Circumstance))
