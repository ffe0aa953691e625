import json
from decimal import Decimal

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from quarterdeck.errors import BadValue, CorruptJournal
from quarterdeck.values.codec import decode, dumps, encode, fingerprint, loads, plain, to_text

SEEDED = settings(derandomize=True, max_examples=200, deadline=None, database=None)

texts = st.text(st.characters(exclude_categories=()) | st.sampled_from("\ud83d\ude00\0$"))
keys = texts | st.integers() | st.dates() | st.uuids() | st.just("$")
scalars = (
    keys
    | st.none()
    | st.booleans()
    | st.floats(allow_nan=False)
    | st.decimals(allow_nan=False)
    | st.datetimes()
    | st.times()
    | st.timedeltas()
    | st.binary()
)
values = st.recursive(
    scalars,
    lambda inner: st.lists(inner) | st.tuples(inner) | st.sets(keys) | st.dictionaries(keys, inner),
    max_leaves=8,
)


@SEEDED
@given(values)
@example({"$": "decimal", "v": "1"})
@example({"\ud83d\ude00": "\ud83d\ude00"})
def test_any_value_survives_the_journal_and_reads_the_same(value):
    live = encode(value)
    stored = dumps(live).encode().decode()
    assert json.loads(stored) == live
    assert decode(loads(stored)) == value
    assert type(decode(loads(stored))) is type(value)
    assert to_text(loads(stored)) == to_text(live)
    json.dumps(plain(live), allow_nan=False)


def test_a_decimal_keeps_its_spelling_but_is_the_same_argument():
    assert str(decode(encode(Decimal("19.90")))) == "19.90"
    marks = [fingerprint(encode(Decimal(text))) for text in ("50", "50.00", "5E+1", "500", "-50")]
    assert [mark == marks[0] for mark in marks] == [True, True, True, False, False]


def test_an_unknown_tag_constructs_nothing():
    with pytest.raises(CorruptJournal):
        decode({"$": "collections.Counter", "v": "abc"})


def test_a_cycle_is_refused():
    cycle = []
    cycle.append(cycle)
    with pytest.raises(BadValue, match="contains itself"):
        encode(cycle)
