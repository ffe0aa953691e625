"""Ids, numbers, truth values and dates as people write them. Each parser raises ValueError(why)."""

from __future__ import annotations

import re
import unicodedata
from datetime import date, datetime
from decimal import Decimal
from typing import Literal

Mark = Literal[".", ","]
Order = Literal["dmy", "mdy"]

MISSING = frozenset({"", "-", "–", "—", "na", "n/a", "#n/a", "nan", "null", "none", "\\n"})

_TRUE = {"true", "t", "yes", "y", "1", "1.0", "1,0", "pass", "passed", "wahr", "ja", "vrai", "oui"}
_FALSE = {"false", "f", "no", "n", "0", "0.0", "0,0", "fail", "failed", "falsch", "nein", "faux"}
_TRUE |= {"verdadero", "sí", "on"}
_FALSE |= {"non", "falso", "off"}

_CURRENCY = re.compile(r"US\$|[$€£¥₹]|(?<![A-Za-z])(?:USD|EUR|GBP|CHF|CAD|AUD|JPY|INR)(?![A-Za-z])")
_CODES = {"$": "USD", "US$": "USD", "€": "EUR", "£": "GBP", "¥": "JPY", "₹": "INR"}
_AS_NUMBER = re.compile(r"([1-9]\d*|0|[1-9]\d{0,2}(?:,\d{3})+)(?:[.,]00?)?")
_ROUNDED = re.compile(r"\d(?:[.,]\d+)?[eE]\+\d+")
_EITHER = re.compile(r"[1-9]\d{0,2}[.,]\d{3}")
_NUMBER = {
    mark: re.compile(
        rf"(?=[{mark}]?\d)"
        rf"(?:\d*|[1-9]\d{{0,2}}([{group} '’])\d{{3}}(?:\1\d{{3}})*"
        rf"|[1-9]\d?(?:[{group}]\d\d)+[{group}]\d{{3}})"  # lakhs and crores
        rf"(?:[{mark}]\d*)?(?:[eE][-+]?\d{{1,3}})?",
        re.ASCII,
    )
    for mark, group in ((".", ","), (",", "."))
}

_TIME = r"(?:(?:,? +|T)\d{1,2}:\d\d.*)?"
_YEAR_FIRST = re.compile(rf"(\d{{4}})[-/.](\d\d?)[-/.](\d\d?){_TIME}")
_YEAR_LAST = re.compile(rf"(\d\d?)([-/.])(\d\d?)\2(\d{{4}}|\d\d){_TIME}")
_DAY_MONTH = re.compile(rf"(\d\d?)(?:st|nd|rd|th|\.)?[- ]([a-z]+)\.?,?[- ](\d{{4}}|\d\d){_TIME}")
_MONTH_DAY = re.compile(rf"([a-z]+)\.? (\d\d?)(?:st|nd|rd|th)?,? (\d{{4}}){_TIME}")
_MONTHS = (
    "january", "february", "march", "april", "may", "june", "july", "august", "september",
    "october", "november", "december",
)  # fmt: skip


def is_dotted_id(text: str) -> bool:
    """Whether an id is like 2.1, among which 2.0 is an id of its own and not the number 2."""
    return re.fullmatch(r"\d+\.\d*[1-9]0*", text[:100]) is not None


def parse_id(text: str, *, dotted: bool) -> str:
    found = None if dotted else _AS_NUMBER.fullmatch(text)
    digits = found[1].replace(",", "") if found else text
    if _ROUNDED.fullmatch(text) or (digits != text and len(digits) > 15):
        raise ValueError(
            "was saved as a number, and may have lost digits. Export it again, with ids as text."
        )
    return digits


def parse_flag(text: str) -> bool:
    word = text.casefold()
    if word in _TRUE or word in _FALSE:
        return word in _TRUE
    raise ValueError("is neither true nor false. Write true or false.")


def currency_of(text: str) -> str | None:
    """The ISO code of the currency that an amount names, taking $ as US dollars."""
    found = _CURRENCY.search(text)
    return _CODES.get(found[0], found[0]) if found else None


def without_currency(text: str) -> str:
    return _CURRENCY.sub("", text, count=1)


def mark_shown(text: str) -> Mark | None:
    """The decimal mark of a number that can be read in only one way."""
    _, digits = _signed(without_currency(text).removesuffix("%"))
    point, comma = (bool(_NUMBER[mark].fullmatch(digits)) for mark in ".,")
    return None if point == comma else "." if point else ","


def parse_number(text: str, mark: Mark | None, *, whole: bool = False) -> Decimal:
    """`mark` settles 1,234 and 1.234; a number that shows its own mark needs none."""
    sign, digits = _signed(text)
    if _EITHER.fullmatch(digits):
        if whole and not digits.endswith("000"):
            mark = "." if "," in digits else ","
        elif mark is None:
            raise ValueError(
                f"could be {digits.replace(',', '.')} or {re.sub('[.,]', '', digits)}, and the "
                "file does not show which. Remove the thousands separator, or add a decimal "
                f"place ({digits}0)."
            )
    else:
        mark = next((m for m in (".", ",") if _NUMBER[m].fullmatch(digits)), None)
        if mark is None:
            raise ValueError("is not a number. Write it like 1234.5.")
    return Decimal(sign + re.sub(rf"[^\deE+\-{mark}]", "", digits).replace(",", "."))


def _signed(text: str) -> tuple[str, str]:
    text = unicodedata.normalize("NFKC", text).replace("−", "-").strip()
    if text.startswith("(") and text.endswith(")"):
        return "-", text[1:-1].strip()
    if text.startswith(("-", "+")):
        return text[0], text[1:].strip()
    return ("-", text[:-1].strip()) if text.endswith("-") else ("", text)


def order_shown(text: str) -> Order | None:
    """The order of day and month in a date that can be read in only one way."""
    found = _YEAR_LAST.fullmatch(text)
    if not found or (int(found[1]) > 12) == (int(found[3]) > 12):
        return None
    return "dmy" if int(found[1]) > 12 else "mdy"


def parse_date(text: str, order: Order | None) -> date:
    """The calendar day as written; a time of day after it is ignored."""
    year, month, day = _date_parts(" ".join(text.split()), order)
    if len(year) == 2:
        year = str(datetime.strptime(year, "%y").year)
    try:
        return date(int(year), int(month), int(day))
    except ValueError:
        raise ValueError("is not a day of the calendar. Write it like 2025-01-31.") from None


def _date_parts(text: str, order: Order | None) -> tuple[str, str, str]:
    if found := _YEAR_FIRST.fullmatch(text) or re.fullmatch(r"(\d{4})(\d\d)(\d\d)", text):
        return found[1], found[2], found[3]
    if found := _YEAR_LAST.fullmatch(text):
        first, separator, second, year = found.groups()
        # Dates with dots put the day first wherever they are in use.
        order = order_shown(text) or order or ("dmy" if separator == "." else None)
        if order is None and int(first) != int(second):
            raise ValueError(
                "could have the day or the month first, and its column does not show which. "
                "Write dates like 2025-01-31."
            )
        return (year, first, second) if order == "mdy" else (year, second, first)
    if found := _DAY_MONTH.fullmatch(text.lower()):
        return found[3], _month(found[2]), found[1]
    if found := _MONTH_DAY.fullmatch(text.lower()):
        return found[3], _month(found[1]), found[2]
    raise ValueError("is not a date. Write it like 2025-01-31.")


def _month(word: str) -> str:
    numbers = [n for n, name in enumerate(_MONTHS, 1) if len(word) > 2 and name.startswith(word)]
    return str(numbers[0]) if numbers else "0"
