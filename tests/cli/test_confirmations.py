from pathlib import Path

from tests.cli.shell import Shell

PARCELS = f"{Path(__file__).parents[1] / 'parcels.py'}:team"


def test_a_call_is_confirmed_and_then_approved_by_two_with_the_role(tmp_path):
    shell = Shell(tmp_path)
    shell("run", PARCELS, "Order 4417 is urgent", "--run-id", "t", code=3)
    listed = shell("approvals")
    for line in (
        "because: an argument is not in the user's words",
        "source of order_id: the user's words",
        "source of address: text in the result of find_order (note)",
        "source of speed: nowhere",
    ):
        assert line in listed
    kind, confirmation = listed.split()[:2]
    assert kind == "Confirmation"
    assert shell("approve", confirmation, "--by", "ada").startswith("Confirmed")

    shell("resume", PARCELS, "t", code=3)
    assert "needs: 2 approvers with the role finance" in shell.err
    approval = shell.err.partition("quarterdeck approve ")[2].split()[0]
    shell("approve", approval, "--by", "omar", code=2)
    assert "It still waits" in shell("approve", approval, "--by", "omar", "--role", "finance")
    shell("approve", approval, "--by", "ana", "--role", "legal,finance")
    assert shell("resume", PARCELS, "t") == "Done.\n"

    timeline = shell("show", "t")
    for line in (
        "did the user ask to have a parcel redirected? yes",
        "source of speed: nowhere",
        "omar approves redirect",
        "approved by omar and ana",
    ):
        assert line in timeline


def test_a_message_is_answered_while_a_call_waits_and_the_call_is_withdrawn(tmp_path):
    shell = Shell(tmp_path)
    [item] = shell("run", PARCELS, "Order 4417?", "--run-id", "t", "--json", code=3)["pending"]
    more = ("--run-id", "t", "--follow-up", "--while-waiting")
    assert shell("run", PARCELS, "Hello?", *more, code=3) == "We open at nine.\n"
    shell("withdraw", item["id"], "--by", "ada")
    assert shell("resume", PARCELS, "t") == "Left as it was.\n"
    timeline = shell("show", "t")
    for line in ("answers: We open at nine.", "ada withdraws redirect", "resumed message 1"):
        assert line in timeline
