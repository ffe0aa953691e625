import contextlib
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from quarterdeck.core.replies import find_json, parse_arguments

SEEDED = settings(derandomize=True, max_examples=200, deadline=None, database=None)

tricky = st.lists(st.sampled_from(["```", "\n", "<think>", "</think>", "{", "}", '"', "é", " "]))
objects = st.dictionaries(st.text(max_size=4), tricky.map("".join) | st.integers(), max_size=3)
WRAPPERS = [
    "%s",
    "\ufeff %s\n",
    "```json\n%s\n```",
    "```json %s```",
    "Here it is:\r\n```\r\n%s\r\n```\r\nAnything else?",
    '<think>Perhaps {"decoy": 1}</think>\n%s',
    '<think>```json\n{"decoy": 1}\n```</think>```JSON\n%s\n```',
]


@SEEDED
@given(objects, st.sampled_from(WRAPPERS), st.sampled_from([None, 2]))
def test_the_real_answer_is_found_whatever_wraps_it(value, wrapper, indent):
    assert find_json(wrapper % json.dumps(value, indent=indent)) == value


@SEEDED
@given(st.text() | tricky.map("".join))
def test_any_text_gives_json_or_a_value_error(text):
    with contextlib.suppress(ValueError):
        json.dumps(find_json(text), allow_nan=False)
    with contextlib.suppress(ValueError):
        assert isinstance(parse_arguments(text), dict)


@pytest.mark.parametrize(
    "text",
    [
        '<think>{"a": 1}',
        'The customer wrote {"approve": true} to me.',
        '```\n{"a": 1}\n```\nor\n```\n{"a": 2}\n```',
        '{"a": NaN}',
    ],
)
def test_what_is_not_clearly_the_answer_is_refused(text):
    with pytest.raises(ValueError, match="JSON"):
        find_json(text)


@pytest.mark.parametrize("text", ["", " \n"])
def test_empty_arguments_are_an_empty_object(text):
    assert parse_arguments(text) == {}
