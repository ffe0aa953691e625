import csv

from tests.cli.shell import TEAM, Shell

EXPORT = (
    "Helpdesk export\r\n\r\nTicket ID;Requester email;Description\r\n"
    "007;A@example.com;café refund 5\r\n"
    "008;b@example.com;\r\n"
    "=1+1;c@example.com;refund 500\r\n"
    "007;d@example.com;refund 9\r\n"
)


def test_a_batch_survives_bad_rows_and_repeats_no_finished_ticket(tmp_path):
    shell = Shell(tmp_path)
    (tmp_path / "tickets.csv").write_bytes(EXPORT.encode("cp1252"))
    batch = ("run", TEAM, "--from", "tickets.csv", "--out", "results.csv", "--json")
    batch += ("--encoding", "cp1252")
    rows = shell(*batch, code=1)
    assert [row["status"] for row in rows] == ["completed", "not_run", "paused", "not_run"]
    assert (rows[0]["run_id"], rows[0]["output"]) == ("ticket-007", "Settled: café refund 5")
    assert "line 5" in rows[1]["reason"]
    shell("approve", rows[2]["pending"][0])
    shell(*batch, code=1)
    assert shell.paid == ["5", "500"]
    with (tmp_path / "results.csv").open(encoding="utf-8-sig", newline="") as file:
        written = [(row["ticket"], row["status"]) for row in csv.DictReader(file)]
    assert written[0::2] == [("007", "completed"), ("'=1+1", "completed")]


def test_a_ticket_is_settled_once_whether_its_id_was_saved_as_text_or_a_number(tmp_path):
    shell = Shell(tmp_path)
    shell("run", TEAM, "refund 7", "--run-id", "ticket-2.0")
    for ending in ("", ".0"):
        (tmp_path / "t.csv").write_text(f"id,text\n1{ending},refund 5\n2{ending},refund 7\n")
        shell("run", TEAM, "--from", "t.csv")
    assert shell.paid == ["7", "5"]


def test_a_column_is_named_on_the_command_line(tmp_path):
    shell = Shell(tmp_path)
    (tmp_path / "t.csv").write_text("number,short_description\nINC1,refund 5\n")
    batch = ("run", TEAM, "--from", "t.csv", "--json", "--column", "text=short_description")
    assert [row["run_id"] for row in shell(*batch, "--column", "id=number")] == ["ticket-INC1"]
    assert shell.paid == ["5"]
