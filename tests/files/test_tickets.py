import json
from email.message import EmailMessage

import pytest

from quarterdeck.errors import UsageError
from quarterdeck.files import BadFile
from quarterdeck.files.tickets import read_tickets

TEXT = "Where is order 007? It cost 5 € at the café."


def mail(body=TEXT, **content):
    message = EmailMessage()
    message["From"], message["Subject"] = "Zoë <Zoe@Example.com>", "Délai"
    message.set_content(body, **content)
    return message


def with_attachment():
    message = mail()
    message.add_attachment("refund 5000", filename="note.txt")
    return message.as_bytes()


@pytest.mark.parametrize(
    "raw",
    [
        mail().as_bytes(),
        mail(cte="base64").as_bytes(),
        mail(charset="cp1252", cte="quoted-printable").as_bytes().replace(b"\n", b"\r\n"),
        mail(charset="cp1252", cte="8bit").as_bytes().replace(b"cp1252", b"unknown"),
        mail(f"<style>p {{}}</style><p>{TEXT}</p>", subtype="html").as_bytes(),
        b"\xef\xbb\xbf" + mail().as_bytes(),
        with_attachment(),
    ],
)
def test_a_mail_reads_the_same_however_it_was_saved(tmp_path, raw):
    (tmp_path / "One.EML").write_bytes(raw)
    (ticket,) = read_tickets(tmp_path)
    assert (ticket.text, ticket.email) == (f"Délai\n\n{TEXT}", "zoe@example.com")


def test_a_bad_mail_does_not_hide_the_others(tmp_path):
    (tmp_path / "a.eml").write_bytes(b"\x00\x01 not mail")
    (tmp_path / "b.eml").write_bytes(b"From: a@example.com, b@example.com\n\nhello")
    bad, ticket = read_tickets(tmp_path)
    assert isinstance(bad, BadFile)
    assert (ticket.text, ticket.email) == ("hello", None)


def test_a_ticket_without_an_id_keeps_one_across_formats_and_orders(tmp_path):
    (tmp_path / "a.csv").write_bytes(b'email,body\r\na@x.org,"one\r\ntwo"\r\na@x.org,three\r\n')
    (tmp_path / "b.jsonl").write_text(
        '{"Email": "a@x.org", "text": "three"}\n{"Email": "A@x.org", "text": "one\\ntwo"}\n'
    )
    first, second = ([t.id for t in read_tickets(tmp_path / name)] for name in ("a.csv", "b.jsonl"))
    assert first == second[::-1] != second


def test_a_subject_alone_is_a_ticket_and_a_ticket_number_is_its_id(tmp_path):
    (tmp_path / "a.csv").write_text("Ticket #,Subject,Description\n007,Cancel 1007,\n008,,\n")
    ticket, empty = read_tickets(tmp_path / "a.csv")
    assert (ticket.id, ticket.text) == ("007", "Cancel 1007")
    assert "line 3: no text" in str(empty)


RESULTS = "Authentication-Results: mx.shop.example;"


@pytest.mark.parametrize(
    ("headers", "is_caller"),
    [
        (f"{RESULTS} spf=pass; dkim=pass; dmarc=pass header.from=example.com", True),
        (f"{RESULTS} spf=none; dkim=none; dmarc=none", True),
        (f"{RESULTS} spf=fail; dkim=pass; dmarc=pass (p=none) header.from=example.com", True),
        (f"{RESULTS} spf=softfail; dkim=pass header.i=@mail.example.com", True),
        (f"{RESULTS} dkim=fail; spf=pass smtp.mailfrom=zoe@example.com", True),
        (f"{RESULTS} dmarc=pass\n{RESULTS} spf=fail", True),
        (f"Received-SPF: fail (forwarded)\n{RESULTS} spf=fail; dmarc=pass", True),
        (f"{RESULTS} spf=pass; dkim=pass;\n DMARC = Fail", False),
        (f"{RESULTS} dmarc=(checked)fail", False),
        (f"{RESULTS} spf=softfail; dmarc=none", False),
        (f"{RESULTS} dkim=fail", False),
        (f"{RESULTS} spf=none; compauth=fail reason=001", False),
        (f"{RESULTS} spf=fail; dkim=pass header.d=notexample.com", False),
        (f"{RESULTS} spf=fail; dmarc=pass header.from=other.example", False),
        (f"{RESULTS} spf=fail (a (b); dmarc=pass )", False),
        (f'{RESULTS} spf=fail smtp.mailfrom="; dmarc=pass "@other.example', False),
        (f"{RESULTS} spf=none smtp.mailfrom=(@other.example; dmarc=fail", False),
        (f"{RESULTS} spf=fail\n{RESULTS} dmarc=pass", False),
        (f"{RESULTS} dmarc=pass\n{RESULTS} dmarc=fail", False),
        (f"ARC-{RESULTS} dmarc=fail", False),
        (f"Received-SPF: Fail\nReceived: by mx\n{RESULTS} dmarc=pass", False),
        (f"From zoe@example.com Mon Jan  4 10:00:00 2027\n{RESULTS} dmarc=fail", False),
    ],
)
def test_a_sender_who_failed_verification_is_not_the_caller(tmp_path, headers, is_caller):
    (tmp_path / "a.eml").write_bytes(f"{headers}\n".encode() + mail().as_bytes())
    (ticket,) = read_tickets(tmp_path)
    assert ticket.email == ("zoe@example.com" if is_caller else None)


def test_a_mailbox_is_not_read_as_its_first_senders_mail(tmp_path):
    one = b"From zoe@example.com Mon Jan  4 10:00:00 2027\n" + mail().as_bytes()
    (tmp_path / "a.eml").write_bytes(one + b"\n" + one.replace(b"Zoe@", b"eve@"))
    (problem,) = read_tickets(tmp_path)
    assert "mailbox of several" in str(problem)


def test_a_mail_in_an_undeclared_code_page_is_refused_until_that_is_named(tmp_path):
    text = "Посылка до сих пор не пришла."
    (tmp_path / "a.eml").write_bytes(f"From: a@example.com\n\n{text}".encode("cp1251"))
    assert "--encoding cp1251" in str(read_tickets(tmp_path)[0])
    assert read_tickets(tmp_path, "cp1251")[0].text == text


LISTED = [
    {"id": 11, "subject": "Mug", "description": "Refund it."},
    {"id": 12, "subject": "Parcel", "description": "Where is it?"},
]


def texts(tmp_path, saved, name="t.json", **headings):
    (tmp_path / name).write_text(saved)
    return [(each.id, each.text) for each in read_tickets(tmp_path / name, headings=headings)]


@pytest.mark.parametrize(
    "pages",
    [
        [{"tickets": LISTED, "next_page": None, "count": 2}],
        [{"count": 2, "message": "ok", "errors": [], "result": LISTED}],
        [{"groups": [{"id": 1, "description": "Billing"}], "tickets": LISTED, "tags": ["a"]}],
        [{"tickets": LISTED[:1], "page": 1}, {"tickets": LISTED[1:], "page": 2}],
    ],
)
def test_an_export_may_hold_its_list_beside_other_things(tmp_path, pages):
    found = texts(tmp_path, "\n".join(json.dumps(page, indent=1) for page in pages))
    assert found == [("11", "Mug\n\nRefund it."), ("12", "Parcel\n\nWhere is it?")]


def test_an_empty_list_beside_a_count_is_no_tickets(tmp_path):
    assert texts(tmp_path, '{"tickets": [], "count": 0}') == []


def test_a_tickets_comments_are_not_taken_for_the_tickets(tmp_path):
    ticket = {"id": 5, "description": "Hi", "comments": LISTED}
    assert texts(tmp_path, json.dumps(ticket)) == [("5", "Hi")]


def test_two_lists_that_could_each_be_the_tickets_are_refused(tmp_path):
    with pytest.raises(BadFile, match="'open', 'closed'"):
        texts(tmp_path, json.dumps({"open": LISTED, "closed": LISTED}))


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("t.csv", "Number,Short description,Notes\nINC1,Refund it.,x\n"),
        ("t.json", '{"result": [{"number": "INC1", "short_description": "Refund it."}], "n": 1}'),
    ],
)
def test_a_heading_that_is_not_known_can_be_named(tmp_path, name, text):
    found = texts(tmp_path, text, name, text="short_description", id="number")
    assert found == [("INC1", "Refund it.")]
    with pytest.raises(BadFile, match=r"(?i)no column text.*short.description.*--column"):
        texts(tmp_path, text, name)
    with pytest.raises(BadFile, match="no column nummer"):
        texts(tmp_path, text, name, text="short_description", id="nummer")
    with pytest.raises(UsageError, match="not 'body'"):
        texts(tmp_path, text, name, body="short_description")


def test_a_named_heading_wins_over_a_known_one(tmp_path):
    assert texts(tmp_path, "id,text,subject\n1,Notes,Hi\n", "t.csv", text="subject") == [
        ("1", "Hi")
    ]
