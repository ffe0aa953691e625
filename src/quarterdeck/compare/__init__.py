"""Which topology to ship, with evidence."""

from quarterdeck.compare.harness.comparison import Candidate, Comparison
from quarterdeck.compare.harness.runner import Outcome, Runner, Task
from quarterdeck.compare.harness.running import run_comparison
from quarterdeck.compare.harness.spending import CapReached
from quarterdeck.compare.manifest import Constraints, Weights
from quarterdeck.compare.records import Trial
from quarterdeck.compare.suite.cases import Case, Suite
from quarterdeck.compare.suite.grading import Action, Evidence, World
from quarterdeck.compare.suite.loading import load_suite

__all__ = [
    "Action",
    "Candidate",
    "CapReached",
    "Case",
    "Comparison",
    "Constraints",
    "Evidence",
    "Outcome",
    "Runner",
    "Suite",
    "Task",
    "Trial",
    "Weights",
    "World",
    "load_suite",
    "run_comparison",
]
