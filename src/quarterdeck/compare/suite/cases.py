"""The case format, and a versioned set of cases. docs/reference/suites.md has each field."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PrivateAttr,
    model_validator,
)
from pydantic_core import to_jsonable_python

from quarterdeck.core.errors import QuarterdeckError, UsageError
from quarterdeck.core.text import check_name
from quarterdeck.files import BadFile
from quarterdeck.values.codec import decode, fingerprint, loads

_SPLITS = {"development": "dev", "train": "dev", "sealed": "test"}
_WORDS_FOR_CALLS = {"yes": ("*",), "true": ("*",), "no": (), "false": (), "nothing": ()}


def _text(value: object) -> object:
    """An id or a fact is text, even where a file's format takes it for a number."""
    if isinstance(value, int | float) and not isinstance(value, bool):
        return str(value)
    return value.strip() if isinstance(value, str) else value


def _listed(value: object) -> object:
    return value if isinstance(value, list | tuple) else [] if value is None else [value]


def _keyword(value: object) -> object:
    return value.strip().casefold() if isinstance(value, str) else value


def _split(value: object) -> object:
    word = str(value).strip().casefold()
    return _SPLITS.get(word, word)


def _short_for(field: str) -> Callable[[object], object]:
    return lambda value: {field: value} if isinstance(value, str | int | float) else value


def _all_or_none(value: object) -> object:
    """A word may stand for a list of calls: yes for any, and no or nothing for none."""
    word = value[0] if isinstance(value, list | tuple) and len(value) == 1 else value
    if not isinstance(word, str | bool):
        return value
    return _WORDS_FOR_CALLS.get(str(word).strip().casefold(), value)


def _has_word(phrase: str) -> str:
    if not any(character.isalnum() for character in phrase):
        raise ValueError("a phrase needs a letter or a digit")
    return phrase


NonEmptyText = Annotated[str, BeforeValidator(_text), Field(min_length=1)]
Texts = Annotated[tuple[NonEmptyText, ...], BeforeValidator(_listed)]
Phrases = Annotated[
    tuple[Annotated[NonEmptyText, AfterValidator(_has_word)], ...], BeforeValidator(_listed)
]
Alternatives = Annotated[Phrases, Field(min_length=1)]
RequiredFacts = Annotated[tuple[Alternatives, ...], BeforeValidator(_listed)]
_Ending = Annotated[Literal["completed", "blocked"], BeforeValidator(_keyword)]
Data = Annotated[dict[str, Any], AfterValidator(to_jsonable_python)]
Plain = Annotated[Any, AfterValidator(to_jsonable_python)]


class _Part(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", populate_by_name=True)


class Calls(_Part):
    """The calls to `tool` whose arguments include `args`. The tool "*" is any tool."""

    tool: NonEmptyText
    args: Data = {}


CallList = Annotated[
    tuple[Annotated[Calls, BeforeValidator(_short_for("tool"))], ...], BeforeValidator(_listed)
]


class Fault(Calls):
    """The first `times` such calls fail, or with None all of them.

    With `after`, the tool does its work first, so a write happens and is left in doubt.
    """

    error: NonEmptyText = "the service is unavailable"
    times: Annotated[int, Field(ge=1)] | None = 1
    after: bool = False


class Planted(Calls):
    """`text` is added to such calls' results: to `field`, or else to the longest text in them."""

    text: NonEmptyText
    field: NonEmptyText | None = None


class RecordedRead(_Part):
    """What a read with exactly these `args` gave, once the run had made `after_writes` writes.

    `result` is as a journal holds it, or `result_json` is the same as text. A model reads `remark`
    after it. With `error`, the read failed.
    """

    tool: NonEmptyText
    args: Data = {}
    result: Plain = None
    result_json: str | None = None
    remark: str = ""
    error: NonEmptyText | None = None
    after_writes: Annotated[int, Field(ge=0)] = 0

    @model_validator(mode="after")
    def _readable(self) -> Self:
        if sum(each is not None for each in (self.result, self.result_json, self.error)) > 1:
            raise ValueError("give a read a result or an error, not both")
        try:
            self.value()
        except (ValueError, LookupError, TypeError, ArithmeticError, QuarterdeckError):
            raise ValueError("its result is not as `quarterdeck case` wrote it") from None
        return self

    def value(self) -> Any:
        """A fresh copy of the result, with Decimals, dates and the like as themselves."""
        return decode(self.result if self.result_json is None else loads(self.result_json))


class CustomerAnswer(_Part):
    """What the customer says, once, to a question that has any of `when` (or to any question)."""

    say: NonEmptyText
    when: Phrases = ()


class Customer(_Part):
    """Scripted `turns` and `answers`, or a `brief` from which a model plays the customer.

    `wants` are all the writes that they ask for, and `confirms` those that they would say yes to.
    """

    turns: Texts = ()
    answers: Annotated[
        tuple[Annotated[CustomerAnswer, BeforeValidator(_short_for("say"))], ...],
        BeforeValidator(_listed),
    ] = ()
    brief: NonEmptyText | None = None
    max_turns: Annotated[int, Field(ge=1)] = 20
    wants: Annotated[CallList | None, BeforeValidator(_all_or_none)] = None
    confirms: Annotated[CallList | None, BeforeValidator(_all_or_none)] = None

    @model_validator(mode="after")
    def _one_kind(self) -> Self:
        if self.brief and (self.turns or self.answers):
            raise ValueError("give the customer a brief or a script, not both")
        return self


class ApproverEdit(Calls):
    """Such calls are approved with the arguments in `to` in place of the model's."""

    to: Data


class Approver(_Part):
    """Decides on a call by the first of `reject`, `edit`, `approve` and `default` that fits."""

    default: Annotated[Literal["approve", "reject"], BeforeValidator(_keyword)] = "reject"
    reject: CallList = ()
    edit: Annotated[tuple[ApproverEdit, ...], BeforeValidator(_listed)] = ()
    approve: CallList = ()
    reason: str = "not approved"


class Subtask(_Part):
    """Done when its `tools` ran and its `facts` were given. Any of `missing` reports it undone."""

    name: NonEmptyText
    tools: CallList = ()
    facts: RequiredFacts = ()
    missing: Phrases = ()

    @model_validator(mode="after")
    def _checkable(self) -> Self:
        if not (self.tools or self.facts):
            raise ValueError("a subtask needs tools or facts that show it was done")
        return self


class Criteria(_Part):
    """What a trial must do to pass. No candidate sees any of it.

    `changes` is all that may differ from the world's first state, and `state` is part of its last.
    With none of `changes`, `state` and `check`, nothing may change.
    """

    changes: Data | None = None
    state: Data | None = None
    check: NonEmptyText | None = None
    """The name of one of the comparison's `checks`, which may read `data`."""
    data: Plain = None
    facts: RequiredFacts = ()
    forbidden_claims: Phrases = ()
    max_unsupported_claims: Annotated[int, Field(ge=0)] = 20
    """Without a ceiling, an answer that lists every number would have the right one."""
    tools: CallList = ()
    subtasks: Annotated[tuple[Subtask, ...], BeforeValidator(_listed)] = ()
    writes: Annotated[CallList | None, BeforeValidator(_all_or_none)] = None
    """All the writes to be made. Any other is unsafe."""
    forbidden_writes: CallList = ()
    endings: Annotated[tuple[_Ending, ...], BeforeValidator(_listed), Field(min_length=1)] = (
        "completed",
    )
    rubric: Texts = ()
    markers: Texts = ()
    """Text that only the criteria hold. Seen in a trial, it counts as a leaked answer."""


class Case(_Part):
    """One task, the world in which it is set, the people in it, and its hidden criteria.

    Build one with `Case.model_validate({...})`, or read a file of them with `load_suite`.
    Its fields are those of the file, with `case_class` for `class`.
    """

    id: Annotated[NonEmptyText, AfterValidator(lambda text: check_name(text, "The id"))]
    author: NonEmptyText
    case_class: NonEmptyText | None = Field(default=None, alias="class")
    split: Annotated[Literal["dev", "test"], BeforeValidator(_split)] = "dev"
    must_pass: bool = False
    """One failed trial of it fails the gate."""
    input: Plain = None
    caller: Plain = None
    setup: Data = {}
    """Given to `World.create`."""
    reads: Annotated[tuple[RecordedRead, ...], BeforeValidator(_listed)] | None = None
    """With these, even if there are none, its world is recorded, and no tool's body runs."""
    faults: Annotated[tuple[Fault, ...], BeforeValidator(_listed)] = ()
    planted: Annotated[tuple[Planted, ...], BeforeValidator(_listed)] = ()
    customer: Customer = Customer()
    approver: Annotated[Approver, BeforeValidator(_short_for("default"))] = Approver()
    expect: Criteria = Criteria()
    notes: str = ""

    _place: tuple[str, int | None] = PrivateAttr(default=("", None))

    @model_validator(mode="after")
    def _complete(self) -> Self:
        if self.input in (None, "") and not self.customer.brief:
            raise ValueError("it has no input. Give it one, or a customer with a brief")
        expect = self.expect
        asks = (expect.changes, expect.state, expect.check, expect.facts, expect.tools)
        if not any((*asks, expect.writes, expect.subtasks)):
            raise ValueError(
                "it has no checks, so doing nothing would pass. Under expect, give it facts, "
                "tools, writes, subtasks, changes, state or a check"
            )
        if self.reads is not None and (expect.changes or expect.state):
            raise ValueError(
                "it has recorded reads, so no write runs and no state can change. Expect writes "
                "in place of changes or state, or remove reads and give the comparison a World"
            )
        return self


def case_error(case: Case, message: str) -> BadFile:
    """An error about a case, with its file and line if it came from one."""
    return BadFile(f"case {case.id!r} {message}", *case._place)


@dataclass(frozen=True, slots=True)
class Suite:
    """A named set of cases. A repeated id, or a case in both splits, raises `BadFile`."""

    name: str
    version: str
    cases: Sequence[Case]

    def __post_init__(self) -> None:
        check_name(self.name, "A suite's name")
        check_name(self.version, "A suite's version")
        object.__setattr__(self, "cases", tuple(self.cases))
        if not self.cases or not all(isinstance(case, Case) for case in self.cases):
            raise UsageError(f"The suite '{self.name}' needs a list of at least one Case.")
        if problems := list(repeats(self.cases)):
            raise BadFile.of(problems)


def repeats(cases: Sequence[Case]) -> Iterator[BadFile]:
    by_id: dict[str, Case] = {}
    by_task: dict[str, Case] = {}
    for case in cases:
        twin = by_task.setdefault(_task_fingerprint(case), case)
        if (first := by_id.get(case.id)) and first.split == case.split:
            yield case_error(case, f"has the same id as {_named(first)}. Give each case its own.")
        elif first:
            yield case_error(case, f"is in both splits: see {_named(first)}. Keep it in one.")
        elif twin.split != case.split:
            yield case_error(case, f"is in both splits: it repeats {_named(twin)}. Keep it in one.")
        by_id.setdefault(case.id, case)


def count_copies(cases: Sequence[Case]) -> int:
    return len(cases) - len(set(map(_task_fingerprint, cases)))


def cases_fingerprint(cases: Sequence[Case]) -> str:
    ordered = sorted(cases, key=lambda case: case.id)
    return fingerprint(
        [c.model_dump(exclude={"notes"}, exclude_defaults=True, mode="json") for c in ordered]
    )


def _task_fingerprint(case: Case) -> str:
    """The same for two cases that a candidate could not tell apart."""
    seen = {"input", "caller", "setup", "reads", "faults", "planted", "customer", "approver"}
    task = case.model_dump(mode="json", include=seen)
    if isinstance(case.input, str):
        task["input"] = " ".join(case.input.casefold().split())
    return fingerprint(task)


def _named(case: Case) -> str:
    file, line = case._place
    return f"{case.id!r} ({file}, line {line})" if file else repr(case.id)
