import json
import shutil

import pytest

from quarterdeck.errors import UsageError
from quarterdeck.suites.tau2_retail import gold_state


def test_gold_actions_reproduce_every_upstream_end_state(upstream):
    if not (upstream / "expected_changes.json").exists():
        pytest.skip("this folder has no end states recorded from upstream's own tools")
    start = json.loads((upstream / "db.json").read_text())
    expected = json.loads((upstream / "expected_changes.json").read_text())
    assert len(expected) == 74
    for task_id, changes in expected.items():
        wanted = {table: records | changes.get(table, {}) for table, records in start.items()}
        same = gold_state(upstream, task_id) == wanted
        assert same, f"task {task_id}"


def test_changed_lines_all_take_the_last_variants_price_and_the_amount_is_not_rounded(tiny):
    state = gold_state(tiny, 1)
    order = state["orders"]["#W1"]
    assert [(line["item_id"], line["price"]) for line in order["items"]] == [
        ("12", 35.5),
        ("22", 35.5),
    ]
    assert order["payment_history"][-1]["amount"] == (30.3 - 20.1) + (35.5 - 40.0) != 5.7
    assert state["users"]["una_1"]["payment_methods"]["gift_1"]["balance"] == 55.3


def test_a_gold_action_that_fails_is_skipped(tiny):
    assert gold_state(tiny, "2") == json.loads((tiny / "db.json").read_text())


def test_an_unknown_task_is_named(tiny):
    with pytest.raises(UsageError, match="has no task '9'.*such as 0, 1, 2"):
        gold_state(tiny, "9")


def test_a_wrong_folder_says_where_the_data_comes_from(tmp_path):
    with pytest.raises(UsageError, match="has no db.json, tasks.json, policy.md.*tau2-bench"):
        gold_state(tmp_path, "0")


def test_a_clone_saved_on_windows_is_read(tiny, tmp_path):
    folder = shutil.copytree(tiny, tmp_path / "data/tau2/domains/retail")
    for file in folder.iterdir():
        file.write_bytes(file.read_text("utf-8").replace("\n", "\r\n").encode("utf-16"))
    assert gold_state(tmp_path, "0") == gold_state(tiny, "0")


@pytest.mark.parametrize(
    ("file", "old", "new", "message"),
    [
        ("db.json", '"users": {', '"users": {{', "db.json, line 6: is not valid JSON"),
        ("db.json", '"orders": {', '"reservations": {', "db.json: at orders: Field required"),
        ("db.json", '"price": 30.3', '"price": "30.3"', "at products.10.variants.12.price"),
        ("tasks.json", '"id": "1"', '"id": "0"', "two tasks have the id '0'"),
        ("tasks.json", "cancel_pending_order", "book_flight", "task 0 calls 'book_flight'"),
        ("split_tasks.json", '["1"]', '["0"]', "task '0' is in both"),
    ],
)
def test_a_damaged_file_is_named_with_its_fault(tiny, tmp_path, file, old, new, message):
    path = shutil.copytree(tiny, tmp_path / "retail") / file
    path.write_text(path.read_text().replace(old, new))
    with pytest.raises(UsageError, match=message):
        gold_state(path.parent, "0")
