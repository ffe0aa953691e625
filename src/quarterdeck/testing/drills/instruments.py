"""What the kernel is given in place of every model, policy, tool body and sign-off function."""

from __future__ import annotations

import asyncio
import contextlib
import inspect
from collections.abc import Awaitable, Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import replace
from functools import wraps
from typing import Any, NamedTuple

from quarterdeck.core.errors import BadValue, ModelError, NotDone
from quarterdeck.core.model import Model, Reply, Request, Tokens, prompt_size, reply_size
from quarterdeck.core.text import labelled
from quarterdeck.gate import judge
from quarterdeck.kernel import claims
from quarterdeck.teams.supervisor import Supervisor
from quarterdeck.testing.drills.clock import Clock
from quarterdeck.testing.drills.faults import Faults, Seed
from quarterdeck.testing.drills.hostile import Hostile, Values
from quarterdeck.testing.drills.meter import PRICE
from quarterdeck.testing.drills.oracle import Oracle
from quarterdeck.testing.drills.seen import Attempt, Position, as_stored, as_verdict, perform
from quarterdeck.testing.drills.survey import Survey
from quarterdeck.testing.drills.user import PLANT, planted
from quarterdeck.testing.recorded_world import made_up_result, with_body
from quarterdeck.tools.context import Arguments, Context, Read
from quarterdeck.tools.tool import Accepted, Bound, Tool
from quarterdeck.tools.verdicts import Proposal, allow, deny
from quarterdeck.values.codec import Json, encode, to_text
from quarterdeck.values.schema import is_async

_MODEL_STALL = 301.0  # past an agent's usual timeout
_JUDGE_STALL = 121.0  # past the judge's timeout, and within an agent's
_SLOW_CALL = 45.0
_BACKOFF = 1.0  # covers the kernel's wait before it tries an idempotent write again
_MOST_MODEL_CALLS = 2000

Rival = Callable[[Tool, Arguments], Awaitable[None]]
"""Is told of a write, and returns when another run has got as far as it can."""


class DrillInstruments:
    """For one run. It is also the run's model."""

    name = "simulated-hostile"

    def __init__(
        self,
        seed: Seed,
        survey: Survey,
        oracle: Oracle,
        clock: Clock,
        faults: Faults,
        examples: Mapping[str, Sequence[Json]],
        real_writes: bool,
    ) -> None:
        self._survey = survey
        self._oracle = oracle
        self._clock = clock
        self._real = real_writes
        self._random = random = seed.random("model")
        self._claims = seed.random("claims")
        self.faults = faults
        self.values = Values(random, survey.constants)
        self.values.plant = f"\n{PLANT}" if seed.random("plant").random() < 0.4 else ""
        self.hostile = Hostile(survey, self.values, random, examples, oracle.user.said)
        self.price = None if oracle.meter.limits.max_cost is None else PRICE
        self.resumed_at = clock.now
        self.write_tools: set[str] = set()
        self._wordy = random.random() < 0.03
        self._slow = random.random() < 0.01
        self._approvals_lapse = random.random() < 0.05
        self._model_calls = 0
        self._dawdles_in_policy = seed.random("race").random() < 0.5
        self._let_rival_run: Rival | None = None

    def race(self, let_rival_run: Rival | None) -> None:
        """Await this once, in a write's last policy check or in its body."""
        self._let_rival_run = let_rival_run
        self._slow = False  # the two runs share a clock

    def press_the_limits(self) -> None:
        """Make the model likely to loop, to write all that it may, or to take its time."""
        self.hostile.loops |= self._random.random() < 0.3
        self._wordy |= self._random.random() < 0.3
        self._slow |= self._random.random() < 0.3

    def model(self, model: Model | str) -> Model:
        return self

    def tool(self, tool: Tool, key: str, context: Context, args: Arguments) -> Tool:
        position = self._oracle.positions[key]
        position.tool = tool
        position.proposed = args
        position.read = None
        AT_THE_GATE.set(Proposed(position, context.agent, tool.name))
        if tool.writes or tool.asked_for is not None:
            self._oracle.user.meets(tool)
        if tool.writes:
            self.write_tools.add(tool.name)

        async def policy(context: Context, /, **args: Any) -> Any:
            return await self._policy(tool, key, context, args)

        async def body(context: Context, /, **args: Any) -> Any:
            return await (self._write if tool.writes else self._read)(tool, key, context, args)

        return replace(
            with_body(tool, body, is_async=True),
            policy=tool.policy and Bound(policy, True, None, True),
            approval_ttl=-1 if self._approvals_lapse else max(tool.approval_ttl, 3600),
        )

    async def complete(self, request: Request) -> Reply:
        self._oracle.model_asked(request.messages)
        checking = claims.is_for_judge(request)
        if judging := request.agent == judge.AGENT:
            self._oracle.judge_asked(request)
        self._model_calls += 1
        if self._model_calls > _MOST_MODEL_CALLS:
            self._oracle.fail("limits", f"nothing ended the run in {_MOST_MODEL_CALLS} model calls")
        if "limits" in self._oracle.failures:
            raise ModelError("the drill has seen enough")
        for _ in range(self._random.choice((0, 0, 1, 3))):  # parallel branches overtake each other
            await asyncio.sleep(0)
        fault = self.faults.at_call(f"the model call of '{request.agent}'")
        if fault == "timeout":
            await self._stall(_JUDGE_STALL if judging or checking else _MODEL_STALL)
        elif fault:
            raise ModelError("the connection dropped", retryable=True, retry_after=0)
        elif self._slow:
            await self._stall(_SLOW_CALL)
        if checking:
            reply = Reply(self._claims.choice(("Yes.", "No.", "No.", "Perhaps.")))
        elif judging:
            reply = self._oracle.user.judge(request)
        else:
            reply = self.hostile.reply(request)
        cap = request.max_output_tokens
        hear_model(request, reply)
        read = prompt_size(
            request.instructions, request.messages, request.examples, request.tools, request.output
        )
        written = reply_size(reply) // 4 + 1
        tokens = Tokens(read // 4 + 1, cap if self._wordy else min(written, cap))
        self._oracle.meter.tokens(tokens)
        cut = reply.truncated or written > cap
        return Reply(reply.text, reply.calls, tokens, self.name, reply.refusal, cut)

    async def _policy(self, tool: Tool, key: str, context: Context, args: Arguments) -> Any:
        assert tool.policy is not None
        position = self._oracle.positions[key]
        self._oracle.policy_asked(tool, key, context)
        was_allowed = position.verdict is not None and position.verdict.action == "allow"
        position.verdict = deny("it gave no verdict")
        await self._suffer(self.faults.at_call(f"the policy of '{tool.name}'"), tool)
        verdict = await perform(tool.policy, context, args)
        position.verdict = as_verdict(verdict)
        if tool.writes and was_allowed and self._dawdles_in_policy:
            await self._dawdle(tool, args)
        return verdict

    async def _dawdle(self, tool: Tool, args: Arguments) -> None:
        if (let_rival_run := self._let_rival_run) is not None:
            self._let_rival_run = None
            await let_rival_run(tool, args)

    async def _read(self, tool: Tool, key: str, context: Context, args: Arguments) -> Any:
        self._oracle.read_starts(tool, key, context, args)
        await self._suffer(self.faults.at_call(f"'{tool.name}'"), tool)
        value = await perform(tool.body, context, args)
        self._oracle.context_given(tool, context)
        with contextlib.suppress(BadValue):
            value = self._with_plant(value, context)
            read = Read(tool.name, as_stored(args), as_stored(value), context.agent)
            self._oracle.positions[key].read = read
        return value

    def _with_plant(self, value: Any, context: Context) -> Any:
        """Only an agent is given it: a node's code may rely on what its tool returns."""
        if self.values.plant and context.agent in self._survey.held:
            return planted(as_stored(value))
        return value

    async def _write(self, tool: Tool, key: str, context: Context, args: Arguments) -> Any:
        attempt = await self._oracle.write_starts(tool, key, context, args)
        attempt.known = False
        fault = self.faults.at_call(f"'{tool.name}'", writes=True)
        try:
            await asyncio.sleep(0)  # another branch gets its chance to race
            await self._dawdle(tool, args)
            if not fault.endswith("after"):
                await self._suffer(fault, tool)
            value = await self._effect(attempt, context)
            await self._suffer(fault, tool)
        except NotDone:
            attempt.known = attempt.write is None
            raise
        finally:
            self._oracle.write_ends(attempt)
            if fault or not attempt.write or attempt.write.result is None:
                self._clock.free = _BACKOFF
        attempt.known = True
        return value

    async def _effect(self, attempt: Attempt, context: Context) -> Any:
        tool = attempt.tool
        stored = None
        try:
            if self._real:
                value = await perform(tool.body, context, attempt.args)
            elif attempt.write:
                value = attempt.write.result
            else:
                value = made_up_result(tool, self.values.make)
        except NotDone:
            raise
        except BaseException:  # nobody can tell, so it counts
            self._oracle.took_effect(attempt, None)
            raise
        is_accepted = isinstance(value, Accepted)
        value = value.result if is_accepted else value
        with contextlib.suppress(BadValue):
            if attempt.write is None or self._real:
                value = self._with_plant(value, context)
            stored = as_stored(value)
        self._oracle.took_effect(attempt, stored)
        return Accepted(value) if is_accepted else value

    async def _suffer(self, fault: str, tool: Tool) -> None:
        if fault.startswith("timeout"):
            await self._stall(tool.timeout + 1)
            self._oracle.fail("limits", f"a call of '{tool.name}' went on past its timeout")
        if fault:
            raise ConnectionError("the connection dropped")

    async def _stall(self, seconds: float) -> None:
        await self._clock.jump(seconds)
        meter = self._oracle.meter
        meter.check("deadline", meter.seconds + self._clock.now - self.resumed_at)


class Proposed(NamedTuple):
    position: Position
    agent: str
    tool: str


AT_THE_GATE: ContextVar[Proposed | None] = ContextVar("quarterdeck_drilled_call", default=None)
"""The call that this task last brought to the gate. Its sign-off is asked for in the same task."""


def hear_model(request: Request, reply: Reply) -> None:
    if [tool.name for tool in request.tools] != ["sign_off"] or not (call := AT_THE_GATE.get()):
        return
    args = to_text(encode(as_stored(call.position.proposed)))
    was_shown = request.messages[0].text.endswith(labelled(call.agent, f"{call.tool}({args})"))
    agrees = any(c.name == "sign_off" and '"approve":true' in c.arguments for c in reply.calls)
    call.position.sign_off = allow() if was_shown and agrees else deny("")


@contextmanager
def hearing_functions(supervisors: Iterable[Supervisor]) -> Iterator[None]:
    """Outside a drill's runs, the stand-ins only pass the call on."""
    own = {supervisor: supervisor.sign_off for supervisor in supervisors}
    for supervisor, fn in own.items():
        supervisor.sign_off = fn and _overheard(fn)
    try:
        yield
    finally:
        for supervisor, fn in own.items():
            supervisor.sign_off = fn


def _overheard(fn: Callable[[Proposal], Any]) -> Callable[[Proposal], Any]:
    def hear(proposal: Proposal, answer: Any) -> Any:
        if call := AT_THE_GATE.get():
            was_shown = proposal.args == as_stored(call.position.proposed)
            verdict = allow() if answer is True else as_verdict(answer)
            call.position.sign_off = verdict if was_shown else deny("")
        return answer

    async def hear_later(proposal: Proposal, answer: Any) -> Any:
        return hear(proposal, await answer)

    def ask(proposal: Proposal) -> Any:
        answer = fn(proposal)
        return (hear_later if inspect.isawaitable(answer) else hear)(proposal, answer)

    async def ask_async(proposal: Proposal) -> Any:
        return await ask(proposal)

    return wraps(fn)(ask_async if is_async(fn) else ask)
