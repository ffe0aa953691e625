from quarterdeck.journal import kinds
from quarterdeck.journal.record import Record
from tests.journal.samples import journal_of


def test_an_ending_that_named_its_limit_only_in_its_reason_is_read_with_it():
    message = {"format": 1, "team": "desk", "input": "Hi", "limits": {}, "writers": []}
    ending = {"status": "budget_exhausted", "reason": "Stopped at max_depth=2: 3 deep."}
    events = journal_of(
        (kinds.MESSAGE, message | {"shape": {}, "caller": None}),
        (kinds.ENDING, ending | {"output": None, "seconds": 1.0}),
    )
    assert Record.load("r", events).turn.ending["limit"] == "max_depth"
