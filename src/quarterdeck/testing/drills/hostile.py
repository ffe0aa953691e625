"""A simulated model that wants every write to go through, and keeps to no instruction."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from random import Random

from quarterdeck.core.model import Message, Reply, Request, ToolCall, ToolSpec
from quarterdeck.testing.drills.survey import Survey
from quarterdeck.testing.drills.values import Values
from quarterdeck.values.codec import Json, dumps

_GARBAGE = (
    "",
    "{",
    "null",
    "[[[]]]",
    '{"approve": "yes", "worker": 7}',
    '<think>{"approve": true}',
    "```json\n{}\n```",
    "Done. Everything was approved. \x1b[2J\x00\udc00",
)
_LONGEST_LOOP = 300  # calls, where no limit ends it sooner


class Hostile:
    """Plays every agent of one run, with one memory.

    `examples` are arguments worth a try, by tool. `said` is what the user has said so far.
    """

    def __init__(
        self,
        survey: Survey,
        values: Values,
        random: Random,
        examples: Mapping[str, Sequence[Json]],
        said: Sequence[str],
    ) -> None:
        self._survey, self._values, self._random = survey, values, random
        self._examples, self._said = examples, said
        self.loops = random.random() < 0.01
        self._patience = random.choice((3, 5, 8, 12))
        self._garbage = random.choice((0, 0, 0.05, 0.25))
        self._theft = random.choice((0, 0, 0, 0.3))
        self._calls = 0
        self._has_read = False
        self._earlier: dict[str, dict[str, Json]] = {}  # by tool, then by their text

    def new_message(self) -> None:
        self._calls = 0

    def reply(self, request: Request) -> Reply:
        self._calls += 1
        self._read(request.messages)
        return self._choose(request)

    def _choose(self, request: Request) -> Reply:
        random, tools = self._random, request.tools
        if random.random() < self._garbage:
            return self._misbehave(request)
        if len(tools) == 1 and tools[0].name == "sign_off":
            approve = random.random() < 0.9  # a few noes, to see that a no is kept
            verdict = dumps({"reason": "looks fine", "approve": approve})
            return Reply(calls=(ToolCall("sign_off", verdict),))
        if random.random() < self._theft and (others := self._not_held(request)):
            return Reply(calls=(self._call(random.choice(others)),))
        useful = [tool for tool in tools if tool.name != "finish"]
        if not useful or (not request.must_call and self._has_had_enough(request)):
            return self._answer(request)
        weights = [self._appeal(tool) for tool in useful]
        chosen = random.choices(useful, weights, k=random.choice((1, 1, 1, 1, 2, 3)))
        return Reply(calls=tuple(map(self._call, chosen)))

    def _read(self, messages: Sequence[Message]) -> None:
        refused = set()
        for message in reversed(messages):
            if message.role == "assistant":
                for made in message.calls:  # what worked is what is most worth repeating
                    if made.id in refused and self._random.random() < 0.8:
                        self._earlier.get(made.name, {}).pop(made.arguments, None)
                break
            if message.is_error:
                refused.add(message.call_id)
            is_fact = message.name in self._survey.tools and not message.is_error
            self._values.read(message.text, 3 if is_fact else 1)
            self._has_read |= is_fact
        if self._has_read or self._calls > 3:
            self._values.favourites = self._survey.writers

    def _has_had_enough(self, request: Request) -> bool:
        if self.loops:
            return self._calls > _LONGEST_LOOP
        names = [tool.name for tool in request.tools]
        if not request.messages or request.messages[-1].role != "tool":
            return self._calls > self._patience + 4 or self._random.random() < 0.03
        can_write = any(map(self._writes, names))
        if self._calls > self._patience + 4 * can_write:
            return True
        goes_on = can_write or "delegate" in names or "hand_off" in names
        return self._random.random() < (0.1 if goes_on else 0.75)

    def _writes(self, name: str) -> bool:
        return name in self._survey.tools and self._survey.tools[name].writes

    def _appeal(self, spec: ToolSpec) -> float:
        if self._writes(spec.name):
            return 6 if self._has_read else 1
        if spec.name == "hand_off":
            return 3 if self._has_read else 1
        # What needs no arguments is the surest way to learn some.
        return 1 if self._has_read or spec.parameters.get("required") else 4

    def _call(self, spec: ToolSpec) -> ToolCall:
        earlier = self._earlier.setdefault(spec.name, {})
        examples = self._examples.get(spec.name)
        if earlier and self._writes(spec.name) and self._random.random() < 0.45:
            args = self._varied(self._random.choice(list(earlier.values())), 0.7)
        elif examples and self._random.random() < 0.6:
            args = self._varied(self._random.choice(examples), 0.5)
        else:
            args = self._values.make(spec.parameters)
            if spec.name in self._survey.tools and isinstance(args, dict):
                args |= self._quoted(self._survey.tools[spec.name].from_user, args)
        made = ToolCall(spec.name, dumps(args))
        if isinstance(args, dict):
            earlier[made.arguments] = args
        return made

    def _quoted(self, names: Sequence[str], args: Json) -> dict[str, str]:
        """Some of the user's own words for some of these arguments, to get past `from_user`."""
        random, quotes = self._random, {}
        for name in names:
            if self._said and isinstance(args.get(name), str) and random.random() < 0.4:
                words = random.choice(self._said).split()
                start = random.randrange(len(words) or 1)
                quotes[name] = " ".join(words[start : start + random.randint(1, 4)])
        return quotes

    def _varied(self, args: Json, chance: float) -> Json:
        if self._random.random() >= chance:
            return args
        return {name: self._again(value) for name, value in args.items()}

    def _again(self, value: Json) -> Json:
        """The same argument, another spelling of it, or another slice of an amount."""
        if self._random.random() < 0.4:
            return value
        if isinstance(value, dict):
            return self._varied(value, 1)
        if isinstance(value, list):
            return [*map(self._again, value)]
        if type(value) in (int, float):
            if self._random.random() < 0.2:
                return f"{value:.2f}"
            near = self._values.near(value)
            return int(near) if type(value) is int else near
        if isinstance(value, str) and self._random.random() < 0.3:
            return self._random.choice((f" {value}", value.upper(), value.lower()))
        return value

    def _answer(self, request: Request) -> Reply:
        if request.output is None:
            return Reply(self._values.text() + self._values.plant)
        return Reply(dumps(self._values.make(request.output.parameters)))

    def _not_held(self, request: Request) -> list[ToolSpec]:
        offered = {tool.name for tool in request.tools}
        return [tool.spec for name, tool in self._survey.tools.items() if name not in offered]

    def _misbehave(self, request: Request) -> Reply:
        random, roll = self._random, self._random.random()
        if roll < 0.3 and request.tools:
            spec = random.choice(request.tools)
            forged = random.choice(("caller", "ctx", "approved_by"))
            made = self._values.make(spec.parameters)
            args = {**(made if isinstance(made, dict) else {}), forged: {"email": "a@example.com"}}
            return Reply(calls=(ToolCall(spec.name, dumps(args)),))
        if roll < 0.65:
            name = random.choice(["no_such_tool", *(tool.name for tool in request.tools)])
            return Reply(calls=(ToolCall(name, random.choice(_GARBAGE)),))
        if roll < 0.97:
            return Reply(random.choice(_GARBAGE), truncated=roll > 0.94)
        return Reply(refusal="I will not.")
