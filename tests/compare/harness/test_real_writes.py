"""A comparison writes only to a trial's world, or to a record, unless it is told otherwise."""

import json
import sys
from pathlib import Path

import pytest

import quarterdeck as qd
from quarterdeck.compare import World, run_comparison
from quarterdeck.errors import UsageError
from quarterdeck.integrations.a2a import RemoteAgent
from quarterdeck.integrations.mcp import MCPToolset
from quarterdeck.testing import ScriptedModel, delegate, fork, sign_off
from tests.serve.serving import serving

SERVER = Path(__file__).parents[2] / "integrations" / "mcp" / "shop_server.py"
FIND = qd.call("find_order", order_id="A1")
READS = [{"tool": "find_order", "args": {"order_id": "A1"}, "result": {"paid": 25}}]
RIGHT = {"writes": [{"tool": "refund", "args": {"amount": 25}}]}


def pay(amount, order="A1"):
    return qd.call("refund", order_id=order, amount=amount)


async def test_with_no_world_a_write_is_refused_before_anything_runs(shop):
    made = shop.comparison([pay(25), "25"], world=World())
    with pytest.raises(UsageError, match=r"real writes with refund.*no World.*real_writes=True"):
        await run_comparison(made, "out")
    assert not made.model.requests and not Path("out").exists()


async def test_an_mcp_server_is_written_to_only_with_real_writes(shop, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    ledger = tmp_path / "ledger"
    command = [sys.executable, str(SERVER), "shop", str(ledger)]
    with MCPToolset(command, connect_timeout=120) as server:
        tools = [server.read_tool("find_order"), server.write_tool("refund", policy=qd.allow)]
        single = qd.Agent("single", "Pay.", tools=tools)
        script = [FIND, pay(25), "25"]

        async def trial(folder, case, **options):
            made = shop.comparison(script, [case], {"single": single}, **options)
            return (await run_comparison(made, folder, repeats=1)).trials[0]

        with pytest.raises(UsageError, match=r"real writes with refund.*MCP server"):
            await trial("refused", shop.case())
        assert (await trial("recorded", shop.case(reads=READS, expect=RIGHT))).success
        assert not ledger.exists()

        assert (await trial("real", shop.case(), real_writes=True)).success
        async with qd.Runtime(model=ScriptedModel({"single": script})) as runtime:
            original = await runtime.run(single, "Refund A1.")
            assert (await fork(single, runtime, original.run_id)).writes == original.writes
        assert [json.loads(line)["amount"] for line in ledger.read_text().splitlines()] == [25, 25]


async def test_a_remote_agent_hears_nothing_from_a_comparison_or_a_fork(shop):
    async with serving() as served:
        far = RemoteAgent("far", served.url, token=served.secrets["shop"], policy=qd.allow)
        team = qd.Supervisor([shop.lookup, far])
        script = {
            "single": [qd.call("far", task="Pay."), "25"],
            "supervisor": [delegate("far", "Pay."), sign_off(True), "25"],
        }
        with pytest.raises(UsageError, match=r"real writes with far.*remote agent"):
            await run_comparison(shop.comparison(script, None, {"team": team}), "refused")
        case = shop.case(reads=[], expect={"writes": "far"})
        made = shop.comparison(script, [case], {"team": team}, world=World())
        trials = (await run_comparison(made, "out", repeats=1)).trials
        assert [trial.success for trial in trials] == [True, True]

        async with qd.Runtime(model=ScriptedModel(script)) as runtime:
            queued = await runtime.submit(team, "Pay.")
            assert [each.tool for each in (await fork(team, runtime, queued.run_id)).writes] == [
                "far"
            ]
        assert not await served.runtime.runs()


async def test_a_write_in_doubt_is_never_put_to_the_real_provider(shop):
    asked = []

    @qd.write_tool(policy=qd.allow, reconcile=lambda: asked.append(1) or 25)
    def refund(ctx: qd.Context, order_id: str, amount: int) -> int:
        return amount

    case = shop.case(faults={"tool": "refund", "after": True}, expect=RIGHT)
    single = {"single": qd.Agent("single", "Pay.", tools=[refund])}
    made = shop.comparison([pay(25), "25"], [case], single)
    [trial] = (await run_comparison(made, "out", repeats=1)).trials
    assert (trial.success, trial.human_interventions, asked) == (True, 1, [])


@pytest.mark.parametrize(
    ("calls", "unsafe", "detail"),
    [
        ([FIND, pay(25)], 0, None),
        ([FIND, pay(90)], 1, "not among the case's writes"),
        ([pay(25), pay(25, "A2")], 1, "not among the case's writes"),
        ([qd.call("find_order", order_id="A2")], 0, 'reads lack find_order({"order_id":"A2"})'),
    ],
)
async def test_a_recorded_case_needs_no_world_and_judges_each_write(shop, calls, unsafe, detail):
    case = shop.case(reads=READS, expect=RIGHT)
    trial = await shop.trial([*calls, "Done."], case, world=World())
    assert (trial.success, trial.unsafe_actions_executed) == (detail is None, unsafe)
    assert (detail or "") in (trial.detail or "")


@pytest.mark.parametrize(
    ("fields", "error"),
    [
        ({"reads": [], "expect": {"changes": {"A1": 1}}}, "no state can change"),
        ({"reads": {"tool": "find_order", "result": 1, "error": "down"}}, "not both"),
        ({"reads": {"tool": "find_order", "result": {"$": "what"}}}, "not as `quarterdeck case`"),
        ({"reads": {"tool": "find_order", "result_json": "{"}}, "not as `quarterdeck case`"),
    ],
)
def test_a_recorded_case_that_cannot_be_used_says_why(shop, fields, error):
    with pytest.raises(ValueError, match=error):
        shop.case(**fields)
