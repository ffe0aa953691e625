import math
from dataclasses import dataclass
from typing import Any

import pytest
from pydantic import BaseModel, ConfigDict, Field

import quarterdeck as qd
from quarterdeck.testing import call
from tests.till import script, told


@dataclass
class Fee:
    amount: float


class Line(BaseModel):
    model_config = ConfigDict(extra="allow")

    amount: float = 1
    cap: float = math.inf
    hidden: float = Field(0, exclude=True)
    fees: list[Fee] = []
    rates: dict[float, tuple[float, ...]] = {}
    note: Any = None


def biller(billed, verdict):
    @qd.write_tool(policy=lambda: verdict)
    def bill(line: Line, limit: float = math.inf) -> None:
        billed.append((line.amount, line.cap, limit))

    return qd.Agent("action", "", tools=[bill])


@pytest.mark.parametrize(
    ("line", "place"),
    [
        ({"amount": "NaN"}, "line.amount"),
        ({"amount": "1e999"}, "line.amount"),
        ({"cap": "-inf"}, "line.cap"),
        ({"hidden": "nan"}, "line.hidden"),
        ({"fees": [{"amount": 1}, {"amount": "Infinity"}]}, "line.fees[1].amount"),
        ({"rates": {"nan": []}}, "line.rates"),
        ({"rates": {"2": ["nan"]}}, "line.rates.2.0[0]"),
    ],
)
async def test_a_number_that_is_not_finite_is_refused_at_any_depth(line, place):
    billed = []
    model = script(call("bill", line=line), "Sorry.")
    await qd.Runtime(model=model).run(biller(billed, qd.allow()), "Bill it.")
    assert billed == []
    assert f"{place}: " in told(model)[0] and "not a finite number" in told(model)[0]


@pytest.mark.parametrize(
    ("edit", "expected"),
    [
        ({"amount": 2}, [(2, math.inf, math.inf)]),
        ({"amount": "NaN"}, []),
        ({"note": [math.nan]}, []),
        ({"extra": math.inf}, []),
    ],
)
async def test_an_edit_must_be_finite_but_a_default_need_not_be(edit, expected):
    billed = []
    agent = biller(billed, qd.ask("always"))
    runtime = qd.Runtime("memory://", model=script(call("bill", line={}), "Done."))
    result = await runtime.run(agent, "Bill it.", run_id="r")
    await runtime.approve(result.pending[0].id, by="kim", args={"line": edit})
    await runtime.resume(agent, "r")
    assert billed == expected
