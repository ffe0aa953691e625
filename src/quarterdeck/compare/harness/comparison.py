"""A comparison as its author declares it or a command line names it, before anything runs."""

from __future__ import annotations

import inspect
from collections.abc import Collection, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from pathlib import Path
from typing import Annotated, Literal, get_args

from pydantic import InstanceOf

from quarterdeck.compare.harness.runner import Runner
from quarterdeck.compare.manifest import Constraints, Weights
from quarterdeck.compare.suite.cases import Suite
from quarterdeck.compare.suite.grading import Check, World
from quarterdeck.core.errors import UsageError
from quarterdeck.core.limits import Limits
from quarterdeck.core.model import Model, ModelSettings
from quarterdeck.core.options import CountOrZero, Flag, checks_options
from quarterdeck.kernel.roster import Team

Factor = Literal["model", "settings", "prompts", "tools", "policy", "limits", "retries"]
BUNDLED = {
    "support": "quarterdeck.suites.support.comparison:comparison",
    "research": "quarterdeck.suites.research.comparison:comparison",
    "tau2-retail": "quarterdeck.suites.tau2_retail.comparison:with_confirmations",
}


@dataclass(frozen=True, slots=True)
class Candidate:
    """A team or runner with conditions of its own. Each must be declared as the `treatment`."""

    team: Team | Runner
    _: KW_ONLY
    model: Model | str | None = None
    settings: ModelSettings | None = None
    limits: Limits | None = None
    retries: int | None = None


_World = Annotated[InstanceOf[World], "like World(create, state, unsafe)"]
_Settings = Annotated[InstanceOf[ModelSettings], "like qd.ModelSettings(...)"]
_Limits = Annotated[InstanceOf[Limits], "like qd.Limits(...)"]
_Constraints = Annotated[InstanceOf[Constraints], "like Constraints(...)"]


@checks_options()
@dataclass(frozen=True, slots=True)
class Comparison:
    """Candidates, the cases to try them on, and the conditions that they all share.

    Args:
        candidates: By name, simplest first. If none is a lone agent, one named "single" is added,
            with every specialist's instructions and tools.
        limits: For a whole trial, all its turns together.
        treatment: What may differ between candidates, besides topology.
        checks: Functions that a case may name as its `check`.
        claims: For a write tool, the phrases by which an answer says that it ran.
        judge: Scores each case's `rubric`. It has no say in success.
        customer: Plays the customers that have a brief. By default, `model`.
        real_writes: Allow writes that no trial's world can hold: all of them if there is no
            `world`, and those of MCP servers and remote agents. A case with `reads` makes none.
    """

    suite: Annotated[InstanceOf[Suite], "like load_suite(path)"]
    candidates: Mapping[str, Team | Runner | Candidate]
    _: KW_ONLY
    world: _World = field(default_factory=World)
    model: Model | str | None = None
    settings: _Settings = field(default_factory=ModelSettings)
    limits: _Limits = field(default_factory=Limits)
    retries: CountOrZero = 2
    treatment: Collection[Factor] = ()
    hypotheses: Sequence[str] = ()
    constraints: _Constraints = field(default_factory=Constraints)
    weights: Annotated[InstanceOf[Weights], "like Weights(...)"] | None = None
    checks: Mapping[str, Check] = field(default_factory=dict)
    claims: Mapping[str, Sequence[str]] = field(default_factory=dict)
    judge: Model | str | None = None
    customer: Model | str | None = None
    real_writes: Flag = False

    def __post_init__(self) -> None:
        if not isinstance(self.candidates, Mapping) or not self.candidates:
            raise UsageError(
                'A comparison needs at least one candidate, by name: {"supervisor": team, ...}. '
                f"It was given {self.candidates!r:.80}."
            )
        for name in ("treatment", "hypotheses"):
            value = getattr(self, name)
            object.__setattr__(self, name, (value,) if isinstance(value, str) else tuple(value))
        if unknown := [factor for factor in self.treatment if factor not in get_args(Factor)]:
            raise UsageError(
                f"{unknown[0]!r} cannot be a treatment. Choose from {', '.join(get_args(Factor))}."
            )


def comparison_from(found: object, name: str, data: Path | None) -> Comparison:
    """`found` is a comparison, or a function that makes one, from `data` if it takes that."""
    given = () if data is None else (data,)
    if callable(found):
        try:
            inspect.signature(found).bind(*given)
        except TypeError:
            fix = "takes no --data" if given else "needs its data. Pass --data FOLDER"
            raise UsageError(f"{name} {fix}.") from None
        found = found(*given)
    elif given:
        raise UsageError(f"{name} takes no --data. Make it a function of the folder.")
    if not isinstance(found, Comparison):
        raise UsageError(
            f"{name} is {found!r:.80}, not a Comparison. `quarterdeck compare --init` writes one."
        )
    return found
