"""The front door: joins a team, a model, a store and the kernel."""

from __future__ import annotations

import asyncio
import secrets
from collections.abc import AsyncGenerator, Callable, Coroutine, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Annotated, Any, Self

from quarterdeck.core.errors import CorruptJournal, NotFound, TeamChanged, UsageError
from quarterdeck.core.events import Event
from quarterdeck.core.limits import Limits
from quarterdeck.core.model import Model, ModelSettings, check_model
from quarterdeck.core.options import Count, CountOrZero, Flag, Seconds, checks_options
from quarterdeck.core.results import Result, Status
from quarterdeck.core.store import LedgerEntry, RunQuery, Store
from quarterdeck.core.text import check_name
from quarterdeck.journal import kinds
from quarterdeck.kernel.blocking import BlockingLoop
from quarterdeck.kernel.lifecycle import RunRequest
from quarterdeck.kernel.reconciling import Reconciler
from quarterdeck.kernel.roster import Team
from quarterdeck.kernel.services import Services
from quarterdeck.kernel.session import Sessions
from quarterdeck.kernel.writer import Listener
from quarterdeck.models import open_model
from quarterdeck.operations import Operations
from quarterdeck.stores import archive, open_store
from quarterdeck.tools.tool import Tool

if TYPE_CHECKING:
    from quarterdeck.guard.guard import Guard


class Runtime(Operations):
    """Runs teams, and keeps their journals in a store.

    Args:
        store: `sqlite:///runs.db`, `postgresql://…` or `memory://`. With none, runs are kept in
            memory, and a team or guard that can write is refused unless its model is scripted.
        model: For agents that have none of their own.
        deps: Reaches tools and policies as `ctx.deps`. It is not journaled.
        limits: The defaults for every run.
        retries: Further attempts after a failed model call.
        fallbacks: Models to try, in order, when an agent's own has failed.
        max_concurrent_requests: The most model calls in flight at once, over all runs.
        lease: Seconds for which a run stays with a process that has gone silent.
        observers: Functions that are given each event of this runtime's runs once it is stored.
        receipt: A function that words the receipt from a `Result`, or False to check no answer.
        version: Your application's, such as a commit. The ledger keeps it with each write.
    """

    @checks_options()
    def __init__(
        self,
        store: str | Store | None = None,
        *,
        model: Model | str | None = None,
        deps: Any = None,
        limits: Limits | None = None,
        settings: ModelSettings | None = None,
        retries: CountOrZero = 2,
        fallbacks: Sequence[Model | str] = (),
        max_concurrent_requests: Count | None = None,
        lease: Seconds = 30.0,
        observers: Annotated[Sequence[Listener], "a list of functions"] = (),
        receipt: Annotated[Callable[[Result], Any] | Flag, "a function or False"] = True,
        version: str = "",
    ) -> None:
        fallbacks = [fallbacks] if isinstance(fallbacks, str) else fallbacks
        for each in (model, *fallbacks):
            check_model(each, settings)
        has_named_store = store is not None
        store = "memory://" if store is None else store
        if not isinstance(store, str) and not hasattr(store, "append"):
            raise UsageError(
                f"The store must be a URL such as sqlite:///runs.db, not {store!r:.80}."
            )
        store = open_store(store) if isinstance(store, str) else store
        services = Services(
            open_model, model, fallbacks, settings or ModelSettings(), retries,
            max_concurrent_requests, deps, receipt, has_named_store,
            version and check_name(version, "version"),
        )  # fmt: skip
        limits = _checked_limits(limits) or Limits()
        super().__init__(Sessions(store, services, limits, lease, observers))
        self._blocking = BlockingLoop()

    @property
    def store(self) -> Store:
        # For the server and the workers. The `Store` protocol is internal.
        return self._store

    @property
    def deps(self) -> Any:
        """What tools and policies get as `ctx.deps`."""
        return self._services.deps

    @property
    def lease(self) -> float:
        """Seconds for which a run stays with a process that has gone silent."""
        return self._sessions.leases.seconds

    async def __aenter__(self) -> Self:
        await self._open()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()

    async def aclose(self) -> None:
        """Close the store, and the models that were given by name.

        Runs that are still going finish any write in flight, and end as `queued`.
        """
        await self._sessions.leases.wind_down()
        await self._sessions.leases.close()
        await self._services.close()
        self._sessions.recent.clear()
        self._is_open = False
        await self._store.close()

    async def run(
        self,
        team: Team,
        input: Any,
        *,
        caller: Any = None,
        run_id: str | None = None,
        limits: Limits | None = None,
        origin: str = "",
        on_event: Listener | None = None,
        history: Sequence[Any] | None = None,
    ) -> Result:
        """Run a team until it ends or pauses. An existing `run_id` is resumed, unless blocked.

        `caller` is whom the run acts for. `origin` is who submitted it, for `runs(origin=)`.
        Where a role or several approvers are asked for, the origin is not one of them.
        `on_event` is given each event, and the models' text as it arrives.
        `history` is the conversation so far, as Chat Completions messages. Its system messages,
        images and calls without a result are left out. Agents see its other tool calls, but those
        are not in `ctx.reads` or `ctx.writes`.

        Cancelling the task that awaits a run cuts a write in flight short, and leaves it in doubt.
        """
        request = await self._request(team, run_id, limits, on_event, history=history)
        return await self._lifecycle.start(request, input, caller, _checked_origin(origin))

    def run_sync(self, team: Team, input: Any, **options: Any) -> Result:
        """`run`, for scripts and notebooks."""
        if self._blocking.is_current():
            raise UsageError("run_sync would wait for itself here. Use `await runtime.run(...)`.")
        return self._blocking.run(self.run(team, input, **options))

    async def stream(
        self, team: Team, input: Any, *, follow_up: bool = False, **options: Any
    ) -> AsyncGenerator[Event, None]:
        """`run`, or else `follow_up`, as its events. The last one carries the `Result`.

        Leaving the loop early lets a write in flight finish, and then interrupts the run, which
        can be resumed.

        A `text` event has `answer` if it is from a lone agent, the agent in charge of handoffs or
        the top supervisor, unless the answer is typed. Any other output that is text comes whole in
        one such event, as does a receipt, and the `notice` of a run that pauses.

        Text is not yet validated: drop what you have for an event's `key` when a
        `model_error` or `invalid` event has that key.
        """
        events: asyncio.Queue[Event | None] = asyncio.Queue()
        if follow_up:
            _check_follow_up(options.get("run_id"), options.pop("history", None))
            for option in ("caller", "origin"):  # as in `submit`, the run keeps its own
                options.pop(option, None)
        else:
            options.pop("while_waiting", None)  # nothing waits before a first message
            if options.get("run_id") is None:
                options["run_id"] = _new_run_id()
        send = self.follow_up if follow_up else self.run
        task = asyncio.create_task(send(team, input=input, on_event=events.put_nowait, **options))
        task.add_done_callback(lambda _: events.put_nowait(None))
        try:
            last = None
            while (event := await events.get()) is not None:
                yield (last := event)
            result = task.result()
            if last is None or last.result is None:  # it had ended before: repeat its ending
                ending, _ = next(kinds.ENDING.among(reversed(await self.events(result.run_id))))
                yield replace(ending, result=result)
        finally:
            if not task.done():
                if ex := self._sessions.leases.running.get(options["run_id"]):
                    ex.wind_down()
                else:
                    task.cancel()
                await asyncio.wait([task])

    async def resume(
        self,
        team: Team,
        run_id: str,
        *,
        limits: Limits | None = None,
        on_event: Listener | None = None,
        retry: bool = True,
    ) -> Result:
        """Go on with a run. `limits` replace those of the run that they set.

        Without `retry`, a failed, blocked or exhausted run is left as it is: a scheduler must
        not undo an escalation.

        Only the failure that ended the run is tried again, and what your code did after it, in an
        `except` or `finally`, is forgotten. If that included a write or a question to a person, the
        failure stands.
        """
        request = await self._request(team, run_id or "", limits, on_event)
        leaves = () if retry else [status for status in Status if status.stopped]
        return await self._lifecycle.resume(replace(request, leaves=leaves))

    async def requeue(self, team: Team, run_id: str, *, limits: Limits | None = None) -> Result:
        """`resume`, but only store the run as `queued`, for any process to take up."""
        return await self._lifecycle.resume(
            await self._request(team, run_id or "", limits, None, True)
        )

    async def prepare(self, team: Team) -> None:
        """Check a team and load its models now, so that a mistake shows before any run does."""
        await self._open()
        await self._lifecycle.prepare(team, self._sessions.limits)

    def guard(
        self,
        tools: Sequence[Tool],
        *,
        run_id: str,
        caller: Any = None,
        name: str = "guard",
        limits: Limits | None = None,
    ) -> Guard:
        """The gate, for one conversation of an agent that another framework runs.

        `name` stands for that agent in the inbox and the ledger.
        """
        from quarterdeck.guard.guard import Guard
        from quarterdeck.guard.guarded import Guarded, GuardedRun

        limits = _checked_limits(limits)
        team = Guarded(name, tools)
        self._services.check_store_for(team)
        run = GuardedRun(self._sessions, self._open, team, run_id, caller, limits)
        return Guard(run, self._block)

    async def reconcile(
        self, team: Team | Sequence[Tool], *, name: str = "guard", forever: bool = False
    ) -> list[LedgerEntry]:
        """Ask each tool's `reconcile=` about its writes that have not ended.

        It returns those whose outcome changed. For guards, give their tools and their `name`. With
        `forever` it goes on asking, with back-off, until it is cancelled, as a server does.
        """
        from quarterdeck.guard.guarded import Guarded

        await self._open()
        owner = Guarded(name, team) if isinstance(team, Sequence) else team
        reconciler = Reconciler(self._sessions, owner)
        if forever:
            await reconciler.sweep_forever()
        return await reconciler.sweep(everything=True)

    async def check(self, team: Team) -> Mapping[str, str]:
        """The team's unfinished runs that this code could not take up, each with the reason.

        It replays them, and runs no model, policy or tool. Nothing is stored.
        """
        await self._open()
        stranded = {}
        for status in (status for status in Status if not status.final):
            async for run in archive.every_run(self._store, RunQuery(team.name, status)):
                try:
                    await self._lifecycle.rehearse(team, run.run_id)
                except (TeamChanged, CorruptJournal) as error:
                    stranded[run.run_id] = str(error)
                except NotFound:  # it was pruned meanwhile
                    continue
        return stranded

    async def follow_up(
        self,
        team: Team,
        run_id: str,
        input: Any,
        *,
        limits: Limits | None = None,
        on_event: Listener | None = None,
        while_waiting: bool = False,
    ) -> Result:
        """Continue a finished run's conversation, with a fresh budget.

        With `while_waiting`, also one that waits for an approval or a confirmation. The result is
        then `paused`, and its `output` is the answer.

        An earlier write does not run while this message has failed, or while it waits, unless the
        user confirms that write afterwards. Its `approval_ttl` keeps running. A follow-up to a
        stopped run closes the calls that were left open, and an agent that sees its history is told
        what became of them.
        """
        request = await self._request(team, run_id or "", limits, on_event)
        return await self._lifecycle.follow_up(replace(request, while_waiting=while_waiting), input)

    async def submit(
        self,
        team: Team,
        input: Any,
        *,
        caller: Any = None,
        run_id: str | None = None,
        limits: Limits | None = None,
        origin: str = "",
        follow_up: bool = False,
        key: str = "",
        while_waiting: bool = False,
        history: Sequence[Any] | None = None,
    ) -> Result:
        """Store a run, or a follow-up to one, as `queued`. Any process can then `resume` it.

        A follow-up is refused if the run already has one with the same `key`.
        """
        if follow_up:
            _check_follow_up(run_id, history)
            request = await self._request(team, run_id or "", limits, None, queue=True)
            return await self._lifecycle.follow_up(
                replace(request, key=key, while_waiting=while_waiting), input
            )
        request = await self._request(team, run_id, limits, None, queue=True, history=history)
        return await self._lifecycle.start(request, input, caller, _checked_origin(origin))

    def hand_back(self) -> None:
        """Have the runs in this runtime finish their calls in flight, and then end as `queued`."""
        self._sessions.leases.hand_back()

    def _block(self, work: Coroutine[Any, Any, Any]) -> Any:
        if self._blocking.is_current():
            work.close()
            raise UsageError("A guard's sync method would wait for itself here. Use the async one.")
        return self._blocking.run(work)

    async def _request(
        self,
        team: Team,
        run_id: str | None,
        limits: Limits | None,
        on_event: Listener | None,
        queue: bool = False,
        history: object = None,
    ) -> RunRequest:
        run_id = _new_run_id() if run_id is None else check_name(run_id, "A run id")
        await self._open()
        return RunRequest(team, run_id, _checked_limits(limits), on_event, queue, history=history)


def _new_run_id() -> str:
    return f"r{secrets.token_hex(8)}"


def _check_follow_up(run_id: str | None, history: object) -> None:
    if run_id is None:
        raise UsageError("A run id is needed with follow_up=True. Pass the conversation's run_id=.")
    if history:
        raise UsageError("history= is for a run's first message. Leave it out of a follow-up.")


def _checked_limits(limits: object) -> Limits | None:
    if not isinstance(limits, Limits | None):
        raise UsageError(f"limits must be a qd.Limits(...), not {limits!r:.80}.")
    return limits


def _checked_origin(origin: str) -> str:
    return origin and check_name(origin, "origin")
