"""The measurements as Markdown tables, each figure beside its target."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from benchmarks.plan import LANGGRAPH, LENGTHS, OURS, PEERS

Figures = Mapping[str, Mapping[str, float]]

TITLES = {
    OURS: "Quarterdeck",
    "langgraph_supervisor": "langgraph-supervisor",
    "langgraph_tools": "LangGraph, agents as tools",
    "langgraph_graph": "LangGraph",
    "agents_sdk": "Agents SDK",
    "pydantic_ai": "Pydantic AI",
    "bare_sdk": "bare SDK",
}
_UNITS = {"ms": "ms", "seconds": "s", "mib": "MiB", "mb": "MB", "tokens": "tokens"}


def shown(value: float, figure: str) -> str:
    return f"{value:,.0f} {_UNITS[figure]}" if value >= 100 else f"{value:#.3g} {_UNITS[figure]}"


def targets(data: Figures) -> str:
    def against(
        title: str, ours: str, rivals: Sequence[str], figure: str, times: float, goal: str = ""
    ) -> Sequence[str]:
        best = min(rivals, key=lambda name: data[name][figure])
        mine, theirs = data[ours][figure], data[best][figure]
        beside = f"{shown(theirs, figure)} ({TITLES[best.split('/')[1]]})"
        outcome = _outcome(theirs / mine >= times, f"{theirs / mine:#.3g}×")
        return title, shown(mine, figure), beside, goal or f"{times:g}×", outcome

    def under(title: str, ours: str, figure: str, most: float, beside: str) -> Sequence[str]:
        mine = data[ours][figure]
        goal = f"under {most:g} {_UNITS[figure]}"
        return title, shown(mine, figure), beside, goal, _outcome(mine < most)

    def peers(workload: str, sides: Sequence[str] = PEERS, store: str = "memory") -> list[str]:
        return [f"{workload}/{side}/{store}" for side in sides]

    graph = ["langgraph_graph"]
    stored = [
        shown(data[f"{w}/{graph[0]}/sqlite"]["mb"], "mb") for w in ("growth", "growth by delta")
    ]
    loopback = f"loopback/{OURS}/memory"
    rows = [
        against("Hop, in memory", f"hop/{OURS}/memory", peers("hop"), "ms", 25),
        against("Hop on SQLite, peers in memory", f"hop/{OURS}/sqlite", peers("hop"), "ms", 10),
        *(
            against(f"Hop of plain functions, {where}", f"functions/{OURS}/{store}",
                    peers("functions", graph, store), "ms", 10)
            for where, store in (("in memory", "memory"), ("on SQLite", "sqlite"))
        ),
        against("1,000 runs at once on SQLite, peers in memory", f"1000/{OURS}/sqlite",
                peers("1000"), "seconds", 20),
        against("1,000 runs at once, both on SQLite", f"1000/{OURS}/sqlite",
                peers("1000", ["langgraph_tools"], "sqlite"), "seconds", 20),
        under("10,000 runs at once, peak memory", f"10000/{OURS}/sqlite", "mib", 500, "not run"),
        under("1,000 hops that each add 1 KiB, on disk", f"growth/{OURS}/sqlite", "mb", 2.5,
              f"{stored[0]} (LangGraph); {stored[1]} with `DeltaChannel`"),
        against("Import, and build a team", f"start/{OURS}/memory", peers("start"), "seconds", 4),
        against("Hop through a loopback server", loopback, peers("loopback"), "ms", 1, "ahead"),
        against("The same, beside the SDK alone", loopback, peers("loopback", ["bare_sdk"]), "ms",
                1 / 1.15, "within 15%"),
        against("Prompt tokens, one ticket", loopback, peers("loopback", LANGGRAPH[:1]), "tokens",
                2),
        against("The same, beside the leanest", loopback, peers("loopback"), "tokens", 1,
                "no more"),
    ]  # fmt: skip
    return _markdown(("Workload", "Quarterdeck", "Best peer", "Target", "Result"), rows)


def every_side(data: Figures) -> str:
    columns = {
        "Hop in memory": ("hop", "memory", "ms"),
        "on SQLite": ("hop", "sqlite", "ms"),
        "on Postgres": ("hop", "postgres", "ms"),
        "through a server": ("loopback", "memory", "ms"),
        "1,000 at once, in memory": ("1000", "memory", "seconds"),
        "Import and build": ("start", "memory", "seconds"),
        "Prompt": ("loopback", "memory", "tokens"),
    }
    rows = []
    for side in (OURS, *PEERS, "bare_sdk"):
        found = [(data.get(f"{w}/{side}/{store}"), unit) for w, store, unit in columns.values()]
        cells = [shown(figures[unit], unit) if figures else "" for figures, unit in found]
        rows.append((TITLES[side], *cells, f"{data[f'loopback/{side}/memory']['cacheable']:.0%}"))
    return _markdown(("", *columns, "Cacheable"), rows)


def writes(data: Figures) -> str:
    rows = []
    for title, store in (("SQLite", "sqlite"), ("Postgres", "postgres")):
        read, write = (data[f"{kind}/{OURS}/{store}"]["ms"] for kind in ("hop", "write"))
        rows.append((title, *(shown(ms, "ms") for ms in (read, write, write - read))))
    return _markdown(("Store", "Hop that reads", "Hop that writes", "Cost of the gate"), rows)


def lengths(data: Figures) -> str:
    found = {hops: data[f"length {hops}/{OURS}/sqlite"] for hops in LENGTHS}
    rows = [(f"{n:,}", shown(f["ms"], "ms"), f"{f['resume_us']:.1f} µs") for n, f in found.items()]
    return _markdown(("Hops in the run", "Time a hop", "Resume time an event"), rows)


def _outcome(met: bool, ratio: str = "") -> str:
    return ", ".join(part for part in (ratio, "met" if met else "**missed**") if part)


def _markdown(headings: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in (headings, ["---"] * len(headings), *rows))
