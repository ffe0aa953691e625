"""What lists and charts read beside the journal stays true to it."""

import pytest

import quarterdeck as qd
from quarterdeck.errors import Conflict
from tests import services
from tests.stores import spending
from tests.stores.samples import paying
from tests.stores.spending import check_totals, converse, team
from tests.stores.test_upgrades import connected, old  # noqa: F401

on_disk = pytest.mark.parametrize("kind", ["sqlite", "postgres"])


async def found(runtime, **query):
    return sorted(run.run_id for run in await runtime.runs(**query))


async def check_whole(runtime):
    await check_totals(runtime)
    assert len(await runtime.store.activity("desk", 0, 3600)) >= 4
    assert await found(runtime, search="walnut shelf") == ["long"]
    assert await found(runtime, search="TEAPOT") == ["lost"]
    assert await found(runtime, caller=" ANN@example.com") == ["long"]


@on_disk
async def test_spend_and_later_messages_are_kept_live_imported_and_removed(kind, tmp_path):
    urls = [services.store_url(kind, tmp_path) for _ in range(2)]
    async with qd.Runtime(urls[0]) as runtime, qd.Runtime(urls[1]) as copy:
        await converse(runtime)
        await check_whole(runtime)
        lost, answered = [c for run, *_, c in await spending.charges(runtime) if run == "lost"]
        assert float(lost) > float(answered) > 0
        for name in ("first", "second"):  # the second import brings a held copy up to date
            await runtime.export_runs(tmp_path / name)
            await copy.import_runs(tmp_path / name)
            await check_whole(copy)
            await runtime.follow_up(team, "long", "One more thing")
        assert await found(copy, search="more thing") == ["long"]

        await runtime.erase({"email": "ann@example.com"})
        await check_totals(runtime)
        await runtime.prune(0)
    with connected(urls[0]) as db:
        for table in ("spend", "messages", "run_fields"):
            assert db.execute(f"SELECT * FROM {table}").fetchall() == []


async def test_an_upgrade_books_spend_when_it_was_made_and_finds_callers_loosely(old):  # noqa: F811
    with connected(old) as db:
        seq = "(id & 255)" if old.startswith("sqlite") else "seq"
        db.execute(f"UPDATE events SET time = time + {seq} * 20000")
    async with paying(old) as runtime:
        await check_totals(runtime)
        ada = await found(runtime, caller={"email": "ada@example.com"})
        assert len(ada) == 2 and await found(runtime, caller="Ada@Example.com") == ada
        assert len(await runtime.writes(caller="Ada@Example.com")) == 3
        messages = [e for e in await runtime.events("two messages") if e.kind == "message"]
        assert "two messages" in await found(runtime, search=messages[1].data["input"])


async def test_a_caller_is_listed_however_it_is_spelled_and_erased_only_as_given(store):
    callers = {
        "a": {"email": "eve@example.com", "shop": 7},
        "b": {"email": "Eve@Example.com ", "shop": 8},
        "c": {"email": "steve@example.com", "note": "email: eve@example.com"},
        "d": "user: 7",
        "e": {"name": "A · B", "tags": {"x": 1, "y": 2}},
    }
    runtime = qd.Runtime(store)
    for run_id, caller in callers.items():
        await runtime.run(team, "Hello", run_id=run_id, caller=caller, origin=run_id)
    for wanted, expected in [
        ({"email": "EVE@example.com"}, "ab"),
        ("eve@example.com", "ab"),
        ("eve@example.com · 7", "a"),
        ("email: eve@example.com · shop: 8", "b"),
        ("user: 7", "d"),
        ('A · B · {"x":1,"y":2}', "e"),
        ({"tags": {"y": 2, "x": 1}}, "e"),
        ({"shop": "eve@example.com"}, ""),
        ("eve", ""),
        ("", ""),
    ]:
        assert await found(runtime, caller=wanted) == list(expected), wanted
    assert await found(runtime, search="eve@example.com") == ["a", "b"]
    assert await found(runtime, search="eve@exam") == ["a", "b", "c"]
    # What a search finds among one submitter's runs does not tell who else is a customer.
    assert await found(runtime, search="eve@example.com", origin="c") == ["c"]
    with pytest.raises(Conflict, match="nearly the same"):
        await runtime.erase({"email": "eve@example.com"}, partial=True)
    assert await found(runtime) == ["b", "c", "d", "e"]
