"""Printing. Results go to stdout and progress to stderr, and text is never read as markup."""

from __future__ import annotations

import json
import shlex
from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import datetime

from rich.console import Console
from rich.segment import Segment, Segments
from rich.text import Text

from quarterdeck.cli.options import DEFAULT_STORE
from quarterdeck.core.results import Pending, Result, Source, Status, Usage
from quarterdeck.core.text import count, one_line, printable
from quarterdeck.values.codec import Json, encode, plain, to_text

results = Console(markup=False, highlight=False, emoji=False, soft_wrap=True)
progress = Console(markup=False, highlight=False, emoji=False, soft_wrap=True, stderr=True)

Part = str | tuple[str, str]
"""Text, or text and its style."""

STATUS_STYLES = {
    Status.COMPLETED: "green",
    Status.PAUSED: "yellow",
    Status.QUEUED: "cyan",
    Status.RUNNING: "cyan",
}
_TITLES = {
    "in_doubt": "Write in doubt",
    "failed_write": "Failed write",
    "overruled": "Write that did happen",
}
CAUSES = {
    "not_asked": "the user does not seem to have asked for this",
    "no_judge": "it could not be judged whether the user asked for this",
    "not_given": "an argument is not in the user's words",
    "another_waits": "another call to this tool is already waiting",
    "overtaken": "the user has written again since the message that led to this",
    "declined": "the user declined such a call before",
    "policy": "the tool's policy asks the user",
}


def styled(*parts: Part) -> Text:
    return Text.assemble(
        *(printable(p) if isinstance(p, str) else (printable(p[0]), p[1]) for p in parts)
    )


def say(console: Console, *parts: Part) -> None:
    """A line, as segments. A `Text` would be laid out, which is slow and changes nothing here."""
    pairs = ((part, "") if isinstance(part, str) else part for part in parts)
    line = [Segment(printable(text), console.get_style(style or "none")) for text, style in pairs]
    console.print(Segments([*line, Segment.line()]))


def print_json(data: Json, indent: int | None = 2) -> None:
    print(json.dumps(data, indent=indent), flush=True)


def print_table(headings: Sequence[str], rows: Iterable[Sequence[Part]], whole: int = 1) -> None:
    """The first `whole` columns are never wrapped or cut, so that ids can be copied."""
    from rich.table import Table

    table = Table(box=None, pad_edge=False, header_style="dim")
    for number, heading in enumerate(headings):
        table.add_column(heading, no_wrap=number < whole, overflow="fold")
    for row in rows:
        table.add_row(*map(styled, row))
    width = None if results.is_terminal else 200
    Console(markup=False, highlight=False, emoji=False, width=width).print(table)


def exit_code(status: Status) -> int:
    return {Status.COMPLETED: 0, Status.FAILED: 1, Status.PAUSED: 3}.get(status, 4)


def status_part(status: Status) -> Part:
    return status.value, f"bold {STATUS_STYLES.get(status, 'red')}"


def when(seconds: float) -> str:
    return datetime.fromtimestamp(seconds).strftime("%Y-%m-%d %H:%M")


def as_text(value: object) -> str:
    return to_text(encode(value))


def call_text(tool: str | None, args: Mapping[str, object]) -> str:
    shown = (f"{k}={json.dumps(plain(encode(v)), ensure_ascii=False)}" for k, v in args.items())
    return f"{tool}({', '.join(shown)})"


def usage_text(usage: Usage) -> str:
    parts = [
        count(usage.model_calls, "model call"),
        count(usage.tool_calls, "tool call"),
        count(usage.total_tokens, "token") + (" (partly estimated)" if usage.estimated else ""),
        *([f"${usage.cost:.4f}"] if usage.cost else []),
        f"{usage.seconds:.1f} s",
    ]
    return ", ".join(parts)


def command(store: str, *words: str) -> str:
    """A command line to copy. A Postgres URL may hold a password, so it is not repeated."""
    if store.startswith("postgres"):
        return f'quarterdeck {shlex.join(words)} --store "$QUARTERDECK_STORE"'
    flags = () if store == DEFAULT_STORE else ("--store", store)
    return f"quarterdeck {shlex.join((*words, *flags))}"


def print_pending(console: Console, item: Pending, store: str) -> None:
    """What waits for a person, and the commands that settle it."""
    title = _TITLES.get(item.kind, item.kind.capitalize())
    run = f"run {item.run_id}" if item.run_id else "(its run was erased)"
    say(console, (f"{title} {item.id}", "bold yellow"), f"  {run}")
    details = {
        "call": item.tool and call_text(item.tool, item.args),
        "from": " > ".join(item.path),
        "asks" if item.kind in ("question", "confirmation") else "why": item.reason,
        "because": CAUSES.get(item.cause),
        "note": item.note,
        "allowances": "; ".join(
            each for each in map(str, item.allowances) if each not in item.reason
        ),
        "needs": (item.role or item.approvals > 1) and needs_text(item),
        "approved by": ", ".join(item.approved_by),
        "supervisor": item.sign_off,
        "idempotency key": item.idempotency_key,
        "expires": item.expires_at and when(item.expires_at),
    }
    for label, value in details.items():
        if value:  # on one line, so that a model's text cannot pose as another field
            say(console, (f"  {label}: ", "dim"), " ".join(str(value).split()))
    for line in source_lines(item):
        say(console, "  ", *line)
    role = ("--role", item.role) if item.role else ()
    commands: dict[str, list[tuple[str, ...]]] = {
        "confirmation": [("approve", item.id), ("reject", item.id)],
        "approval": [("approve", item.id, *role), ("reject", item.id, "--reason", "WHY")],
        "in_doubt": [
            ("resolve", item.id, "--happened", *role),
            ("resolve", item.id, "--not-happened", *role),
        ],
        "failed_write": [("resolve", item.id)],
        "overruled": [("resolve", item.id)],
        "question": [("answer", item.id, "TEXT")],
    }
    for words in commands[item.kind]:
        say(console, ("  $ ", "dim"), (command(store, *words), "cyan"))


def needs_text(item: Pending) -> str:
    role = f" with the role {item.role}" if item.role else ""
    return count(item.approvals, "approver") + role


def source_lines(item: Pending) -> Iterator[list[Part]]:
    """Where each argument's value appears. One with no firm source stands out."""
    for name, sources in item.sources.items():
        places: dict[str, list[Source]] = {}
        for source in sources:
            places.setdefault(source.part, []).append(source)
        for part, found in places.items():
            is_firm = any(
                each.where in ("user", "caller", "approver") or each.whole or each.stated
                for each in found
            )
            label = one_line(f"{name}{'.' * (part[:1] not in ('', '['))}{part}", 80)
            where = one_line("; ".join(dict.fromkeys(map(_source_text, found))), 300)
            yield [(f"source of {label}: ", "dim"), (where, "" if is_firm else "bold red")]


def _source_text(source: Source) -> str:
    field = f" ({source.field})" if source.field else ""
    if source.where == "read":
        return f"{'the result' if source.whole else 'text in the result'} of {source.tool}{field}"
    if source.where == "approver":
        return f"an edit by {source.by}"
    places = {"user": "the user's words", "caller": f"the caller{field}", "nowhere": "nowhere"}
    return places[source.where]


def print_answers(result: Result) -> None:
    """One resume can finish several messages. What a stopped run had so far is no answer."""
    if result.answers:
        say(results, "\n\n".join(map(as_text, result.answers)))


def print_outcome(console: Console, result: Result, store: str) -> None:
    """Everything about a result but its output."""
    say(
        console,
        status_part(result.status),
        f"  {result.run_id}  ",
        (usage_text(result.usage), "dim"),
    )
    if result.reason and not (result.status is Status.PAUSED and result.pending):
        say(console, f"  {one_line(result.reason, 2000)}")
    for write in result.writes:
        by = f", approved by {' and '.join(write.approvers)}" if write.approvers else ""
        label = ("  wrote: ", "green") if write.is_final else ("  accepted: ", "yellow")
        say(console, label, one_line(call_text(write.tool, write.args), 400), by)
    for problem in result.problems:
        say(console, ("  not done: ", "red"), one_line(str(problem), 400))
    for item in result.pending:
        print_pending(console, item, store)
