"""A versioned set of cases."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from quarterdeck.compare.suite.cases import Case, case_error
from quarterdeck.core.errors import UsageError
from quarterdeck.core.text import check_name
from quarterdeck.files import BadFile
from quarterdeck.values.codec import fingerprint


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
    seen = {"input", "caller", "setup", "faults", "planted", "customer", "approver"}
    task = case.model_dump(mode="json", include=seen)
    if isinstance(case.input, str):
        task["input"] = " ".join(case.input.casefold().split())
    return fingerprint(task)


def _named(case: Case) -> str:
    file, line = case._place
    return f"{case.id!r} ({file}, line {line})" if file else repr(case.id)
