"""τ²-bench's retail domain, read from a folder that you name.

The data, the written policy and the tools' behaviour are Sierra Research's, under the MIT licence:
https://github.com/sierra-research/tau2-bench. Cite Yao et al. 2024 (arXiv 2406.12045) and Barres
et al. 2025 (arXiv 2506.07982). None of their files is shipped here.

The tools keep upstream's quirks, since its end states depend on them. Changing several items gives
each the last one's price and options, the difference is not rounded, and cancelling after a payment
change refunds every entry. `calculate` parses its expression and never calls `eval`. The tools'
descriptions and most error messages are our own.
"""

from quarterdeck.suites.tau2_retail.gold import gold_state
from quarterdeck.suites.tau2_retail.shapes import teams, world

__all__ = ["gold_state", "teams", "world"]
