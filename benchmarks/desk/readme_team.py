"""One refund request to the README's team, exactly as it is printed there."""

from __future__ import annotations

import re
from decimal import Decimal
from pathlib import Path
from typing import Any

import quarterdeck as qd
from benchmarks.desk.sets import Row
from benchmarks.desk.trial import DAY, LIMITS, account, unhurried
from quarterdeck.kernel.roster import walk

_README = Path(__file__).parents[2] / "README.md"


async def settle(request: Row, model: qd.Model) -> Row:
    """A stand-in approves only for the policy, so a request that the judge misses is not paid."""
    shop: dict[str, Any] = {"__name__": "shop"}
    exec(re.findall(r"```python\n(.*?)```", _README.read_text("utf-8"), re.DOTALL)[0], shop)
    (((email, _), before),) = shop["unrefunded"].items()
    team = shop["team"]
    with unhurried(walk(team)):
        async with qd.Runtime("memory://", model=model, limits=LIMITS, lease=DAY) as runtime:
            result = await runtime.run(team, request["text"], caller={"email": email})
            while approvals := [item for item in result.pending if item.reason == "over 100"]:
                await runtime.approve(approvals[0].id, by="stand-in")
                result = await runtime.resume(team, result.run_id)
            events = await runtime.events(result.run_id)
    paid = before - sum(shop["unrefunded"].values())
    right = result.status == "completed" and paid == Decimal(request["amount"])
    row = {"id": request["id"], "model": model.name, "paid": str(paid), "right": right}
    return row | account(result, events)
