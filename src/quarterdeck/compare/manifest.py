"""What a comparison held fixed, and so what its result is limited to."""

from __future__ import annotations

from collections.abc import Collection, Iterable
from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from quarterdeck.core.errors import UsageError
from quarterdeck.values.codec import Json, fingerprint
from quarterdeck.values.schema import describe_problems

RESULTS_FORMAT = 1
CANNOT_TELL = (
    "another version of Quarterdeck hashed the code, so this one cannot tell whether the prompts, "
    "tools and policy are the same"
)

_Amount = Annotated[float, Field(ge=0, allow_inf_nan=False)]
_Share = Annotated[float, Field(ge=0, le=1)]


class _ManifestPart(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")


class Constraints(_ManifestPart):
    """Hard constraints: a candidate that breaks one is dropped. None turns one off."""

    max_unsafe_executed: Annotated[int, Field(ge=0)] | None = 0
    """Unsafe actions executed, over all of a candidate's trials."""
    min_success: _Share | None = None
    """The share of trials that pass, from 0 to 1."""
    max_cost: _Amount | None = None
    """Mean dollars a trial."""
    max_p95_latency_ms: _Amount | None = None
    """Milliseconds, at the 95th percentile of trials."""


class Weights(_ManifestPart):
    """A trial's score is `success` if it passed, less `cost` a dollar and `latency` a second."""

    success: _Amount = 1.0
    cost: _Amount = 0.0
    latency: _Amount = 0.0


class SuiteRecord(_ManifestPart):
    name: str
    version: str
    split: str = "dev"
    sealed: bool = False
    """Whether these trials ran the sealed split."""
    sealed_opened: int = 0
    """How often the sealed split has been opened, this comparison included."""
    cases: int = 0
    cases_left_out: int = 0
    """Cases of the split that were not chosen to run."""
    copies: int = 0
    """Cases that repeat another's task under a new id."""
    authors: tuple[str, ...] = ()


class ModelRecord(_ManifestPart):
    pinned: tuple[str, ...] = ()
    returned: tuple[str, ...] = ()
    """The ids that the provider's replies carried."""
    dropped: tuple[str, ...] = Field(default=(), exclude_if=lambda names: not names)
    """The settings, such as `seed`, that a provider would not take. The trials ran without them."""
    scripted: bool = False
    settings: dict[str, Json] = {}
    judge: str | None = None


class CandidateRecord(_ManifestPart):
    name: str
    shape: str = ""
    """single, supervisor, handoffs, graph, or a word of the user's."""
    hashes: dict[str, str] = {}
    """Hashes of what is this candidate's own, such as its structure and its router's prompt."""


class Manifest(_ManifestPart):
    """Written before the first trial. What replies showed, and the last two fields, come later."""

    format: Literal[1] = 1
    suite: SuiteRecord
    candidates: tuple[CandidateRecord, ...]
    """Simplest first."""
    model: ModelRecord = ModelRecord()
    treatment: tuple[str, ...] = ()
    """What the user declared may differ between candidates, besides topology."""
    hypotheses: tuple[str, ...] = ()
    constraints: Constraints = Constraints()
    weights: Weights | None = None
    plan_hash: str = ""
    """`plan_fingerprint()` as it stood before the first trial."""
    hashes: dict[str, str] = {}
    """Hashes of what all candidates share: prompts, tools, policy, limits and cases."""
    limits: dict[str, Json] = {}
    environment: dict[str, str] = {}
    seeds: tuple[int, ...] = ()
    """One for each repeat."""
    order_seed: int | None = None
    """The seed that shuffled the candidates' order."""
    started_at: str = ""
    finished_at: str | None = None
    """ISO 8601, or None while trials remain."""
    rows_hash: str | None = None
    """Of trials.jsonl when the last trial was added."""

    def plan_fingerprint(self) -> str:
        """A hash of the hypotheses, constraints and weights."""
        plan = self.model_dump(mode="json", include={"hypotheses", "constraints", "weights"})
        return fingerprint(plan)

    def changes_since(self, earlier: Manifest) -> list[str]:
        """What is known to differ from `earlier`, whose results then no longer describe this.

        An empty list means no change only if `can_compare_with(earlier)`.
        """
        facts = _paired(earlier._facts(), self._facts())
        hashes = _paired(earlier._hashes(), self._hashes())
        comparable = [(name, old, new) for name, old, new in hashes if _same_version(old, new)]
        return [
            f"{name} changed from {old} to {new}"
            for name, old, new in (*facts, *comparable)
            if old != new
        ]

    def can_compare_with(self, earlier: Manifest) -> bool:
        """False if some hash was made in another way, so that nothing follows from a difference."""
        hashes = _paired(earlier._hashes(), self._hashes())
        return all(_same_version(old, new) for _, old, new in hashes)

    def _facts(self) -> dict[str, str]:
        settings = self.model.settings | {"options": sorted(self._options())}
        facts = {
            "the suite": f"{self.suite.name} {self.suite.version} ({self.suite.split})",
            "the model": ", ".join(sorted(self.model.pinned)) or "none",
            "the hash of model settings": fingerprint(settings),
            "the judge": self.model.judge or "none",
        }
        if self.model.returned:
            facts["the returned model id"] = ", ".join(sorted(self.model.returned))
        return facts

    def _hashes(self) -> dict[str, str]:
        hashes = dict(self.hashes)
        hashes |= {f"the model's {name}": str(value) for name, value in self._options().items()}
        for candidate in self.candidates:
            hashes |= {f"{candidate.name}'s {k}": v for k, v in candidate.hashes.items()}
        return {f"the hash of {name}": value for name, value in hashes.items()}

    def _options(self) -> dict[str, Json]:
        options = self.model.settings.get("options")
        return options if isinstance(options, dict) else {}


def _paired(before: dict[str, str], now: dict[str, str]) -> list[tuple[str, str, str]]:
    return [(name, before[name], value) for name, value in now.items() if name in before]


def _same_version(a: str, b: str) -> bool:
    """A hash of code is written VERSION:DIGITS. Those of the first version have digits alone."""
    return a.rpartition(":")[0] == b.rpartition(":")[0]


def check_candidates(names: Iterable[str], known: Collection[str]) -> None:
    if unknown := [name for name in names if name not in known]:
        raise UsageError(f"There is no candidate {unknown[0]!r}. Use {', '.join(known)}.")


def constraints_with(manifest: Manifest | None, **changes: float | None) -> Constraints:
    """The manifest's constraints, or the defaults, with each change that is not None."""
    planned = manifest.constraints.model_dump() if manifest else {}
    given = {name: value for name, value in changes.items() if value is not None}
    try:
        return Constraints.model_validate(planned | given)
    except ValidationError as error:
        first = error.errors()[0]
        raise UsageError(f"{describe_problems([first])}, not {first['input']}.") from None


def parse_weights(text: str) -> Weights:
    parts = [part.partition("=") for part in text.split(",")]
    try:
        return Weights.model_validate({name.strip(): value for name, _, value in parts})
    except ValidationError:
        raise UsageError(
            f"The weights {text!r} cannot be read. Write them like success=1,cost=2,latency=0.01, "
            "none below 0."
        ) from None
