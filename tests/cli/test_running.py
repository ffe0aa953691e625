import signal
import time

import pytest

from tests.cli.shell import TEAM, Shell


@pytest.fixture
def shell(tmp_path):
    return Shell(tmp_path)


def test_a_paused_run_is_edited_approved_and_resumed_from_other_processes(shell):
    assert shell("run", TEAM, "refund 500", "--run-id", "t", code=3) == ""
    assert "quarterdeck approve" in shell.err
    (item,) = shell("approvals", "--json")
    assert (item["args"], item["reason"]) == ({"amount": "500"}, "over 100")
    shell("approve", item["id"], "--args", "amount=150", "--by", "ops")
    shell("reject", item["id"], code=2)
    assert shell("resume", TEAM, "t") == "Settled: refund 500\n"
    assert shell.paid == ["150"]
    assert "policy of refund: ask" not in shell.err  # the second check asks nobody
    assert [(row["run_id"], row["status"]) for row in shell("runs", "--json")] == [
        ("t", "completed")
    ]
    timeline = shell("show", "t")
    for line in ("→ action", "signs off refund", "ops decides: approve", "approved by ops"):
        assert line in timeline


@pytest.mark.parametrize(
    ("moment", "resolution"),
    [
        ("before", None),
        ("inside, unpaid", "--not-happened"),
        ("inside, paid", "--happened"),
        ("after", None),
    ],
)
def test_kill_9_around_a_refund_never_pays_twice(shell, moment, resolution):
    shell("run", TEAM, "refund 5", "--run-id", "t", code=-signal.SIGKILL, CRASH=moment)
    if resolution:
        (item,) = shell("resume", TEAM, "t", "--json", code=3)["pending"]
        assert item["kind"] == "in_doubt"
        shell("resolve", item["id"], resolution)
    result = shell("resume", TEAM, "t", "--json")
    assert (shell.paid, len(result["writes"])) == (["5"], 1)


def test_processes_that_approve_and_resume_at_once_pay_once(shell):
    (item,) = shell("run", TEAM, "refund 500", "--run-id", "t", "--json", code=3)["pending"]
    approvers = [shell.start("approve", item["id"]) for _ in range(2)]
    assert sorted(process.wait() for process in approvers) == [0, 2]
    resumers = [shell.start("resume", TEAM, "t") for _ in range(3)]
    codes = {process.wait() for process in resumers}
    assert (codes - {2}, shell.paid) == ({0}, ["500"])


def test_ctrl_c_leaves_a_resumable_run(shell):
    # A shell's background job ignores SIGINT, and its children would inherit that.
    inherited = signal.signal(signal.SIGINT, signal.default_int_handler)
    process = shell.start("run", TEAM, "refund 5", "--run-id", "t", STALL="before")
    signal.signal(signal.SIGINT, inherited)
    while process.poll() is None and not (shell.folder / "stalled").exists():
        time.sleep(0.02)
    process.send_signal(signal.SIGINT)
    _, err = process.communicate()
    assert (process.returncode, "quarterdeck resume" in err, "Traceback" in err) == (
        130,
        True,
        False,
    )
    shell("resume", TEAM, "t")
    assert shell.paid == ["5"]


def test_a_stopped_run_exits_4_until_its_limit_is_raised_or_it_is_cancelled(shell):
    for run_id in "ab":
        shell("run", TEAM, "refund 5", "--run-id", run_id, "--limit", "max_model_calls=1", code=4)
    shell("resume", TEAM, "a", "--limit", "max_model_calls=9")
    shell("cancel", "b")
    shell("resume", TEAM, "b", "--limit", "max_model_calls=9", code=4)
    assert shell.paid == ["5"]


def test_a_tickets_text_cannot_drive_the_terminal(shell):
    shell("run", TEAM, "\x1b]0;owned\x07\x1b[2J [bold]hi[/] \udc80\x9b 5", "--run-id", "t")
    printed = shell.out + shell.err + shell("show", "t", "--full") + shell("runs")
    assert "[bold]hi[/]" in printed
    assert not set(printed) & set("\x1b\x07\x9b")


@pytest.mark.parametrize(
    ("words", "fix"),
    [
        (("run", "nowhere:team", "hi"), "no module 'nowhere'"),
        (("run", TEAM + "s", "hi"), "Its teams: team"),
        (("run", TEAM, "hi", "--model", "gpt"), "openai:NAME"),
        (("run", TEAM, "hi", "--store", "runs.db"), "sqlite:///runs.db"),
        (("run", TEAM, "hi", "--limit", "calls=3"), "max_model_calls"),
        (("run", TEAM), "--from FILE"),
        (("show", "t"), "no store at quarterdeck.db"),
    ],
)
def test_misuse_exits_2_with_the_fix(shell, words, fix):
    assert shell(*words, code=2) == ""
    assert fix in shell.err


def test_a_tool_that_misses_its_caller_is_explained(shell):
    (shell.folder / "mine.py").write_text(
        "import quarterdeck as qd\n"
        "from quarterdeck.testing import ScriptedModel\n"
        "@qd.read_tool\n"
        "def who(ctx) -> str: return ctx.caller['email']\n"
        "team = qd.Agent('a', 'Help.', tools=[who])\n"
        "model = ScriptedModel({'a': [qd.call('who'), 'Done.']})\n"
    )
    shell("run", "mine:team", "Hi")
    assert "without --caller" in shell.err
