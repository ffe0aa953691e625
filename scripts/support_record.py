"""Record the recommended local model's replies to the demo's tickets, for `demo --recorded`.

python scripts/support_record.py
"""

from __future__ import annotations

import asyncio

import quarterdeck as qd
from quarterdeck.models import Local
from quarterdeck.suites.support import Shop, supervisor
from quarterdeck.suites.support.replay import RECORDINGS, TICKETS, plant
from quarterdeck.testing import RecordedModel


async def record(model: qd.Model) -> None:
    for name in (*TICKETS, "large-rejected"):
        email, text = TICKETS[name.removesuffix("-rejected")]
        with Shop.sample() as shop:
            plant(shop)
            async with qd.Runtime("memory://", model=model, deps=shop) as runtime:
                result = await runtime.run(supervisor, text, caller={"email": email})
                while result.pending:
                    decide = runtime.approve if name == "large" else runtime.reject
                    await decide(result.pending[0].id, by="ops")
                    result = await runtime.resume(supervisor, result.run_id)
                recording = RecordedModel.from_events(await runtime.events(result.run_id))
        recording.save(RECORDINGS / f"{name}.json")
        print(f"{name}: {result.status}: {result.output}")


if __name__ == "__main__":
    asyncio.run(record(Local()))
