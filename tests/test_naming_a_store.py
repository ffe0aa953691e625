"""A runtime with no store named would forget its writes, so it makes none."""

import pytest

import quarterdeck as qd
from quarterdeck.errors import UsageError
from quarterdeck.testing import ScriptedModel

SCRIPT = {"clerk": [qd.call("pay", cents=5), "Done."]}


class Hosted:
    name = "hosted"

    async def complete(self, request):
        return await ScriptedModel(SCRIPT).complete(request)


@pytest.fixture
def paid():
    return []


@pytest.fixture
def pay(paid):
    @qd.write_tool(policy=lambda: qd.allow())
    def pay(cents: int) -> str:
        paid.append(cents)
        return "paid"

    return pay


def clerk(pay, model=None):
    return qd.Agent("clerk", "Pay.", tools=[pay], model=model)


def built(work, **options):
    return qd.build_team(lambda state: "FINISH" if state else "work", {"work": work}, **options)


@pytest.mark.parametrize("method", ["run", "submit"])
async def test_a_team_that_can_write_is_refused_before_it_starts(pay, method):
    runtime = qd.Runtime(model=Hosted())
    with pytest.raises(UsageError, match=r"can write \(pay\).*sqlite:///runs.db.*memory://"):
        await getattr(runtime, method)(qd.Supervisor([clerk(pay)]), "Pay 5.")
    assert not await runtime.runs()


def test_a_guard_that_can_write_is_refused(pay):
    with pytest.raises(UsageError, match="no store is named"):
        qd.Runtime().guard([pay], run_id="chat")


async def test_memory_is_a_name_and_a_script_implies_it(pay, paid):
    await qd.Runtime("memory://", model=Hosted()).run(clerk(pay), "Pay 5.")
    await qd.Runtime(model=ScriptedModel(SCRIPT)).run(clerk(pay), "Pay 5.")
    await qd.Runtime().run(clerk(pay, ScriptedModel(SCRIPT)), "Pay 5.")
    assert paid == [5, 5, 5]


async def test_a_script_implies_nothing_for_an_agent_with_a_real_model(pay):
    with pytest.raises(UsageError, match="no store is named"):
        await qd.Runtime(model=ScriptedModel(SCRIPT)).run(clerk(pay, Hosted()), "Pay 5.")


async def test_a_team_that_only_reads_needs_no_store():
    @qd.read_tool
    def pay(cents: int) -> str:
        return "It would cost 5."

    assert (await qd.Runtime(model=Hosted()).run(clerk(pay), "How much?")).output == "Done."


@pytest.mark.parametrize("way", ["listed", "unlisted", "unlisted agent"])
def test_a_direct_call_makes_no_write(pay, paid, way):
    async def work(run, state):
        if way == "unlisted agent":
            return {"said": await run.delegate(clerk(pay, Hosted()), "Pay 5.")}
        return {"said": await run.call(pay, cents=5)}

    with pytest.raises(UsageError, match="no store is named"):
        built(work, tools=[pay] if way == "listed" else [])({})
    assert paid == []
