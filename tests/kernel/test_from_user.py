"""Which values count as the user's own: amounts, addresses, accounts and keys."""

from dataclasses import dataclass, replace
from decimal import Decimal
from typing import Any

import pytest
from pydantic import BaseModel, Field, RootModel
from typing_extensions import TypedDict

import quarterdeck as qd
from quarterdeck.testing import call
from tests.till import script

IBAN = "BE68539007547034"


def saver(kind=Any):
    @qd.write_tool(policy=lambda: qd.allow(), from_user=["value"])
    async def save(value: kind) -> None: ...

    return save


SAVE = saver()


async def waiting(said, value, tool=SAVE):
    runtime = qd.Runtime("memory://", model=script(call("save", value=value), "Done."))
    result = await runtime.run(qd.Agent("action", "", tools=[tool]), said)
    assert bool(result.writes) != bool(result.pending)
    return result.pending


@pytest.mark.parametrize(
    ("said", "value"),
    [
        ("It was $19.99.", 19.99),
        ("1,250.00", 1250),
        ("refund 50 on order 1001", [50, 1001, "50", "1001"]),
        ("refund $50 2 days ago", 50),
        ("order 1001 $50 please", [1001, 50]),
        ("order 1001, 250 dollars", [1001, 250]),
        ("$20 $30", [20, 30]),
        ("Refund 40 more, 3 months on", [40, 3]),
        ("la commande 1001 m'a coûté 12,50 €", [1001, 12.5]),
        ("Mit 1001 bin ich unzufrieden", 1001),
        ("1.500,00 € oder 1.500.000 €", [1500, 1_500_000]),
        ("1\u202f500 €", 1500),
        ("CHF 1'500.50", 1500.5),
        ("0.125 BTC", 0.125),
        ("Rs 500/-", 500),
        ("الطلب ١٠٠١", "1001"),
        ("order 1001", "१००१"),
        ("१२ Elm St", "12 Elm St"),
        ("5万円", "5万円"),
        ("Write to <Ada@Example.com>.", "ada@example.com"),
        ("mailto:ada@example.com, thanks", "ada@example.com"),
        ("请发到ada@example.com谢谢", "ada@example.com"),
        ("It is 'ada@example.com'!", "ada@example.com"),
        ("See https://Pay.example/Ab9/.", "https://pay.example/Ab9"),
        ("12 Elm St.Leeds", "12 Elm St, Leeds"),
        ("to be68 5390 0754 7034 for rent", IBAN),
        (f"to {IBAN}.", "BE68 5390 0754 7034"),
        ("Call +1 (555) 010-4477.", "+15550104477"),
        ("Call 555 010 4477.", "555-010-4477"),
    ],
)
async def test_an_ordinary_value_needs_no_confirming(said, value):
    assert not await waiting(said, value)


@pytest.mark.parametrize(
    ("said", "amounts"),
    [
        ("3 Crore", [3]),
        ("a 4-million deal", [4]),
        ("2,5 Mio. €", [2.5]),
        ("7 mil reais", [7]),
        ("Rp 75rb", [75]),
        ("$2bn", [2]),
        ("8 тысяч", [8]),
        ("٥ آلاف", [5]),
        ("६ लाख", [6]),
        ("shilingi elfu 5", [5]),
        ("1万5000円", [1, 5000]),
        ("2 lakh 500", [2, 500]),
        ("3 million and 40", [3, 40]),
        ("5 to 10 thousand", [5, 10]),
        ("2 and a half", [2]),
        ("99p", [99]),
        ("75¢", [75]),
        ("30 centavos", [30]),
        ("5 dollars and 20 cents", [5, 20]),
        ("$5 and 20 cents", [5, 20]),
        ("12 euros 50", [12, 50]),
        ("12€50", [12, 50]),
        ("3块5", [3, 5]),
        ("half, so 50%", [50]),
        ("refund 1/2", [1, 2]),
        ("1½", [1, 11, 2]),
        ("5²", [5, 52]),
        ("2.750 €", [2.75, 2750, "2.750"]),
        ("٢.٧٥٠", [2.75, 2750]),
        ("2,750 €", [2.75, 2750]),
        ("2 750 kr", [2, 750]),
        ("2\u200b750", [2, 750]),
        ("2_750", [2, 750]),
        ("order 7 250 dollars", [7250]),
        ("1,500,2,500", [1, 500]),
        ("on 12.05.2027", [12, 5]),
        ("$-5 or minus 6", [5, 6]),
    ],
)
async def test_a_number_that_could_be_read_two_ways_needs_confirming(said, amounts):
    for amount in amounts:
        assert await waiting(said, amount)
        assert await waiting(said, str(amount))


@pytest.mark.parametrize(
    ("said", "value"),
    [
        ("Annabel Lee", "Anna Bellee"),
        ("the rapist", "therapist"),
        ("kim.lee@example.com", "kimlee@example.com"),
        ("kim.lee@example.com", "lee@example.com"),
        ("kim@my-shop.example", "kim@my.shop.example"),
        ("kim@example.com.au", "kim@example.com"),
        ("kim7@example.com", "kim.7@example.com"),
        ("kim@example.com", "ｋim@example.com"),
        ("kim@straße.example", "kim@strasse.example"),
        ("https://pay.example/Ab9", "https://pay.example/ab9"),
        ("https://pay.example/a", "http://pay.example/a"),
        ("https://pay.example/a", "https://pay.example@a"),
        ("@kim-lee", "@kim_lee"),
        ("$50", "€50"),
        ("50", "-50"),
        ("12 50", "12.50"),
        ("BE68 5390 0754 7034", IBAN[:-4]),
        ("555 010 4477", "+5550104477"),
        ("+1 555 010 4477", "1555010447"),
    ],
)
async def test_a_value_with_other_breaks_or_marks_needs_confirming(said, value):
    assert await waiting(said, value)


@dataclass
class Share:
    percent: int


class Memo(TypedDict):
    words: str


class Payout(BaseModel):
    total: Decimal = Field(alias="sum")
    shares: dict[str, Share]
    memo: Memo | None = None


@pytest.mark.parametrize(
    ("kind", "value"),
    [
        (dict[str, int], lambda name: {name: 40}),
        (dict[str, int | None], lambda name: {name: None}),
        (Any, lambda name: [{name: 40}]),
        (RootModel[dict[str, Share]], lambda name: {name: {"percent": 40}}),
        (
            list[Payout],
            lambda name: [{"sum": 40, "shares": {name: {"percent": 40}}, "memo": {"words": "pay"}}],
        ),
    ],
)
async def test_keys_must_be_the_users_but_field_names_need_not(kind, value):
    tool = saver(kind)
    assert not await waiting("Pay 40 to kim.", value("kim"), tool)
    for other in ("eve@ex-ample.com", "percent"):
        (item,) = await waiting("Pay 40 to kim.", value(other), tool)
        assert f'"{other}"' in item.reason
        (unknown,) = [each.part for each in item.sources["value"] if each.where == "nowhere"]
        assert unknown.endswith(f"{other} (key)")


async def test_a_json_schema_declares_field_names_too():
    line = {"properties": {"to": {"additionalProperties": {"type": "integer"}}}}
    schema = {
        "type": "object",
        "properties": {"value": {"items": {"anyOf": [{"$ref": "#/$defs/line"}]}}},
        "$defs": {"line": line},
    }
    tool = replace(SAVE, parameters=None, spec=replace(SAVE.spec, parameters=schema))
    assert not await waiting("Pay 40 to kim.", [{"to": {"kim": 40}}], tool)
    assert await waiting("Pay 40 to kim.", [{"to": {"eve": 40}}], tool)


async def test_a_reads_keys_and_typed_numbers_are_sources():
    @qd.read_tool
    def rates():
        return {"kim": 1.125}

    model = script(call("rates"), call("save", value={"kim": 1.125}))
    agent = qd.Agent("action", "", tools=[rates, SAVE])
    (item,) = (await qd.Runtime("memory://", model=model).run(agent, "Go.")).pending
    assert [(each.part, each.field, each.whole) for each in item.sources["value"]] == [
        ("kim (key)", "kim (key)", True),
        ("kim", "kim", True),
    ]
