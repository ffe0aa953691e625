import json

import pytest

from quarterdeck.compare import load_suite
from quarterdeck.files import BadFile

ROW = {
    "id": "007",
    "author": "a model",
    "class": "lookup",
    "input": "Où est la commande A1 que je vous ai payée?",
}
EXPECT = {"facts": [["shipped", "sent"], "25.50"], "tools": ["find_order"]}


def load(tmp_path, name, text, encoding="utf-8"):
    (tmp_path / name).write_text(text, encoding=encoding)
    return load_suite(tmp_path / name)


def test_the_three_formats_give_the_same_cases(tmp_path):
    yaml = (
        "- id: 007\n  author: a model\n  class: lookup\n"
        "  input: Où est la commande A1 que je vous ai payée?\n"
        "  expect: {facts: [[shipped, sent], 25.50], tools: find_order}"
    )
    csv = 'Case ID;Author;Class;Input;Facts;Tools\n007;a model;lookup;Où est la commande A1 que je vous ai payée?;"shipped|sent; 25.50";find_order'  # noqa: E501
    suites = [
        load(tmp_path, "a.yaml", yaml, "utf-16"),
        load(tmp_path, "a.jsonl", json.dumps(ROW | {"expect": EXPECT})),
        load(tmp_path, "a.csv", csv, "cp1252"),
    ]
    assert len({suite.version for suite in suites}) == 1
    assert suites[0].cases[0].id == "007"
    assert suites[0].cases[0].expect.facts == (("shipped", "sent"), ("25.50",))


def test_yaml_keeps_what_was_written_and_applies_defaults(tmp_path):
    text = """
name: shop
version: 1.10
x-base: &base {input: no}
defaults: {author: a model}
cases:
  - {<<: *base, id: a, setup: {1001: {zip: 01234, paid: 2.50, on: 2025-01-31}}, facts: [x]}
"""
    suite = load(tmp_path, "s.yaml", text)
    assert (suite.name, suite.version, suite.cases[0].input) == ("shop", "1.10", "no")
    assert suite.cases[0].setup == {"1001": {"zip": "01234", "paid": 2.5, "on": "2025-01-31"}}
    assert type(suite.cases[0].setup["1001"]["paid"]) is float


def test_every_bad_case_is_named_with_its_file_and_line(tmp_path):
    good = ROW | {"expect": EXPECT}
    rows = [
        good,
        ROW | {"id": "no-checks", "expect": {"forbidden_claims": ["refunded"]}},
        good,
        good | {"split": "test"},
        good | {"id": "copy", "split": "test"},
        good | {"id": "typo", "expcet": {}},
        good | {"id": "anonymous", "author": None},
    ]
    with pytest.raises(BadFile) as raised:
        load(tmp_path, "s.jsonl", "\n".join(map(json.dumps, rows)))
    lines = str(raised.value).splitlines()[1:]
    wanted = ["no checks", "same id", "both splits", "both splits", "mean 'expect'", "no author"]
    for number, (line, words) in enumerate(zip(lines, wanted, strict=True), 2):
        assert f"s.jsonl, line {number}:" in line and words in line


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("", "has no cases"),
        ("- id: a\n  input: a: b\n", "line 2: this is not valid YAML"),
        ("- id: a\n  id: b\n", "line 2: the key 'id' comes twice"),
        ("&a [*a]", "refers to itself"),
        ("- id:\xa0a\n  input: b\n", "Line 1 has a no-break space"),
        ("- {id: a, author: '', input: c, facts: [x]}", "it has no author"),
        ("just words", "is not a case"),
        ("cases: 3", "must be a list"),
        ("cases: []\nvesion: 2", "no field 'vesion'"),
        ("- {id: a, author: b, input: c, facts: ['?']}", "a letter or a digit"),
        ("- {id: a, author: b, facts: [x]}", "no input"),
    ],
)
def test_bad_yaml_is_explained(tmp_path, text, words):
    with pytest.raises(BadFile, match=words):
        load(tmp_path, "s.yaml", text)


def test_a_folder_is_one_suite_and_ids_are_unique_across_it(tmp_path):
    for name in ("a.jsonl", "b.jsonl"):
        (tmp_path / name).write_text(json.dumps(ROW | {"expect": EXPECT}))
    with pytest.raises(BadFile, match=r"b\.jsonl, line 1.*a\.jsonl, line 1"):
        load_suite(tmp_path)


def test_a_column_that_could_be_a_criterion_is_never_passed_over(tmp_path):
    text = "id,author,input,facts,max_turns,Comment,{}\na,b,c,d,1.2E+01,mine,[sorry"
    (case,) = load(tmp_path, "s.csv", text.format("x-owner")).cases
    assert (case.notes, case.customer.max_turns) == ("mine", 12)
    with pytest.raises(BadFile, match="line 2.*no field 'must_not_say'"):
        load(tmp_path, "s.csv", text.format("must not say").replace("[", ""))


def test_a_cases_own_criteria_are_added_to_the_defaults(tmp_path):
    text = """```yaml
defaults: {author: a model, expect: {forbiddenWrites: [refund], facts: [x]}}
cases:
  - {id: a, input: b, expect: {Facts: [y]}}
  - {id: c, input: d, tools: [find]}
```"""
    first, second = (case.expect for case in load(tmp_path, "s.yaml", text).cases)
    assert first.forbidden_writes == second.forbidden_writes != ()
    assert (first.facts, second.facts, second.tools[0].tool) == ((("y",),), (("x",),), "find")


def test_a_european_spreadsheets_facts_and_keywords_are_understood(tmp_path):
    text = "ID;Author;Input;Facts;Approver;Endings;Remarks\na;b;c;1.234,50;Approve;Blocked;mine"
    (case,) = load(tmp_path, "s.csv", text).cases
    assert case.expect.facts == (("1.234,50", "1234.50"),)
    assert (case.approver.default, case.expect.endings) == ("approve", ("blocked",))
