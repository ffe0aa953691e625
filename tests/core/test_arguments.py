"""Arguments are validated once: keeping, editing and comparing them changes nothing else."""

import json
from dataclasses import dataclass, field
from datetime import UTC, date, datetime
from decimal import Decimal
from typing import Annotated, Any, Literal
from uuid import UUID, uuid4

import pytest
from pydantic import AfterValidator, BaseModel, Field, SecretStr, model_validator

import quarterdeck as qd
from quarterdeck.errors import BadValue
from quarterdeck.tools import arguments
from quarterdeck.values.codec import fingerprint, plain
from quarterdeck.values.kept import Kept
from quarterdeck.values.schema import explain

Cents = Annotated[int, Field(le=1000), AfterValidator(lambda dollars: dollars * 100)]


class Line(BaseModel):
    amount: Cents
    memo: str = ""
    id: UUID = Field(default_factory=uuid4)
    tags: list[str] = Field(default_factory=list)


@dataclass
class Parcel:
    fee: Cents
    label: str = ""
    id: UUID = field(default_factory=uuid4)


class Card(BaseModel):
    kind: Literal["card"] = "card"
    amount: Cents
    memo: str = ""


class Cash(BaseModel):
    kind: Literal["cash"] = "cash"
    amount: Cents


class Order(BaseModel):
    fee: int
    count: int
    total: int = 0
    memo: str = ""

    @model_validator(mode="after")
    def work_out(self):
        if self.count > 9:
            raise ValueError("too many")
        self.fee, self.total = self.fee * 100, self.count * 7
        return self


class Due(BaseModel, strict=True):
    on: date
    parts: int
    price: Decimal


@qd.write_tool
def pay(
    amount: Cents = 1,
    memo: str = "",
    line: Line | None = None,
    lines: list[Line] = (),
    named: dict[str, Line] | None = None,
    fees: tuple[Cents, ...] = (),
    parcel: Parcel | None = None,
    by: Annotated[Card | Cash, Field(discriminator="kind")] | None = None,
    order: Order | None = None,
    due: Due | None = None,
    at: datetime = Field(default_factory=lambda: datetime.now(UTC)),  # noqa: B008
) -> str: ...


GIVEN = {
    "amount": 50,
    "line": {"amount": 50},
    "lines": [{"amount": 50}, {"amount": 60}],
    "named": {"a": {"amount": 50}},
    "fees": [50],
    "parcel": {"fee": 50},
    "by": {"kind": "card", "amount": 50},
    "order": {"fee": 1, "count": 2},
    "due": {"on": "2026-01-02", "parts": 2, "price": "19.90"},
}


def again(tool, args, given=None):
    kept = Kept(*json.loads(json.dumps(arguments.keep(tool, args))))
    return arguments.restore(tool, kept, given)


def shown(args):
    return plain(arguments.keep(pay, args).data)


def key(tool, args):
    return fingerprint(arguments.identity(tool, args))


def test_restored_arguments_are_the_live_ones():
    args = pay.validate(GIVEN)
    assert again(pay, args) == args
    assert again(pay, args)["line"].model_fields_set == {"amount"}
    assert key(pay, again(pay, args)) == key(pay, args)


@pytest.mark.parametrize(
    "path",
    [
        ["memo"], ["line", "memo"], ["lines", 1, "memo"], ["named", "a", "memo"],
        ["parcel", "label"], ["by", "memo"], ["order", "memo"],
    ],
    ids=str,
)  # fmt: skip
def test_an_edit_that_sends_everything_back_changes_only_its_leaf(path):
    args = pay.validate(GIVEN)
    before, typed = shown(args), shown(args)
    part = typed
    for step in path[:-1]:
        part = part[step]
    part[path[-1]] = "mug"
    edited = arguments.edit(pay, args, typed)
    assert (shown(edited.args), edited.converted) == (typed, ())
    assert shown(args) == before
    assert edited.args["lines"][1].model_fields_set <= {"amount", "memo"}
    assert key(pay, again(pay, edited.args)) == key(pay, edited.args) != key(pay, args)


def test_an_edited_call_is_the_same_write_as_one_that_was_made_so():
    args = pay.validate(GIVEN)
    edited = arguments.edit(pay, args, {"line": shown(args)["line"] | {"memo": "mug"}})
    made_so = pay.validate(GIVEN | {"line": {"amount": 50, "memo": "mug"}})
    assert key(pay, edited.args) == key(pay, made_so)


def test_a_change_that_a_validator_converts_is_named():
    args = pay.validate(GIVEN)
    edited = arguments.edit(pay, args, {"amount": 7, "memo": "mug", "fees": [5000, 2]})
    assert (edited.args["amount"], edited.args["fees"]) == (700, (5000, 200))
    assert edited.converted == ("amount", "fees")


def test_an_item_can_be_removed_and_a_union_switched():
    args = pay.validate(GIVEN)
    changes = {"lines": shown(args)["lines"][1:], "by": {"kind": "cash", "amount": 3}}
    edited = arguments.edit(pay, args, changes)
    assert (edited.args["lines"], edited.args["by"]) == (args["lines"][1:], Cash(amount=3))


def test_a_models_own_validator_still_refuses_and_derives():
    args = pay.validate(GIVEN)
    order = shown(args)["order"]
    with pytest.raises(ValueError, match="too many"):
        arguments.edit(pay, args, {"order": order | {"count": 10}})
    edited = arguments.edit(pay, args, {"order": order | {"count": 3}})
    assert (edited.args["order"].fee, edited.args["order"].total) == (100, 21)
    assert edited.converted == ("order",)


def test_a_strict_type_is_edited_in_json_and_stays_strict():
    args = pay.validate(GIVEN)
    edited = arguments.edit(pay, args, {"due": GIVEN["due"] | {"on": "2026-03-04", "price": 19.9}})
    assert (edited.args["due"].on, edited.converted) == (date(2026, 3, 4), ())
    assert str(edited.args["due"].price) == "19.90"
    for bad in ({"due": GIVEN["due"] | {"parts": "3"}}, {"amount": 1001}, {"stranger": 1}):
        with pytest.raises(ValueError, match="validation error"):
            arguments.edit(pay, args, bad)


def test_made_defaults_do_not_tell_calls_apart_but_given_values_do():
    assert key(pay, pay.validate(GIVEN)) == key(pay, pay.validate(GIVEN | {"memo": ""}))
    ids = [{"line": {"amount": 1, "id": str(uuid4())}} for _ in range(2)]
    assert key(pay, pay.validate(ids[0])) != key(pay, pay.validate(ids[1]))
    tagged = Line(amount=1)
    tagged.tags.append("gift")
    assert key(pay, pay.validate({"line": tagged})) != key(
        pay, pay.validate({"line": Line(amount=1)})
    )


def test_a_new_optional_argument_is_filled_in_and_keeps_the_key():
    def before(order: str) -> str: ...
    def after(order: str, notify: bool = True) -> str: ...
    def stricter(order: str, reason: str) -> str: ...

    old, new = qd.write_tool(before), qd.write_tool(after)
    args = old.validate({"order": "1"})
    restored = arguments.restore(new, arguments.keep(old, args))
    assert restored == {"order": "1", "notify": True}
    assert key(new, restored) == key(old, args)
    with pytest.raises(BadValue, match="reason"):
        arguments.restore(qd.write_tool(stricter), arguments.keep(old, args))


def test_a_key_that_names_a_made_value_keeps_it():
    @qd.write_tool(key="id")
    def send(text: str, id: UUID = Field(default_factory=uuid4)) -> str: ...  # noqa: B008

    assert key(send, send.validate({"text": "a"})) != key(send, send.validate({"text": "b"}))


def test_a_secret_argument_stays_out_of_the_journal_and_comes_back_from_the_call():
    @qd.write_tool
    def log_in(user: str, password: SecretStr, more: Any = None) -> str: ...

    given = {"user": "kim", "password": "made-up", "more": Line(amount=1)}
    args = log_in.validate(given)
    assert "made-up" not in json.dumps(arguments.keep(log_in, args))
    assert again(log_in, args, given) == args
    with pytest.raises(BadValue, match="password"):
        again(log_in, args)
    edited = arguments.edit(log_in, args, {"user": "ben", "password": "**********"})
    assert again(log_in, edited.args, given)["password"].get_secret_value() == "made-up"
    with pytest.raises(ValueError, match="password cannot be edited"):
        arguments.edit(log_in, args, {"password": "another"})


def test_a_list_that_came_as_text_is_told_so():
    with pytest.raises(ValueError, match="lines") as refused:
        pay.validate({"lines": '[{"amount": 1}]'})
    assert "it came as text" in explain(refused.value)
