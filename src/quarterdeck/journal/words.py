"""Late word of how a write ended: which of several words stands, and who must hear of it.

This works on the ledger's row alone, since a write outlives its run.
"""

from __future__ import annotations

import re
from collections.abc import Sequence

from quarterdeck.core.results import Pending
from quarterdeck.core.store import HAPPENED, RECENT, Change, WriteRow
from quarterdeck.values.codec import decode, loads

ITEM_KINDS = ("failed_write", "overruled")

# A provider's clock may be behind ours, and many give whole seconds.
_CLOCK_SLACK = 5.0
_SECONDS_TO_LIST = 600.0  # even a write that it has accepted may be missing from its look-ups
_FIRST_WAIT = 1.0
_LONGEST_WAIT = 3600.0
_ITEM_ID = re.compile(r"w(\d{1,6})-(.+)")
_BY_PEOPLE = ("person", "resolve")


def standing(row: WriteRow) -> Change | None:
    """The word that outranks the others. None if there is none, or only a person's guess."""
    words = [each for each in row.read_changes() if _counts(each, row)]
    best = max(reversed(words), key=lambda each: (_rank(each), each.at), default=None)
    if best is None or not (best.outcome == "accepted" or best.may_have):
        return best
    # An earlier try that paid did so under the same key, whatever a retry or a look-up was told.
    last = _of_earlier_tries(row)
    return last if last is not None and last.outcome == "ok" else best


def _of_earlier_tries(row: WriteRow) -> Change | None:
    """The provider's last word from before the latest try."""
    older = [
        word
        for word in reversed(row.read_changes())
        if word.source == "settle" and row.time - _CLOCK_SLACK <= word.at < (row.retried_at or 0)
    ]
    return max(older, key=lambda word: word.at, default=None)


def _counts(word: Change, row: WriteRow) -> bool:
    if word.source in _BY_PEOPLE:
        return False
    if word.source == "tool":  # it says nothing of the other tries when it fails
        return word.outcome in HAPPENED or row.retried_at is None
    return word.at >= (row.retried_at or row.time - _CLOCK_SLACK)


def _rank(word: Change) -> int:
    """The provider's last word, then the tool's, then a look-up that found nothing."""
    if word.may_have:
        return 0
    return 1 if word.source == "tool" or word.outcome == "accepted" else 2


def is_news(row: WriteRow, word: Change) -> bool:
    """False if the row has this word already. A word with no time of its own says "as of now"."""
    said = (word.outcome, word.may_have)
    if word.at == word.time and (last := standing(row)) and _rank(last) >= _rank(word):
        return (last.outcome, last.may_have) != said
    return all((c.outcome, c.may_have, c.at) != (*said, word.at) for c in row.read_changes())


def weighed(row: WriteRow, now: float) -> WriteRow:
    """The row of a write whose try has ended, with the outcome that its standing word gives."""
    word = standing(row)
    if word is None or (word.outcome, word.may_have) == (row.outcome, row.may_have):
        return row
    changes = row.read_changes()
    attention = row.attention
    if word.outcome == "not_done" and row.outcome in HAPPENED:
        attention = _place_of(word, changes)
    elif word.outcome in HAPPENED and row.outcome == "not_done":
        # An open item for the failure is now wrong. Someone who acted on it must be told.
        is_acted_on = attention is None and _last_guess(changes, "not_done") is not None
        attention = _place_of(word, changes) if is_acted_on else None
    return row._replace(
        outcome=word.outcome, may_have=word.may_have, settled_at=now, attention=attention
    )


def with_word(row: WriteRow, word: Change) -> WriteRow:
    """The row with one more change. Its outcome stays until it is `weighed`."""
    changes = row.read_changes()
    row = row._replace(changes=row.changes + word.as_line())
    if word.source == "resolve":
        return row._replace(attention=None)
    # A person's "it did not happen" let it be tried again, and now an earlier try has paid.
    has_returned_late = word.source == "tool" and row.retried_at is not None
    is_doubled = has_returned_late or word == _of_earlier_tries(row)
    if is_doubled and word.outcome in HAPPENED and _last_guess(changes, "not_done"):
        return row._replace(attention=len(changes))
    return row


def _place_of(word: Change, changes: Sequence[Change]) -> int:
    return max(place for place, each in enumerate(changes) if each == word)


def _last_guess(changes: Sequence[Change], outcome: str) -> Change | None:
    guesses = (c for c in reversed(changes) if c.source in _BY_PEOPLE and c.outcome == outcome)
    return next(guesses, None)


def may_change(row: WriteRow, now: float) -> bool:
    """Whether the write is open, or its "not done" rests on a look-up that may have been early."""
    if row.outcome != "not_done":
        return row.outcome != "ok"
    if row.may_have:
        return now < row.tried_at + RECENT
    word = standing(row)
    is_only_looked_up = word is not None and word.source == "reconcile"
    return is_only_looked_up and now < row.tried_at + _SECONDS_TO_LIST


def is_worth_asking(row: WriteRow, now: float) -> bool:
    """Whether the provider could tell anything that the ledger does not know."""
    if may_change(row, now):
        return True
    # Two clocks cannot be trusted to order words that contradict each other.
    said = [each for each in row.read_changes() if _counts(each, row)]
    if not said or said[-1].source != "settle":
        return False
    *others, last = said
    return any(
        _rank(other) == 2 and last.outcome != other.outcome and last.at <= other.at
        for other in others
    )


def next_check(tried_at: float, now: float) -> float:
    """Each wait is half of the write's age, so the back-off needs no count."""
    return now + min(max((now - tried_at) / 2, _FIRST_WAIT), _LONGEST_WAIT)


def item_of(row: WriteRow, place: int) -> Pending:
    """The item that tells people of the change at this place in the row's list."""
    changes = row.read_changes()
    word = changes[place]
    has_failed = word.outcome == "not_done"
    guess = _last_guess(changes[:place], "ok" if has_failed else "not_done")
    if guess is not None:
        before = f"{guess.by} had it as {'done' if has_failed else 'not done'}"
    else:
        before = "the customer may have been told that it went through"
    why = f" ({word.reason})" if word.reason else ""
    ended = "did not happen" if has_failed else "did happen"
    return Pending(
        id=f"w{place}-{row.key}",
        kind="failed_write" if has_failed else "overruled",
        run_id=row.run_id or "",
        reason=f"'{row.tool}' {ended}, says {word.by}{why}, but {before}",
        tool=row.tool,
        args=decode(loads(row.args or "{}")),
        path=(row.team,),
        idempotency_key=row.key,
        key=row.position or "",
        created_at=word.time,
    )


def closing_of(row: WriteRow, place: int) -> Change | None:
    """Who resolved the item for the change at this place. None if it is open, or was overtaken."""
    changes = row.read_changes()
    for later in changes[place + 1 :]:
        if later.source == "resolve":
            return later if later.outcome == changes[place].outcome else None
    return None


def parse_item_id(item_id: str) -> tuple[str, int] | None:
    """The write's key and the change's place, if this is the id of such an item."""
    found = _ITEM_ID.fullmatch(item_id)
    return (found[2], int(found[1])) if found else None
