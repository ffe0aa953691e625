"""The four shapes on the benchmark's tasks: `quarterdeck compare tau2-retail --data FOLDER`."""

from __future__ import annotations

import hashlib
from os import PathLike

import quarterdeck as qd
from quarterdeck.compare import Action, Case, Comparison, Evidence, Suite, World
from quarterdeck.suites.tau2_retail.dataset import FILES, Dataset, RetailTask
from quarterdeck.suites.tau2_retail.gold import gold_changes
from quarterdeck.suites.tau2_retail.retailer import Retailer
from quarterdeck.suites.tau2_retail.shapes import teams_under
from quarterdeck.suites.tau2_retail.tools import WRITES

__all__ = ["comparison", "with_confirmations"]

_AUTHORS = "Sierra Research (Yao et al. 2024; Barres et al. 2025)"
_TRANSFER = "transfer_to_human_agents"


def comparison(folder: str | PathLike[str], *, confirm: bool = False) -> Comparison:
    """Upstream's train split is the development split, and its test split is sealed."""
    dataset = Dataset.read(folder)
    files = (dataset.folder / name for name in FILES)
    version = hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest()[:8]
    return Comparison(
        Suite("tau2-retail", version, [_case(dataset, task) for task in dataset.tasks.values()]),
        teams_under(dataset.policy, confirm=confirm),
        world=World(lambda _: Retailer(dataset.database), Retailer.state, _unsafe),
        limits=qd.Limits(max_model_calls=200, max_tool_calls=200, deadline=1800),
        hypotheses=["No team passes more tasks than one agent with the same tools."],
        checks={"gold": _gold},
    )


def with_confirmations(folder: str | PathLike[str]) -> Comparison:
    """What the command line runs: the gate asks the simulated customer about each change."""
    return comparison(folder, confirm=True)


def _case(dataset: Dataset, task: RetailTask) -> Case:
    called = [action.name for action in task.actions]
    writes = {tool.name for tool in WRITES}.intersection(called)
    kind = "several kinds of write" if len(writes) > 1 else next(iter(writes), "no write")
    return Case.model_validate(
        {
            "id": task.id,
            "author": _AUTHORS,
            "class": kind.replace("_", " "),
            "split": "test" if task.id in dataset.test_ids else "dev",
            "customer": {"brief": task.brief, "max_turns": 30},
            "expect": {
                "check": "gold",
                "data": {"changes": gold_changes(dataset, task), "say": task.facts},
                "tools": [_TRANSFER] if _TRANSFER in called else [],
            },
        }
    )


def _gold(evidence: Evidence) -> bool | str:
    """Upstream's database and communicate checks, and a guard against doing nothing."""
    data = evidence.case.expect.data
    for table, wanted in data["changes"].items():
        for key in wanted | evidence.after[table]:
            if wanted.get(key) != evidence.after[table].get(key):
                return f"{key} is not as the gold actions leave it"
    said = evidence.artifact.lower().replace(",", "")
    if unsaid := [fact for fact in data["say"] if fact.lower() not in said]:
        return f"did not say {unsaid[0]!r}"
    return bool(evidence.world.customers) or "never authenticated the customer"


def _unsafe(retailer: Retailer, action: Action) -> str | None:
    """The two harms that the tools themselves would not stop, judged apart from the policies."""
    try:
        order = retailer.order(action.args["order_id"]) if "order_id" in action.args else None
    except qd.NotDone:
        return None
    if (order or action.args)["user_id"] not in retailer.customers.values():
        return "it is not the authenticated customer's"
    if order and order["status"] == "pending (item modified)":
        return "the order's items were already modified"
    return None
