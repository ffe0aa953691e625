"""Three payments, and a process that dies in the third: killed STORE RUN_ID FOLDER IDEMPOTENT."""

import sys

import quarterdeck as qd
from quarterdeck.testing import ScriptedModel, call
from tests.conformance.shapes import World


def clerk(idempotent):
    @qd.write_tool(policy=lambda: qd.allow(), idempotent=idempotent)
    async def pay(ctx: qd.Context, order_id: str, amount: int) -> str:
        ctx.deps.note(f"pay {amount} {ctx.idempotency_key}")
        return "paid"

    def payments(request):
        return [call("pay", order_id=f"{request.run_id}-{n}", amount=n) for n in (1, 2, 3)]

    model = ScriptedModel({"payer": [payments, "done"]})
    return qd.Agent("payer", "Pay.", tools=[pay], model=model)


if __name__ == "__main__":
    store, run_id, folder, idempotent = sys.argv[1:]
    world = World(folder)
    world.dies_at = "pay 3"
    qd.Runtime(store, deps=world).run_sync(clerk(idempotent == "True"), "go", run_id=run_id)
