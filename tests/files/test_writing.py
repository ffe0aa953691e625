import csv
from decimal import Decimal

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from quarterdeck.files import BadFile, read_table
from quarterdeck.files.writing import csv_line, write_csv, write_text

TEXT = st.text("=+-@'\",;\t\n 0a{", max_size=8) | st.text(
    st.characters(exclude_categories=["Cs"], exclude_characters="\r\ufeff"), max_size=8
)


@settings(derandomize=True, database=None, deadline=None, max_examples=300)
@given(st.lists(TEXT, min_size=1, max_size=4))
@example(['="007"', "'=1", "a;=1", " =1"])
def test_text_comes_back_unchanged_and_is_never_a_formula(tmp_path_factory, texts):
    path = tmp_path_factory.getbasetemp() / "out.csv"
    write_csv(path, ["id", "text"], [{"id": "007", "text": text} for text in texts])
    rows = read_table(path, required=["id"]).rows
    assert [row.cells for row in rows] == [{"id": "007", "text": text} for text in texts]
    with path.open(encoding="utf-8-sig", newline="") as file:
        cells = [cell for record in csv.reader(file) for cell in record]
    assert not any(cell.lstrip().startswith(tuple("=+-@")) or ";=" in cell for cell in cells)


def test_numbers_stay_numbers():
    assert csv_line([-1, Decimal("-0.50"), True, None, "-1", {"a": 1}, "\udc00"]) == (
        '-1,-0.50,true,,\'-1,"{""a"":1}",\ufffd\r\n'
    )


def test_a_failed_write_leaves_the_earlier_file(tmp_path):
    def lines():
        yield "new"
        raise OSError(28, "No space left on device")

    write_text(tmp_path / "a.txt", "old")
    with pytest.raises(BadFile, match="No space left"):
        write_text(tmp_path / "a.txt", lines())
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]
