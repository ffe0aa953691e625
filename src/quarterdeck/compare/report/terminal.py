"""The terminal summary."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from rich import box
from rich.console import Console, RenderableType
from rich.table import Table
from rich.text import Text

from quarterdeck.compare.analysis import Analysis
from quarterdeck.compare.gate import ReleaseGate
from quarterdeck.compare.measures import Pair
from quarterdeck.compare.report.tables import UNKNOWN, measure_lines, pair_cells, standing
from quarterdeck.core.text import count, one_line

_STYLES = {
    "winner": "bold green",
    "recommended": "bold green",
    "dropped": "red",
    "passed": "green",
    "failed": "bold red",
    "noted": "yellow",
}
_LABEL_WIDTH = 27
_COLUMN_WIDTH = 13


def print_summary(console: Console, analysis: Analysis, gate: ReleaseGate | None = None) -> None:
    """Evidence first and the decision last, where the eye lands."""
    for part in _parts(analysis, gate, console.width):
        console.print(part, soft_wrap=not isinstance(part, Table))


def _parts(analysis: Analysis, gate: ReleaseGate | None, width: int) -> Iterator[RenderableType]:
    yield from _measures(analysis, max(2, (width - _LABEL_WIDTH) // _COLUMN_WIDTH))
    if analysis.pairs:
        yield _pairs("Success, in points", analysis.pairs, weighted=False)
    if analysis.weighted_pairs:
        yield _pairs("Weighted score", analysis.weighted_pairs, weighted=True)
    for note in (*analysis.warnings, *analysis.not_judged):
        yield _text(note, "yellow")
    if analysis.warnings or analysis.not_judged:
        yield ""
    decision = analysis.decision
    yield _text(decision.headline, "bold")
    yield from map(_text, decision.reasons)
    yield _text(decision.scope, "dim")
    if gate:
        outcome = "passed" if gate.passed else "failed"
        yield ""
        yield _text(f"Gate {outcome} ({count(len(gate.findings), 'check')}).", _STYLES[outcome])
        for finding in (f for f in gate.findings if f.outcome != "passed"):
            label = _text(finding.outcome, _STYLES[finding.outcome])
            yield Text.assemble("  ", label, "  ", _text(f"{finding.name}: {finding.detail}"))


def _measures(analysis: Analysis, per_table: int) -> Iterator[Table]:
    names = list(analysis.topologies)
    sections = measure_lines(analysis)
    tables = -(-len(names) // per_table)
    per_table = -(-len(names) // tables)
    for start in range(0, len(names), per_table):
        shown = slice(start, start + per_table)
        table = _table("", names[shown])
        standings = [standing(analysis, name) for name in names[shown]]
        table.add_row("", *(_text(word, _STYLES.get(word, "dim")) for word in standings))
        for heading, lines in sections.items():
            telling = [line for line in lines if heading == "Safety" or {*line[1]} - {"0", UNKNOWN}]
            if telling:
                table.add_row(_text(heading, "bold"))
            for label, cells in telling:
                table.add_row(Text.assemble(" ", _text(label)), *map(_text, cells[shown]))
        yield table


def _pairs(title: str, pairs: Sequence[Pair], *, weighted: bool) -> Table:
    table = _table(title, ["a − b", "95% interval", "Holm p", "Verdict"])
    table.columns[-1].justify = "left"
    table.columns[2].no_wrap = True
    for pair in pairs:
        cells = [
            f"{one_line(pair.a, 30)} − {one_line(pair.b, 30)}",
            *pair_cells(pair, weighted=weighted),
        ]
        table.add_row(*map(_text, cells))
    return table


def _table(first: str, others: Sequence[str]) -> Table:
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
    table.add_column(_text(first), overflow="fold")
    for heading in others:
        table.add_column(_text(one_line(heading, 30)), justify="right", overflow="fold")
    return table


def _text(text: str, style: str = "") -> Text:
    """As `Text`, a name cannot be read as markup."""
    return Text(one_line(text, 2000), style)
