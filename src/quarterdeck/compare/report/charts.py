"""The page's charts, as inline SVG whose colours are the page's own, in light and dark."""

from __future__ import annotations

import io
import re
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from quarterdeck.compare import wording
from quarterdeck.compare.analysis import Analysis
from quarterdeck.compare.decision import spend_measure
from quarterdeck.compare.measures import Pair
from quarterdeck.core.errors import needs_extra

with needs_extra("compare", "The report page"):
    from matplotlib import style
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure
    from matplotlib.markers import MarkerStyle
    from matplotlib.ticker import MaxNLocator

MARKS = "●■▲◆▼★"
"""How the page's legend draws the markers. No user's text enters a chart."""
_MARKERS = "os^Dv*"

# Drawn in stand-in colours, each of which then becomes the CSS variable of the same name.
_VARIABLES = ("muted", "line", "card", "accent", *(f"c{n}" for n in range(len(MARKS))))
_COLOURS = {name: f"#0101{n:02x}" for n, name in enumerate(_VARIABLES)}
_SPEND = {
    "cost": ("Mean cost a trial", wording.dollars),
    "total_tokens": ("Mean tokens a trial", wording.number),
    "model_calls": ("Mean model calls a trial", wording.number),
}


def frontier_charts(analysis: Analysis) -> list[tuple[str, str]]:
    """Success against spend, and against tail latency: a caption and an SVG for each."""
    measures = analysis.topologies.values()
    sides: list[tuple[str, Callable[[float], str], list[float]]] = []
    if spend := spend_measure(analysis.topologies):
        sides.append((*_SPEND[spend], [getattr(m, spend).mean for m in measures]))
    if all(m.latency_ms for m in measures):
        tails = [m.latency_ms.p95 for m in measures if m.latency_ms]
        sides.append(("p95 latency", wording.duration, tails))
    return [(label, _scatter(analysis, values, show)) for label, show, values in sides]


def _scatter(analysis: Analysis, values: Sequence[float], show: Callable[[float], str]) -> str:
    with _axes(5.2, 3.3) as axes:
        for n, ((name, m), x) in enumerate(zip(analysis.topologies.items(), values, strict=True)):
            colour = _COLOURS[f"c{n % len(MARKS)}"]
            axes.plot([x, x], [m.success.low, m.success.high], color=colour, alpha=0.45, lw=2)
            face = colour if name in analysis.decision.frontier else _COLOURS["card"]
            marker = MarkerStyle(_MARKERS[n % len(MARKS)])
            axes.scatter(x, m.success.mean, 80, face, marker=marker, edgecolors=colour, zorder=3)
        floor = max(0, min(m.success.low for m in analysis.topologies.values()) - 0.05)
        axes.set(xlim=(0, max(values) * 1.12 or 1), ylim=(floor - 0.02, 1.02))
        axes.xaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
        axes.xaxis.set_major_formatter(lambda x, _: show(x))
        axes.yaxis.set_major_formatter(lambda y, _: f"{y:.0%}")
        axes.grid(color=_COLOURS["line"], lw=0.6)
        return _svg(axes)


def interval_charts(pairs: Sequence[Pair]) -> list[str]:
    """A strip for each pair, all on one scale, with a line at zero."""
    reach = 1.06 * max((max(-pair.low, pair.high) for pair in pairs), default=1)
    strips = []
    for pair in pairs:
        with _axes(3.2, 0.3) as axes:
            colour = _COLOURS["accent" if pair.better else "muted"]
            axes.axvline(0, color=_COLOURS["muted"], lw=0.8, dashes=(2, 2))
            axes.plot([pair.low, pair.high], [0, 0], color=colour, lw=2.5, solid_capstyle="round")
            axes.plot(pair.diff, 0, "o", color=colour, ms=7)
            axes.set(xlim=(-reach, reach), position=(0, 0, 1, 1))
            axes.set_axis_off()
            strips.append(_svg(axes))
    return strips


@contextmanager
def _axes(width: float, height: float) -> Iterator[Axes]:
    settings = {"svg.fonttype": "none", "svg.hashsalt": "quarterdeck", "text.parse_math": False}
    with style.context(["default", settings]), warnings.catch_warnings(action="ignore"):
        axes = Figure((width, height)).add_axes((0.11, 0.09, 0.85, 0.89))
        axes.tick_params(length=0, pad=6, labelsize=9.5, colors=_COLOURS["muted"])
        axes.set(frame_on=False, axisbelow=True)
        yield axes


def _svg(axes: Axes) -> str:
    buffer = io.StringIO()
    figure = axes.get_figure(root=True)
    assert figure is not None
    figure.savefig(buffer, format="svg", transparent=True)
    svg = buffer.getvalue()
    svg = svg[svg.index("<svg") :]
    svg = re.sub(r'<(metadata|style).*?</\1>| xmlns(:\w+)?="[^"]*"', "", svg, flags=re.DOTALL)
    svg = re.sub(r'<g id="[^"]*"', "<g", svg)  # several charts share one page
    for name, colour in _COLOURS.items():
        svg = svg.replace(colour, f"var(--{name})")
    return svg
