"""The schemas that OpenAI is asked to enforce."""

from dataclasses import replace
from datetime import date
from decimal import Decimal
from typing import Annotated, Any, Literal

import pytest
from pydantic import AnyUrl, BaseModel, Field, create_model

from quarterdeck.models.schemas import with_items
from tests.models.calls import FIND, ask, returning

ALLOWED = {"type", "properties", "required", "additionalProperties", "items", "anyOf", "enum"}
ALLOWED |= {"const", "$ref", "$defs", "description", "format", "exclusiveMinimum"}


class Card(BaseModel):
    kind: Literal["card"]


class Voucher(BaseModel):
    kind: Literal["voucher"]
    code: str = Field("none", min_length=4)


class Refund(BaseModel):
    title: str
    default: Decimal = Field(gt=0)
    due: date | None = None
    link: AnyUrl
    tags: set[str]
    card: Card = Field(description="The card on file.")
    to: Annotated[Card | Voucher, Field(discriminator="kind")]


class Tree(BaseModel):
    children: list["Tree"]
    parent: "Tree | None" = Field(description="The node above.")


@pytest.fixture(params=["openai", "openai-responses"])
def model(server, request):
    """A model that takes the loopback server for OpenAI itself."""
    model = server.model(request.param)
    model._endpoint = replace(model._endpoint, official=True)
    return model


def check_strict(schema):
    assert set(schema) <= ALLOWED
    assert "$ref" not in schema or len(schema) == 1
    assert schema.get("format") in (None, "date")
    if schema.get("type") == "object":
        assert schema["required"] == list(schema["properties"])
        assert schema["additionalProperties"] is False
    named = [*schema.get("properties", {}).values(), *schema.get("$defs", {}).values()]
    for child in filter(None, [*named, *schema.get("anyOf", ()), schema.get("items")]):
        check_strict(child)


@pytest.mark.parametrize("kind", [Refund, Tree, list[Refund], Card | Voucher, bool])
async def test_a_closed_type_is_enforced_strictly_beside_tools(server, model, kind):
    output = returning(kind)
    await model.complete(ask(output=output, tools=[FIND]))
    seen = server.seen[0]
    check_strict(seen.schema)
    assert '"strict":true' in seen.text
    assert (seen.tools, seen.instructions) == (["find_order"], "Be brief.")
    assert output == returning(kind)


async def test_fields_named_like_keywords_stay_and_dropped_rules_are_described(server, model):
    await model.complete(ask(output=returning(Refund)))
    schema = server.seen[0].schema
    assert list(schema["properties"]) == list(Refund.model_fields)
    assert schema["properties"]["card"]["description"] == "The card on file."
    assert '"minLength":4' in schema["$defs"]["Voucher"]["properties"]["code"]["description"]


@pytest.mark.parametrize("kind", [dict[str, int], list[Any], tuple[int, str], list[dict]])
async def test_an_open_type_is_sent_whole_and_not_strictly(server, model, kind):
    output = returning(kind)
    await model.complete(ask(output=output))
    schema = server.seen[0].schema
    assert '"strict":false' in server.seen[0].text
    assert output.parameters in (schema, schema.get("properties", {}).get("value"))


def nested(depth):
    inner = int if depth == 1 else list[nested(depth - 1)]
    return create_model(f"Level{depth}", inner=(inner, ...))


def choice(count, length):
    return Literal[tuple(f"{number:0{length}}" for number in range(count))]


@pytest.mark.parametrize(
    ("fits", "too_big"),
    [
        (nested(10), nested(11)),
        (choice(1000, 4), choice(1001, 4)),
        (choice(300, 50), choice(300, 51)),
        (choice(200, 599), choice(200, 600)),
    ],
    ids=["depth", "enum values", "a long enum", "all the text"],
)
async def test_a_type_over_a_size_limit_is_not_sent_strictly(server, model, fits, too_big):
    for kind in (fits, too_big):
        await model.complete(ask(output=returning(kind)))
    assert ['"strict":true' in seen.text for seen in server.seen] == [True, False]


async def test_a_fine_tuned_model_is_told_of_bounds_in_words(server):
    model = server.model("openai", "ft:gpt-4.1:shop::abc")
    model._endpoint = replace(model._endpoint, official=True)
    await model.complete(ask(output=returning(Refund)))
    amount = server.seen[0].schema["properties"]["default"]
    assert set(amount) == {"type", "description"} and "exclusiveMinimum" in amount["description"]
    assert '"format":' not in server.seen[0].text


async def test_ollama_is_shown_a_tagged_union_in_the_keywords_that_it_keeps(server):
    tool = replace(FIND, parameters=returning(Refund).parameters)
    await server.model("ollama").complete(ask(tools=[tool]))
    to = server.seen[0].body["tools"][0]["function"]["parameters"]["properties"]["to"]
    assert [each["properties"]["kind"]["enum"] for each in to["anyOf"]] == [["card"], ["voucher"]]
    assert tool.parameters == returning(Refund).parameters


def test_an_outside_tools_odd_schema_is_passed_on():
    odd = {"type": "object", "properties": {"ids": {"type": "array"}, "x": {"properties": None}}}
    assert with_items(odd)["properties"] == {
        "ids": {"type": "array", "items": {}},
        "x": {"properties": None},
    }
