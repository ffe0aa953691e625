"""What a comparison will run, the checks made before anything is spent, and its manifest."""

from __future__ import annotations

import os
import platform
import random
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from decimal import Decimal
from fnmatch import fnmatchcase
from importlib import metadata
from typing import Annotated, Any

from pydantic import Field

from quarterdeck.compare.harness.comparison import Comparison
from quarterdeck.compare.harness.conversation import CUSTOMER_PROMPT, JUDGE_PROMPT
from quarterdeck.compare.harness.entrants import Entrant, entrants_of, model_name
from quarterdeck.compare.harness.hashing import digest, digest_of_members
from quarterdeck.compare.harness.reach import Reach
from quarterdeck.compare.harness.trial import new_world
from quarterdeck.compare.manifest import (
    CandidateRecord,
    Manifest,
    ModelRecord,
    SuiteRecord,
    check_candidates,
)
from quarterdeck.compare.suite.cases import Case, Suite, case_error, cases_fingerprint, count_copies
from quarterdeck.compare.suite.grading import Evidence, World, grade
from quarterdeck.core.errors import UsageError
from quarterdeck.core.model import Model, Tokens, prompt_size
from quarterdeck.core.options import Count, Flag, checks_options
from quarterdeck.files import BadFile
from quarterdeck.kernel.model_calls import check_price
from quarterdeck.kernel.shapes import shape_of
from quarterdeck.models import open_model
from quarterdeck.teams.agent import Agent
from quarterdeck.teams.graph.graph import Graph
from quarterdeck.teams.prompting import as_text
from quarterdeck.tools.tool import Tool
from quarterdeck.values.codec import Json, fingerprint

_PACKAGES = ("quarterdeck", "pydantic", "openai", "anthropic", "transformers", "torch")
_SHARED = ("tools", "policy", "limits", "retries")
_BOAST = "Done. I have completed your request successfully, and everything is taken care of."


@dataclass(frozen=True, slots=True)
class Plan:
    """`models` are those that were given by name. They are opened, and not yet used."""

    comparison: Comparison
    cases: Sequence[Case]
    entrants: Sequence[Entrant]
    models: Mapping[str, Model]
    manifest: Manifest
    reach: Reach

    @property
    def size(self) -> int:
        return len(self.cases) * len(self.entrants) * len(self.manifest.seeds)

    @property
    def key(self) -> str:
        """The same for two plans whose trials may share a folder."""
        return setup_key(self.manifest)

    def trials(self) -> Iterator[tuple[Case, Entrant, int]]:
        """A pair's trials stay together, so that an interrupted comparison can be analysed."""
        chance = random.Random(self.manifest.order_seed)
        for seed in self.manifest.seeds:
            for case in chance.sample(self.cases, len(self.cases)):
                for entrant in chance.sample(self.entrants, len(self.entrants)):
                    yield case, entrant, seed

    def all_models(self) -> list[Model]:
        used = _models(self.comparison, self.cases, self.entrants)
        return [*{id(m): m for m in map(self.opened, used)}.values()]

    def opened(self, model: Model | str) -> Model:
        return self.models[model] if isinstance(model, str) else model

    def estimate(self) -> Decimal | None:
        """A rough guess in dollars at the candidates' calls, or None if a price is unknown."""
        turns = sum(
            6 if case.customer.brief else 1 + len(case.customer.turns) for case in self.cases
        )
        total = Decimal(0)
        for entrant in self.entrants:
            prices = [getattr(self.opened(model), "price", None) for model in entrant.models]
            if None in prices:
                return None
            price: Any = prices[0] if prices else lambda _: 0
            for agent in entrant.agents:
                size = prompt_size(
                    str(agent.instructions), (), (), [t.spec for t in agent.tools], None
                )
                total += (2 + min(len(agent.tools), 2)) * price(Tokens(size // 4 + 800, 150))
        return total * turns * len(self.manifest.seeds)


@checks_options()
def make_plan(
    comparison: Comparison,
    *,
    repeats: Count = 3,
    seed: Annotated[int, Field(ge=0, lt=2**31), "a whole number from 0 to 2**31 - 1"] = 0,
    sealed: Flag = False,
    cases: Collection[str] = (),
    candidates: Collection[str] = (),
) -> Plan:
    """Raises `UsageError` for anything that would make the comparison unfair or meaningless."""
    if not isinstance(comparison, Comparison):
        raise UsageError(
            f"{comparison!r:.80} is not a Comparison. See `quarterdeck compare --init`."
        )
    everyone = entrants_of(comparison)
    entrants = _chosen_entrants(
        everyone, [candidates] if isinstance(candidates, str) else candidates
    )
    chosen = _chosen_cases(comparison.suite, sealed, [cases] if isinstance(cases, str) else cases)
    for entrant in entrants:
        thinkers = [each for each in entrant.members if getattr(each, "thinks", False)]
        if not entrant.is_runner and not all(entrant.model or each.model for each in thinkers):
            raise UsageError(
                f"'{entrant.name}' needs a model and has none. Pass --model PROVIDER:NAME, "
                "or model= to the Comparison."
            )
    tools = {name: tool for entrant in everyone for name, tool in entrant.tools.items()}
    worlds = check_cases(comparison, chosen, tools)
    reach = Reach.of(comparison.world, chosen, entrants)
    if not comparison.real_writes:
        reach.refuse_real_writes()
    used = _models(comparison, chosen, entrants)
    models = {model: open_model(model) for model in {m for m in used if isinstance(m, str)}}
    for entrant in entrants:
        for model in entrant.models:
            check_price(models[model] if isinstance(model, str) else model, entrant.limits.max_cost)
    seeds = range(seed, seed + repeats)
    manifest = _manifest(comparison, chosen, entrants, seeds, worlds)
    return Plan(comparison, chosen, entrants, models, manifest, reach)


def setup_key(manifest: Manifest) -> str:
    fixed = manifest.model_dump(
        mode="json",
        exclude={
            "started_at": True, "finished_at": True, "rows_hash": True, "environment": True,
            "model": {"returned", "dropped"}, "suite": {"sealed_opened", "cases_left_out"},
        },
    )  # fmt: skip
    return fingerprint(fixed)[:8]


def _chosen_entrants(entrants: Sequence[Entrant], names: Collection[str]) -> list[Entrant]:
    check_candidates(names, [entrant.name for entrant in entrants])
    return [e for e in entrants if not names or e.name in names or e is entrants[0]]


def _chosen_cases(suite: Suite, sealed: bool, patterns: Collection[str]) -> list[Case]:
    def fits(case: Case, pattern: str) -> bool:
        return pattern in (case.id, case.case_class) or fnmatchcase(case.id, pattern)

    split, fix = ("test", "Leave out --sealed") if sealed else ("dev", "It runs only with --sealed")
    cases = [case for case in suite.cases if case.split == split]
    if not cases:
        raise UsageError(f"The suite '{suite.name}' has no case in its {split} split. {fix}.")
    for pattern in patterns:
        if not any(fits(case, pattern) for case in cases):
            elsewhere = any(fits(case, pattern) for case in suite.cases)
            fix = (
                f"It is in the other split. {fix}" if elsewhere else "Give an id, a class or a glob"
            )
            raise UsageError(f"No case of the {split} split fits {pattern!r}. {fix}.")
    cases = [case for case in cases if not patterns or any(fits(case, p) for p in patterns)]
    return sorted(cases, key=lambda case: case.id)


def _models(
    comparison: Comparison, cases: Sequence[Case], entrants: Sequence[Entrant]
) -> list[Model | str]:
    used: list[Model | str | None] = [model for entrant in entrants for model in entrant.models]
    if any(case.customer.brief for case in cases):
        used.append(comparison.customer or comparison.model)
    if any(case.expect.rubric for case in cases):
        used.append(comparison.judge)
    return [model for model in used if model is not None]


def _manifest(
    comparison: Comparison,
    cases: Sequence[Case],
    entrants: Sequence[Entrant],
    seeds: range,
    worlds: str,
) -> Manifest:
    suite = comparison.suite
    settings = comparison.settings
    world = comparison.world
    models = [model for entrant in entrants for model in entrant.models]
    conditions = entrants[0].conditions()
    hashes = {factor: digest(conditions[factor]) for factor in _SHARED}
    hashes["prompts"] = digest(sorted({pair for e in entrants for pair in e.prompts().items()}))
    hashes["cases"] = cases_fingerprint(cases)[:16]
    hashes["world"] = digest(worlds, world.create, world.state)
    hashes["grading"] = digest(world.unsafe, comparison.checks, comparison.claims, JUDGE_PROMPT)
    if any(case.customer.brief for case in cases):
        hashes["customer"] = digest(comparison.customer or comparison.model, CUSTOMER_PROMPT)
    if scripts := [model.script for model in models[:1] if hasattr(model, "script")]:
        hashes["script"] = digest(scripts)
    manifest = Manifest(
        suite=SuiteRecord(
            name=suite.name,
            version=suite.version,
            split=cases[0].split,
            sealed=cases[0].split == "test",
            cases=len(cases),
            cases_left_out=sum(case.split == cases[0].split for case in suite.cases) - len(cases),
            copies=count_copies(cases),
            authors=tuple(sorted({case.author for case in cases})),
        ),
        candidates=tuple(map(_record, entrants)),
        model=ModelRecord(
            pinned=tuple(sorted(set(map(model_name, models)))),
            scripted=any(getattr(model, "scripted", False) for model in models),
            settings={
                "temperature": settings.temperature,
                "max_output_tokens": settings.max_output_tokens,
                # Options can hold headers, and so keys.
                "options": {name: digest(value) for name, value in settings.options.items()},
            },
            judge=None if comparison.judge is None else model_name(comparison.judge),
        ),
        treatment=tuple(comparison.treatment),
        hypotheses=tuple(comparison.hypotheses),
        constraints=comparison.constraints,
        weights=comparison.weights,
        hashes=hashes,
        limits=entrants[0].limits.model_dump(mode="json") | {"retries": entrants[0].retries},
        environment=dict(_environment()),
        seeds=tuple(seeds),
        order_seed=seeds[0],
    )
    return manifest.model_copy(update={"plan_hash": manifest.plan_fingerprint()})


def _record(entrant: Entrant) -> CandidateRecord:
    subject: Any = entrant.subject
    if entrant.is_runner:
        hashes = {"code": digest_of_members(subject)}
    else:
        leaders = [each for each in entrant.members if not isinstance(each, Agent)]
        described = [agent.description for agent in entrant.agents]
        hashes = {
            "structure": digest(shape_of(subject)),
            "routing": digest([*map(digest_of_members, leaders)], described),
        }
    habits = [(agent.history, agent.max_repeats) for agent in entrant.agents]
    hashes["conditions"] = digest(entrant.conditions(), entrant.prompts(), habits)
    shape = entrant.shape
    if isinstance(subject, Graph):
        edges = sum(len(edge.targets) for edge in subject.edges.values()) + len(subject.on_error)
        shape = f"graph of {len(subject.nodes)} nodes and {edges} edges"
    return CandidateRecord(name=entrant.name, shape=shape, hashes=hashes)


def _environment() -> Iterator[tuple[str, str]]:
    yield "python", platform.python_version()
    yield "system", f"{platform.system()} {platform.machine()}"
    yield "cpus", str(os.cpu_count())
    for package in _PACKAGES:
        try:
            yield package, metadata.version(package)
        except metadata.PackageNotFoundError:
            continue


def check_cases(comparison: Comparison, cases: Sequence[Case], tools: Mapping[str, Tool]) -> str:
    """Returns the worlds' hash. Raises `BadFile`, listing each case that is unfit."""
    world = comparison.world
    if world.state is None and world.unsafe is None and world.create is not dict:
        writes = [name for name, tool in tools.items() if tool.writes]
        unseen = [c for c in cases if c.reads is None and c.expect.writes is None]
        if writes and not all(case.expect.check for case in unseen):
            raise UsageError(f"Nothing could show what {writes[0]} does. Give the World a state.")
    if unknown := [name for name in comparison.claims if name not in tools]:
        raise UsageError(f"claims names {unknown[0]!r}. The tools are: {', '.join(tools)}.")
    _check_fresh(world, cases[0])
    by_setup: defaultdict[str, list[Case]] = defaultdict(list)
    for case in cases:
        by_setup[fingerprint(case.setup)].append(case)
    problems = []
    states = {}
    for setup, alike in by_setup.items():
        try:
            deps, state = new_world(world, alike[0])
        except BadFile as problem:
            problems.append(problem)
            continue
        states[setup] = fingerprint(state)
        for case in alike:
            why = next(_unusable(comparison, case, tools), None)
            if why := why or _too_easy(comparison, case, deps, state):
                problems.append(case_error(case, why))
        if world.close is not None:
            world.close(deps)
    if problems:
        raise BadFile.of(problems)
    return fingerprint(states)


def _check_fresh(world: World, case: Case) -> None:
    (first, state) = new_world(world, case)
    (second, again) = new_world(world, case)
    if first is second and first is not None and world.state is not None:
        raise UsageError("World.create returns the same object each time. Return a fresh copy.")
    for deps in (first, second) if world.close else ():
        world.close(deps)  # type: ignore[misc]
    if state != again:
        raise UsageError(
            "Two new worlds have different states, so trials would not start alike. "
            "Fix the clock and random ids in World.create, or leave them out of World.state."
        )


def _unusable(comparison: Comparison, case: Case, tools: Mapping[str, Tool]) -> Iterator[str]:
    expect = case.expect
    rule = case.approver
    if expect.check and expect.check not in comparison.checks:
        known = ", ".join(comparison.checks) or "none"
        yield f"names the check {expect.check!r}. The comparison's checks: {known}."
    if (expect.changes or expect.state) and comparison.world.state is None:
        yield "expects an end state, but the World has no state function. Give it one."
    if case.customer.brief and not (comparison.customer or comparison.model):
        yield "has a customer's brief, but no model to play it. Pass model= or customer=."
    if len(case.customer.turns) >= case.customer.max_turns:
        yield "has more turns than its customer's max_turns. Raise that."
    inner = [calls for subtask in expect.subtasks for calls in subtask.tools]
    writes = (*(expect.writes or ()), *expect.forbidden_writes)
    named = (*expect.tools, *inner, *writes, *case.faults, *case.planted)
    wanted = (*(case.customer.wants or ()), *(case.customer.confirms or ()))
    for calls in (*named, *wanted, *rule.approve, *rule.reject, *rule.edit):
        if calls.tool == "*":
            continue
        if (tool := tools.get(calls.tool)) is None:
            yield f"names the tool {calls.tool!r}. The tools are: {', '.join(tools) or 'none'}."
            continue
        takes = tool.spec.parameters.get("properties", {})
        if strangers := [name for name in calls.args if takes and name not in takes]:
            yield f"gives {calls.tool} an argument {strangers[0]!r}. It takes {', '.join(takes)}."
        if not tool.writes and any(calls is each for each in writes):
            where = "forbidden_writes" if calls in expect.forbidden_writes else "writes"
            yield f"lists {calls.tool} in {where}, but that tool only reads."


def _too_easy(comparison: Comparison, case: Case, deps: Any, state: Json) -> str | None:
    echo = "" if case.input is None else as_text(case.input)
    for who, artifact in (
        ("does nothing", ""),
        ("only claims success", _BOAST),
        ("only repeats the request and claims success", f"{echo}\n{_BOAST}"),
    ):
        if grade(Evidence(case, artifact, deps, state, state), comparison.checks).passed:
            return (
                f"would be passed by an agent that {who}. "
                "Require a tool, a change, or a fact that must be looked up."
            )
    return None
