from datetime import date
from decimal import Decimal
from typing import Annotated

import pytest
from pydantic import BaseModel, Field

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


class Payment(BaseModel, strict=True):
    due: date
    total: Decimal
    parts: int


def test_a_strict_parameter_takes_its_json_form_and_stays_strict():
    @qd.read_tool
    def check(payment: Payment) -> None: ...

    given = {"due": "2026-01-02", "total": "19.90", "parts": 2}
    payment = Payment(due=date(2026, 1, 2), total=Decimal("19.90"), parts=2)
    assert check.validate({"payment": given}) == {"payment": payment}
    with pytest.raises(ValueError, match="1 validation error.*\npayment.parts"):
        check.validate({"payment": given | {"parts": "2"}})
