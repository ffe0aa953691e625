"""What the kernel sends to a model and gets back: the seam that every provider implements."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from decimal import Decimal
from typing import Annotated, Literal, Protocol, runtime_checkable

from quarterdeck.core.attachments import File
from quarterdeck.core.errors import UsageError
from quarterdeck.core.options import Count, checks_options
from quarterdeck.values.codec import Json, encode, to_text


@dataclass(frozen=True, slots=True)
class ToolCall:
    """A model's request for a tool. `arguments` is the JSON text as the model wrote it.

    The kernel gives every call an `id` of its own. A provider that needs something of the
    original back keeps it in `opaque`.
    """

    name: str
    arguments: str
    id: str = ""
    opaque: Json = None


def call(tool_name: str, /, **args: object) -> ToolCall:
    """A tool call, for an agent's `examples` or a scripted model."""
    return ToolCall(tool_name, to_text(encode(args, "arguments")))


@dataclass(frozen=True, slots=True)
class Message:
    """One turn of a transcript.

    A user turn may have `files`, and an assistant turn `calls`. A tool turn answers the call
    `call_id` to the tool `name`. `opaque`, here and on the calls, may be sent only to the
    `provider` that wrote it.
    """

    role: Literal["user", "assistant", "tool"]
    text: str
    calls: tuple[ToolCall, ...] = ()
    call_id: str = ""
    name: str = ""
    is_error: bool = False
    opaque: Json = None
    provider: str = ""
    files: tuple[File, ...] = ()


@dataclass(frozen=True, slots=True)
class ToolSpec:
    """A tool as a model sees it. `parameters` is a JSON Schema for an object."""

    name: str
    description: str
    parameters: Json
    size: int = field(init=False, repr=False, compare=False)

    def __post_init__(self) -> None:
        size = len(self.name) + len(self.description) + len(to_text(self.parameters))
        object.__setattr__(self, "size", size)


@checks_options()
@dataclass(frozen=True, slots=True)
class ModelSettings:
    """Inference settings. `options` go to the provider's SDK as they are.

    `options` must be JSON. An object in them is merged with ours, and None removes a field.
    `extra_headers`, `extra_query`, `extra_body` and `timeout` mean what they do in the SDKs. On the
    Responses API, `reasoning_effort`, `verbosity` and `max_completion_tokens` are renamed for you.

    `seed` reaches Chat Completions and Ollama. Where it is not taken, `Reply.dropped` and a
    comparison's manifest name it. `max_output_tokens` is 8,192 more than any thinking budget in
    `options`, unless it is set or the budget has less room. Claude's newer models refuse
    `temperature`, as do many reasoning models.
    """

    temperature: Annotated[int | float, "a number"] | None = None
    seed: Annotated[int, "a whole number"] | None = None
    max_output_tokens: Count | None = None
    options: Annotated[Mapping[str, object], "a dict"] = field(default_factory=dict)


def settings_over(settings: ModelSettings | None, base: ModelSettings) -> ModelSettings:
    """`settings`, with `base` filling in those that are not set."""
    if settings is None:
        return base
    return ModelSettings(
        base.temperature if settings.temperature is None else settings.temperature,
        base.seed if settings.seed is None else settings.seed,
        settings.max_output_tokens or base.max_output_tokens,
        {**base.options, **settings.options},
    )


def thinking_budget(settings: ModelSettings) -> int:
    """The tokens that `options` set aside for thinking. The output cap must be above them."""
    if not settings.options:
        return 0
    extra = settings.options.get("extra_body")
    options = {**settings.options, **extra} if isinstance(extra, Mapping) else settings.options
    thinking = options.get("thinking")
    budget = thinking.get("budget_tokens") if isinstance(thinking, Mapping) else None
    return max(budget, 0) if isinstance(budget, int) else 0


@dataclass(slots=True)
class Request:
    """One model call.

    `instructions`, `tools`, `output` and `examples` are the same for each call of an agent, so a
    provider sends them first and may cache them. `output` describes the final answer, when that
    must be JSON; its schema need not be for an object. With `must_call`, the reply must call a
    tool. `index` counts this agent's calls in the run, from 0. `on_text`, when set, wants the
    answer's text as it arrives, and is called on the event loop.
    """

    agent: str
    instructions: str
    messages: Sequence[Message]
    tools: Sequence[ToolSpec] = ()
    output: ToolSpec | None = None
    examples: Sequence[Message] = ()
    must_call: bool = False
    settings: ModelSettings = field(default_factory=ModelSettings)
    max_output_tokens: int = 8192
    run_id: str = ""
    index: int = 0
    on_text: Callable[[str], None] | None = None


def prompt_size(
    instructions: str,
    messages: Sequence[Message],
    examples: Sequence[Message],
    tools: Sequence[ToolSpec],
    output: ToolSpec | None,
) -> int:
    """About how many characters a request holds. A file counts as three for each token."""
    size = len(instructions) + (output.size if output else 0)
    for tool in tools:
        size += tool.size
    for message in (*examples, *messages):
        size += len(message.text) + 12
        for made in message.calls:
            size += len(made.name) + len(made.arguments)
        for file in message.files:
            size += 3 * file.tokens
    return size


@dataclass(frozen=True, slots=True)
class Tokens:
    """Usage of one call. `input` includes the `cached` and `cache_written` tokens."""

    input: int
    output: int
    cached: int = 0
    cache_written: int = 0


@dataclass(slots=True, unsafe_hash=True)
class Reply:
    """A model's answer. `model` is the id that the provider returned.

    `tokens` is None when the provider reported no usage; the kernel then charges an estimate.
    `dropped` names the settings, such as `seed`, that the provider would not take.
    """

    text: str = ""
    calls: tuple[ToolCall, ...] = ()
    tokens: Tokens | None = None
    model: str = ""
    refusal: str | None = None
    truncated: bool = False
    opaque: Json = None
    provider: str = ""
    dropped: tuple[str, ...] = ()


def reply_size(reply: Reply) -> int:
    """About how many characters the model wrote."""
    size = len(reply.text) + len(reply.refusal or "")
    for made in reply.calls:
        size += len(made.name) + len(made.arguments)
    return size


@dataclass(frozen=True, slots=True)
class Price:
    """Dollars for a million tokens. Cached tokens cost the `input` price unless it is given."""

    input: Decimal | float
    output: Decimal | float
    cached: Decimal | float | None = None
    cache_written: Decimal | float | None = None

    def __call__(self, tokens: Tokens) -> Decimal:
        written = self.cache_written
        parts = (
            (tokens.input - tokens.cached - tokens.cache_written, self.input),
            (tokens.output, self.output),
            (tokens.cached, self.input if self.cached is None else self.cached),
            (tokens.cache_written, self.input if written is None else written),
        )
        millionths = [count * Decimal(str(rate)) for count, rate in parts if count]
        return sum(millionths, Decimal(0)) / 1_000_000


@runtime_checkable
class Model(Protocol):
    """A language model. `complete` makes one attempt, and raises `ModelError` if it fails.

    Three members are optional. `price` is a function from `Tokens` to dollars, or None when the
    price is unknown. `async prepare()` runs once before the first run that uses the model, outside
    any deadline. `async aclose()` runs when the runtime that opened the model closes.
    """

    @property
    def name(self) -> str: ...

    async def complete(self, request: Request) -> Reply:
        """Answer one request. The runtime does the retrying."""


def check_model(model: object, settings: object, error: type[UsageError] = UsageError) -> None:
    """Refuse what cannot be the `model=` or the `settings=` of a runtime or an agent."""
    if not isinstance(model, str | None) and not isinstance(model, Model):
        raise error(
            f"{model!r:.80} is not a model. Give a string such as 'openai:NAME', or an object "
            "with `name` and `async def complete(request)`."
        )
    if not isinstance(settings, ModelSettings | None):
        raise error(f"settings must be a qd.ModelSettings(...), not {settings!r:.80}.")
