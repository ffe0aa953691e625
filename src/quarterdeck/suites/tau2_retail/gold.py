"""The end state that a task's gold actions leave."""

from __future__ import annotations

import contextlib
from os import PathLike

import quarterdeck as qd
from quarterdeck.files import BadFile
from quarterdeck.suites.tau2_retail.dataset import Dataset, RetailDatabase, RetailTask
from quarterdeck.suites.tau2_retail.retailer import Retailer
from quarterdeck.suites.tau2_retail.tools import ACCOUNT, CATALOG, WRITES, transfer_to_human_agents

TOOLS = {tool.name: tool for tool in (*ACCOUNT, *CATALOG, transfer_to_human_agents, *WRITES)}


def gold_state(folder: str | PathLike[str], task_id: str | int) -> RetailDatabase:
    """The database after this task's gold actions, in the shape of db.json."""
    dataset = Dataset.read(folder)
    for table, records in gold_changes(dataset, dataset.task(task_id)).items():
        dataset.database[table].update(records)
    return dataset.database


def gold_changes(dataset: Dataset, task: RetailTask) -> RetailDatabase:
    """As upstream does it: with no policy in the way, and skipping the actions that fail."""
    retailer = Retailer(dataset.database)
    for action in task.actions:
        try:
            tool = TOOLS[action.name]
            args = tool.validate(action.arguments) if tool.writes else None
        except (KeyError, ValueError):
            raise BadFile(
                f"task {task.id} calls {action.name!r:.80} with {', '.join(action.arguments)}, "
                "which fits no retail tool. Use the file of tau2-bench's retail domain.",
                str(dataset.folder / "tasks.json"),
            ) from None
        if args is not None:
            with contextlib.suppress(qd.NotDone):
                tool.fn(qd.Context(deps=retailer), **args)
    return retailer.state()
