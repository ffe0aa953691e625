"""A model that replays the replies of a real run."""

from __future__ import annotations

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from quarterdeck.core.errors import ModelError, UsageError
from quarterdeck.core.events import Event
from quarterdeck.core.model import Reply, Tokens, ToolCall
from quarterdeck.files.writing import write_text
from quarterdeck.journal import kinds, positions
from quarterdeck.testing.scripted import ScriptedModel
from quarterdeck.values.codec import Json

RECORDING_FORMAT = 2

_KEPT = ("model", "text", "calls", "input_tokens", "output_tokens", "cached_tokens")
_FLAGS = ("refusal", "truncated")


class RecordedModel(ScriptedModel):
    """Gives each agent the replies, and the token counts, that it got in one recorded run.

    Make one with `from_events` or `load`. The kernel, tools and policies run for real. A judge
    that gave no answer gives none again.
    """

    def __init__(self, replies: Mapping[str, Sequence[Json]]) -> None:
        self._replies = replies
        script = {agent: [_reply(data) for data in made] for agent, made in replies.items()}
        answered = (data for made in replies.values() for data in made if "error" not in data)
        models = dict.fromkeys(data["model"] for data in answered)
        super().__init__(script, name=f"recorded:{'+'.join(models)}")

    @classmethod
    def from_events(cls, events: Iterable[Event]) -> RecordedModel:
        """Record a run from its journal, as given by `await runtime.events(run_id)`."""
        replies: dict[str, list[Json]] = {}
        for call in sorted(_calls(events), key=lambda each: each.number):
            replies.setdefault(call.agent, []).append(call.kept)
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


class _Call(NamedTuple):
    agent: str
    number: int
    kept: Json


def _calls(events: Iterable[Event]) -> Iterator[_Call]:
    """Each reply, and one failure for each time that a judge was asked and no model replied."""
    failed: dict[str, Event] = {}  # by position, where the latest try was an error
    last_index: dict[str, int] = {}
    for event in events:
        if (reply := kinds.MODEL_REPLY.of(event)) is not None:
            failed.pop(event.key, None)
            last_index[event.agent] = reply["index"]
            kept = {name: value for name, value in reply.items() if name in (*_KEPT, *_FLAGS)}
            yield _Call(event.agent, reply["index"], kept)
        elif event.kind == kinds.MODEL_ERROR.name:
            failed[event.key] = event
        elif event.kind in (kinds.ASKED.name, kinds.CLAIMED.name):
            key = positions.judge_of(event.key) if event.kind == kinds.ASKED.name else event.key
            if (error := failed.pop(key, None)) is not None:
                # A call that timed out has no number. The sort keeps it after the last reply.
                index = last_index.get(error.agent, -1)
                yield _Call(error.agent, index, {"error": error.data["error"]})


def _reply(data: Json) -> Reply | ModelError:
    if "error" in data:
        return ModelError(f"it failed in the recording: {data['error']}")
    return Reply(
        text=data["text"],
        calls=tuple(ToolCall(made["name"], made["arguments"]) for made in data.get("calls", ())),
        tokens=Tokens(data["input_tokens"], data["output_tokens"], data.get("cached_tokens", 0)),
        model=f"recorded:{data['model']}",
        refusal=data.get("refusal"),
        truncated=data.get("truncated", False),
    )
