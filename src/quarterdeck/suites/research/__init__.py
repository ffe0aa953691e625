"""A researcher, an analyst and a reviewer, who answer from documents and cite them.

Run a team with `Runtime(store, deps=Corpus.sample())`, and `caller={"role": "editor"}` to let it
publish. The command line uses this module's `deps`, whose briefs last only as long as the process.
"""

from quarterdeck.suites.research.corpus import Brief, Corpus, Document
from quarterdeck.suites.research.teams import (
    analyst,
    graph,
    handoffs,
    researcher,
    reviewer,
    single,
    supervisor,
)

deps = Corpus.sample()

__all__ = [
    "Brief",
    "Corpus",
    "Document",
    "analyst",
    "deps",
    "graph",
    "handoffs",
    "researcher",
    "reviewer",
    "single",
    "supervisor",
]
