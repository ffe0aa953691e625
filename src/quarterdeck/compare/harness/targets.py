"""Turning what a command line names into a comparison."""

from __future__ import annotations

import inspect
from pathlib import Path

from quarterdeck.compare.harness.comparison import Comparison
from quarterdeck.core.errors import UsageError

BUNDLED = {
    "support": "quarterdeck.suites.support.comparison:comparison",
    "research": "quarterdeck.suites.research.comparison:comparison",
    "tau2-retail": "quarterdeck.suites.tau2_retail.comparison:with_confirmations",
}


def comparison_from(found: object, name: str, data: Path | None) -> Comparison:
    """`found` is a comparison, or a function that makes one, from `data` if it takes that."""
    given = () if data is None else (data,)
    if callable(found):
        try:
            inspect.signature(found).bind(*given)
        except TypeError:
            fix = "takes no --data" if given else "needs its data. Pass --data FOLDER"
            raise UsageError(f"{name} {fix}.") from None
        found = found(*given)
    elif given:
        raise UsageError(f"{name} takes no --data. Make it a function of the folder.")
    if not isinstance(found, Comparison):
        raise UsageError(
            f"{name} is {found!r:.80}, not a Comparison. `quarterdeck compare --init` writes one."
        )
    return found
