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
