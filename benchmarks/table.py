"""The peer benchmark's results as Markdown, for the manual and the README."""

from __future__ import annotations

from collections.abc import Mapping

from benchmarks import stored
from benchmarks.markdown import table
from benchmarks.plan import LENGTHS, OURS, PEER_SIDES, STORES

Figures = Mapping[str, Mapping[str, float]]

TITLES = {
    OURS: "Quarterdeck",
    "langgraph_supervisor": "langgraph-supervisor",
    "langgraph_tools": "LangGraph, agents as tools",
    "langgraph_graph": "LangGraph",
    "agents_sdk": "Agents SDK",
    "pydantic_ai": "Pydantic AI",
}
_UNITS = {"ms": " ms", "seconds": " s", "mib": " MiB", "mb": " MB", "resume_us": " µs"}


def shown(value: float, figure: str) -> str:
    return (f"{value:,.0f}" if value >= 100 else f"{value:#.3g}") + _UNITS.get(figure, "")


def load() -> Figures:
    return {**stored.load("times")["measured"], **stored.load("tokens")}


def blocks() -> dict[str, str]:
    return tables(load())


def headlines() -> list[tuple[str, str, str]]:
    data, link = load(), "(docs/measurements.md#speed-and-tokens)"
    memory, sqlite = (_cell(data, f"hop/{OURS}/{store}", "ms") for store in STORES[:2])
    hop = f"{memory} in memory and {sqlite} on SQLite; the fastest peer, in memory: "
    tokens = f"{_cell(data, f'tokens/{OURS}/memory', 'tokens')}; the leanest peer: "
    return [
        (
            f"[Framework time for one delegation]{link}",
            hop + _best(data, "hop", "ms"),
            "scripted",
        ),
        (
            f"[Prompt tokens for 8 delegations]{link}",
            tokens + _best(data, "tokens", "tokens"),
            "scripted",
        ),
    ]


def tables(data: Figures) -> dict[str, str]:
    return {each.__name__: each(data) for each in (times, aims, tokens, writes, sizes)}


def times(data: Figures) -> str:
    rows = [
        (title, _cell(data, f"{workload}/{OURS}/{store}", unit), _best(data, workload, unit, store))
        for title, workload, store, unit in (
            ("Hop in memory", "hop", "memory", "ms"),
            ("Hop on SQLite", "hop", "sqlite", "ms"),
            ("Hop on Postgres", "hop", "postgres", "ms"),
            ("Hop through a loopback server", "loopback", "memory", "ms"),
            ("Plain functions in memory", "functions", "memory", "ms"),
            ("Plain functions on SQLite", "functions", "sqlite", "ms"),
            ("1,000 runs at once in memory", "1000", "memory", "seconds"),
            ("1,000 runs at once on SQLite", "1000", "sqlite", "seconds"),
            ("Import, and build a team", "start", "memory", "seconds"),
        )
    ]
    return table(("Time", "Quarterdeck", "Fastest peer"), rows)


def aims(data: Figures) -> str:
    rows = []
    for title, ours, workload, unit, aim in (
        ("Hop on SQLite", f"hop/{OURS}/sqlite", "hop", "ms", 10),
        ("The same, sharing the default context", f"sharing/{OURS}/sqlite", "hop", "ms", 10),
        ("1,000 runs at once on SQLite", f"1000/{OURS}/sqlite", "1000", "seconds", 15),
        ("Import, and build a team", f"start/{OURS}/memory", "start", "seconds", 3),
    ):
        theirs = data[_best_name(data, workload, unit, "memory")][unit]
        rows.append((title, f"{theirs / data[ours][unit]:.1f}", aim))
    return table(("Beside the fastest peer in memory", "Times faster", "Aim"), rows)


def tokens(data: Figures) -> str:
    def row(title: str, workload: str) -> tuple[str, str, str]:
        ours = f"{workload}/{OURS}/memory"
        has_peers = f"{workload}/pydantic_ai/memory" in data
        beside = _best(data, workload, "tokens") if has_peers else ""
        return title, f"{_cell(data, ours, 'tokens')} in {data[ours]['calls']:.0f} calls", beside

    rows = [
        row("8 hops", "tokens"),
        row("8 hops, sharing the default context", "tokens of sharing"),
        row("One hop", "tokens of a hop"),
        row("One write, with its judge and sign-off", "tokens of gated_writes"),
    ]
    return table(("Prompt tokens", "Quarterdeck", "Leanest peer"), rows)


def writes(data: Figures) -> str:
    rows = [
        (title, *(_cell(data, f"{workload}/{OURS}/{store}", "ms") for store in STORES))
        for title, workload in (
            ("Hop with a gated write", "gated_writes"),
            ("The same, with an allowance", "counted_writes"),
            ("One guarded write", "guarded_writes"),
        )
    ]
    return table(("Time", "In memory", "SQLite", "Postgres"), rows)


def sizes(data: Figures) -> str:
    def growth(figure: str) -> str:
        cells = (_cell(data, f"length {hops}/{OURS}/sqlite", figure) for hops in LENGTHS[::2])
        return " to ".join(cells)

    return (
        f"On SQLite, 10,000 runs at once peak at {_cell(data, f'10000/{OURS}/sqlite', 'mib')}. "
        f"As a run grows from {LENGTHS[0]:,} to {LENGTHS[-1]:,} hops,\na hop goes from "
        f"{growth('ms')}, and resuming from {growth('resume_us')} an event.\n"
        f"1,000 hops that each add 1 KiB store {_cell(data, f'growth/{OURS}/sqlite', 'mb')}; "
        f"LangGraph stores {_cell(data, 'growth/langgraph_graph/sqlite', 'mb')}, or "
        f"{_cell(data, 'growth by delta/langgraph_graph/sqlite', 'mb')} with `DeltaChannel`."
    )


def _cell(data: Figures, name: str, figure: str) -> str:
    return shown(data[name][figure], figure)


def _best(data: Figures, workload: str, figure: str, store: str = "memory") -> str:
    """The lowest figure of the peers that can do this work, and whose it is."""
    best = _best_name(data, workload, figure, store)
    return f"{_cell(data, best, figure)} ({TITLES[best.split('/')[1]]})"


def _best_name(data: Figures, workload: str, figure: str, store: str) -> str:
    names = (f"{workload}/{side}/{store}" for side in PEER_SIDES)
    return min((name for name in names if name in data), key=lambda name: data[name][figure])
