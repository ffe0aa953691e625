"""Events of every kind, made from the payloads' types, so that a new kind or value is in them."""

from typing import Literal, get_args, get_origin, get_type_hints, is_typeddict

from quarterdeck.core.events import Event
from quarterdeck.core.results import Status
from quarterdeck.journal import kinds
from quarterdeck.journal.timeline import Timeline

# Live text is not stored, and an edit is shown by its decision and its intent.
WITHOUT_A_ROW = (kinds.TEXT, kinds.EDIT)
KINDS = [k for k in vars(kinds).values() if isinstance(k, kinds.Kind) and k not in WITHOUT_A_ROW]

_BY_NAME = {"cost": "0.5", "max_cost": "0.5", "limits": {}, "args": {"amount": 5}, "caller": None}
_BY_TYPE = {bool: True, int: 1, float: 1.5, list: [], dict: {}}


def _values(kind, name, hint):
    if (kind, name) == (kinds.ENDING, "status"):
        return [status.value for status in Status if status not in ("running", "paused")]
    if get_origin(hint) is Literal:
        return list(get_args(hint))
    if is_typeddict(hint):
        return list(_payloads(kinds.Kind(name, hint)))
    if name in _BY_NAME:
        return [_BY_NAME[name]]
    types = [get_origin(hint) or hint, *get_args(hint)]
    return [next((_BY_TYPE[each] for each in types if each in _BY_TYPE), "text")]


def _payloads(kind):
    """With only the required fields, with all of them, and with each value of each choice."""
    hints = get_type_hints(kind.payload)
    values = {name: _values(kind, name, hint) for name, hint in hints.items()}
    whole = {name: choices[0] for name, choices in values.items()}
    required = kind.payload.__required_keys__
    yield {name: value for name, value in whole.items() if name in required}
    yield whole
    for name, choices in values.items():
        for choice in choices[1:]:
            yield whole | {name: choice}


def journal_of(*steps):
    return [
        Event("r", seq, kind.name, "0.0", float(seq), ("desk",), "desk", (), data)
        for seq, (kind, data) in enumerate(steps, 1)
    ]


def _least(kind):
    return kind, next(_payloads(kind))


def stories():
    """Short journals, each named for its last event, which begins or changes a row."""
    before = {
        kinds.MODEL_REPLY: kinds.MODEL_REQUEST,
        kinds.MODEL_ERROR: kinds.MODEL_REQUEST,
        kinds.TOOL_RESULT: kinds.INTENT,
        kinds.RESUMED: kinds.MODEL_REQUEST,  # which is lost
    }
    for kind in KINDS:
        lead_up = [_least(kinds.MESSAGE)]
        if kind in before:
            lead_up.append(_least(before[kind]))
        for data in _payloads(kind):
            yield f"{kind.name} {data}", journal_of(*lead_up, (kind, data))
    asks_again = (kinds.VERDICT, {"tool": "refund", "action": "ask", "reason": "still large"})
    yield "recheck", journal_of(_least(kinds.MESSAGE), _least(kinds.PENDING), asks_again)


def last_rows(story):
    rows = Timeline(story[:-1]).add(story[-1])
    assert rows, story[-1]
    return rows
