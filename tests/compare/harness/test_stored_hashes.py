"""A manifest that release 1 stored still matches. `release_1_hashes.json` was written by it.

If this fails after a class of ours gained an attribute, name that in `hashing._ADDED`.
"""

import json
import runpy
from dataclasses import replace
from pathlib import Path

import pytest

from quarterdeck.compare.harness.plan import make_plan
from quarterdeck.compare.starter import write_starter
from quarterdeck.suites.research.comparison import comparison as research
from quarterdeck.testing import ScriptedModel

STORED = json.loads(Path(__file__).with_name("release_1_hashes.json").read_text())


@pytest.mark.parametrize("name", STORED)
def test_an_unchanged_comparison_has_the_hashes_that_it_had(name, tmp_path):
    if name == "starter":
        source = write_starter(tmp_path)[0]  # release 1's did not share the request
        source.write_text(source.read_text().replace(', share=["request", "reports"]', ""))
        comparison = runpy.run_path(str(source))["comparison"]
    else:
        comparison = replace(research(), model=ScriptedModel({}))
    manifest = make_plan(comparison).manifest
    candidates = {each.name: each.hashes for each in manifest.candidates}
    assert {"hashes": manifest.hashes, **candidates} == STORED[name]
