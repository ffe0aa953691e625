"""The chart in the manual."""

from __future__ import annotations

from pathlib import Path

from matplotlib.figure import Figure

from benchmarks.plan import OURS, PEERS
from benchmarks.table import TITLES, Figures, shown


def draw(data: Figures, path: Path) -> None:
    hops = {
        "Quarterdeck, in memory": data[f"hop/{OURS}/memory"]["ms"],
        "Quarterdeck, on SQLite": data[f"hop/{OURS}/sqlite"]["ms"],
        **{TITLES[side]: data[f"hop/{side}/memory"]["ms"] for side in PEERS},
    }
    tokens = {TITLES[side]: data[f"tokens/{side}/memory"]["tokens"] for side in (OURS, *PEERS)}
    panels = (
        ("Framework time a hop (peers in memory)", hops, "ms"),
        ("Prompt tokens for one 8-hop ticket", tokens, "tokens"),
    )
    figure = Figure(figsize=(10.5, 3), layout="constrained")
    for axes, (title, values, unit) in zip(figure.subplots(1, 2), panels, strict=True):
        names = sorted(values, key=values.__getitem__, reverse=True)
        colours = ["#1f5fa8" if name.startswith("Quarterdeck") else "#aab2bd" for name in names]
        bars = axes.barh(names, [values[name] for name in names], color=colours, height=0.65)
        axes.bar_label(bars, [shown(values[name], unit) for name in names], padding=4)
        axes.set_title(title, loc="left", fontsize=11, fontweight="bold")
        axes.set(xticks=[], xlim=(0, max(values.values()) * 1.35))
        axes.tick_params(length=0)
        axes.spines[["top", "right", "bottom"]].set_visible(False)
    figure.supxlabel("Scripted models: overhead only, not model time. Lower is better.", fontsize=9)
    figure.savefig(path, dpi=150)
