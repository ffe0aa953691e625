"""A small share of the soak of retries, disconnects and kills, and proof that it can fail."""

from benchmarks.soaks.gateway import Soak, audit, plan
from tests.services import store_url


async def test_each_wanted_write_is_paid_once_and_the_audit_would_see_otherwise(tmp_path):
    soak = Soak(store_url("sqlite", tmp_path), tmp_path, servers=1, seed=1)
    calls = plan(10)
    report = await soak.play(calls, kills=1)
    assert (report["faults"], report["kills"], report["paid"]) == ([], 1, 9)

    books = soak.books
    order, key = books[0]
    [denied] = [call for call in calls if not call.is_wanted]
    for wrong in ([*books, (order, key)], books[1:], [*books, (denied.order, key)]):
        assert "was paid" in audit(calls, wrong, soak.ledger)[0]
    for entry in ({key: "not_done"}, {key: "in_doubt"}, {"unpaid": "ok"}):
        [fault] = audit(calls, books, soak.ledger | entry)
        assert fault.startswith("the ledger has")
