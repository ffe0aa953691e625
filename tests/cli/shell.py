import json
import os
import subprocess
import sys
from pathlib import Path

TEAM = f"{Path(__file__).with_name('desk.py')}:team"


class Shell:
    """Runs the real command, in a process of its own, in one folder."""

    def __init__(self, folder):
        self.folder = folder

    def start(self, *words, **env):
        clean = {k: v for k, v in os.environ.items() if not k.startswith("QUARTERDECK_")}
        return subprocess.Popen(
            [sys.executable, "-m", "quarterdeck", *words],
            cwd=self.folder,
            env=clean | env,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )

    def __call__(self, *words, code=0, **env):
        process = self.start(*words, **env)
        self.out, self.err = process.communicate()
        assert process.returncode == code, self.err
        assert "Traceback" not in self.err
        return json.loads(self.out) if "--json" in words else self.out

    @property
    def paid(self):
        ledger = self.folder / "ledger"
        return ledger.read_text().split() if ledger.exists() else []
