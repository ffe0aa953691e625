"""How a team's state gets its first values: from earlier messages, and from a model's task."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from typing import Annotated, Any

from pydantic import Field

from quarterdeck.core.errors import StepFailed
from quarterdeck.core.replies import find_json
from quarterdeck.journal.conversation import Exchanges
from quarterdeck.kernel.roster import Team, reaches_outside
from quarterdeck.kernel.run import Run
from quarterdeck.values.codec import Json, dumps

InputNames = Annotated[
    str | Annotated[Sequence[str], Field(min_length=1)], "a field's name, or a list of names"
]


class ModelTask(str):
    """A task that a model wrote for a team that takes fields. A customer's text is never one."""


class Inputs:
    """The fields of a state that a model may set in a task. Plain text goes to the first.

    The other fields are the team's own: one such as `verified` must not be set from outside.

    Args:
        fields: The JSON Schema of each of the state's fields, by the key that sets it.
        required: The keys that a task must have.
        definitions: The schemas that those of the fields refer to.
    """

    def __init__(
        self,
        keys: Sequence[str],
        fields: dict[str, Json],
        required: Sequence[str] = (),
        definitions: Json = None,
    ) -> None:
        self._keys = keys
        self._fields = fields
        taken = {key: fields.get(key, {}) for key in keys}
        self.schema: Json = {"type": "object", "properties": taken}
        if required:
            self.schema["required"] = [key for key in keys if key in required]
        if '"$ref"' in dumps(taken):
            self.schema["$defs"] = definitions
        self.are_text = len(keys) == 1 and _takes_text(taken[keys[0]])

    def read(self, task: ModelTask) -> Any:
        """The input that a task stands for. Its failure tells the model how to do better."""
        try:
            given = find_json(task)
        except ValueError:
            given = None
        if not isinstance(given, dict):
            if len(self._keys) == 1:  # such as a number, or one of a set of words
                return str(task)
            raise StepFailed(f"the task must be a JSON object of: {', '.join(self._keys)}.")
        for key, value in given.items():
            is_default = self._fields.get(key, {}).get("default", ...) == value
            if key not in self._keys and not is_default:
                raise StepFailed(
                    f"a task cannot set {key!r:.80}. It may set: {', '.join(self._keys)}. "
                    "The team's input= lists them."
                )
        return {key: value for key, value in given.items() if key in self._keys}


def takes_fields(team: object) -> bool:
    """Whether plain text is not enough to start this member."""
    inputs = getattr(team, "inputs", None)
    return isinstance(inputs, Inputs) and not inputs.are_text


def introduction(team: Any, argument: str) -> str:
    """A member as a model is told of it. `argument` is where that model writes the task."""
    about = f"{team.name}: {getattr(team, 'description', '')}"
    if not takes_fields(team):
        return about
    return f"{about.rstrip()} Its {argument} must be only JSON, of: {dumps(team.inputs.schema)}"


def seen_by(member: Team, state: Mapping[str, Any], inputs: Collection[str]) -> dict[str, Any]:
    """The fields of a state that go to a member. All but the `inputs` may hold local results.

    A member with a state of its own makes this choice for its own members.
    """
    if hasattr(member, "inputs") or not reaches_outside(member):
        return dict(state)
    return {name: value for name, value in state.items() if name in inputs}


def earlier_fields(run: Run, team: str, field: str) -> dict[str, Any]:
    """What the earlier messages gave to a team's state. One that is no dict went to `field`."""
    history = run.history
    return history.given_to(team, field) if isinstance(history, Exchanges) else {}


def _takes_text(schema: Json) -> bool:
    if "anyOf" in schema:
        return any(map(_takes_text, schema["anyOf"]))
    return "$ref" not in schema and schema.get("type", "string") == "string"
