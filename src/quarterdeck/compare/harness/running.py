"""Running a comparison's trials into a results folder, or resuming in one."""

from __future__ import annotations

import asyncio
import sqlite3
from collections.abc import Callable, Collection, Iterator
from contextlib import AsyncExitStack, closing, contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime
from decimal import Decimal, InvalidOperation
from os import PathLike
from pathlib import Path

from quarterdeck.compare.harness.comparison import Comparison
from quarterdeck.compare.harness.plan import Plan, make_plan, setup_key
from quarterdeck.compare.harness.spending import Spending
from quarterdeck.compare.harness.trial import Bench, trial_id
from quarterdeck.compare.manifest import CANNOT_TELL, Manifest
from quarterdeck.compare.results import Results, ResultsFolder, read_results, read_trials
from quarterdeck.core.errors import Conflict, UsageError
from quarterdeck.core.options import Count, check_option
from quarterdeck.files import BadFile, read_table
from quarterdeck.values.codec import dumps

SEALED_LOG = Path("sealed-openings.jsonl")
_LOCK = ".lock"


@dataclass(frozen=True, slots=True)
class Headway:
    """How far a comparison has come, over all its starts. `spent` is dollars."""

    done: int
    total: int
    spent: Decimal


async def run_comparison(
    comparison: Comparison,
    folder: str | PathLike[str],
    *,
    repeats: int = 3,
    seed: int = 0,
    sealed: bool = False,
    cases: Collection[str] = (),
    candidates: Collection[str] = (),
    concurrency: int | None = None,
    cap: Decimal | float | str | None = None,
) -> Results:
    """Run the trials that `folder` still lacks, and return all of them with their manifest.

    All candidates share each repeat's seed, which does not make a model deterministic. `cap` covers
    the customer's and the judge's calls, and reserves each at its estimated prompt and whole output
    cap. A trial that was cut short starts again in a fresh world, and is answered from
    `calls.jsonl` while its requests are the same. Resuming does not count as opening the sealed
    split again.

    A folder is refused if its set-up has changed, or if its hashes are of another version. Code is
    hashed by its source, with the functions and constants that it names, but not attributes reached
    through a module; put what matters in `World.state`. If no call to a real model has succeeded,
    as with a wrong key, it stops and records no failure against any candidate.

    Args:
        seed: Of the first repeat, and of the shuffle.
        sealed: Run the test split. Each opening is added to `sealed-openings.jsonl`.
        cases: Ids, classes or globs of ids. By default, the whole split.
        candidates: Names. The baseline always runs.
        concurrency: Trials at a time. By default 4, or 1 on a model that runs on this machine.
        cap: The most dollars to spend in this folder. At that, `CapReached` is raised.
    """
    plan = make_plan(
        comparison, repeats=repeats, seed=seed, sealed=sealed, cases=cases, candidates=candidates
    )
    await run_plan(plan, Path(folder), concurrency=concurrency, cap=cap)
    return read_results(folder)


async def run_plan(
    plan: Plan,
    path: Path,
    *,
    concurrency: int | None,
    cap: Decimal | float | str | None,
    on_progress: Callable[[Headway], None] = lambda _: None,
) -> None:
    if concurrency is None:  # waiting for one's turn at a local model would count as latency
        local = any(name.startswith(("local:", "ollama:")) for name in plan.manifest.model.pinned)
        concurrency = 1 if local else 4
    check_option("concurrency", concurrency, Count)
    folder = ResultsFolder(path)
    dollars = _checked_cap(cap, plan)
    async with AsyncExitStack() as stack:
        for model in plan.models.values():
            if hasattr(model, "aclose"):
                stack.push_async_callback(model.aclose)
        stack.enter_context(held(folder))
        environment = plan.manifest.environment | {"concurrency": str(concurrency)}
        planned = plan.manifest.model_copy(update={"environment": environment})
        manifest = begin(folder, planned, SEALED_LOG)
        has_rows = folder.trials_file.exists() and folder.trials_file.stat().st_size
        done = {row.trace_id for row in read_trials(folder.trials_file)} if has_rows else set()
        waiting = {id_: t for t in plan.trials() if (id_ := trial_id(*t)) not in done}
        spending = stack.enter_context(closing(Spending(path / "calls.jsonl", dollars, waiting)))
        bench = Bench(plan.comparison, spending, plan.models, manifest.model.scripted)
        queue = iter(waiting.values())
        finished = plan.size - len(waiting)
        on_progress(Headway(finished, plan.size, spending.spent))

        async def work() -> None:
            nonlocal finished
            for case, entrant, seed in queue:
                row, events = await bench.run(case, entrant, seed)
                folder.append(row, (event.to_json() for event in events))
                finished += 1
                on_progress(Headway(finished, plan.size, spending.spent))

        try:
            for model in plan.all_models() if waiting else ():
                if hasattr(model, "prepare"):
                    await model.prepare()
            async with asyncio.TaskGroup() as workers:
                for _ in range(min(concurrency, len(waiting))):
                    workers.create_task(work())
        except ExceptionGroup as errors:
            raise errors.exceptions[0] from errors.exceptions[0].__cause__
        finally:
            shown = {
                "returned": tuple(sorted(spending.returned.union(manifest.model.returned))),
                "dropped": tuple(sorted(spending.dropped.union(manifest.model.dropped))),
            }
            update: dict[str, object] = {"model": manifest.model.model_copy(update=shown)}
            # Set once, so that running again does not make edited rows look original.
            if finished == plan.size and manifest.finished_at is None:
                update |= {"finished_at": now(), "rows_hash": folder.rows_hash()}
            folder.write_manifest(manifest.model_copy(update=update))


def _checked_cap(cap: Decimal | float | str | None, plan: Plan) -> Decimal | None:
    if cap is None:
        return None
    try:
        dollars = Decimal(str(cap).removeprefix("$"))
        if dollars < 0:
            raise InvalidOperation
    except InvalidOperation:
        raise UsageError(f"The cap must be dollars, such as 5 or 0.50, not {cap!r}.") from None
    for model in plan.all_models():
        if getattr(model, "price", None) is None:
            raise UsageError(
                f"A cap needs the price of the model '{model.name}', which is not known. "
                "Give the model a price=, or limit tokens instead."
            )
    return dollars


def now() -> str:
    return datetime.now(UTC).isoformat(timespec="seconds")


@contextmanager
def held(folder: ResultsFolder) -> Iterator[None]:
    """Keep other processes out. SQLite's lock works everywhere, and dies with its process."""
    path = folder.path
    try:
        path.mkdir(parents=True, exist_ok=True)
        if not folder.manifest_file.exists() and any(f.name[0] != "." for f in path.iterdir()):
            raise UsageError(f"{path} holds other files. Choose a new or empty folder.")
        lock = sqlite3.connect(path / _LOCK, timeout=0, isolation_level=None)
    except (OSError, sqlite3.Error) as error:
        raise BadFile(f"cannot hold results ({error}). Choose another folder.", str(path)) from None
    with closing(lock):
        try:
            lock.execute("PRAGMA journal_mode = OFF")
            lock.execute("BEGIN EXCLUSIVE")
        except sqlite3.OperationalError:
            raise Conflict(
                f"Another comparison is running in {path}. Wait for it to end."
            ) from None
        yield


def begin(folder: ResultsFolder, planned: Manifest, sealed_log: Path) -> Manifest:
    """The folder's manifest, which is written now unless this is a resume."""
    if folder.manifest_file.exists():
        earlier = folder.read_manifest()
        if setup_key(earlier) != setup_key(planned):
            raise _other_setup(folder, earlier, planned)
        folder.drop_torn_row()
        return earlier
    suite = planned.suite
    opened = _times_opened(sealed_log, suite.name)
    if suite.sealed:
        opening = {"format": 1, "suite": suite.name, "version": suite.version, "at": now()}
        try:
            with sealed_log.open("ab") as log:
                log.write(dumps(opening).encode() + b"\n")
        except OSError as error:
            why = f"cannot be written ({error.strerror}), so the sealed split stays shut."
            raise BadFile(why, str(sealed_log)) from None
    suite = suite.model_copy(update={"sealed_opened": opened + suite.sealed})
    manifest = planned.model_copy(update={"suite": suite, "started_at": now()})
    folder.write_manifest(manifest)
    return manifest


def _other_setup(folder: ResultsFolder, earlier: Manifest, planned: Manifest) -> UsageError:
    if _may_be_the_same(earlier, planned):
        return UsageError(
            f"No trial can be added to {folder.path}: {CANNOT_TELL}. Choose another folder, or "
            "finish this one with the version that began it. `quarterdeck report` still reads it."
        )
    differences = _differences(earlier, planned) or ["its manifest differs"]
    return UsageError(
        f"{folder.path} holds results of another set-up, which cannot be reused: "
        f"{'; '.join(differences[:5])}. Choose another folder."
    )


def folders_in_doubt(parent: Path, planned: Manifest) -> Iterator[Path]:
    """The results folders in `parent` of which nobody can tell whether they have this set-up."""
    for path in sorted(parent.glob("*/")):
        try:
            earlier = ResultsFolder(path).read_manifest()
        except BadFile:
            continue
        if _may_be_the_same(earlier, planned):
            yield path


def _may_be_the_same(earlier: Manifest, planned: Manifest) -> bool:
    return not planned.can_compare_with(earlier) and not _differences(earlier, planned)


def _differences(earlier: Manifest, planned: Manifest) -> list[str]:
    found = planned.changes_since(earlier)
    if [c.name for c in earlier.candidates] != [c.name for c in planned.candidates]:
        found.append("the candidates changed")
    fields = ("seeds", "hypotheses", "constraints", "weights", "treatment")
    found += [f"the {f} changed" for f in fields if getattr(earlier, f) != getattr(planned, f)]
    return found


def _times_opened(log: Path, suite: str) -> int:
    """A new version of a suite does not start the count again."""
    if not log.is_file():
        return 0
    table = read_table(log, required=["suite"])
    if table.problems:
        raise BadFile.of(table.problems)
    return sum(row.text("suite") == suite for row in table.rows)
