"""Grammar-constrained decoding on torch. Importing this module needs the `local` extra.

On a CPU a pass through the model costs little more for eight tokens than for one, because the
time goes on reading the weights. So each pass carries all it can: the tokens that the grammar
forces, and a guess at what follows, which is kept only where the model then chooses the same.
"""

from __future__ import annotations

import re
import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import llguidance
import llguidance.hf
import torch
from jinja2 import TemplateError
from transformers import AutoModelForCausalLM, AutoTokenizer, Cache, DynamicLayer

from quarterdeck.core.errors import ModelError, UsageError
from quarterdeck.core.model import Tokens
from quarterdeck.models.local.cpu import fit_to_cpu, share_keys
from quarterdeck.models.local.prompt import ChatMessage

_CHUNK = 256  # prompt tokens read between looks at the stop signal
_LONG_MATCH = 8
# Without this, SmolLM3's template adds today's date, and greedy replies change from day to day.
_AS_WRITTEN = "/system_override"


@dataclass(frozen=True, slots=True)
class ReplyJob:
    """One reply to write. Jobs with the same `prefix` key mostly start with the same tokens."""

    turns: Sequence[ChatMessage]
    grammar: str
    prefix: Hashable
    max_tokens: int
    temperature: float
    seed: int | None
    stop: threading.Event
    on_progress: Callable[[str], None]
    on_long_prompt: Callable[[int], None]


@dataclass(frozen=True, slots=True)
class Completion:
    text: str
    tokens: Tokens
    finished: bool


class _Layer(DynamicLayer):  # type: ignore[no-untyped-call]
    """Keys and values with room to grow. The stock layer copies all of them at every step."""

    room: torch.Tensor | None = None

    def update(
        self, key_states: torch.Tensor, value_states: torch.Tensor, *args: Any, **kwargs: Any
    ) -> tuple[torch.Tensor, torch.Tensor]:
        start = self.get_seq_length()
        batch, heads, count, width = key_states.shape
        if self.room is None or self.room.shape[-2] < start + count:
            room = key_states.new_empty(2, batch, heads, start + count + _CHUNK, width)
            if self.room is not None:
                room[..., :start, :] = self.room[..., :start, :]
            self.room = room
            self.device = room.device
            self.is_initialized = True
        self.room[0, ..., start : start + count, :] = key_states
        self.room[1, ..., start : start + count, :] = value_states
        self.keys, self.values = self.room[..., : start + count, :]
        return self.keys, self.values


@dataclass(slots=True)
class _Prefix:
    """Tokens that the model has read, and their keys and values."""

    tokens: list[int] = field(default_factory=list)
    cache: Any = field(default_factory=lambda: Cache(layer_class_to_replicate=_Layer))

    def keep(self, count: int) -> None:
        for layer in self.cache.layers:
            layer.crop(count - len(self.tokens))
        del self.tokens[count:]

    @property
    def size(self) -> int:
        return sum(layer.room.nbytes for layer in self.cache.layers if layer.room is not None)


class Engine:
    """A loaded model and its cached prefixes. Use it from one thread."""

    def __init__(self, folder: Path, device: str, cache_bytes: int, bits: int) -> None:
        tokenizer: Any = AutoTokenizer.from_pretrained(folder)
        self._tokenizer = tokenizer
        if not self._tokenizer.chat_template:
            raise UsageError("it has no chat template. Choose an instruction-tuned model")
        model: Any = AutoModelForCausalLM.from_pretrained(
            folder, dtype=torch.bfloat16, use_safetensors=True
        )
        config = model.config.get_text_config()
        kinds = set(getattr(config, "layer_types", None) or ())
        if kinds - {"full_attention", "sliding_attention"}:
            raise UsageError("it has recurrent layers. Serve it with Ollama or vLLM instead")
        self._model = model.to(device).eval()
        self._device = device
        if device == "cpu":
            fit_to_cpu(model, bits)
            share_keys(model)
        # Weights of half the size are read in half the time, so fewer tokens ride along for free.
        self._most_guessed = 5 if bits == 8 else 2 * _LONG_MATCH
        self._window: int = config.max_position_embeddings
        self._vocabulary = llguidance.hf.from_tokenizer(
            self._tokenizer,
            n_vocab=max(config.vocab_size, len(self._tokenizer)),
            eos_token=model.generation_config.eos_token_id,
        )
        added = self._tokenizer.added_tokens_decoder.values()
        markers = [t.content for t in added if t.special or t.content.startswith(("<", "["))]
        openings = (f"{re.escape(m[0])}(?={re.escape(m[1:])})" for m in markers)
        self._marker = re.compile("|".join(openings) or "(?!)")
        self._prefixes: OrderedDict[Hashable, _Prefix] = OrderedDict()
        self._cache_bytes = cache_bytes

    def write(self, job: ReplyJob) -> Completion:
        prompt = self._prompt(job.turns)
        matcher = llguidance.LLMatcher(self._vocabulary, job.grammar, log_level=0)
        _check(matcher)
        # Out of the table while in use, so that a pass that fails leaves no half-written cache.
        prefix = self._prefixes.pop(job.prefix, None) or _Prefix()
        cached = _shared(prefix.tokens, prompt[:-1])
        prefix.keep(cached)
        if len(prompt) - cached > 2 * _CHUNK:
            job.on_long_prompt(len(prompt) - cached)
        limit = min(job.max_tokens, self._window - len(prompt))
        reply: list[int] = []
        with torch.inference_mode():
            for token in self._decode(job, prefix, prompt, matcher):
                if len(reply) == limit:
                    finished = False
                    break
                reply.append(token)
                job.on_progress(self._vocabulary.decode_str(reply).rstrip("\ufffd"))
            else:
                finished = not job.stop.is_set()
        self._prefixes[job.prefix] = prefix
        while self._prefixes and sum(p.size for p in self._prefixes.values()) > self._cache_bytes:
            self._prefixes.popitem(last=False)
        tokens = Tokens(len(prompt), len(reply), cached)
        return Completion(self._vocabulary.decode_str(reply), tokens, finished)

    def _prompt(self, turns: Sequence[ChatMessage]) -> list[int]:
        # A space inside a special token makes it plain text, so no text can start a turn.
        turns = [{**t, "content": self._marker.sub(r"\g<0> ", t["content"])} for t in turns]
        if _AS_WRITTEN in self._tokenizer.chat_template:
            turns[0]["content"] += _AS_WRITTEN
        options = {"tokenize": False, "add_generation_prompt": True, "enable_thinking": False}
        try:
            text = self._tokenizer.apply_chat_template(turns, **options)
        except TemplateError:  # some templates have no system role
            first = {"role": "user", "content": "\n\n".join(t["content"] for t in turns[:2])}
            text = self._tokenizer.apply_chat_template([first, *turns[2:]], **options)
        prompt: list[int] = self._tokenizer.encode(text, add_special_tokens=False, verbose=False)
        if len(prompt) >= self._window:
            raise ModelError(
                f"The prompt has {len(prompt):,} tokens, and the model's context window holds "
                f"{self._window:,}. Shorten the input, examples or tool results, or choose a "
                "model with a longer window.",
                too_long=True,
            )
        return prompt

    def _decode(
        self, job: ReplyJob, prefix: _Prefix, prompt: list[int], matcher: llguidance.LLMatcher
    ) -> Iterator[int]:
        """The reply's tokens, until the grammar ends or the job is stopped."""
        chance = torch.Generator()
        chance.seed() if job.seed is None else chance.manual_seed(job.seed % 2**63)
        text = list(prompt)
        while True:
            forced = matcher.compute_ff_tokens()
            matcher.consume_tokens(forced)
            text += forced
            yield from forced
            _check(matcher)
            if matcher.is_stopped():
                return
            while len(text) - len(prefix.tokens) > _CHUNK and not job.stop.is_set():
                self._read(prefix, text[len(prefix.tokens) :][:_CHUNK], 1)
            if job.stop.is_set():
                return
            guess = _guess(text)[: self._most_guessed]
            # Any guess beats none: torch's attention is slower for one token than for two.
            guess = guess[: matcher.validate_tokens(guess)] or text[-1:]
            guess = guess[: max(0, self._window - len(text))]
            scores = self._read(prefix, text[len(prefix.tokens) :] + guess, len(guess) + 1)
            for row, guessed in zip(scores, [*guess, None], strict=True):
                token = _choose(row, matcher, job.temperature, chance)
                _check(matcher)
                if token in self._vocabulary.eos_tokens:
                    return
                matcher.consume_token(token)
                text.append(token)
                yield token
                if token != guessed or matcher.is_stopped():
                    break
            prefix.keep(len(text) - 1)

    def _read(self, prefix: _Prefix, tokens: list[int], rows: int) -> torch.Tensor:
        """Run the model over more tokens. Gives the scores that follow the last `rows` of them."""
        ids = torch.tensor([tokens], device=self._device)
        output = self._model(ids, cache=prefix.cache, use_cache=True, logits_to_keep=rows)
        prefix.tokens += tokens
        scores: torch.Tensor = output.logits[0, -rows:].float().cpu()
        return scores


def _choose(
    scores: torch.Tensor, matcher: llguidance.LLMatcher, temperature: float, chance: torch.Generator
) -> int:
    allowed = torch.frombuffer(bytearray(matcher.compute_logit_bias()), dtype=torch.uint8)
    scores = scores.masked_fill(allowed[: len(scores)] == 0, -torch.inf)
    if temperature <= 0:
        return int(scores.argmax())
    return int(torch.multinomial((scores / temperature).softmax(0), 1, generator=chance))


def _guess(text: list[int]) -> list[int]:
    """What followed the text's ending when it last occurred: more of it for a longer match."""
    best = 0
    after = 0
    for end in range(len(text) - 2, -1, -1):
        length = 0
        while length <= min(end, _LONG_MATCH - 1) and text[end - length] == text[-1 - length]:
            length += 1
        if length > best:
            best = length
            after = end + 1
    count = 2 * best - 1 if best == _LONG_MATCH else best + 2
    return text[after : after + count] if best else []


def _shared(a: Sequence[int], b: Sequence[int]) -> int:
    differing = (n for n, (x, y) in enumerate(zip(a, b, strict=False)) if x != y)
    return next(differing, min(len(a), len(b)))


def _check(matcher: llguidance.LLMatcher) -> None:
    if matcher.is_error():
        raise ModelError(
            "The local model cannot follow this agent's tool or return schemas: "
            f"{matcher.get_error().splitlines()[0][:300]}. Simplify that schema."
        )
