"""Tickets from a helpdesk's export: a table, or a folder of e-mails."""

from __future__ import annotations

import email
import email.policy
import encodings
import html.parser
import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from email.message import EmailMessage
from email.utils import getaddresses
from pathlib import Path

from quarterdeck.core.errors import UsageError
from quarterdeck.files.columns import MissingColumn
from quarterdeck.files.senders import failed_verification
from quarterdeck.files.table import Row, Table, read_table
from quarterdeck.files.text import BadFile, decoded, encoding_of
from quarterdeck.values.codec import fingerprint

_MAX_MAIL_BYTES = 64 * 1024 * 1024
_NEXT_MAIL = re.compile(rb"\nFrom \S[^\n]*\n[\w-]+:")
_ALIASES = {
    # A column headed "Ticket" or "Ticket #" is the text only if no other is, and else the id.
    "text": ("body", "description", "message", "ticket_description", "content", "input", "ticket"),
    "id": (
        "ticket_id", "ticket_number", "ticket_no", "case_id", "case_number", "conversation_id",
        "issue_key", "ticket",
    ),
    "subject": ("ticket_subject", "title", "summary"),
    "email": ("requester_email", "customer_email", "contact_email", "email_address", "from"),
}  # fmt: skip


@dataclass(frozen=True, slots=True)
class ExportedTicket:
    """`id` is the export's own, or else a hash of the sender and the text.

    `email` is None unless there is one sender, and no header says that they failed verification.
    """

    id: str
    text: str
    email: str | None
    where: str


def read_tickets(
    path: Path, encoding: str | None = None, headings: Mapping[str, str] | None = None
) -> list[ExportedTicket | BadFile]:
    """Each ticket, or what is wrong with it, in the order of the export.

    `headings` says what a table calls the columns text, id, subject and email.
    """
    found: list[ExportedTicket | BadFile] = []
    if path.is_dir() or path.suffix.lower() == ".eml":
        if headings:
            raise UsageError("--column is for a table, and e-mails have no columns. Leave it out.")
        for file in _mail_files(path) if path.is_dir() else [path]:
            try:
                found.append(_from_mail(file, encoding))
            except BadFile as problem:
                found.append(problem)
    else:
        table = _table(path, encoding, headings or {})
        by_line: list[tuple[int, ExportedTicket | BadFile]] = [
            (r.line, _from_row(r)) for r in table.rows
        ]
        by_line += [(problem.line or 0, problem) for problem in table.problems]
        found = [item for _, item in sorted(by_line, key=lambda pair: pair[0])]
    first: dict[str, ExportedTicket] = {}
    for number, item in enumerate(found):
        if (
            isinstance(item, ExportedTicket)
            and (other := first.setdefault(item.id, item)) is not item
        ):
            why = f"repeats the ticket {item.id!r:.80} of {other.where}. Remove one of the two."
            found[number] = BadFile(why, item.where)
    return found


def _table(path: Path, encoding: str | None, headings: Mapping[str, str]) -> Table:
    if unknown := [name for name in headings if name not in _ALIASES]:
        raise UsageError(f"--column can name {', '.join(_ALIASES)}, but not {unknown[0]!r:.80}.")
    try:
        table = read_table(
            path,
            required=("text",),
            may_be_empty=("text",),
            aliases=_ALIASES,
            headings=headings,
            encoding=encoding,
        )
        if table.rows and {"text", "subject"}.isdisjoint(table.columns):
            raise MissingColumn(f"has no column text; it has {table.columns!r:.600}.", str(path))
    except MissingColumn as error:
        error.args = (f"{error} To name a column's heading, pass --column text=HEADING.",)
        raise
    return table


def _from_row(row: Row) -> ExportedTicket | BadFile:
    if not (row.text("text") or row.text("subject")):
        return row.error("no text. Fill it in, or remove the row.")
    try:
        given_id = row.identifier("id")
    except BadFile as problem:
        return problem
    sender = _address(row.text("email"))
    return _ticket(given_id, row.text("subject"), row.text("text"), sender, row.where)


def _ticket(
    given_id: str, subject: str, body: str, sender: str | None, where: str
) -> ExportedTicket:
    text = "\n\n".join(part for part in (subject.strip(), body.strip()) if part)
    text = re.sub(r"\r\n?", "\n", text)
    return ExportedTicket(given_id or fingerprint([sender, text])[:16], text, sender, where)


def _address(text: str) -> str | None:
    """The one address in `a@b` or `Name <a@b>`. With none or several, no one is identified."""
    addresses = [address for _, address in getaddresses([text]) if "@" in address]
    return addresses[0].lower() if len(addresses) == 1 else None


def _mail_files(folder: Path) -> list[Path]:
    files = sorted(
        file
        for file in folder.rglob("*")
        if file.suffix.lower() == ".eml" and file.is_file() and not file.name.startswith(".")
    )
    if not files:
        raise BadFile("has no .eml files. Give a folder of them, or a table.", str(folder))
    return files


def _from_mail(file: Path, encoding: str | None) -> ExportedTicket:
    try:
        if file.stat().st_size > _MAX_MAIL_BYTES:
            raise BadFile("is over 64 MiB. Remove its attachments.", str(file))
        raw = file.read_bytes()
        if (saved_as := encoding_of(raw, 4096)).lower().startswith(("utf-16", "utf-32")):
            raw = raw.decode(saved_as).encode()
        mail = email.message_from_bytes(
            raw.removeprefix(b"\xef\xbb\xbf").lstrip(), policy=email.policy.default
        )
        if mail.get_unixfrom() and _NEXT_MAIL.search(raw):
            # Read as one, the later mails' words would count as the first sender's.
            raise BadFile("is a mailbox of several e-mails. Save each as a file.", str(file))
        if "from" not in mail and "subject" not in mail:
            raise BadFile(
                "is not an e-mail: it has no From or Subject. Export it again.", str(file)
            )
        senders = [
            each.addr_spec for header in mail.get_all("from", []) for each in header.addresses
        ]
        sender = _address(senders[0]) if len(senders) == 1 else None
        is_forged = sender is not None and failed_verification(mail, sender)
        message_id = str(mail.get("message-id", "")).strip("<> \t")
        subject = str(mail.get("subject", ""))
        body = _body(mail, str(file), encoding)
    except BadFile:
        raise
    except Exception as error:  # the mail parser raises many kinds on malformed headers
        raise BadFile(f"cannot be read ({error}). Export it again.", str(file)) from error
    if not (subject + body).strip():
        raise BadFile("has no subject and no text. Remove it.", str(file))
    ticket = _ticket(message_id if len(message_id) < 120 else "", subject, body, sender, str(file))
    return replace(ticket, email=None) if is_forged else ticket


def _body(mail: EmailMessage, file: str, encoding: str | None) -> str:
    for kind in ("plain", "html"):
        part = mail.get_body((kind,))
        data = part.get_payload(decode=True) if part is not None else None
        if part is not None and isinstance(data, bytes) and data.strip():
            text = _decoded(data, part.get_content_charset("us-ascii"), file, encoding)
            return _visible_text(text) if kind == "html" else text
    return ""


def _decoded(data: bytes, declared: str, file: str, encoding: str | None) -> str:
    """`encoding` is for a mail that does not say what its bytes are."""
    if declared == "us-ascii" or not encodings.search_function(declared):
        return decoded(data, file, encoding)
    if declared in ("iso-8859-1", "utf-8"):  # mail programs write either, whichever the bytes are
        declared = encoding_of(data, refused=())
    return data.decode(declared, "replace")


def _visible_text(markup: str) -> str:
    parser = _TextOfHtml()
    parser.feed(markup)
    parser.close()
    lines = (" ".join(line.split()) for line in "".join(parser.parts).splitlines())
    return "\n".join(line for line in lines if line)


class _TextOfHtml(html.parser.HTMLParser):
    def __init__(self) -> None:
        super().__init__()
        self.parts: list[str] = []
        self._inside_hidden = False

    def handle_starttag(self, tag: str, attrs: object) -> None:
        self._inside_hidden = tag in ("script", "style", "title")
        self._break_at(tag)

    def handle_endtag(self, tag: str) -> None:
        self._inside_hidden = False
        self._break_at(tag)

    def handle_data(self, data: str) -> None:
        if not self._inside_hidden:
            self.parts.append(re.sub(r"\s+", " ", data))

    def _break_at(self, tag: str) -> None:
        if tag in ("br", "p", "div", "li", "tr", "blockquote", "h1", "h2", "h3"):
            self.parts.append("\n")
        elif tag in ("td", "th"):
            self.parts.append(" ")
