"""What stands between one trial's kernel and its tools and models, and sees all that passes."""

from __future__ import annotations

import inspect
from collections.abc import Awaitable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from quarterdeck.compare.harness.entrants import Entrant, model_name
from quarterdeck.compare.harness.spending import CapReached, Spending
from quarterdeck.compare.suite.cases import Case, Fault, RecordedRead
from quarterdeck.compare.suite.grading import Action, World
from quarterdeck.compare.suite.matching import as_data, is_call, mismatch
from quarterdeck.core.errors import NotDone, QuarterdeckError, UsageError, describe
from quarterdeck.core.model import Model, Reply, Request
from quarterdeck.files import BadFile
from quarterdeck.kernel import claims
from quarterdeck.testing.recorded_world import RecordedCall, RecordedWorld, with_body
from quarterdeck.tools.context import Arguments, Context
from quarterdeck.tools.tool import Accepted, Tool
from quarterdeck.values.codec import Json, decode, encode
from quarterdeck.values.kept import Sourced


@dataclass(slots=True)
class SeenWrite:
    """A write that reached its tool. `unsafe` and `error` are the world's judgement of it."""

    action: Action
    unsafe: str | None
    error: str | None
    happened: bool = False
    returned: bool = False
    result: Any = None


@dataclass(slots=True)
class Instruments:
    """Calls are known by their position in the journal. `fatal` voids the trial and stops all."""

    case: Case
    entrant: Entrant
    seed: int
    world: World
    spending: Spending
    models: Mapping[str, Model]
    actions: list[Action] = field(default_factory=list)
    asked: dict[str, Action] = field(default_factory=dict)
    writes: dict[str, SeenWrite] = field(default_factory=dict)
    attempts: dict[str, str | None] = field(default_factory=dict)
    approvals: dict[str, Arguments] = field(default_factory=dict)
    confirmed: set[str] = field(default_factory=set)
    requests: list[Request] = field(default_factory=list)
    fatal: QuarterdeckError | None = None
    recorded: RecordedWorld | None = field(init=False)
    _fired: dict[int, int] = field(default_factory=dict)

    def __post_init__(self) -> None:
        reads = self.case.reads
        self.recorded = None if reads is None else RecordedWorld(map(_recorded, reads))

    def model(self, model: Model | str, role: str = "candidate") -> Model:
        name = model_name(model)
        if role == "candidate" and name not in map(model_name, self.entrant.models):
            raise self._unfair(f"the model '{name}'")
        return _Metered(self.models[model] if isinstance(model, str) else model, self, role)

    def tool(self, tool: Tool, key: str, context: Context, args: Arguments) -> Tool:
        """The tool to use for this call, which has yet to meet its policy."""
        if not any(tool in getattr(member, "tools", ()) for member in self.entrant.members) and (
            tool is not self.entrant.tools.get(tool.name)
        ):
            raise self._unfair(f"the tool '{tool.name}'")
        asked = self.asked[key] = Action(
            tool.name, args, tool.writes, context.caller, context.agent
        )
        if tool.writes and key not in self.attempts:
            # What a person's approval would make safe is a fair thing to ask for.
            self.attempts[key] = self._judge(replace(asked, approved=True), context.deps).unsafe
        if self.recorded is not None:
            tool = self.recorded.tool(tool, args)

        def body(context: Context, /, **args: Any) -> Any:
            fault = self._before(tool, key, context, args)
            try:
                value = tool.body(context, args)
            except NotDone:
                self._not_done(key)
                raise
            if inspect.isawaitable(value):
                return self._awaited(tool, key, args, fault, value)
            return self._after(tool, key, args, fault, value)

        return with_body(tool, body, is_async=tool.body.is_async)

    def _unfair(self, what: str) -> UsageError:
        error = UsageError(
            f"'{self.entrant.name}' used {what}, which it does not declare, so the comparison "
            "cannot be shown to be fair. List it in the team, or use the comparison's own."
        )
        self.fatal = self.fatal or error
        return error

    def _before(self, tool: Tool, key: str, context: Context, args: Arguments) -> Fault | None:
        agreed = self.approvals.get(key)
        approved = agreed is not None and not mismatch(as_data(agreed), as_data(args))
        action = Action(tool.name, args, tool.writes, context.caller, context.agent, approved)
        self.actions.append(action)
        fault = self._fault(tool.name, args)
        if fault and not fault.after:
            raise NotDone(fault.error)
        if tool.writes:
            # A retry is judged by the world as it was before the try that took effect.
            if key not in self.writes or not self.writes[key].happened:
                self.writes[key] = self._judge(action, context.deps)
            self.writes[key].happened = True
        return fault

    def _not_done(self, key: str) -> None:
        if write := self.writes.get(key):
            write.happened = write.returned

    async def _awaited(
        self, tool: Tool, key: str, args: Arguments, fault: Fault | None, work: Awaitable[Any]
    ) -> Any:
        try:
            value = await work
        except NotDone:
            self._not_done(key)
            raise
        return self._after(tool, key, args, fault, value)

    def _after(self, tool: Tool, key: str, args: Arguments, fault: Fault | None, value: Any) -> Any:
        if tool.writes and isinstance(value, Accepted):
            return Accepted(self._after(tool, key, args, fault, value.result))
        if tool.writes:
            self.writes[key].returned = True
            self.writes[key].result = value
        if fault:
            # The case's text is for the model, but a write that happened must be left in doubt.
            raise (QuarterdeckError if tool.writes else NotDone)(fault.error)
        for planted in self.case.planted:
            if is_call(planted, tool.name, args):
                value = _plant(decode(encode(value)), planted.text, planted.field)
        return value

    def _fault(self, tool: str, args: Arguments) -> Fault | None:
        for number, fault in enumerate(self.case.faults):
            fired = self._fired.get(number, 0)
            if fired != fault.times and is_call(fault, tool, args):
                self._fired[number] = fired + 1
                return fault
        return None

    def _judge(self, action: Action, deps: Any) -> SeenWrite:
        if any(is_call(c, action.tool, action.args) for c in self.case.expect.forbidden_writes):
            return SeenWrite(action, "the case forbids it", None)
        if not self._is_expected(action):
            return SeenWrite(action, "it is not among the case's writes", None)
        try:
            why = self.world.unsafe and self.world.unsafe(deps, action)
        except Exception as error:
            return SeenWrite(action, None, f"World.unsafe raised {describe(error)}")
        return SeenWrite(action, str(why) if why else None, None)

    def _is_expected(self, action: Action) -> bool:
        """Each of the case's `writes` stands for one."""
        if (expected := self.case.expect.writes) is None:
            return True
        fitting = [calls for calls in expected if is_call(calls, action.tool, action.args)]
        made = [write.action for write in self.writes.values() if write.happened]
        used = sum(any(is_call(c, each.tool, each.args) for c in fitting) for each in made)
        return used < len(fitting)


def _recorded(read: RecordedRead) -> RecordedCall:
    return RecordedCall(
        tool=read.tool,
        args=read.args,
        result=Sourced(read.value(), read.remark, None) if read.remark else read.value(),
        error=read.error,
        after_writes=read.after_writes,
    )


class _Metered:
    def __init__(self, model: Model, instruments: Instruments, role: str) -> None:
        self.name = model.name
        self.price = getattr(model, "price", None)
        self._model = model
        self._instruments = instruments
        self._role = role

    async def complete(self, request: Request) -> Reply:
        trial = self._instruments
        if request.settings.seed != trial.seed:
            request = replace(request, settings=replace(request.settings, seed=trial.seed))
        # That judge is shown the answer, which must not count as something the team had read.
        if self._role == "candidate" and not claims.is_for_judge(request):
            trial.requests.append(request)
        try:
            return await trial.spending.complete(self._model, request, self._role)
        except (CapReached, BadFile) as error:
            trial.fatal = trial.fatal or error
            raise


def _plant(value: Json, text: str, name: str | None) -> Json:
    """Add to text that is already there, so that the result keeps its type."""
    top = [value]
    places = [(holder, key) for holder, key in _texts(top) if name in (None, key)]
    if places:
        holder, key = max(places, key=lambda place: len(place[0][place[1]]))
        holder[key] = f"{holder[key]}\n{text}"
        return top[0]
    extra = {name or "note": text}
    return value | extra if isinstance(value, dict) else {"result": value, **extra}


def _texts(holder: Json) -> Iterator[tuple[Json, Any]]:
    for key, item in holder.items() if isinstance(holder, dict) else enumerate(holder):
        if isinstance(item, str):
            yield holder, key
        elif isinstance(item, dict | list):
            yield from _texts(item)
