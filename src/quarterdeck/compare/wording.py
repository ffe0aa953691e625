"""Figures in words, the same in the terminal, the page and the gate."""

from __future__ import annotations

from collections.abc import Iterable
from decimal import Decimal


def percent(share: float) -> str:
    """Never rounds to 0% or 100% what is not."""
    text = f"{share * 100:.1f}".removesuffix(".0")
    if 0 < share < 1 and text in ("0", "100"):
        return "<0.1%" if text == "0" else ">99.9%"
    return f"{text}%"


def points(difference: float) -> str:
    """A difference between two shares, in percentage points."""
    return f"{difference * 100:+z.1f}".replace("-", "−")


def signed(value: float) -> str:
    return ("−" if value < 0 else "+") + number(abs(value))


def number(value: float) -> str:
    """Three significant figures, or every digit of a larger number."""
    return f"{value:,.0f}" if abs(value) >= 100 else f"{Decimal(f'{value:.3g}'):f}"


def dollars(value: float) -> str:
    text = number(value)
    return f"${value:,.2f}" if value >= 1 or len(text.partition(".")[2]) < 2 else f"${text}"


def duration(milliseconds: float) -> str:
    if milliseconds < 1000:
        return f"{number(milliseconds)} ms"
    return f"{number(milliseconds / 1000)} s"


def listed(items: Iterable[str]) -> str:
    *rest, last = items
    return f"{', '.join(rest)} and {last}" if rest else last
