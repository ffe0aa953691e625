"""Whether a mail's own headers say that its sender failed SPF, DKIM or DMARC."""

from __future__ import annotations

import re
from collections.abc import Iterator
from email.message import EmailMessage
from itertools import pairwise

_RESULTS = "authentication-results"  # also in ARC-Authentication-Results and its like
# These two judge the From address itself. `compauth` is Microsoft's overall result.
_FROM_FAILED = re.compile(r"\b(?:dmarc|compauth)(?:/\d+)?\s*=\s*(?:fail|reject|quarantine)")
_CHECK_FAILED = re.compile(r"\b(?:spf|dkim|sender-id)(?:/\d+)?\s*=\s*(?:soft|hard)?fail")
_PASSED = re.compile(r"\s*(dmarc|dkim|spf)(?:/\d+)?\s*=\s*pass\b")
_CHECKED_NAME = {
    "dmarc": re.compile(r"\sheader\.from=(\S+)"),
    "dkim": re.compile(r"\sheader\.[di]=(\S+)"),
    "spf": re.compile(r"\ssmtp\.mailfrom=(\S+)"),
}
_PIECE = re.compile(r'\\.?|[()"]|[^\\()"]+', re.DOTALL)


def failed_verification(mail: EmailMessage, sender: str) -> bool:
    """True if DMARC failed, or if SPF or DKIM failed and nothing passed for the sender's domain.

    Forwarding breaks SPF on honest mail, which is why a pass can excuse a failure. But each server
    adds its header on top, and a forger writes those at the bottom. So a pass excuses only the
    failures in its own header or below it.
    """
    domain = sender.rpartition("@")[2]
    has_passed = False
    for report in _reports(mail):
        results = _without_remarks(report)
        has_passed = has_passed or any(_is_pass(each, domain) for each in results.split(";"))
        # A failure counts in a remark too, or a stray bracket in an address could hide it.
        everything = f"{report};{results}"
        if _FROM_FAILED.search(everything):
            return True
        if _CHECK_FAILED.search(everything) and not has_passed:
            return True
    return False


def _reports(mail: EmailMessage) -> Iterator[str]:
    """What each server found, newest first."""
    headers = [(name.lower(), str(value).lower()) for name, value in mail.raw_items()]
    for (name, value), (next_name, next_value) in pairwise([*headers, ("", "")]):
        if _RESULTS in name:
            yield value
        elif name == "received-spf":
            # A server that writes both headers puts this one directly above the other.
            others = next_value if _RESULTS in next_name else ""
            result = "".join(value.split()[:1])
            yield f"spf={result};{others}"


def _without_remarks(report: str) -> str:
    """The report less its comments and quoted strings, in which a sender's own text may stand."""
    kept = []
    depth = 0
    is_quoted = False
    for piece in _PIECE.findall(report):
        if piece == '"' and not depth:
            is_quoted = not is_quoted
        elif is_quoted:
            continue
        elif piece == "(":
            depth += 1
        elif piece == ")":
            depth = max(depth - 1, 0)
        elif not depth:
            kept.append(piece)
    return "".join(kept)


def _is_pass(result: str, domain: str) -> bool:
    """Whether a check passed for this domain. Anyone can pass for a domain of their own."""
    passed = _PASSED.match(result)
    if passed is None:
        return False
    name = _CHECKED_NAME[passed[1]].search(result)
    if name is None:
        return passed[1] == "dmarc"
    checked = name[1].rpartition("@")[2]
    return f".{domain}".endswith(f".{checked}") or checked.endswith(f".{domain}")
