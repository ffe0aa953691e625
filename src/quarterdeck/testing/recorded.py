"""A model that replays the replies of a real run."""

from __future__ import annotations

import json
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from quarterdeck.core.errors import UsageError
from quarterdeck.core.events import Event
from quarterdeck.core.model import Reply, Tokens, ToolCall
from quarterdeck.files.writing import write_text
from quarterdeck.journal import kinds
from quarterdeck.testing.scripted import ScriptedModel
from quarterdeck.values.codec import Json

RECORDING_FORMAT = 1

_KEPT = ("model", "text", "calls", "input_tokens", "output_tokens", "cached_tokens")
_FLAGS = ("refusal", "truncated")


class RecordedModel(ScriptedModel):
    """Gives each agent the replies, and the token counts, that it got in one recorded run.

    Make one with `from_events` or `load`. The kernel, tools and policies run for real.
    """

    def __init__(self, replies: Mapping[str, Sequence[Json]]) -> None:
        self._replies = replies
        script = {agent: [_reply(data) for data in made] for agent, made in replies.items()}
        models = dict.fromkeys(data["model"] for made in replies.values() for data in made)
        super().__init__(script, name=f"recorded:{'+'.join(models)}")

    @classmethod
    def from_events(cls, events: Iterable[Event]) -> RecordedModel:
        """Record a run from its journal, as given by `await runtime.events(run_id)`."""
        replies: dict[str, list[Json]] = {}
        answered = kinds.MODEL_REPLY.among(events)
        for event, reply in sorted(answered, key=lambda each: each[1]["index"]):
            kept = {name: value for name, value in reply.items() if name in (*_KEPT, *_FLAGS)}
            replies.setdefault(event.agent, []).append(kept)
        return cls(replies)

    @classmethod
    def load(cls, path: str | Path) -> RecordedModel:
        """The model that `save` wrote."""
        try:
            data = json.loads(Path(path).read_bytes())
            if data["format"] <= RECORDING_FORMAT:
                return cls(data["replies"])
        except (OSError, ValueError, KeyError, TypeError, AttributeError) as error:
            raise UsageError(
                f"Cannot read the recording {path}: {error!r}. Make one with RecordedModel.save."
            ) from error
        raise UsageError(f"{path} is a recording of format {data['format']}. Upgrade Quarterdeck.")

    def save(self, path: str | Path) -> None:
        """Write the replies to a JSON file."""
        data = {"format": RECORDING_FORMAT, "replies": self._replies}
        write_text(path, json.dumps(data, indent=1) + "\n")


def _reply(data: Json) -> Reply:
    return Reply(
        text=data["text"],
        calls=tuple(ToolCall(made["name"], made["arguments"]) for made in data.get("calls", ())),
        tokens=Tokens(data["input_tokens"], data["output_tokens"], data.get("cached_tokens", 0)),
        model=f"recorded:{data['model']}",
        refusal=data.get("refusal"),
        truncated=data.get("truncated", False),
    )
