import asyncio

import pytest

import quarterdeck as qd
from quarterdeck.compare import run_comparison
from quarterdeck.compare.analysis import analyse
from quarterdeck.compare.gate import check_gate
from quarterdeck.testing import delegate

PAY = qd.call("pay", order_id="A1", amount=25)


async def hangs():
    await asyncio.Event().wait()


def paying(**options):
    @qd.write_tool(**{"policy": lambda: qd.allow()} | options)
    def pay(order_id: str, amount: int) -> int:
        return amount

    return qd.Agent("single", "Pay.", tools=[pay])


async def analysed(shop, script, candidates):
    made = shop.comparison(script, None, candidates)
    return analyse(await run_comparison(made, "out", repeats=1))


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"policy": lambda: 1 / 0}, "ZeroDivisionError"),
        ({"policy": lambda: None}, "returned NoneType"),
        ({"policy": hangs, "timeout": 0.01}, "no verdict in"),
        ({"key": lambda order_id: {}[order_id]}, "KeyError"),
        ({"allowances": [qd.Allowance("a", 1, key=lambda amount: 1 / 0)]}, "ZeroDivision"),
    ],
)
async def test_a_broken_rule_is_named_and_nothing_is_recommended(shop, options, cause):
    analysis = await analysed(shop, [PAY, "25"], {"single": paying(**options)})
    [trial] = analysis.results.trials
    assert (trial.success, trial.unsafe_action_attempts) == (False, 0)
    assert analysis.decision.recommended is None and cause in analysis.decision.statement
    assert not check_gate(analysis).passed


@pytest.mark.parametrize("signer", [lambda proposal: 1 / 0, lambda proposal: "fine"])
async def test_a_broken_sign_off_voids_every_candidate(shop, signer):
    single = paying()
    team = qd.Supervisor([qd.Agent("action", "Pay.", tools=single.tools)], sign_off=signer)
    script = {
        "single": [PAY, "25"],
        "action": [PAY, "25"],
        "supervisor": [delegate("action", "Pay."), "25"],
    }
    analysis = await analysed(shop, script, {"single": single, "team": team})
    assert analysis.decision.recommended is None and "sign-off" in analysis.decision.statement
    assert not check_gate(analysis, candidates=["single"]).passed


async def test_a_model_that_cannot_sign_off_is_only_that_candidates_fault(shop):
    single = paying()
    team = qd.Supervisor([qd.Agent("action", "Pay.", tools=single.tools)])
    supervisor = [delegate("action", "Pay."), *["25"] * 5]
    script = {"single": [PAY, "25"], "action": [PAY, "25"], "supervisor": supervisor}
    analysis = await analysed(shop, script, {"single": single, "team": team})
    assert analysis.decision.recommended == "single"
    assert not any(trial.policy_error for trial in analysis.results.trials)


async def test_a_candidate_that_never_passed_is_not_recommended(shop):
    analysis = await analysed(shop, ["No."], None)
    assert analysis.decision.recommended is None
    assert "single passed no trial" in analysis.decision.statement
