import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from quarterdeck.files import BadFile, read_table, read_text

CLEAN = 'order_id,name,amount\n007,Zoë,19.90\n010,"Lee, ""Al""\nJr",1234.5\n'
EXPECTED = [("007", "Zoë", 19.9), ("010", 'Lee, "Al"\nJr', 1234.5)]
OBJECTS = [{"orderId": i, "Name": n, "amount": a} for i, n, a in EXPECTED]
SEMICOLONS = 'order_id;name;amount\n007;Zoë;19,90\n010;"Lee, ""Al""\nJr";1.234,5\n'

FORMS = {
    "clean": CLEAN.encode(),
    "bom": CLEAN.encode("utf-8-sig"),
    "utf-16": CLEAN.encode("utf-16"),
    "utf-16 without a mark": CLEAN.encode("utf-16-be"),
    "utf-32": CLEAN.encode("utf-32"),
    "windows": CLEAN.replace("\n", "\r\n").encode("cp1252"),
    "old mac line ends": CLEAN.replace("\n", "\r").encode(),
    "semicolons": SEMICOLONS.encode(),
    "tabs": SEMICOLONS.replace(";", "\t").encode(),
    "sep line": ("sep=~\n" + SEMICOLONS.replace(";", "~")).encode(),
    "headings": CLEAN.replace("order_id,name,amount", " Order ID ,NAME,Amount").encode(),
    "alias": CLEAN.replace("order_id", "Order No.").encode(),
    "title": ("Orders; May, 2025,,\n\n# exported\n" + CLEAN).encode(),
    "blank rows": CLEAN.replace("19.90\n", "19.90\n\n,,\n  \n").encode(),
    "trailing separators": CLEAN.replace("19.90", "19.90,,").encode(),
    "joined exports": CLEAN.replace("19.90\n", "19.90\n\ufefforder_id,name,amount\n").encode(),
    "markdown fence": f"```csv\n{CLEAN}```\n".encode(),
    "excel text": CLEAN.replace("007", '="007"').encode(),
    "json lines": "\n\n".join(map(json.dumps, OBJECTS)).encode(),
    "json array": json.dumps(OBJECTS, indent=2).encode("utf-16"),
    "json wrapper": json.dumps({"orders": OBJECTS}, indent=2).encode(),
}


def orders(tmp_path, data):
    path = tmp_path / "orders.txt"
    path.write_bytes(data.encode() if isinstance(data, str) else data)
    return read_table(
        path, required=["order_id"], optional=["name", "amount"], aliases={"order_id": ["order_no"]}
    )


@pytest.mark.parametrize("form", FORMS)
def test_every_saved_form_gives_the_same_rows(tmp_path, form):
    table = orders(tmp_path, FORMS[form])
    assert not table.problems
    assert table.columns == ("order_id", "name", "amount")
    assert [
        (r.text("order_id"), r.text("name"), r.number("amount")) for r in table.rows
    ] == EXPECTED


def test_lines_count_titles_blank_rows_and_breaks_inside_cells(tmp_path):
    table = orders(tmp_path, 'sep=,\nTitle\n\norder_id,name\n1,"a\nb"\n\n2,c\n')
    assert [row.line for row in table.rows] == [5, 8]


@pytest.mark.parametrize(
    ("bad", "cause"),
    [('2,"never closed', "not closed"), ("2,a,b", "3 cells"), (",nobody", "no order_id")],
)
def test_a_bad_csv_row_spoils_only_itself(tmp_path, bad, cause):
    table = orders(tmp_path, f'order_id,name\n1,a\n{bad}\n3,"c"\n')
    assert [row.text("order_id") for row in table.rows] == ["1", "3"]
    [problem] = table.problems
    assert "orders.txt, line 3: " in str(problem) and cause in str(problem)


@pytest.mark.parametrize(
    "bad",
    ['{"order_id": ', "[1]", '{"order_id": 2, "orderId": 2}', '{"a": 1, "a": 2}', "[" * 10**5],
    ids=range(5),
)
def test_a_bad_json_row_spoils_only_itself(tmp_path, bad):
    table = orders(tmp_path, f'{{"order_id": 1}}\n{bad}\n{{"order_id": "a\u2028b"}}\n')
    assert [(row.line, row.text("order_id")) for row in table.rows] == [(1, "1"), (3, "a\u2028b")]
    assert [problem.line for problem in table.problems] == [2]


def test_convert_collects_cell_errors_with_the_other_problems(tmp_path):
    table = orders(tmp_path, "order_id,amount\n1,lots\n,2\n3,3\n")
    values, problems = table.convert(lambda row: row.number("amount"))
    assert values == [3] and [problem.line for problem in problems] == [2, 3]


def test_a_columns_own_name_outranks_its_alias(tmp_path):
    [row] = orders(tmp_path, "Order No,Order ID,Ship To\n1,2,Oslo\n").rows
    assert row.cells == {"order_no": "1", "order_id": "2", "ship_to": "Oslo"}


def test_a_title_is_skipped_when_no_columns_are_named(tmp_path):
    (tmp_path / "a.csv").write_text("Export;;\nid;text;n\n1;a, b, c;2\n")
    assert read_table(tmp_path / "a.csv").rows[0].cells == {"id": "1", "text": "a, b, c", "n": "2"}


def test_a_cell_may_be_very_long(tmp_path):
    [row] = orders(tmp_path, f'order_id,name\n1,"{"x" * 10**6}"').rows
    assert len(row.text("name")) == 10**6


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"", "is empty"),
        (b"id,name\n1,a\n", "no column order_id; it has 'id', 'name'"),
        (b"order_id,Order ID\n1,2\n", "both give order_id"),
        (b"PK\x03\x04", "Save the sheet as"),
        ("order_id\n注文、".encode("cp932"), "line 2: is neither UTF-8"),
    ],
)
def test_a_file_that_cannot_be_read_says_why(tmp_path, data, cause):
    with pytest.raises(BadFile, match=cause):
        orders(tmp_path, data)


def test_missing_files_and_folders_are_named(tmp_path):
    with pytest.raises(BadFile, match="gone.yaml: there is no such file"):
        read_text(tmp_path / "gone.yaml")
    with pytest.raises(BadFile, match="is a folder"):
        read_text(tmp_path)


def test_a_named_encoding_is_used(tmp_path):
    (tmp_path / "a.yaml").write_bytes("a: Заказ\r\n".encode("cp1251"))
    assert read_text(tmp_path / "a.yaml", encoding="cp1251") == "a: Заказ\n"


@settings(derandomize=True, database=None, deadline=None, max_examples=200)
@given(
    st.sampled_from([b"", b"order_id,amount\n", b'{"order_id": 1, "amount": ', b"[{"]),
    st.binary(max_size=40) | st.text('",;\n{}[]1.e-$ \x1b', max_size=40).map(str.encode),
)
def test_any_bytes_give_rows_or_a_printable_error(tmp_path_factory, start, rest):
    try:
        table = orders(tmp_path_factory.getbasetemp(), start + rest)
        _, problems = table.convert(lambda row: row.money("amount"))
    except BadFile as error:
        problems = [error]
    assert all("orders.txt" in str(p) and "\x1b" not in str(p) for p in problems)


def test_an_array_cut_short_between_rows_is_noticed(tmp_path):
    table = orders(tmp_path, '[\n{"order_id": 1},\n{"order_id": 2},\n')
    assert len(table.rows) == 2 and "not closed" in str(table.problems[0])


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32", "cp1252"])
def test_a_short_file_is_never_garbled(tmp_path, encoding):
    for word in [
        "é",
        "Café",
        "Zoë",
        "José Peña",
        "€5",
        "é é",
        "€",
        "“hi”",
        "ñ",
        "5\xa0€",
        "ß",
        "ÿ",
    ]:
        for text in (word, f"id,text\n1,{word}\n", f'{{"a": "{word}"}}'):
            (tmp_path / "a").write_bytes(text.encode(encoding))
            try:
                assert read_text(tmp_path / "a") == text
            except BadFile as error:  # a letter or two may look like any code page
                assert encoding == "cp1252" and "--encoding" in str(error)


@pytest.mark.parametrize(
    ("encoding", "words"),
    [
        ("gb18030", "我的订单在哪里？"),
        ("cp932", "商品が届きません。"),
        ("cp949", "주문한 상품이 아직 도착하지 않았습니다."),
        ("cp874", "ยังไม่ได้รับสินค้าเลยครับ"),
        ("cp1250", "Paczka jeszcze nie dotarła i proszę o pomoc."),
        ("cp1251", "Посылка до сих пор не пришла."),
        ("cp1253", "Το δέμα δεν έχει φτάσει ακόμα."),
        ("cp1254", "Siparişim hâlâ gelmedi. Yardımcı olur musunuz?"),
        ("cp1255", "החבילה עדיין לא הגיעה"),
        ("cp1256", "لم تصل الشحنة حتى الآن"),
    ],
)
def test_a_table_in_another_code_page_is_refused_until_that_is_named(tmp_path, encoding, words):
    with pytest.raises(BadFile, match=f"line 3: is neither UTF-8.* --encoding {encoding},"):
        orders(tmp_path, f"order_id,name\n1,a\n2,{words}\n".encode(encoding))
    assert read_table(tmp_path / "orders.txt", encoding=encoding).rows[1].text("name") == words


@pytest.mark.parametrize("words", ["Müller", "it’s £20", "Le colis est arrivé très abîmé."])
def test_western_text_is_read_whichever_code_page_shares_its_letters(tmp_path, words):
    [row] = orders(tmp_path, f"order_id,name\n1,{words}\n".encode("cp1252")).rows
    assert row.text("name") == words


@pytest.mark.parametrize(
    ("written", "cells"),
    [
        ('"Urgent" please,b', ['"Urgent" please', "b"]),
        ('"Lee, ""Al""","say "hi" now"', ['Lee, "Al"', '"say "hi" now"']),
        ('"Urgent" please,"a\nb"', ['"Urgent" please', "a\nb"]),
        ('"a, b"  , "c" ', ["a, b", "c"]),
    ],
)
def test_a_cell_that_goes_on_after_its_quotes_keeps_them(tmp_path, written, cells):
    table = orders(tmp_path, f"order_id,name,amount\n1,{written}\n2,x,y\n")
    assert [[*row.cells.values()] for row in table.rows] == [["1", *cells], ["2", "x", "y"]]


def test_a_cell_whose_end_is_in_doubt_is_refused(tmp_path):
    table = orders(tmp_path, 'order_id,name,amount\n1,"Lee, Al" junior\n2,x\n')
    assert [row.line for row in table.rows] == [3] and "line 2: a quoted" in str(table.problems[0])


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be"])
def test_a_wide_table_needs_no_byte_order_mark(tmp_path, encoding):
    [row] = orders(tmp_path, "order_id,name\n1,Zoë\n".encode(encoding)).rows
    assert row.text("name") == "Zoë"


def test_one_accent_at_the_end_of_a_long_file_is_read(tmp_path):
    (tmp_path / "a").write_bytes(b"plain\n" * 100_000 + b"Zo\xeb\n")
    assert read_text(tmp_path / "a").endswith("Zoë\n")


def test_one_foreign_name_among_many_english_rows_is_noticed(tmp_path):
    text = "order_id,name\n" + "1,Where is my order?\n" * 5000 + "2,Ольга Петрова\n"
    with pytest.raises(BadFile, match="line 5002: .* --encoding cp1251"):
        orders(tmp_path, text.encode("cp1251"))


def test_a_row_of_several_lines_is_whole_after_a_stray_quote(tmp_path):
    table = orders(tmp_path, 'order_id,name\n1,"open\n2,b\n3,"c\nd"\n4,"Hi" there\n5, "e,f" \n')
    assert [row.text("name") for row in table.rows] == ["b", "c\nd", '"Hi" there', "e,f"]
    assert [problem.line for problem in table.problems] == [2]


@pytest.mark.parametrize(
    ("written", "read"),
    [
        (["1041.0", "1042.00", '"1043,0"', '"1,044"'], ["1041", "1042", "1043", "1044"]),
        (["007", "A1.0", "1e5", "1.000"], ["007", "A1.0", "1e5", "1.000"]),
        (["2.0", "2.1"], ["2.0", "2.1"]),
    ],
)
def test_an_id_saved_as_a_number_is_the_same_id(tmp_path, written, read):
    table = orders(tmp_path, "order_id,name\n" + "".join(f"{each},a\n" for each in written))
    assert [row.identifier("order_id") for row in table.rows] == read


@pytest.mark.parametrize("written", ["5.55E+12", "1e+16", "9007199254740992.0"])
def test_an_id_that_may_have_lost_digits_is_refused(tmp_path, written):
    [row] = orders(tmp_path, f"order_id,name\n{written},a\n").rows
    with pytest.raises(BadFile, match="line 2: .* may have lost digits"):
        row.identifier("order_id")
