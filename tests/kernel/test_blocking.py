"""The sync entries share one bridge, which survives a fork and Ctrl-C."""

import os
import subprocess
import sys

import pytest

FORK = """
import os, quarterdeck as qd
from quarterdeck.testing import ScriptedModel, call

@qd.read_tool
def look() -> str:
    return "seen"

agent = qd.Agent("a", "Help.", tools=[look])
runtime = qd.Runtime(model=ScriptedModel({"a": [call("look"), "Hi."]}))
team = qd.build_team(lambda s: "FINISH" if s.get("n") else "w", {"w": lambda s: {"n": 1}})
def both():
    print(runtime.run_sync(agent, "Hi").status, team({})["n"], flush=True)
both()
if (child := os.fork()) == 0:
    both()
    os._exit(0)
os.waitpid(child, 0)
both()
"""

INTERRUPT = """
import asyncio, os, signal, quarterdeck as qd

async def worker(state):
    try:
        os.kill(os.getpid(), signal.SIGINT)
        await asyncio.sleep(600)
    finally:
        print("wound up", flush=True)

signal.signal(signal.SIGINT, signal.default_int_handler)
try:
    qd.build_team(lambda state: "w", {"w": worker})({})
except KeyboardInterrupt:
    print("interrupted")
"""


def printed(program):
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, timeout=120)
    assert done.returncode == 0, done.stderr
    return done.stdout.decode().splitlines()


@pytest.mark.skipif(not hasattr(os, "fork"), reason="this system cannot fork")
def test_a_forked_child_and_its_parent_both_go_on():
    assert printed(FORK) == ["completed 1"] * 3


def test_ctrl_c_winds_up_the_work_before_it_is_raised():
    assert printed(INTERRUPT) == ["wound up", "interrupted"]
