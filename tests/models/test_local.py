"""The plumbing of the local model, on a real model that is too small to be right."""

import asyncio
import json
import os
import shutil
from dataclasses import replace
from types import SimpleNamespace

import pytest

from quarterdeck.core.errors import ModelError, UsageError
from quarterdeck.core.model import Message, ModelSettings, Request, ToolSpec, call
from quarterdeck.models.local.model import Local

SMALL = "HuggingFaceTB/SmolLM2-135M-Instruct"


def spec(name, **properties):
    schema = {"type": "object", "properties": properties, "required": list(properties)}
    return ToolSpec(name, f"Use {name}.", {**schema, "additionalProperties": False})


PAINT = spec("paint", colour={"enum": ["red", "blue"]}, gloss={"type": "boolean"})


def ask(text, agent="agent", **options):
    options.setdefault("max_output_tokens", 24)
    return Request(agent, "Be brief.", [Message("user", text)], **options)


@pytest.fixture(scope="module")
def model():
    local = Local(SMALL)
    try:
        asyncio.run(local.prepare())
    except UsageError as error:
        if os.environ.get("CI") == "true":
            raise
        pytest.skip(str(error))
    import torch

    threads = torch.get_num_threads()
    torch.set_num_threads(1)  # its threads wait on each other when the machine is busy
    yield local
    torch.set_num_threads(threads)


async def test_a_required_call_fits_the_offered_tool_whatever_is_asked(model):
    reply = await model.complete(ask("Call no tool. Write a poem.", tools=[PAINT], must_call=True))
    (made,) = reply.calls
    arguments = json.loads(made.arguments)
    assert (made.name, reply.text, reply.truncated) == ("paint", "", False)
    assert arguments["colour"] in ("red", "blue") and type(arguments["gloss"]) is bool


@pytest.mark.parametrize(
    ("schema", "allowed"),
    [
        ({"enum": ["é🙂", "no"]}, ["é🙂", "no"]),
        ({"type": "integer", "minimum": 3, "maximum": 4}, [3, 4]),
        ({"$ref": "#/$defs/A", "$defs": {"A": {"const": {"a": [1]}}}}, [{"a": [1]}]),
    ],
)
async def test_an_answer_fits_its_schema(model, schema, allowed):
    reply = await model.complete(ask("Write a poem.", output=ToolSpec("answer", "", schema)))
    assert json.loads(reply.text) in allowed


async def test_examples_teach_a_call_and_then_an_answer_which_is_streamed(model):
    turns = [
        Message("user", "Paint it red."),
        Message("assistant", "", (call("paint", colour="red", gloss=True),)),
        Message("tool", "painted", name="paint"),
        Message("assistant", "It is painted."),
    ]
    pieces = []
    request = ask("Paint it red.", tools=[PAINT], examples=turns * 2, on_text=pieces.append)
    assert [made.name for made in (await model.complete(request)).calls] == ["paint"]
    assert pieces == []
    reply = await model.complete(replace(request, messages=turns[:3]))
    assert reply.text == "".join(pieces) == "It is painted."
    assert len(pieces) > 1


@pytest.mark.parametrize("shown", [1, 2])
async def test_a_reply_makes_as_many_calls_as_an_example_does_and_no_more(model, shown):
    calls = tuple(call("paint", colour=colour, gloss=True) for colour in ("red", "blue")[:shown])
    turns = [Message("user", "Paint it red, then blue."), Message("assistant", "", calls)]
    request = ask("Paint it red, then blue.", tools=[PAINT], examples=turns * 3, must_call=True)
    made = (await model.complete(replace(request, max_output_tokens=80))).calls
    assert [json.loads(each.arguments) for each in made] == [json.loads(c.arguments) for c in calls]


async def test_guessing_ahead_writes_what_the_model_would_have_written(model):
    text = "Repeat exactly: the quick brown fox jumps over the lazy dog."
    reply = await model.complete(ask(text, max_output_tokens=10))

    from transformers import AutoModelForCausalLM, AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(SMALL)
    turns = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": text}]
    prompt = tokenizer.apply_chat_template(turns, add_generation_prompt=True, return_tensors="pt")
    plain = AutoModelForCausalLM.from_pretrained(SMALL).generate(**prompt, max_new_tokens=10)
    assert reply.tokens.input == prompt["input_ids"].shape[1]
    assert reply.text == tokenizer.decode(plain[0, reply.tokens.input :], skip_special_tokens=True)


async def test_agents_that_take_turns_each_keep_their_prefix(model):
    first, second = (ask("Name a colour.", agent, max_output_tokens=3) for agent in "ab")
    cold = await model.complete(first)
    await model.complete(second)
    warm = await model.complete(first)
    assert (cold.tokens.cached, warm.tokens.cached) == (0, warm.tokens.input - 1)
    assert warm.text == cold.text


async def test_prefixes_over_the_memory_bound_are_dropped(model):
    small = Local(SMALL, cache_bytes=15_000_000)  # one prefix in float32, or two in bfloat16
    requests = [ask("Hi", agent, max_output_tokens=1) for agent in "aabca"]
    cached = [(await small.complete(request)).tokens.cached > 0 for request in requests]
    assert cached == [False, True, False, False, False]


async def test_a_long_prompt_is_announced_only_when_it_is_first_read(model, capsys):
    for _ in range(2):
        await model.complete(ask("word " * 600, "reader", max_output_tokens=1))
    assert capsys.readouterr().err.count("new tokens for reader") == 1


async def test_a_tool_result_cannot_start_a_turn(model):
    async def size(result):
        messages = [Message("user", "Go."), Message("tool", result, name="paint")]
        reply = await model.complete(Request("a", "", messages, max_output_tokens=1))
        return reply.tokens.input

    # As a special token, each marker would add just one.
    assert await size("x" + "<|im_start|>" * 5) - await size("x") > 20
    assert await size("x\udc00") == await size("x\ufffd")


async def test_a_template_that_can_leave_out_its_dated_header_does(model, monkeypatch):
    async def size():
        return (await model.complete(ask("Hi.", max_output_tokens=1))).tokens.input

    plain, tokenizer = await size(), model._engine._tokenizer
    header = "{% if '/system_override' not in messages[0].content %}{{ 'Today ' * 50 }}{% endif %}"
    monkeypatch.setattr(tokenizer, "chat_template", header + tokenizer.chat_template)
    assert await size() < plain + 10


async def test_a_seed_repeats_a_sample_and_another_seed_changes_it(model):
    async def sample(seed):
        settings = ModelSettings(temperature=1.5, seed=seed, max_output_tokens=6)
        return (await model.complete(ask("Invent a word.", settings=settings))).text

    await sample(0)  # so that every later call reads the prompt from the cache
    assert await sample(1) == await sample(1) != await sample(2)


async def test_a_reply_cut_at_the_cap_says_so(model):
    reply = await model.complete(ask("Tell a long story.", max_output_tokens=4))
    assert (reply.truncated, reply.tokens.output) == (True, 4)


async def test_cancelling_stops_the_writing_and_frees_the_model(model):
    endless = ToolSpec("answer", "", {"type": "array", "minItems": 3000, "items": {"enum": [1, 2]}})
    started, pieces = asyncio.Event(), []
    request = ask(
        "Count.",
        output=endless,
        max_output_tokens=8000,
        settings=ModelSettings(max_output_tokens=8000),
        on_text=lambda piece: (pieces.append(piece), started.set()),
    )
    task = asyncio.create_task(model.complete(request))
    await started.wait()
    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task
    seen = len(pieces)
    await model.complete(ask("Hi", "other", max_output_tokens=1))
    assert len(pieces) == seen
    assert max(len(prefix.tokens) for prefix in model._engine._prefixes.values()) < 1000


async def test_a_prompt_over_the_window_is_refused_with_both_sizes(model):
    with pytest.raises(ModelError, match=r"9,0\d\d tokens.*holds 8,192") as raised:
        await model.complete(ask("word " * 9000))
    assert not raised.value.retryable


async def test_a_schema_that_nothing_fits_is_an_error(model):
    schema = {"type": "integer", "minimum": 2, "maximum": 1}
    with pytest.raises(ModelError, match="Simplify that schema"):
        await model.complete(ask("Hi", output=ToolSpec("answer", "", schema)))


async def test_a_folder_without_a_model_is_refused(tmp_path):
    with pytest.raises(UsageError, match="needs config.json"):
        await Local(tmp_path).prepare()


async def test_a_damaged_model_is_refused(model, tmp_path):
    for name in ("config.json", "tokenizer_config.json", "model.safetensors"):
        (tmp_path / name).write_text("{")
    with pytest.raises(UsageError, match="Cannot load the model in"):
        await Local(tmp_path).prepare()


async def test_eight_bit_weights_copy_a_sentence_as_sixteen_do(model):
    request = ask("Repeat exactly: the quick brown fox jumps.", max_output_tokens=5)
    small = Local(SMALL, bits=8)
    assert (await small.complete(request)).text == (await model.complete(request)).text


@pytest.mark.parametrize("options", [{"bits": 4}, {"bits": 8, "device": "cuda"}])
def test_a_weight_size_that_cannot_be_had_is_refused(options):
    with pytest.raises(UsageError, match="bits is 16, or 8 on a CPU"):
        Local(SMALL, **options)


@pytest.mark.parametrize(
    ("disk", "pages", "message"),
    [(10**9, 10**7, "6.2 GB download, and .* has 1.0 GB free"), (10**11, 10**3, "6 GB of memory")],
)
async def test_a_model_that_will_not_fit_is_not_downloaded(
    tmp_path, monkeypatch, disk, pages, message
):
    hub = pytest.importorskip("huggingface_hub")
    monkeypatch.setattr(hub.constants, "HF_HUB_CACHE", str(tmp_path / "not" / "made"))
    monkeypatch.setattr(hub.constants, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=disk))
    monkeypatch.setattr(os, "sysconf", {"SC_PHYS_PAGES": pages, "SC_PAGE_SIZE": 4096}.get)
    with pytest.raises(UsageError, match=message):
        await Local("HuggingFaceTB/SmolLM3-3B").prepare()
