import signal

from tests.cli.shell import TEAM, Shell


def test_show_and_runs_count_the_whole_conversation_and_explain_a_crash(tmp_path):
    shell = Shell(tmp_path)
    shell("run", TEAM, "refund 5", "--run-id", "t", code=-signal.SIGKILL, CRASH="after")
    first = shell("resume", TEAM, "t", "--json")["usage"]
    second = shell("run", TEAM, "refund 6", "--run-id", "t", "--follow-up", "--json", code=3)
    shell("approve", second["pending"][0]["id"])
    shell("resume", TEAM, "t")
    run = shell("show", "t", "--json")
    tokens = sum(u["input_tokens"] + u["output_tokens"] for u in (first, run["usage"]))
    assert run["total_usage"]["model_calls"] == first["model_calls"] + run["usage"]["model_calls"]
    assert (len(run["writes"]), len(run["all_writes"])) == (1, 2)
    assert f"{tokens:,}" in shell("runs")
    timeline = shell("show", "t")
    assert f"{tokens:,} tokens" in timeline and timeline.count("wrote: refund") == 2
    assert timeline.index("action lost a model call in a crash") < timeline.index("resumed")
