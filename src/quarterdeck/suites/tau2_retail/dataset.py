"""Reading τ²-bench's retail folder."""

from __future__ import annotations

import json
from collections.abc import Mapping
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any, Literal, NotRequired, TypeVar

from pydantic import BaseModel, ConfigDict, TypeAdapter, ValidationError
from typing_extensions import TypedDict

from quarterdeck.errors import UsageError
from quarterdeck.files import BadFile, read_text

T = TypeVar("T")
RetailRecord = dict[str, Any]
"""A product, user or order, in the shape that db.json gives it."""

RetailDatabase = dict[str, dict[str, RetailRecord]]

FILES = ("db.json", "tasks.json", "policy.md")
_IN_A_CLONE = "data/tau2/domains/retail"


class GoldAction(BaseModel, frozen=True):
    """One call of a task's gold solution."""

    name: str
    arguments: dict[str, Any]


class _CustomerBrief(BaseModel, frozen=True):
    reason_for_call: str
    known_info: str | None = None
    unknown_info: str | None = None
    task_instructions: str | None = None


class _Scenario(BaseModel, frozen=True):
    instructions: _CustomerBrief


class _EvaluationCriteria(BaseModel, frozen=True):
    actions: tuple[GoldAction, ...] | None = None
    communicate_info: tuple[str, ...] | None = None


class RetailTask(BaseModel):
    """A brief for whoever plays the customer, and what should come of it."""

    model_config = ConfigDict(frozen=True, coerce_numbers_to_str=True)

    id: str
    user_scenario: _Scenario
    evaluation_criteria: _EvaluationCriteria
    initial_state: None = None

    @property
    def actions(self) -> tuple[GoldAction, ...]:
        return self.evaluation_criteria.actions or ()

    @property
    def facts(self) -> tuple[str, ...]:
        """What the customer must be told."""
        return self.evaluation_criteria.communicate_info or ()

    @property
    def brief(self) -> str:
        brief = self.user_scenario.instructions
        parts = (brief.known_info, brief.unknown_info, brief.reason_for_call)
        return "\n".join(part for part in (*parts, brief.task_instructions) if part)


# The parts of db.json that the tools rely on. The records themselves are kept as they were read.
class _Variant(TypedDict):
    options: dict[str, str]
    available: bool
    price: float


class _Product(TypedDict):
    name: str
    product_id: str
    variants: dict[str, _Variant]


class _Method(TypedDict):
    source: str
    balance: NotRequired[float]


class _RetailUser(TypedDict):
    name: dict[Literal["first_name", "last_name"], str]
    address: dict[str, str]
    email: str
    payment_methods: dict[str, _Method]


class _Line(TypedDict):
    product_id: str
    item_id: str
    price: float


class _Payment(TypedDict):
    transaction_type: str
    amount: float
    payment_method_id: str


class _RetailOrder(TypedDict):
    user_id: str
    status: str
    items: list[_Line]
    payment_history: list[_Payment]


class _DatabaseFile(TypedDict):
    products: dict[str, _Product]
    users: dict[str, _RetailUser]
    orders: dict[str, _RetailOrder]


_DATABASE = TypeAdapter(_DatabaseFile)
_TASKS = TypeAdapter(list[RetailTask])
_SPLITS = TypeAdapter(dict[str, list[str]])


@dataclass(frozen=True, slots=True, repr=False)
class Dataset:
    """A retail folder's contents. `test_ids` is empty if it has no split_tasks.json."""

    folder: Path
    database: RetailDatabase
    tasks: Mapping[str, RetailTask]
    test_ids: frozenset[str]
    policy: str

    @classmethod
    def read(cls, folder: str | PathLike[str]) -> Dataset:
        """`folder` holds db.json, tasks.json and policy.md, or is a clone of tau2-bench."""
        path = Path(folder).expanduser()
        if (path / _IN_A_CLONE).is_dir():
            path /= _IN_A_CLONE
        if missing := [name for name in FILES if not (path / name).is_file()]:
            raise UsageError(
                f"{path} has no {', '.join(missing)}. Name the folder {_IN_A_CLONE} of a clone of "
                "https://github.com/sierra-research/tau2-bench."
            )
        database = _json(path / "db.json")
        _checked(_DATABASE, database, path / "db.json", strict=True)
        tasks: dict[str, RetailTask] = {}
        for task in _checked(_TASKS, _json(path / "tasks.json"), path / "tasks.json"):
            if tasks.setdefault(task.id, task) is not task:
                message = f"two tasks have the id {task.id!r}. Rename one."
                raise BadFile(message, str(path / "tasks.json"))
        split_file = path / "split_tasks.json"
        splits = _checked(_SPLITS, _json(split_file), split_file) if split_file.exists() else {}
        test_ids = frozenset(splits.get("test", ()))
        if both := sorted(test_ids.intersection(splits.get("train", ()))):
            message = f"task {both[0]!r} is in both train and test. Keep it in one."
            raise BadFile(message, str(split_file))
        return cls(path, database, tasks, test_ids, read_text(path / "policy.md"))

    def task(self, task_id: str | int) -> RetailTask:
        if (task := self.tasks.get(str(task_id))) is None:
            some = ", ".join(list(self.tasks)[:3])
            raise UsageError(
                f"{self.folder / 'tasks.json'} has no task {task_id!r:.80}. "
                f"Use one of its {len(self.tasks)} ids, such as {some}."
            )
        return task


def _json(path: Path) -> Any:
    try:
        return json.loads(read_text(path))
    except json.JSONDecodeError as error:
        message = f"is not valid JSON ({error.msg}). Copy it from tau2-bench again."
        raise BadFile(message, str(path), error.lineno) from None
    except RecursionError:
        raise BadFile("is nested too deeply. Copy it from tau2-bench again.", str(path)) from None


def _checked(shape: TypeAdapter[T], data: Any, path: Path, *, strict: bool = False) -> T:
    try:
        return shape.validate_python(data, strict=strict)
    except ValidationError as error:
        first = error.errors()[0]
        where = ".".join(map(str, first["loc"])) or "the top"
        message = f"at {where}: {first['msg']}. Use the file of tau2-bench's retail domain."
        raise BadFile(message, str(path)) from None
