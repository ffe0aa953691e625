"""Reasoning and tool-call markup are never an answer. The cases are model-written."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from quarterdeck.core.replies import AnswerStream, answer_in, is_call

ANSWER = "It ships on Monday."
CALL = '{"name": "refund", "arguments": {"order_id": "1"}}'
REASONED = [
    "<think>secret</think>\n\n%s",
    "\ufeff <THINKING>secret</THINKING><thought>secret</thought>%s",
    "<seed:think>secret</seed:think>%s",
    "[THINK]secret[/THINK]%s",
    "◁think▷secret◁/think▷%s",
    "<|channel>thought\nsecret<channel|>%s",
    "<|channel|>analysis<|message|>secret<|end|><|start|>assistant<|channel|>final<|message|>%s"
    "<|return|>",
    "<|START_THINKING|>secret<|END_THINKING|><|START_RESPONSE|>%s<|END_RESPONSE|>",
    f"<think>secret <tool_call>{CALL}</tool_call></think>%s",
    "%s\n<think>secret</think>",
    "%s <think>secret",
    "%s<|im_end|>",
]
UNOPENED = [
    "secret\n</think>\n\n%s",
    'A 5" secret, so </think> %s',
    "secret <tool_call> Or not.</think>%s",
    "analysissecret.assistantfinal%s",
]
CALLS = [
    f"<tool_call>\n{CALL}\n</tool_call>",
    f"{CALL}\n</tool_call>",
    f"<think>secret</think><tool_call>{CALL}",
    f"[TOOL_CALLS][{CALL}]",
    f"<|python_tag|>{CALL}",
    '<function=refund>{"order_id": "1"}</function>',
    '<function_calls><invoke name="refund"></invoke></function_calls>',
    '<invoke name="refund">',
    "<\uff5ctool▁calls▁begin\uff5c>refund",
    "<|tool_calls_section_begin|>functions.refund:0",
    "<|channel|>commentary to=functions.refund<|message|>{}<|call|>",
    "```tool_code\nrefund(order_id='1')\n```",
]
PLAIN = [
    "Mind the <think> tag, and close it with </think>.",
    "`</think>` ends it, and `<tool_call>` starts a call.",
    '{"text": "</think> <tool_call>"}',
    "1 < 2, see [1] and <b>this</b>. [Think] again.",
    '{"name": "Ann", "arguments": 2}',
    "```python\nprint(1)\n```",
]


def streamed(text, width):
    shown = []
    stream = AnswerStream(shown.append, ["refund"])
    for start in range(0, len(text), width):
        stream.add(text[start : start + width])
    before_the_end = "".join(shown)
    stream.end(text)
    return before_the_end, "".join(shown)


@pytest.mark.parametrize("form", REASONED)
def test_reasoning_is_left_out_however_it_is_marked_or_cut_into_pieces(form):
    assert answer_in(form % ANSWER) == (ANSWER, False, False)
    assert {streamed(form % ANSWER, width)[1] for width in range(1, 30)} == {ANSWER}


@pytest.mark.parametrize("form", UNOPENED)
def test_reasoning_that_was_only_closed_is_left_out(form):
    assert answer_in(form % ANSWER) == (ANSWER, False, True)
    assert streamed(form % ANSWER, 1000)[1] == ANSWER


@pytest.mark.parametrize("text", CALLS)
def test_a_reply_with_a_call_written_into_it_has_no_answer(text):
    assert answer_in(text)[:2] == answer_in(f"Refunded!\n{text}")[:2] == ("", True)
    assert {streamed(text, width)[1] for width in range(1, 30)} == {""}


@pytest.mark.parametrize("text", [CALL, f"[{CALL}]", f"```json\n{CALL}\n```"])
def test_the_bare_json_of_a_call_is_known_by_its_tools_name(text):
    assert is_call(text, ["refund"])
    assert not is_call(text, ["find"])
    assert {streamed(text, width)[1] for width in range(1, 30)} == {""}


@pytest.mark.parametrize("text", PLAIN)
def test_text_that_only_names_a_tag_is_untouched(text):
    assert answer_in(text).text == text
    assert {streamed(text, width)[1] for width in range(1, 30)} == {text}


@pytest.mark.parametrize("text", [ANSWER, f'{{"reply": "{ANSWER * 4}"}}'])
def test_an_answer_does_not_wait_for_the_end(text):
    assert streamed(f"<think>{'secret ' * 99}</think> {text}", 3)[0] == text


PARTS = ["<think>x</think>", "<|im_end|>", "<", "think", "[", "`", "{", '"', " ", "\n", "Yes", ">"]


@settings(derandomize=True, max_examples=300, deadline=None, database=None)
@given(st.lists(st.sampled_from(PARTS)).map("".join), st.integers(1, 9))
def test_the_pieces_add_up_to_the_answer(text, width):
    assert streamed(text, width)[1] == answer_in(text).text
