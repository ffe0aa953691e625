"""Over pydantic's features at random: live, edited and resumed runs hand a tool the same value."""

import random
from dataclasses import dataclass, make_dataclass
from datetime import date
from decimal import Decimal
from enum import Enum
from itertools import count
from typing import Annotated

import pytest
from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    Field,
    WrapValidator,
    create_model,
    model_validator,
)

import quarterdeck as qd
from quarterdeck.testing import ScriptedModel, call
from tests.till import Code


class Colour(Enum):
    RED = "red"


class Approve(BaseModel):
    reason: str


class Reject(BaseModel):
    reason: str


class Escalate(Reject):
    level: Annotated[int, AfterValidator(lambda level: level + 1)]


class Doubled(BaseModel):
    amount: int

    @model_validator(mode="after")
    def double(self):
        self.amount *= 2
        return self


class Maker:
    """Random types, each with a value for it. Once time has passed, a deadline is not valid."""

    def __init__(self, seed, from_code):
        self.random, self.from_code = random.Random(seed), from_code
        self.time_has_passed, self.serial = False, count()

    def in_future(self, day):
        if self.time_has_passed:
            raise ValueError("that day is past")
        return day

    def leaf(self):
        leaves = [
            (Annotated[int, Field(le=99), AfterValidator(lambda dollars: dollars * 100)], 50),
            (Annotated[Decimal, BeforeValidator(lambda text: text.removeprefix("$"))], "$1.50"),
            (Annotated[str, WrapValidator(lambda text, inner: f"<{inner(text)}>")], "a"),
            (Annotated[date, AfterValidator(self.in_future)], "2031-01-02"),
            (Colour, "red"),
            (date | str, "soon"),
            (Doubled, {"amount": 1}),
        ]
        if self.from_code:
            leaves += [
                (Approve | Reject, Reject(reason="no")),
                (Reject, Escalate(reason="large", level=1)),
                (Doubled, Doubled(amount=1)),
            ]
        return self.random.choice(leaves)

    def nested(self, depth):
        if not depth:
            return self.leaf()
        kind, raw = self.nested(depth - 1)
        other, other_raw = self.nested(self.random.randrange(depth))
        return self.random.choice(
            [
                lambda: (list[kind], [raw, raw]),
                lambda: (dict[str, kind], {"$": raw, "b": raw}),
                lambda: (tuple[kind, other], [raw, other_raw]),
                lambda: (kind | None, raw),
                lambda: self.model(kind, raw),
                lambda: (
                    make_dataclass(f"Pair{next(self.serial)}", [("a", kind), ("b", other)]),
                    {"a": raw, "b": other_raw},
                ),
            ]
        )()

    def model(self, kind, raw):
        alias = self.random.choice([None, "theValue"])
        made = create_model(
            f"Model{next(self.serial)}",
            value=(kind, Field(alias=alias)),
            note=(str, ""),
            left_out=(str | None, None),
            serial=(int, Field(default_factory=lambda: next(self.serial))),
        )
        return made, {alias or "value": raw}


@pytest.mark.parametrize("from_code", [False, True], ids=["model", "code"])
@pytest.mark.parametrize("seed", range(40))
async def test_the_tool_gets_what_the_policy_first_judged(seed, from_code):
    maker = Maker(seed, from_code)
    kind, raw = maker.model(*maker.nested(seed % 4))
    judged, received = [], []
    path = maker.random.choice(["live", "resumed", "edited beside", "edited inside"])

    def policy(request):
        judged.append(request)
        return qd.allow() if path == "live" else qd.ask("always")

    @qd.write_tool(policy=policy)
    def act(request: kind, memo: str) -> str:
        received.append(request)
        return "done"

    class Code:
        name, agents, tools = "code", (), (act,)

        async def lead(self, run, input):
            return await run.call(act, request=raw, memo="a")

    team = Code() if from_code else qd.Agent("a", "Act.", tools=[act])
    model = ScriptedModel({"a": [call("act", request=None if from_code else raw, memo="a"), "Ok."]})
    async with qd.Runtime(model=model) as runtime:
        result = await runtime.run(team, "Go.")
        maker.time_has_passed = True
        if path != "live":
            shown = result.to_json()["pending"][0]["args"]
            edit = {
                "resumed": None,
                "edited beside": shown | {"memo": "b"},
                "edited inside": {"request": shown["request"] | {"note": "b"}},
            }[path]
            await runtime.approve(result.pending[0].id, by="ops", args=edit)
            result = await runtime.resume(team, result.run_id)
    assert result.status == "completed", result.reason
    wanted = judged[0].model_copy(update={"note": "b"} if path == "edited inside" else {})
    assert received == [wanted]
    assert repr(received[0]) == repr(wanted)
    assert received[0].model_fields_set == wanted.model_fields_set


@pytest.mark.parametrize("edit", [None, "beside", "inside"])
@pytest.mark.parametrize("record", [BaseModel, object], ids=["model", "dataclass"])
async def test_the_approver_sees_every_field_of_a_nested_subclass(record, edit):
    declare = (lambda kind: kind) if record is BaseModel else dataclass

    @declare
    class Payee(record):
        name: str

    @declare
    class Abroad(Payee):
        iban: str
        fee: Decimal

    class Order(BaseModel):
        payees: tuple[Payee, ...]
        memo: str = ""

    received = []

    @qd.write_tool(policy=lambda: qd.ask("all"))
    def pay(order: Order) -> None:
        received.append(order)

    order = Order(payees=[Abroad(name="Al", iban="CH93", fee=Decimal("1.50"))])
    team = Code(lambda run, _: run.call(pay, order=order))
    async with qd.Runtime("memory://") as runtime:
        [item] = (await runtime.run(team, "go", run_id="r")).pending
        shown = {"name": "Al", "iban": "CH93", "fee": Decimal("1.50")}
        assert item.args == {"order": {"payees": (shown,), "memo": ""}}
        shown["iban"] = "DE89" if edit == "inside" else "CH93"
        changed = {"payees": [shown], "memo": "x" * (edit == "beside")}
        await runtime.approve(item.id, by="kim", args=edit and {"order": changed})
        [write] = (await runtime.resume(team, "r")).writes
    assert [each.payees for each in received] == [(Abroad(**shown),)]
    assert write.args["order"]["payees"] == (shown,)
