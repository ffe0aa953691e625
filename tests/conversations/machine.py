"""The state machine, which plays operations in random order, and the replay of what it played.

A *step* is an operation's name with its choices, and an *example* is a list of steps on one store.
There are no preconditions. An operation that does not apply is skipped instead, so that what
Hypothesis draws never depends on the order in which a store's threads happened to finish.
"""

import asyncio
import inspect
from collections import Counter
from dataclasses import dataclass, field

import hypothesis
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, rule, run_state_machine_as_test

from tests.conversations import checks, forks, late, operations
from tests.conversations.books import Conversation
from tests.conversations.operations import OPERATIONS, SKIPPED
from tests.conversations.world import World

# From its tenth example on, Hypothesis mostly plays near copies of earlier ones. So a batch ends
# before that, and the next has another seed.
_BATCH = hypothesis.settings(
    max_examples=9,
    stateful_step_count=140,
    phases=[hypothesis.Phase.generate],
    database=None,
    deadline=None,
    derandomize=False,
    suppress_health_check=list(hypothesis.HealthCheck),
)


@dataclass
class Tally:
    """What was played. `faults` has the shortest steps for each kind of fault, and its message."""

    conversations: Counter = field(default_factory=Counter)
    operations: Counter = field(default_factory=Counter)
    cases: Counter = field(default_factory=Counter)
    fault_counts: Counter = field(default_factory=Counter)
    faults: dict = field(default_factory=dict)

    def add_fault(self, kind, message, steps):
        self.fault_counts[kind] += 1
        if kind not in self.faults or len(steps) < len(self.faults[kind]["steps"]):
            self.faults[kind] = {"message": message, "steps": steps}


class Example:
    """Plays steps on an empty store. A fault ends only the conversation that it is found in."""

    def __init__(self, storage, tally):
        self._tally = tally
        self._loop = asyncio.new_event_loop()
        self._steps = []
        # It takes the blame for a fault of the whole store, which ends the example.
        self._store = Conversation("the store", "", "")
        self.world = World(storage, tally.cases)
        self.faults = {}  # by conversation

    def play(self, name, choices):
        if not self._store.fault:
            self._loop.run_until_complete(self._play(name, choices))

    def finish(self):
        try:
            if not self._store.fault:
                self._loop.run_until_complete(self._finish())
        finally:
            self._loop.run_until_complete(self.world.runtime.aclose())
            self._loop.run_until_complete(self._loop.shutdown_default_executor())
            self._loop.close()

    async def _play(self, name, choices):
        world, operation = self.world, OPERATIONS[name]
        conversation = world.current if world.current in world.conversations else None
        if operation.needs_conversation and conversation is None:
            return
        outcome = None
        with world.blaming(conversation if operation.needs_conversation else self._store):
            outcome = await operation.act(world, conversation, **choices)
        if outcome == SKIPPED:
            return
        self._steps.append((name, choices))
        self._tally.operations[name] += 1
        if (current := world.current) and not (current.is_removed or current.fault):
            with world.blaming(current):
                await checks.look(world, current)
        self._collect_faults()

    async def _finish(self):
        world = self.world
        while world.books.frozen:
            await operations.unfreeze(world, None)
        for conversation in world.conversations:
            with world.blaming(conversation):
                await operations.settle(world, conversation)
        with world.blaming(self._store):
            await late.bring_all_word(world)
            await operations.move(world, None)
            await late.check_books(world)
        self._tally.conversations.update(c.topology for c in world.books.conversations.values())
        self._collect_faults()

    def _collect_faults(self):
        for each in (*self.world.books.conversations.values(), self._store):
            if each.fault and each.id not in self.faults:
                self.faults[each.id] = each.fault
                self._tally.add_fault(each.fault.kind, str(each.fault), list(self._steps))


# Hypothesis begins with the simplest example, which is all `answer`, and so costs nothing.
_NAMES = st.sampled_from([n for n in sorted(OPERATIONS) for _ in range(OPERATIONS[n].weight)])
_CHOICES = {
    name: {choice: st.sampled_from(values) for choice, values in operation.choices.items()}
    for name, operation in OPERATIONS.items()
}


@st.composite
def _steps(draw):
    name = draw(_NAMES)
    return name, {choice: draw(values) for choice, values in _CHOICES[name].items()}


class Conversations(RuleBasedStateMachine):
    """It has one rule, since Hypothesis would give several the same weight."""

    def __init__(self, storage, tally):
        super().__init__()
        self._example = Example(storage, tally)
        self._forks = forks.schedule()

    @rule(step=_steps())
    def play(self, step):
        self._example.play(*step)
        if fork := next(self._forks):
            self._example.play(*fork)

    def teardown(self):
        self._example.finish()


def explore(storage, seed, tally):
    """Play the batch of examples that this seed gives, and add them to `tally`."""

    @hypothesis.seed(seed)
    def machine():
        return Conversations(storage, tally)

    run_state_machine_as_test(machine, settings=_BATCH)


def replay(storage, steps, tally=None):
    """Play these steps, settle every conversation, and give the faults that were found."""
    example = Example(storage, tally or Tally())
    try:
        for name, choices in steps:
            example.play(name, choices)
    finally:
        example.finish()
    return list(example.faults.values())


def _shorten(storage, steps, kind):
    """Drop each step, and each choice that has a default, if the fault shows without it."""

    def fails(candidate):
        return any(fault.kind == kind for fault in replay(storage, candidate))

    size = len(steps)
    while size > 1:
        size = (size + 1) // 2
        for start in reversed(range(0, len(steps), size)):
            if fails(shorter := steps[:start] + steps[start + size :]):
                steps = shorter
    for place, (name, choices) in enumerate(steps):
        parameters = inspect.signature(OPERATIONS[name].act).parameters
        for choice in list(choices):
            default = parameters[choice].default
            fewer = {key: value for key, value in choices.items() if key != choice}
            simpler = [*steps[:place], (name, fewer), *steps[place + 1 :]]
            has_default = default is not inspect.Parameter.empty
            if has_default and (choices[choice] == default or fails(simpler)):
                steps = simpler
                choices = fewer
    return steps


def explain(storage, kind, fault):
    """One of a tally's faults, with its shortened steps as the Python that `replay` takes."""
    steps = _shorten(storage, [tuple(step) for step in fault["steps"]], kind)
    again = (str(each) for each in replay(storage, steps) if each.kind == kind)
    message = next(again, f"(did not recur) {fault['message']}")
    return "\n".join([message[:600], "[", *(f"    {step!r}," for step in steps), "]"])
