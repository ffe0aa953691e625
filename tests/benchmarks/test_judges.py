"""The judges' stored rows are whole, and the held-out cases are apart from the others."""

import pytest

from benchmarks.judges.__main__ import requests
from benchmarks.judges.figures import rows_of
from benchmarks.judges.sets import cases


@pytest.mark.parametrize("name", ["development", "held_out"])
def test_each_case_has_one_row_for_each_wording(name):
    wanted = [
        (case["id"], wording)
        for case in cases(name)
        for wording, _ in requests(case, is_held_out=name == "held_out")
    ]
    assert [(row["id"], row["wording"]) for row in rows_of(name)] == wanted


def test_the_held_out_cases_share_no_tool_with_the_development_ones():
    def tools(name):
        return {tool for case in cases(name) for tool in case.get("tools") or [case["tool"]]}

    assert not tools("development") & tools("held_out")
