"""A bad option is refused with its name, what was given and what is wanted."""

from datetime import timedelta

import pytest

import quarterdeck as qd
from quarterdeck.errors import BadTeam
from quarterdeck.teams import History

WORKER = qd.Agent("worker", "")


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: History("3"), "last must be 0 or more, as a whole number, not '3'."),
        (lambda: History(summarise="yes"), "summarise must be a bool or a function, not 'yes'."),
        (lambda: qd.write_tool(idempotent="no"), "idempotent must be True or False, not 'no'."),
        (
            lambda: qd.Supervisor([WORKER], max_turns=True),
            "max_turns must be a whole number from 1 up, not True.",
        ),
        (
            lambda: qd.Allowance("refunds", 5, per=timedelta(0)),
            "per must be a positive number of seconds, or a timedelta, not datetime.timedelta(0).",
        ),
        (
            lambda: qd.read_tool(timeout=float("nan")),
            "timeout must be a positive number of seconds, or a timedelta, not nan.",
        ),
        (
            lambda: qd.read_tool(key=1),
            "read_tool has no option key. It takes policy, timeout, name.",
        ),
    ],
)
def test_the_message_says_it_all(make, message):
    with pytest.raises(BadTeam) as refusal:
        make()
    assert str(refusal.value) == message


def test_none_lifts_an_option_that_may_be_none_and_no_other():
    assert qd.Agent("desk", "", timeout=None).timeout is None
    with pytest.raises(BadTeam, match="timeout"):
        qd.read_tool(timeout=None)
