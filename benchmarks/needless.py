"""How many rightful writes the default rules hold for an approver, in two public benchmarks.

    TAU_AIRLINE=path/to/tau-airline TAU2_RETAIL=path/to/tau2-retail python -m benchmarks.needless

Each write tool is declared afresh with no option but a policy that allows everything, and is
backtested. So only the rules on repeats and negative amounts can hold a write; no judge is asked.
A retail task is one conversation of its gold actions. Of the airline's recorded writes, only the
wanted ones are counted. Conversations are taken one by one, since many replay the same customer.
"""

from __future__ import annotations

import argparse
import json
import os
import runpy
import sys
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any
from unittest.mock import patch

import quarterdeck as qd
from benchmarks import stored
from benchmarks.airline import EXAMPLE
from benchmarks.markdown import table
from quarterdeck.suites.tau2_retail.tools import WRITES
from quarterdeck.testing import backtest


def counted(tools: Iterable[qd.Tool], log: Any, **options: Any) -> dict[str, Any]:
    plain = [qd.write_tool(t.fn, policy=lambda: qd.allow()) if t.writes else t for t in tools]
    calls = [call for call in backtest(plain, log, **options).calls if call.wanted]
    held = [call for call in calls if call.action != "allow"]
    return {
        "writes": len(calls),
        "held": len(held),
        "conversations": len({call.conversation for call in calls}),
        "conversations_held": len({call.conversation for call in held}),
        "held_by_tool": dict(Counter(call.tool for call in held)),
    }


def gold_conversations() -> Iterator[dict[str, Any]]:
    names = {tool.name for tool in WRITES}
    for task in json.loads(Path(os.environ["TAU2_RETAIL"], "tasks.json").read_bytes()):
        messages: list[dict[str, Any]] = [{"role": "user", "content": "Hello."}]
        for action in task["evaluation_criteria"]["actions"]:
            if action["name"] in names:
                function = {"name": action["name"], "arguments": json.dumps(action["arguments"])}
                call = {"id": action["action_id"], "type": "function", "function": function}
                messages.append({"role": "assistant", "tool_calls": [call]})
                messages.append({"role": "tool", "tool_call_id": call["id"], "content": "Done."})
        yield {"id": task["id"], "caller": task["id"], "messages": messages}


def measure() -> dict[str, dict[str, Any]]:
    with patch.object(sys, "path", [str(EXAMPLE), *sys.path]):
        airline = runpy.run_path(str(EXAMPLE / "airline.py"))
    log = airline["folder"]() / "conversations.jsonl"
    return {
        "τ²-bench retail's gold actions": counted(
            WRITES, list(gold_conversations()), label=lambda row, call: True
        ),
        "The airline's wanted writes": counted(
            airline["tools"], log, caller=lambda row: row["id"], label=airline["backtest_label"]
        ),
    }


def blocks() -> dict[str, str]:
    rows = [
        (
            name,
            f"{found['held']} of {found['writes']}",
            f"{found['conversations_held']} of {found['conversations']}",
        )
        for name, found in stored.load("needless").items()
    ]
    return {"needless": table(("Set", "Writes held", "Conversations with one"), rows)}


def headlines() -> list[tuple[str, str, str]]:
    return []


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--save", action="store_true", help="store the result for the manual")
    options = parser.parse_args()
    print(json.dumps(found := measure(), indent=1))
    if options.save:
        stored.save("needless", found)
