import os

import pytest

import quarterdeck as qd
from quarterdeck.files.writing import write_csv, write_text
from quarterdeck.suites.support import Shop
from quarterdeck.testing import RecordedModel, ScriptedModel

pytestmark = pytest.mark.skipif(os.name != "posix", reason="file modes are POSIX's")


@pytest.fixture(autouse=True)
def open_umask():
    before = os.umask(0)
    yield
    os.umask(before)


def modes(folder):
    return {file.name: file.stat().st_mode & 0o777 for file in folder.rglob("*") if file.is_file()}


async def test_a_store_its_log_and_a_recording_are_private(tmp_path):
    model = ScriptedModel({"desk": ["It goes to 12 Elm St."]})
    async with qd.Runtime(f"sqlite:///{tmp_path}/runs.db", model=model) as runtime:
        await runtime.run(qd.Agent("desk", ""), "Where to?", run_id="r")
        RecordedModel.from_events(await runtime.events("r")).save(tmp_path / "replies.json")
        names = ("runs.db", "runs.db-wal", "runs.db-shm", "replies.json")
        assert modes(tmp_path) == dict.fromkeys(names, 0o600)


def test_a_shop_and_its_copy_are_private_also_behind_a_link(tmp_path):
    (tmp_path / "link.db").symlink_to(tmp_path / "copy.db")
    with Shop.sample(tmp_path / "shop.db") as shop, shop.copy(tmp_path / "link.db"):
        assert set(modes(tmp_path).values()) == {0o600}


def test_a_file_is_private_while_it_is_written_and_when_it_replaces_another(tmp_path):
    def lines():
        yield "12 Elm St"
        assert list(modes(tmp_path).values()) == [0o600]

    write_text(tmp_path / "results.csv", lines())
    (tmp_path / "results.csv").chmod(0o644)
    write_csv(tmp_path / "results.csv", ["text"], [{"text": "12 Elm St"}])
    assert modes(tmp_path) == {"results.csv": 0o600}
