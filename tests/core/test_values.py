"""What is kept comes back as it was, with no validator run again, or its field is named."""

import json
from collections import OrderedDict, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import UTC, date, datetime
from decimal import Decimal
from enum import Enum, StrEnum
from ipaddress import IPv4Address
from pathlib import Path
from typing import Annotated, Any, Generic, Literal, NamedTuple, TypeVar
from uuid import UUID, uuid4

import pytest
from pydantic import (
    AfterValidator,
    BaseModel,
    ConfigDict,
    Field,
    HttpUrl,
    PlainSerializer,
    PrivateAttr,
    RootModel,
    SecretStr,
    TypeAdapter,
    model_validator,
)
from typing_extensions import TypedDict

from quarterdeck.errors import BadValue
from quarterdeck.values.codec import encode, shown
from quarterdeck.values.kept import keep, keep_output, keep_result, restore

T = TypeVar("T")
Cents = Annotated[int, AfterValidator(lambda dollars: dollars * 100)]


class Approve(BaseModel):
    reason: str


class Reject(BaseModel):
    reason: str


class Escalate(Reject):
    to: Cents


class Colour(Enum):
    RED = "red"


class Size(StrEnum):
    BIG = "big"


class Quote(BaseModel):
    amount: Cents
    id: UUID = Field(default_factory=uuid4)
    memo: str | None = None
    decision: Approve | Reject | None = None


class Doubled(BaseModel):
    amount: int

    @model_validator(mode="after")
    def double(self):
        self.amount *= 2
        return self


class Aliased(BaseModel):
    model_config = ConfigDict(serialize_by_alias=True, extra="allow")
    order_id: str = Field(alias="orderId")


class Page(BaseModel, Generic[T]):
    items: list[T]


class Tree(BaseModel):
    amount: Cents
    kids: list["Tree"] = []


class Derived(BaseModel):
    name: str
    _upper: str = PrivateAttr("")

    def model_post_init(self, context):
        self._upper = self.name.upper()


class Stamped(BaseModel):
    at: Annotated[datetime, PlainSerializer(datetime.timestamp)]


class Mixed(BaseModel):
    url: HttpUrl
    path: Path
    ip: IPv4Address
    colours: set[Colour]
    by_colour: dict[Colour, Cents]
    decisions: Sequence[Approve | Reject]
    kind: Literal[Colour.RED]
    anything: Any = None


@dataclass
class Cart:
    price: int
    total: int = field(init=False, default=0)

    def __post_init__(self):
        self.price *= 100


class Point(NamedTuple):
    x: int
    y: int


class Row(TypedDict):
    decision: Approve | Reject


def cart():
    made = Cart(5)
    made.total = 9
    return made


def mixed():
    return Mixed(
        url="https://example.com/a", path="a/b", ip="192.0.2.1", colours=["red"],
        by_colour={"red": 1}, decisions=[Reject(reason="no")], kind=Colour.RED, anything=(1, 2),
    )  # fmt: skip


def stored(kept):
    return json.loads(json.dumps(kept))


@pytest.mark.parametrize(
    ("kind", "value"),
    [
        (Approve | Reject, Reject(reason="fraud")),
        (list[Approve] | list[Reject], [Reject(reason="fraud")]),
        (Approve | dict[str, str], {"reason": "a dict"}),
        (Reject, Escalate(reason="large", to=1)),
        (Quote, Quote(amount=5, decision=Escalate(reason="large", to=1))),
        (dict[int, Quote], {1: Quote(amount=5, memo=None)}),
        (tuple[Cents, Approve | Reject], (500, Reject(reason="no"))),
        (Cents, 500),
        (Doubled, Doubled(amount=1)),
        (Aliased, Aliased(orderId="1", more=2)),
        (Page[Quote], Page[Quote](items=[Quote(amount=1)])),
        (Tree, Tree(amount=1, kids=[Tree(amount=2)])),
        (RootModel[list[Cents]], RootModel[list[Cents]]([1])),
        (Derived, Derived(name="kim")),
        (Stamped, Stamped(at=datetime(2026, 1, 2, tzinfo=UTC))),
        (Mixed, mixed()),
        (Cart, cart()),
        (Point, Point(1, 2)),
        (Row, {"decision": Reject(reason="no")}),
        (Size | str, Size.BIG),
        (Size | str, "big"),
        (date | str, "2026-01-02"),
        (Decimal | int, Decimal("1.50")),
        (OrderedDict[str, int], OrderedDict(a=1)),
        (defaultdict[str, list[int]], defaultdict(list, a=[1])),
    ],
    ids=lambda each: getattr(each, "__name__", type(each).__name__),
)
def test_a_declared_type_comes_back_as_it_was(kind, value):
    adapter = TypeAdapter(kind)
    data, form = stored(keep_output(value, adapter, "output", valid=True))
    assert data == encode(value)
    back = restore(data, adapter, form)
    assert (back, type(back), encode(back)) == (value, type(value), data)
    assert getattr(back, "model_fields_set", None) == getattr(value, "model_fields_set", None)


def test_the_usual_value_needs_no_form_and_is_not_converted_again():
    adapter, tree = TypeAdapter(list[Tree]), Tree(amount=1, kids=[])
    assert keep([tree], adapter, "result") == ([{"amount": 100, "kids": []}], None)
    assert restore([{"amount": 100, "kids": []}], adapter) == [tree]
    assert restore(encode(mixed()), TypeAdapter(Mixed)).path == Path("a/b")


def test_a_dict_for_a_model_is_validated_once_and_shown_as_it_was_returned():
    adapter = TypeAdapter(Quote)
    data, form = stored(keep({"amount": 5}, adapter, "result"))
    assert data == {"amount": 5}
    first, second = restore(data, adapter, form), restore(data, adapter, form)
    assert first.amount == 500
    assert first == second


def test_an_instance_is_not_validated_again_and_a_misfit_stays_data():
    adapter = TypeAdapter(list[Doubled])
    data, form = keep([Doubled(amount=1), {"amount": 2}], adapter, "result")
    assert [each.amount for each in restore(data, adapter, form)] == [2, 4]
    data, form = keep([{"amount": "many"}], adapter, "result")
    assert restore(data, adapter, form) == [{"amount": "many"}]


class Account(BaseModel):
    token: SecretStr | None = None
    flagged: bool = Field(False, exclude=True)
    card: Annotated[str, PlainSerializer(lambda number: number[-4:])] = ""
    _session: str = ""


def with_session():
    account = Account()
    account._session = "made-up"
    return account


@pytest.mark.parametrize(
    ("value", "name"),
    [
        (Account(token="made-up"), "token"),
        (Account(flagged=True), "flagged"),
        (Account(card="made-up-1234"), "card"),
        (with_session(), "_session"),
    ],
)
def test_what_a_model_hides_is_never_stored_and_is_named(value, name):
    adapter = TypeAdapter(list[Account])
    with pytest.raises(BadValue, match=rf"result\[0\]\.{name} cannot be kept"):
        keep([value], adapter, "result")
    kept = keep_result([value], adapter)
    assert "made-up" not in json.dumps(kept)
    with pytest.raises(BadValue, match=name):
        restore(kept.data, adapter, kept.form)


def test_a_stored_class_is_looked_for_only_among_the_declared_ones():
    data, form = keep(Reject(reason="no"), TypeAdapter(Approve | Reject), "result")
    with pytest.raises(BadValue, match="Reject"):
        restore(data, TypeAdapter(Approve), form)


def test_what_was_accepted_can_be_shown_inside_something_else():
    deep = 1
    for _ in range(64):
        deep = [deep]
    encode(deep)
    assert shown({"pending": [{"args": deep}, "x" * 3_000_000, "y" * 3_000_000]})["pending"][0] == {
        "args": deep
    }
