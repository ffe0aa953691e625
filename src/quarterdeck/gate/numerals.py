"""The numbers in a text, less each one that could be read two ways.

Each numeral is judged by the few characters around it, so the work is linear in the text's length.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from decimal import Decimal
from typing import NamedTuple

from quarterdeck.core.lazy import on_first_use

# Where a word may end after any letter: Thai, Lao, Myanmar, Khmer, kana, Han, and Hangul, whose
# particles are joined to the word before them.
UNSPACED = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af"
_MARKS = "\u0300-\u036f\u0591-\u05c7\u064b-\u065f\u0900-\u0963\u0970-\u0dff"
LETTER = rf"(?-i:(?![{UNSPACED}])[^\W_]|[{_MARKS}])"
CURRENCY_SIGN = "[$¢-¥฿\u20a0-\u20c0]"

NUMERAL = re.compile(r"\d++(?:[.,'’]\d++)*+")
_SPACED = r"[1-9]\d{0,2}(?: \d\d){0,3}(?: \d{3}(?!\d))++(?:[.,'’]\d++)*+"
_SPACED_OR_NOT = re.compile(rf"{_SPACED}|{NUMERAL.pattern}")
_GROUPED = re.compile(r"[1-9]\d{0,2}(?:([.,'’])\d{2,3}(?=\1))*([.,'’])\d{3}")
_THOUSANDS_OR_FRACTION = re.compile(r"[1-9]\d{0,2}\.\d{3}")
_LIST = re.compile(r"\d{4,}+(?:,\d{4,}+)++|\d++(?:,(?:\d\d?|\d{4,}+)(?!\d)){2,}+")


def _any_of(words: str) -> str:
    """A pattern for one of these whole words. A `*` stands for any ending.

    Each `LETTER` takes milliseconds to compile, so all the stems share one.
    """
    choices = [word for word in words.split() if not word.endswith("*")]
    if stems := [word.removesuffix("*") for word in words.split() if word.endswith("*")]:
        choices.append(f"(?:{'|'.join(stems)}){LETTER}{{0,8}}")
    return rf"(?:{'|'.join(choices)})(?!['’]?{LETTER})"


# Words that multiply a number, or that make it a count of a currency's minor unit.
_SCALE_WORDS = _any_of(
    """
    hundreds? thousands? dozens? grand lakhs? lacs? crores? arab mill?i[oóa]n* mill[oó]n*
    milh[aãõo]* mil[ijy][oóaā]* mill[ij][oóa]* miliar* mill?ard* mill?iárd* milij* milers
    [bt]r?ill?[ijy]?[oó]n* [bt]r?ilh[aãõo]* bilij* triliun mil mila mille mii hundert tausend*
    honderd duizend* tus[ei]n* þús* tuhat* tuhan* tūkst* ezer mijë tysi[aąeę]* tis[ií][cč]*
    tiso[cč]* tisu[cć]* hiljad* ribu juta libo nghìn ngàn triệu tỷ tỉ elfu laki тыс* тис* хиљ*
    хил* иљ* миллион* миллиард* мил[иј]* мільйон* мільяр* мың χιλ* εκατ* δισεκατ* δισ אלף אלפים
    מיליון מיליארד [أاآ]لا?ف* مليون* ملايين مليار* هزار ہزار میلیون میلیارد لاکھ کروڑ सौ हज़?ार
    लाख करोड़? कोटी अरब হাজার লাখ লক্ষ কোটি ஆயிர* லட்ச* கோடி వేల* లక్ష* కోట* હજાર લાખ કરોડ ಸಾವಿರ
    ಲಕ್ಷ ಕೋಟಿ ലക്ഷം കോടി ਹਜ਼ਾਰ ਲੱਖ ਕਰੋੜ ارب અબજ अब्ज மில்லியன்* பில்லியன்* మిలియన్* బిలియన్*
    """
)
# These are also other words and initials, so they count only directly after a number.
_SHORT_SCALES = _any_of(
    r"""
    k m mm mn mln mld mlrd mio mill\. mrd mds? mia milj mi bn bi bln tn cr tsd tys tis rb jt tr
    bin(?!\sich) mlr mljrd tuh млн млрд трлн мил\. εκ
    """
)
_UNSPACED_SCALES = (
    "[多余餘几幾]?[十百千万萬亿億兆십백천만억조]|ร้อย|พัน|หมื่น|แสน|ล้าน|ພັນ|ລ້ານ|ពាន់|លាន|သိန်း|သန်း"
)
_SCALE = rf"(?:{_SCALE_WORDS}|{_SHORT_SCALES}|{_UNSPACED_SCALES})"
_MINOR_WORDS = _any_of(
    """
    cents? cts? c[eéê]ntim* centav* centesim* centów penny pennies pence p c pais[ae] sen fils
    halalas? kobo piast* rappen rp öre øre grosz* gr hal[eé]ř* kuruş bani kopec?k* sats? satoshis?
    коп копе* копі* цент* стотин* λεπτά אגורות هلل* فلس* قرش* سنت* पैस*
    """
)
_MINOR = rf"(?:{_MINOR_WORDS}|[¢分角毛銭]|セント|센트|สตางค์)"
_CURRENCY_WORDS = _any_of("d[oó]ll?ar* bucks euros? pounds? quid francs? franken rupees? руб* zł*")
# In "order 1001 $50", the sign belongs to the second number.
_CURRENCY = rf"(?:{CURRENCY_SIGN}|\ {CURRENCY_SIGN}(?!\d)|\ ?{_CURRENCY_WORDS})"
_AND = "(?:and|und|et|en|y|e|con|i|и)"

_DOUBT_AFTER = on_first_use(
    rf"""
      [^\S\n]{{0,3}}-?(?:{_SCALE}|{_MINOR}|[%‰٪]|per\ ?cent\b)    # 12 lakh, 50 cents
    | [blt](?!{LETTER})                                           # 2B, 12L
    | \ (?:de|US|euro)[ -](?:{_SCALE_WORDS}|{_MINOR})             # 20 de mii, 50 euro cents
    | \ ?{CURRENCY_SIGN}{_SCALE}                                  # 5 €m
    | \ ?(?:[-–~]|to|or)\ ?[\d.,]{{1,6}}\ ?{_SCALE}               # 5 to 10 thousand
    | \ and\ a\ half | \ \d[/⁄]\d(?![\d/])                        # 2 and a half, 2 1/2
    | {_CURRENCY}\ ?\d\d(?![.,]?\d)                               # 12 euros 50
    | {_CURRENCY},?\ ?(?:{_AND}\ )?\d\d?\ ?{_MINOR}               # 5 dollars and 50 cents
    | [元块塊]\d
    | [_·`،]\d | ⁄                                                # 1_500, 12·50, 1½
    | [a-z]++\d                                                   # a code, such as 12B7
    """,
    re.VERBOSE | re.IGNORECASE,
)
_SCALE_AFTER = on_first_use(rf" ?{_SCALE} ?(?:{_AND} |[零و] ?)?", re.IGNORECASE)
_CURRENCY_AFTER = on_first_use(rf"(?:{_CURRENCY}|[元块塊]) ?(?=\d\d?(?![.,]?\d))", re.IGNORECASE)
_CENTS_AFTER = on_first_use(rf" (?:{_AND} )?\d\d? ?{_MINOR}", re.IGNORECASE)
# With these a comma may well be the point, even before three digits.
_POINT_IS_COMMA = on_first_use(rf" ?{_any_of('€ kg km dt tnd kwd bhd omr jod dinars?')}", re.I)
_THOUSANDS_AND_UNITS = re.compile(r"\d{1,3},\d{3}")
_FRACTION = re.compile(r"(?<![\d/])\d/\d(?![\d/])")

# These look at the text before a numeral, and so end at the end.
_DOUBT_BEFORE = on_first_use(
    rf"(?:(?<!{LETTER})(?:{_SCALE_WORDS}|minus|negative) |\d[_·`،]|[⁄%¢]|[万萬千亿億만천억] ?)\Z",
    re.IGNORECASE,
)
_LABEL_BEFORE = re.compile(r"(?:#|\b(?:order|invoice|no\.|nr\.?) )\Z", re.IGNORECASE)
_MINUS_BEFORE = on_first_use(rf"(?<![^\s(:=])(?:[-−–]{CURRENCY_SIGN}?|{CURRENCY_SIGN}[-−–])\Z")
_POINT_BEFORE = re.compile(r"(?<![\w.])\.\Z")
_SIGN_BEFORE = re.compile(rf"(?<={CURRENCY_SIGN})")
# What makes digits part of a code, as in W1001. A currency may be joined to them, as in USD250.
_CODE_BEFORE = on_first_use(rf"(?<!\b[A-Z]{{3}})(?<!\bR[sp])(?<={LETTER})")
_NEAR = 20  # characters; no word that changes a number is longer


class Number(NamedTuple):
    """`written` has its sign, and its digits and marks as they stand in the text."""

    written: str
    value: Decimal


def numbers_in(text: str) -> Iterator[Number]:
    """The numbers that a text gives beyond doubt. Its digits must be ASCII."""
    goes_on_at = -1  # where a numeral would be the rest of the last one, as in 1万5000 or 12€50
    for found in _SPACED_OR_NOT.finditer(text):
        start, end = found.span()
        is_rest = start == goes_on_at
        if joint := _SCALE_AFTER().match(text, end) or _CURRENCY_AFTER().match(text, end):
            goes_on_at = joint.end()
        if is_rest or _is_changed_by_its_neighbours(text, start, end):
            continue
        near = max(start - 2, 0)
        written = found[0]
        if _POINT_BEFORE.search(text, near, start):
            written = f"0.{written}"
        sign = "-" if _MINUS_BEFORE().search(text, near, start) else ""
        values = readings(written.replace(" ", "'"))
        if len(values) == 1 and not _THOUSANDS_OR_FRACTION.fullmatch(written):
            yield Number(sign + written, values[0].copy_negate() if sign else values[0])
        elif not sign and _LIST.fullmatch(written):
            yield from map(Number, written.split(","), values)


def _is_changed_by_its_neighbours(text: str, start: int, end: int) -> bool:
    near = max(start - _NEAR, 0)
    if _CODE_BEFORE().match(text, start) or _DOUBT_BEFORE().search(text, near, start):
        return True
    if _DOUBT_AFTER().match(text, end) or _FRACTION.search(text, max(start - 2, 0), end + 3):
        return True
    if _SIGN_BEFORE.match(text, start) and _CENTS_AFTER().match(text, end):  # $5 and 50 cents
        return True
    if _THOUSANDS_AND_UNITS.fullmatch(text, start, end):
        return bool(_POINT_IS_COMMA().match(text, end))
    # "Order 7 250 euros" has two numbers, or one.
    return " " in text[start:end] and bool(_LABEL_BEFORE.search(text, near, start))


def as_number(value: object) -> Decimal | None:
    if isinstance(value, bool) or not isinstance(value, int | float | Decimal):
        return None
    number = Decimal(str(value))
    return number if number.is_finite() else None


def readings(numeral: str) -> list[Decimal]:
    """What a numeral is worth, or each of them if it is a list such as 1001,1002.

    A lone 1,234 has a thousands separator, and a lone 1.234 a decimal point.
    """
    if numeral.isdecimal():
        return [Decimal(numeral)]
    parts = re.split(r"\D", numeral)
    marks = re.findall(r"\D", numeral)
    if marks != ["."] and _is_grouped(numeral):
        return [Decimal("".join(parts))]
    whole, point, fraction = numeral.rpartition(marks[-1])
    is_decimal = point == "." or (point == "," and len(fraction) <= 3)
    if is_decimal and point not in whole and (len(marks) == 1 or _is_grouped(whole)):
        return [Decimal(f"{''.join(parts[:-1])}.{fraction}")]
    return [Decimal(part) for part in parts]


def _is_grouped(digits: str) -> bool:
    return _GROUPED.fullmatch(digits) is not None and len(set(re.findall(r"\D", digits))) == 1
