"""How a waiting call stands against its tool's allowances now, which other runs keep changing."""

from __future__ import annotations

from decimal import Decimal

from quarterdeck.core.errors import BadValue, UsageError
from quarterdeck.core.results import Pending
from quarterdeck.gate.allowances import Draw, draws
from quarterdeck.journal import views
from quarterdeck.journal.record import Record
from quarterdeck.kernel.threads import Threads
from quarterdeck.serve.service import Service
from quarterdeck.tools import arguments
from quarterdeck.tools.context import Arguments
from quarterdeck.tools.tool import Tool
from quarterdeck.values.codec import Json, shown

THREADS = Threads()
"""For the team's functions that the server calls outside a run."""


async def drawn(
    service: Service, record: Record, item: Pending, tool: Tool, args: Arguments
) -> list[tuple[Draw, Decimal]]:
    """What a call would take from each allowance, and what is used of that."""
    context = views.context(record, service.runtime.deps, item.agent, tool.name)
    if not (found := await draws(tool, context, args, THREADS)):
        return []
    store = service.runtime.store
    return list(zip(found, await store.used([each.claim for each in found]), strict=True))


async def use_json(service: Service, record: Record, item: Pending, tool: Tool | None) -> Json:
    """None if it cannot be told here. The item still has the allowances that it passed."""
    if tool is None or not tool.allowances or item.kind == "in_doubt":
        return None
    try:
        args = arguments.restore(tool, record.holds[item.id].shown)
        found = await drawn(service, record, item, tool, args)
    except (BadValue, UsageError):
        return None
    return [
        shown({"name": each.name, "limit": c.limit, "used": used, "adds": c.amount, "per": c.per})
        for (each, c), used in found
    ]
