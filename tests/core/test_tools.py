from decimal import Decimal
from typing import Annotated

import pytest
from pydantic import Field

import quarterdeck as qd
from quarterdeck.errors import BadTeam


def refund(
    ctx: "qd.Context", order: str, amount: Annotated[Decimal, Field(gt=0)], schema: str = "v1"
) -> str:
    """Refund an order.

    Args:
        order: The order's id,
            with its zeros.
    """


def test_the_schema_comes_from_hints_and_docstring():
    tool = qd.write_tool(refund)
    assert tool.spec.description == "Refund an order."
    assert tool.spec.parameters["required"] == ["order", "amount"]
    assert tool.spec.parameters["properties"] == {
        "order": {"type": "string", "description": "The order's id, with its zeros."},
        "amount": {"type": "number", "exclusiveMinimum": 0},
        "schema": {"type": "string", "default": "v1"},
    }
    checked = tool.validate({"order": "007", "amount": 19.9})
    assert checked == {"order": "007", "amount": Decimal("19.9"), "schema": "v1"}


def unhinted(order): ...
def context_last(order: str, ctx: qd.Context): ...
def takes_anything(**anything: str): ...


@pytest.mark.parametrize(
    ("build", "fix"),
    [
        (lambda: qd.read_tool(unhinted), "no type hint"),
        (lambda: qd.read_tool(context_last), "must come first"),
        (lambda: qd.read_tool(takes_anything), "named parameters"),
        (lambda: qd.read_tool(lambda: 1), "name="),
        (lambda: qd.write_tool(policy=lambda total: 1)(refund), "any of: order, amount"),
        (lambda: qd.write_tool(key=["id"])(refund), "any of: order, amount"),
        (lambda: qd.write_tool(timeout=0)(refund), "positive"),
        (lambda: qd.write_tool(idempotant=True), "idempotent"),
    ],
)
def test_a_bad_tool_names_the_fix(build, fix):
    with pytest.raises(BadTeam, match=fix):
        build()
