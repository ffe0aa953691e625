"""Properties that the readers of tickets, orders, suites and trial rows share."""

import csv
import io
import json
from email.message import EmailMessage

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from quarterdeck.compare import load_suite
from quarterdeck.compare.results import read_results
from quarterdeck.files import BadFile
from quarterdeck.files.tickets import read_tickets
from quarterdeck.suites.support.order_files import read_orders

SEEDED = settings(derandomize=True, database=None, deadline=None, max_examples=40)


def tickets(path):
    found = read_tickets(path)
    if problems := [each for each in found if isinstance(each, BadFile)]:
        raise BadFile.of(problems)
    return [(each.id, each.text) for each in found]


# Each reader, giving back what it read, and a row that holds an id, a text and an amount.
READERS = {
    "tickets": (tickets, lambda id, text, _: {"ticket_id": id, "text": text}),
    "orders": (
        lambda path: [(o.id, o.item, float(o.paid)) for o in read_orders(path)],
        lambda id, text, amount: {
            "order_id": id, "email": "a@example.com", "item": text, "paid": amount,
            "status": "shipped",
        },
    ),
    "suite": (
        lambda path: [
            (c.id, c.input, float(c.expect.facts[0][-1])) for c in load_suite(path).cases
        ],
        lambda id, text, amount: {"id": id, "author": "a model", "input": text, "facts": amount},
    ),
    "trials": (
        lambda path: [(t.case_id, t.detail, float(t.cost)) for t in read_results(path).trials],
        lambda id, text, amount: {
            "case_id": id, "topology": "single", "success": "true", "cost": amount, "detail": text,
        },
    ),
}  # fmt: skip

RECORDS = st.lists(
    st.tuples(
        st.integers(0, 999).map("{:04}".format),
        st.text('ab é,;"\n\t|', max_size=12).map(
            "Où est ma commande {} payée 5 € la semaine dernière".format
        ),
        st.integers(1, 999_999).map(lambda cents: cents / 100),
    ),
    min_size=1,
    max_size=4,
    unique_by=lambda record: record[0],
)
SAVED = st.fixed_dictionaries(
    {
        "separator": st.sampled_from([",", ";", "\t", None]),  # None is JSON Lines
        "encoding": st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "cp1252"]),
        "end": st.sampled_from(["\n", "\r\n"]),
        "heading": st.sampled_from([str, str.upper, lambda name: name.replace("_", " ").title()]),
        "title": st.sampled_from(["", "Export, March\n\n"]),
        "blank": st.sampled_from(["", "\n"]),
    }
)


def save(folder, rows, separator=",", encoding="utf-8", end="\n", heading=str, title="", blank=""):
    rows = [{heading(name): value for name, value in row.items()} for row in rows]
    if separator is None:
        text = "".join(f"{json.dumps(row, ensure_ascii=False)}\n{blank}" for row in rows)
    else:
        out, mark = io.StringIO(), "," if separator == ";" else "."
        writer = csv.writer(out, delimiter=separator, lineterminator=f"\n{blank}")
        writer.writerow(rows[0])
        for row in rows:
            writer.writerow(
                str(cell).replace(".", mark) if isinstance(cell, float) else cell
                for cell in row.values()
            )
        text = title + out.getvalue()
    path = folder / ("saved.csv" if separator else "saved.jsonl")
    path.write_bytes(text.replace("\n", end).encode(encoding))
    return path


@pytest.mark.parametrize("reader", READERS)
@SEEDED
@given(RECORDS, SAVED)
def test_a_table_reads_the_same_however_it_was_saved(tmp_path_factory, reader, records, saved):
    read, row = READERS[reader]
    path = save(tmp_path_factory.getbasetemp(), [row(*record) for record in records], **saved)
    assert read(path) == [record[:2] if reader == "tickets" else record for record in records]


@SEEDED
@given(
    st.text('ab é€=.<>&"\n', max_size=200).map("Où {}?".format),
    st.sampled_from(["utf-8", "cp1252", "iso-8859-15"]),
    st.sampled_from(["8bit", "base64", "quoted-printable"]),
    st.sampled_from([b"\n", b"\r\n"]),
)
def test_a_mail_reads_the_same_however_it_was_encoded(tmp_path_factory, text, charset, cte, end):
    mail, path = EmailMessage(), tmp_path_factory.getbasetemp() / "saved.eml"
    mail["From"], mail["Message-ID"] = "a@example.com", "<007@example.com>"
    mail.set_content(text, charset=charset, cte=cte)
    path.write_bytes(mail.as_bytes().replace(b"\n", end))
    assert tickets(path) == [("007@example.com", text)]


MAIL = b"From: A <a@example.com>\nSubject: Hi\nContent-Type: text/html; charset=utf-8\n\n<p>Text"
YAML = b"defaults: {author: a}\ncases:\n- id: 1\n  input: b\n  expect: {facts: [c], tools: d}\n"
DAMAGE = st.binary(max_size=6) | st.sampled_from(
    [b'"', b",", b"\n", b"[", b"{}", b"null", b"Infinity", b"1e999", b"-", b"\x1b[2J", b": ", b"*a"]
)


@pytest.mark.parametrize(
    ("reader", "form"),
    [
        *((name, form) for name in READERS for form in (",", None)),
        ("tickets", MAIL),
        ("suite", YAML),
    ],
    ids=lambda value: {MAIL: "mail", YAML: "yaml", ",": "csv", None: "jsonl"}.get(value),
)
@SEEDED
@given(st.floats(0, 1), st.integers(0, 6), DAMAGE)
def test_a_damaged_file_is_read_or_named_in_a_printable_error(
    tmp_path_factory, reader, form, place, cut, damage
):
    read = {"tickets": tickets, "orders": read_orders, "suite": load_suite, "trials": read_results}
    row, folder = READERS[reader][1], tmp_path_factory.getbasetemp()
    if isinstance(form, bytes):
        path, data = folder / ("saved.eml" if form is MAIL else "saved.yaml"), form
    else:
        path = save(folder, [row("007", "Text", 12.5)], form)
        data = path.read_bytes()
    at = int(place * len(data))
    path.write_bytes(data[:at] + damage + data[at + cut :])
    try:
        read[reader](path)
    except BadFile as error:
        assert path.name in str(error) and "\x1b" not in str(error)


@pytest.mark.parametrize("column", ["cost", "unsafe_actions_executed"])
def test_infinity_is_refused_and_not_read_as_missing(tmp_path, column):
    row = READERS["trials"][1]("007", "Text", 1.5) | {column: float("inf")}
    with pytest.raises(BadFile, match=f"line 1: {column} 'inf' is not a number"):
        read_results(save(tmp_path, [row], None))
