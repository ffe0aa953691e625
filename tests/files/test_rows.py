from datetime import date
from decimal import Decimal

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from quarterdeck.files import BadFile, read_table


def first(folder, *values, separator=";"):
    lines = [f"id{separator}x", *(f'1{separator}"{value}"' for value in values)]
    (folder / "cells.csv").write_text("\n".join(lines), encoding="utf-8")
    return read_table(folder / "cells.csv", required=["id"]).rows[0]


@pytest.mark.parametrize(
    ("text", "amount"),
    [
        ("19.90", "19.90"), ("19,90 €", "19.90"), ("$1,234.50", "1234.50"), ("-$5", "-5"),
        ("1.234,50 EUR", "1234.50"), ("1\u202f234,5", "1234.5"), ("1'234.5", "1234.5"),
        ("(12.00)", "-12.00"), ("−3", "-3"), ("1,5E-03", "0.0015"), ("0,125", "0.125"),
        ("1,234,567", "1234567"), ("12,34,567.5", "1234567.5"), (".5", "0.5"),
    ],
)  # fmt: skip
def test_money_is_exact_however_it_is_written(tmp_path, text, amount):
    assert str(first(tmp_path, text).money("x")) == amount


@pytest.mark.parametrize("text", ["lots", "1.2.3", "1,23,4", "inf", "1e999", "1_000", "5 6", "--1"])
def test_what_is_not_a_number_is_refused(tmp_path, text):
    with pytest.raises(BadFile, match="line 2: x "):
        first(tmp_path, text).number("x")


def test_an_ambiguous_number_is_settled_by_its_column_or_refused(tmp_path):
    assert first(tmp_path, "1.234", "5,5").number("x") == 1234
    assert first(tmp_path, "1.234", "5.5").number("x") == 1.234
    assert first(tmp_path, "1.234", separator=",").number("x") == 1.234
    for values, separator in [(["1.234"], ";"), (["1,234"], ","), (["1.234", "5,5", "5.5"], ",")]:
        with pytest.raises(BadFile, match="line 2: x '1.234' could be 1.234 or 1234.*Remove"):
            first(tmp_path, *values, separator=separator).number("x")


def test_whole_numbers(tmp_path):
    assert [first(tmp_path, t).integer("x") for t in ("1,234", "3.0", "1e3")] == [1234, 3, 1000]
    with pytest.raises(BadFile, match="not a whole number"):
        first(tmp_path, "2.5").integer("x")


def test_percentages_and_missing_values(tmp_path):
    assert first(tmp_path, "85 %").number("x") == 0.85
    assert [first(tmp_path, t).number("x") for t in ("", "N/A", "NaN")] == [None] * 3
    assert first(tmp_path, "1").money("absent") is None


def test_another_currency_is_refused(tmp_path):
    assert first(tmp_path, "$5").money("x", "USD") == 5
    with pytest.raises(BadFile, match="is in EUR"):
        first(tmp_path, "5 €").money("x", "USD")


def test_flags(tmp_path):
    words = ["TRUE", "Yes", "1", "WAHR", "false", "N", "0.0", "FAUX"]
    assert [first(tmp_path, word).flag("x") for word in words] == [True] * 4 + [False] * 4
    with pytest.raises(BadFile, match="'0.5' is neither true nor false"):
        first(tmp_path, "0.5").flag("x")


@pytest.mark.parametrize(
    "text",
    [
        "2025-01-31", "2025/1/31", "2025-01-31T23:00:00-05:00", "31/01/2025", "1/31/25 9:05 PM",
        "31.01.2025", "31-Jan-25", "January 31st, 2025", "20250131",
    ],
)  # fmt: skip
def test_dates(tmp_path, text):
    assert first(tmp_path, text).date("x") == date(2025, 1, 31)


def test_an_ambiguous_date_is_settled_by_its_column_or_refused(tmp_path):
    assert first(tmp_path, "01/02/2025", "13/02/2025").date("x") == date(2025, 2, 1)
    assert first(tmp_path, "01/02/2025", "02/13/2025").date("x") == date(2025, 1, 2)
    with pytest.raises(BadFile, match="line 2: x '01/02/2025' could have the day or the month"):
        first(tmp_path, "01/02/2025").date("x")
    with pytest.raises(BadFile, match="not a day"):
        first(tmp_path, "2025-02-30").date("x")


@settings(derandomize=True, database=None, deadline=None, max_examples=200)
@given(
    st.integers(-(10**9), 10**9) | st.integers(-9999, 9999),
    st.integers(0, 4),
    st.sampled_from([",.", ".,", " ,", "'."]),
)
def test_a_number_is_read_rightly_or_refused(tmp_path_factory, digits, places, marks):
    value = Decimal(digits).scaleb(-places)
    text = f"{value:,f}".translate(str.maketrans(",.", marks))
    try:
        assert first(tmp_path_factory.getbasetemp(), text).money("x") == value
    except BadFile:
        assert text[-4] in ".," and len(text.lstrip("-")) <= 7
