"""A small share of the benchmark of interfaces, which checks each result that it times."""

import pytest

from benchmarks import interfaces


@pytest.fixture(autouse=True)
def small(monkeypatch):
    monkeypatch.setattr(interfaces, "SCALES", (1,))
    monkeypatch.setattr(interfaces, "ROWS", 3)
    monkeypatch.setattr(interfaces, "LOGGED", 2)
    monkeypatch.setattr(interfaces.Way, "tries", 1)


async def test_each_feature_gets_a_cell_for_each_interface_that_offers_it():
    figures = await interfaces.measure(["Python", "Guard"], list(interfaces.FEATURES))
    assert figures.keys() == interfaces.FEATURES.keys()
    assert list(figures["write"]) == ["Python", "Guard"]
    assert list(figures["fork"]) == ["Python"]


async def test_a_wrong_result_gets_no_time(monkeypatch):
    monkeypatch.setattr(interfaces, "ANSWER", "Something else.")
    with pytest.raises(SystemExit, match="read gave a wrong result through Python"):
        await interfaces.measure(["Python"], ["read"])
