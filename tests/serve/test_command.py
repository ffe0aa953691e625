import json
import re
import shlex
import signal
import subprocess
import sys

import pytest

from quarterdeck.serve.app import listen
from tests.serve.serving import QUARTERDECK, ROOT, Client, Process, until
from tests.services import temporal_address

TEAM, URL, SECRET = "tests.serve.desk:team", r"http://127\.0\.0\.1:\d+", r"qd_[\w-]{43}"


def quarterdeck(folder, *words):
    return subprocess.run([*QUARTERDECK, *words], cwd=folder, capture_output=True, text=True)


def serve(folder, *flags):
    return Process(folder, "serve", TEAM, "--port", "0", *flags, DESK_LEDGER="ledger")


async def test_the_first_start_logs_no_token_and_a_restart_keeps_the_tokens_and_runs(tmp_path):
    with serve(tmp_path) as first:
        advice = shlex.split(await first.printed(r"quarterdeck tokens create owner .*\n"))
        secret = quarterdeck(ROOT, *advice[1:]).stdout.strip()
        async with Client(await first.printed(URL), secret) as owner:
            paused, slow = await owner.run("refund 500"), await owner.submit("slow")
            frames = owner.events(paused["run_id"], stay=True)
            await anext(frames)
            await owner.post(f"/api/runs/{slow}/cancel")
            first.process.send_signal(signal.SIGTERM)
            assert [frame async for frame in frames]  # it closes, and is not cut off
        await until(lambda: first.process.poll() is not None)
        assert first.process.returncode == 0
        assert "qd_" not in first.log.read_text() and "#code" not in first.log.read_text()

    quarterdeck(tmp_path, "approve", paused["pending"][0]["id"], "--by", "ops")
    with serve(tmp_path) as second:
        async with Client(await second.printed(URL), secret) as owner:
            assert (await owner.settled(paused["run_id"]))["status"] == "completed"
        assert "qd_" not in second.log.read_text() and "#code" not in second.log.read_text()
    assert (tmp_path / "ledger").read_text() == "4417 500 ops\n"


def test_a_killed_server_loses_no_run_event_or_write():
    flags = ["--runs", "20", "--ramp", "0", "--model-seconds", "0.05"]
    command = [sys.executable, "-m", "benchmarks.soaks.server", *flags]
    load = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert load.returncode == 0, load.stdout + load.stderr
    assert json.loads(load.stdout)["orders_paid_once"] == 20


async def test_with_temporal_a_worker_runs_what_the_server_takes(tmp_path):
    flags = ("--temporal", temporal_address())
    with serve(tmp_path, *flags, "--max-queued", "1") as server:
        async with Client(await server.printed(URL), await server.owner()) as owner:
            run_id = await owner.submit("refund 500")
            assert (await owner.post("/api/runs", json={"input": "more"})).status_code == 429
            with Process(tmp_path, "worker", TEAM, *flags, DESK_LEDGER="workers-ledger"):
                frames = [frame async for frame in owner.events(run_id)]
                await owner.post(f"/api/pending/{frames[-1]['data']['pending'][0]['id']}/approve")
                assert (await owner.settled(run_id))["status"] == "completed"
    assert (tmp_path / "workers-ledger").read_text() == "4417 500 owner\n"
    assert not (tmp_path / "ledger").exists()


@pytest.fixture
def command(tmp_path, monkeypatch, capsys):
    """Runs `quarterdeck` in this process, and gives its exit code, stdout and stderr."""
    from quarterdeck.cli import main

    def run(*words):
        monkeypatch.setattr(sys, "argv", ["quarterdeck", *words])
        with pytest.raises(SystemExit) as stopped:
            main()
        return (stopped.value.code, *capsys.readouterr())

    monkeypatch.chdir(tmp_path)
    return run


@pytest.fixture
def apps(monkeypatch):
    """`serve` returns once it is ready, and leaves its application here."""
    made = []

    async def host(app, listener, on_ready):
        made.append(app)
        on_ready()

    monkeypatch.setattr("quarterdeck.serve.app.host", host)
    return made


def test_at_a_terminal_the_first_start_prints_a_token_and_a_link_once(command, apps, monkeypatch):
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    first, second = [command("serve", TEAM, "--port", "0")[1] for _ in range(2)]
    assert len(re.findall(SECRET, first)) == 1 and "#code=" in first
    assert "qd_" not in second and "#code=" not in second


def test_the_settings_for_signing_in_are_read_from_a_file(command, apps, tmp_path, monkeypatch):
    guide = (ROOT / "docs/guides/sign-in.md").read_text()
    good = re.search(r"```toml\n(.*?)```", guide, re.DOTALL)[1]
    words = ("serve", TEAM, "--port", "0", "--remind-after", "4h", "--oidc", "http://127.0.0.1/id")
    assert "--oidc-settings" in command(*words)[2]
    words += ("--oidc-settings", "people.toml")
    assert command(*words)[0] == 2
    for text, says in [
        ("", "client_id"),
        ("client_id = ", "people.toml"),
        (good.replace("[[grants]]", "[[grant]]"), "grant"),
        (good.replace("approver_roles", "approver_role"), "approver_role"),
        (good.replace('"view"', '"read"'), "submit, view"),
        (f'client_secret = "s3cret"\n{good}', "QUARTERDECK_OIDC_SECRET"),
        ('client_id = "a"\ngrants = "all"', "[[grants]]"),
    ]:
        (tmp_path / "people.toml").write_text(text)
        code, _, errors = command(*words)
        assert code == 2 and says in errors and "s3cret" not in errors

    monkeypatch.setenv("QUARTERDECK_OIDC_SECRET", "s3cret")
    (tmp_path / "people.toml").write_text(good, encoding="utf-8-sig", newline="\r\n")
    assert "redirect URI" in command(*words)[2]
    service = apps[0].state.service
    assert service.people.issuer.settings.client_secret == "s3cret"
    assert service.remind_after == 4 * 3600


def test_tokens_are_made_listed_linked_and_revoked(command):
    assert command("tokens", "list")[0] == 2
    made = command("tokens", "create", "kiosk", "--role", "view,submit", "--caller", "email=a@b.c")
    assert made[0] == 0 and made[1].startswith("qd_")
    (listed,) = json.loads(command("tokens", "list", "--json")[1])
    assert (listed["roles"], listed["caller"]) == (["submit", "view"], {"email": "a@b.c"})
    assert "kiosk" in command("tokens", "list")[1]
    assert "/#code=" in command("tokens", "link", "kiosk")[1]
    assert command("tokens", "create", "kiosk", "--role", "view")[0] == 2
    assert "submit, view, approve" in command("tokens", "create", "x", "--role", "admin")[2]
    assert [command("tokens", "revoke", "kiosk")[0] for _ in "12"] == [0, 2]


def test_a_namespace_that_temporal_lacks_is_refused_at_start(command):
    flags = ("--port", "0", "--temporal", temporal_address(), "--namespace", "missing")
    code, _, errors = command("serve", TEAM, *flags)
    assert code == 1 and "missing" in errors


def test_a_mistake_at_start_is_one_clear_error(command, monkeypatch):
    monkeypatch.delenv("QUARTERDECK_WEBHOOK_SECRET", raising=False)
    monkeypatch.delenv("QUARTERDECK_MODEL", raising=False)
    with listen("127.0.0.1", 0) as taken:
        port = str(taken.getsockname()[1])
        for words, says in [
            ((TEAM, "--port", port), "Choose another --port"),
            ((TEAM, "--port", "0", "--webhook", f"http://127.0.0.1:{port}"), "WEBHOOK_SECRET"),
            ((TEAM, "--port", "0", "--public-url", "desk.example.com"), "with its scheme"),
            ((TEAM, "--port", "0", "--reports", "nowhere"), "not a folder"),
            (("quarterdeck.suites.support:lookup", "--port", "0"), "model"),
        ]:
            code, out, errors = command("serve", *words)
            assert (code, out) == (2, "") and says in errors
