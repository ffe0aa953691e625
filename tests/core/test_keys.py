import os

import pytest

import quarterdeck as qd
from quarterdeck.testing import ScriptedModel, call

KEY = "made-up-0123456789abcdefghijklmnop"  # of no known shape: only the environment gives it away


@pytest.fixture(autouse=True)
def key_in_the_environment(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)


def leak(*_):
    raise RuntimeError(f"401 for the key {os.environ['OPENAI_API_KEY']}")


def raising(error):
    def fail():
        raise error

    return fail


class Stepping:
    name, agents = "a", ()

    async def lead(self, run, input):
        return await run.step(leak) if input == "step" else leak()


def agent(tool):
    return qd.Agent("a", "Work.", tools=[tool])


def write(fn=lambda: "done", **options):
    return agent(qd.write_tool(fn, name="t", **{"policy": lambda: qd.allow(), **options}))


LEAKS = {
    "read": agent(qd.read_tool(lambda: leak(), name="t")),
    "returned": agent(qd.read_tool(lambda: {"error": f"bad key {KEY}"}, name="t")),
    "cut": agent(qd.read_tool(raising(OSError("x" * 1980 + KEY)), name="t")),
    "write": write(lambda: leak()),
    "not done": write(raising(qd.NotDone(f"bad key {KEY}"))),
    "policy": write(policy=lambda: leak()),
    "verdict": write(policy=lambda: qd.ask(f"the check failed with {KEY}")),
    "key": write(key=lambda: leak()),
    "step": Stepping(),
    "lead": Stepping(),
    "model": agent(qd.read_tool(lambda: 1, name="t")),
}


@pytest.mark.parametrize("where", LEAKS)
async def test_a_key_reaches_neither_the_store_nor_the_model_nor_the_result(where, tmp_path):
    model = ScriptedModel({"a": leak if where == "model" else [call("t"), "done"]})
    async with qd.Runtime(f"sqlite:///{tmp_path}/runs.db", model=model) as runtime:
        result = await runtime.run(LEAKS[where], where)
    stored = b"".join(file.read_bytes() for file in tmp_path.iterdir()).decode("latin-1")
    assert "[key]" in stored
    assert KEY[:15] not in stored + repr(result) + repr(model.requests)


async def test_a_key_does_not_reach_the_log_through_a_listener(caplog):
    async with qd.Runtime(model=ScriptedModel({"a": ["done"]}), observers=[leak]) as runtime:
        await runtime.run(qd.Agent("a", "Work."), "go")
    assert "RuntimeError: 401 for the key [key]" in caplog.text
    assert KEY not in caplog.text


@pytest.mark.parametrize(
    ("said", "kept"),
    [
        ("bad key sk-" + "a1" * 20, "bad key [key]"),
        ("sent Bearer " + "a1" * 20, "sent Bearer [key]"),
        ("postgresql://shop:hunter2@db/shop is down", "postgresql://shop:[key]@db/shop is down"),
        ("the shop's own secret-value-123", "the shop's own [key]"),
        ("postgres has no task-0123456789012345678901", None),
    ],
)
async def test_other_credentials_are_hidden_and_ordinary_words_are_not(said, kept, monkeypatch):
    monkeypatch.setenv("SHOP_TOKEN", "secret-value-123")
    monkeypatch.setenv("DB_PASSWORD", "postgres")
    team = agent(qd.read_tool(raising(OSError(said)), name="t"))
    async with qd.Runtime(model=ScriptedModel({"a": [call("t"), "done"]})) as runtime:
        result = await runtime.run(team, "go")
    assert result.problems[0].detail == f"[private] OSError: {kept or said}"
