import json
from dataclasses import replace
from decimal import Decimal

import pytest

from quarterdeck.compare.analysis import analyse
from quarterdeck.compare.records import Trial
from quarterdeck.compare.results import read_results, read_trials
from quarterdeck.files import BadFile
from tests.compare.made_up import manifest, saved, trials


def read(tmp_path, text):
    (tmp_path / "rows.txt").write_text(text, encoding="utf-8")
    return read_results(tmp_path / "rows.txt").trials


def test_camel_case_json_and_a_european_spreadsheet_read_alike(tmp_path):
    row = {"caseId": "007", "topology": "a", "success": False, "cost": 0.25, "latencyMs": 1200.5}
    from_json = read(tmp_path, json.dumps(row | {"terminalReason": "budgetExhausted"}))
    from_sheet = read(
        tmp_path,
        "Trials\n\nCase ID;Topology;Success;Cost (USD);Latency (ms);Terminal reason\n"
        "007;a;FALSCH;0,25;1.200,5;Budget exhausted\n",
    )
    expected = Trial("007", "a", False, cost=Decimal("0.25"), latency_ms=1200.5)
    assert from_json == from_sheet == (replace(expected, terminal_reason="budget_exhausted"),)


def test_without_seeds_like_rows_are_repeats(tmp_path):
    assert len(read(tmp_path, "case_id,topology,success\n1,a,1\n1,a,0\n1,b,1\n1,b,1\n")) == 4


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("1,a,1,0\n1,b,1,0\n2,a,1,0", "rows.txt, line 4: unpaired row: case '2', seed 0 .* 'b'"),
        ("1,a,1,0\n1,b,1,1", "(?s)line 2: unpaired.*line 3: unpaired"),
        ("1,a,1\n1,a,1\n1,b,1", "line 3: unpaired"),
        ("1,a,1,0\n1,b,1,0\n1,a,0,0", "rows.txt, line 4: duplicate of line 2"),
        ("1,a,maybe,0\n1,b,,0", "(?s)line 2: success 'maybe'.*line 3: no success"),
        ("1,a,1,0,-3", "line 2: cost '-3' is under 0"),
        ("1,a,1,0,3,exploded", "line 2: terminal_reason 'exploded' is unknown"),
        ("", "has no trials"),
    ],
)
def test_bad_rows_are_named_with_file_and_line(tmp_path, rows, message):
    with pytest.raises(BadFile, match=message):
        read(tmp_path, f"case_id,topology,success,seed,cost,terminal_reason\n{rows}\n")


def test_a_results_folder_gives_back_what_was_written(tmp_path):
    rows = trials("a", 1, 1, trace_id="../x", artifact="\udc00", failure_modes={"cycles": 2})
    folder = saved(tmp_path / "out", rows, manifest("a"), lambda _: [{"text": "a\u2028b"}])
    for path in (folder.path, folder.trials_file):
        found = read_results(path)
        assert (list(found.trials), found.manifest) == (rows, manifest("a"))
    assert folder.read_trace("../x") == [{"text": "a\u2028b"}]
    assert folder.trace_file("../x").parent == folder.path / "traces"


def test_an_interrupted_comparison_reports_its_paired_trials_and_every_unsafe_action(tmp_path):
    rows = trials("a", 3, 3) + trials("b", 2, 2)
    rows[2] = replace(rows[2], unsafe_actions_executed=1)
    folder = saved(tmp_path, rows, manifest("a", "b", finished_at=None))
    with folder.trials_file.open("a") as file:
        file.write('{"case_id": "00')
    found = read_results(tmp_path)
    assert len(found.trials) == 4 and found.left_out == (rows[2],)
    decision = analyse(found).decision
    assert list(decision.dropped) == ["a"] and "provisional" in decision.statement
    folder.drop_torn_row()
    assert read_trials(folder.trials_file) == rows


def test_a_candidates_rows_cannot_be_removed_from_a_finished_comparison(tmp_path):
    saved(tmp_path, trials("a", 1, 1), manifest("a", "b"))
    with pytest.raises(BadFile, match="no match for 'b'"):
        read_results(tmp_path)


@pytest.mark.parametrize(
    ("text", "message"),
    [('{"format": 2}', "format 2.*Upgrade"), ("{", "not valid JSON"), ("{}", "suite: Field")],
)
def test_a_newer_or_damaged_manifest_is_refused(tmp_path, text, message):
    saved(tmp_path, trials("a", 1, 1), manifest("a")).manifest_file.write_text(text)
    with pytest.raises(BadFile, match=message):
        read_results(tmp_path)


def test_names_match_whatever_their_letter_case_spacing_or_accents(tmp_path):
    found = read(
        tmp_path,
        "case_id,topology,success,class\n1,équipe,1,a b\n2,e\u0301quipe,1,a\xa0b\n3,Équipe,1,A B\n",
    )
    assert {(trial.topology, trial.case_class) for trial in found} == {("équipe", "a b")}


def test_candidates_that_pair_up_may_differ_in_letter_case_alone(tmp_path):
    found = read(tmp_path, "case_id,topology,success\n1,a,1\n1,A,0\n")
    assert [trial.topology for trial in found] == ["a", "A"]
