"""One self-contained HTML page, with each stopped write in its conversation."""

from __future__ import annotations

import json
from collections import defaultdict
from collections.abc import Iterator, Mapping
from importlib.resources import files
from os import PathLike
from typing import IO

from quarterdeck.core.chat_logs import Called, Said
from quarterdeck.core.errors import BadValue, needs_extra
from quarterdeck.core.text import count
from quarterdeck.files.writing import write_html
from quarterdeck.testing.backtests import wording
from quarterdeck.testing.backtests.calls import BacktestCall
from quarterdeck.testing.backtests.logs import Conversation
from quarterdeck.testing.backtests.report import BacktestReport, by_reason, summary
from quarterdeck.values.codec import Json, encode, to_text

with needs_extra("compare", "A backtest's page"):
    import jinja2  # noqa: F401  # missed now, and not after the whole log is judged

_MOST_CONVERSATIONS = 1000
_MOST_REASONS = 100
_LONGEST_TEXT = 2000


class BacktestPage:
    """Conversations wait in `spool`, since any write may yet turn out to pass an allowance."""

    def __init__(self, spool: IO[bytes]) -> None:
        self._spool = spool
        self._places: dict[str, int] = {}

    def keep(self, conversation: Conversation, judged: Mapping[Called, BacktestCall]) -> None:
        steps: list[Json] = []
        for step in conversation.steps:
            if not isinstance(step, Called):
                who = "user" if isinstance(step, Said) else "agent"
                steps.append({"who": who, "text": _cut(step.text)})
                continue
            steps.append({
                "who": "tool",
                "text": f"{step.tool} {_cut(step.arguments)}",
                "result": "(no result)" if step.outcome == "unknown" else _cut(step.result),
                "number": judged[step].number if step in judged else None,
            })  # fmt: skip
        self._places[conversation.id] = self._spool.tell()
        self._spool.write(json.dumps(steps).encode() + b"\n")

    def write(self, path: str | PathLike[str], report: BacktestReport) -> None:
        """The page loads nothing, and its security policy lets no script run."""
        writes: defaultdict[str, dict[int, BacktestCall]] = defaultdict(dict)
        for call in report.calls:
            writes[call.conversation][call.number] = call
        flipped = (flip.after for flip in report.flips or () if flip.after)
        stopped = (call for call in report.calls if call.action != "allow")
        reasons = [alike for _, alike in by_reason(report.calls)[:_MOST_REASONS]]
        # However rare a reason is, the page has room for a conversation that it can link to.
        examples = (alike[0] for alike in reasons)
        notable = list(dict.fromkeys(call.conversation for call in (*examples, *flipped, *stopped)))
        anchors = {name: f"c{n}" for n, name in enumerate(notable[:_MOST_CONVERSATIONS])}

        def shown() -> Iterator[tuple[str, Mapping[int, BacktestCall], Json]]:
            for name in anchors:
                self._spool.seek(self._places[name])
                yield name, writes[name], json.loads(self._spool.readline())

        write_html(
            path,
            _asset("testing/backtests/page.html"),
            report=report,
            summary=summary(report),
            shown=shown(),
            reasons=reasons,
            anchors=anchors,
            notable=len(notable),
            most=_MOST_CONVERSATIONS,
            wording=wording,
            count=count,
            style=_asset("compare/report/page.css") + _asset("testing/backtests/page.css"),
        )


def _cut(value: object) -> str:
    try:
        text = to_text(encode(value))
    except BadValue as error:
        text = f"({error})"
    return text if len(text) <= _LONGEST_TEXT else f"{text[:_LONGEST_TEXT]}…"


def _asset(name: str) -> str:
    return files("quarterdeck").joinpath(name).read_text(encoding="utf-8")
