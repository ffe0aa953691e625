"""Real servers for tests and scripts, on loopback, from the system's or conda-forge's binaries.

`postgres_url()` gives an empty database and `temporal_address()` a Temporal server. Each server
starts on first use and stops when the process exits. A test that stops or crashes Postgres takes
one of its own: `with Postgres() as server`.
"""

import atexit
import functools
import os
import pwd
import secrets
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from urllib.parse import urlsplit

import psycopg
import pytest

NODE_FOLDER = Path(__file__).with_name("node")


def postgres_url():
    return _shared(Postgres).new_database()


def temporal_address():
    return _shared(Temporal).address


def issuer_url():
    return _shared(Issuer).url


def store_url(kind, folder):
    """An empty store: `kind` is "memory", "sqlite" or "postgres"."""
    if kind == "postgres":
        return postgres_url()
    return {"memory": "memory://", "sqlite": f"sqlite:///{folder}/{secrets.token_hex(4)}.db"}[kind]


def node(package):
    """The Node program, if it is there and tests/node has this package."""
    if not (NODE_FOLDER / "node_modules" / package).exists():
        _missing(package, command="cd tests/node && npm install --no-package-lock")
    return shutil.which("node") or _missing("Node", "nodejs")


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


@functools.cache
def _shared(kind):
    server, owner = kind().__enter__(), os.getpid()
    atexit.register(lambda: os.getpid() == owner and server.__exit__())
    return server


def _missing(program, package=None, command=None):
    command = command or f"micromamba install {package}"
    message = f"{program} is not installed. Install it, such as with: {command}"
    if os.environ.get("CI", "").lower() == "true" or "PYTEST_CURRENT_TEST" not in os.environ:
        raise RuntimeError(message)
    pytest.skip(message)


class _Server:
    stop_signal = signal.SIGKILL

    def __init__(self):
        self.folder = Path(tempfile.mkdtemp(prefix="quarterdeck-"))
        self.port = free_port()
        self.process = None

    def __enter__(self):
        try:
            self.start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        self.stop()
        shutil.rmtree(self.folder, ignore_errors=True)

    def stop(self, how=None):
        if self.process is not None:
            self.process.send_signal(how or self.stop_signal)
            self.process.wait()
            self.process = None

    def _account(self):
        """Postgres and PgBouncer refuse to run as root."""
        if os.geteuid() != 0:
            return {}
        nobody = pwd.getpwnam("nobody")
        os.chown(self.folder, nobody.pw_uid, nobody.pw_gid)
        return {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}

    def _is_ready(self):
        with socket.socket() as probe:
            return not probe.connect_ex(("127.0.0.1", self.port))

    def _launch(self, command, **options):
        log = self.folder / "log"
        with log.open("a") as output:
            self.process = subprocess.Popen(
                command, stdin=subprocess.DEVNULL, stdout=output, stderr=output, cwd=self.folder,
                **options,
            )  # fmt: skip
        deadline = time.monotonic() + 120
        while not self._is_ready():
            if self.process.poll() is not None or time.monotonic() > deadline:
                raise RuntimeError(f"{command[0]} did not start:\n{log.read_text()[-2000:]}")
            time.sleep(0.05)


class Postgres(_Server):
    """`settings` are the server's. `stop()` is a crash, and `stop(signal.SIGINT)` a shutdown."""

    stop_signal = signal.SIGQUIT

    def __init__(self, **settings):
        self.binaries = _postgres_binaries()
        super().__init__()
        self.settings = {"fsync": "off", "max_connections": 300, **settings}
        self._password = secrets.token_hex(8)

    def url(self, database="postgres"):
        return f"postgresql://tests:{self._password}@127.0.0.1:{self.port}/{database}"

    def new_database(self, options=""):
        name = f"test_{secrets.token_hex(6)}"
        with psycopg.connect(self.url(), autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name} {options}")
        return self.url(name)

    def start(self):
        account, data = self._account(), self.folder / "data"
        if not data.exists():
            password = self.folder / "password"
            password.write_text(self._password)
            password.chmod(0o644)
            options = ["-U", "tests", "-A", "password", f"--pwfile={password}", "-E", "UTF8"]
            subprocess.run(
                [self.binaries / "initdb", "-D", data, "--no-sync", "--no-locale", *options],
                check=True, stdout=subprocess.DEVNULL, cwd=self.folder, **account,
            )  # fmt: skip
        place = {"port": self.port, "listen_addresses": "127.0.0.1", "unix_socket_directories": ""}
        flags = [f"--{name}={value}" for name, value in (self.settings | place).items()]
        self._launch([self.binaries / "postgres", "-D", data, *flags], **account)

    def _is_ready(self):
        try:
            psycopg.connect(self.url(), connect_timeout=5).close()
        except psycopg.OperationalError:
            return False
        return True


def _postgres_binaries():
    on_path = [Path(found).resolve()] if (found := shutil.which("initdb")) else []
    debian = sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"), reverse=True)
    for initdb in (*debian, *on_path, Path(sys.prefix, "bin", "initdb")):
        if initdb.with_name("postgres").exists():
            return initdb.parent
    return _missing("Postgres", "postgresql")


class PgBouncer(_Server):
    """In transaction mode, with few server connections, in front of the database at `url`."""

    def __init__(self, url):
        found = shutil.which("pgbouncer") or shutil.which("pgbouncer", path="/usr/sbin")
        self.program = found or _missing("PgBouncer", "pgbouncer")
        super().__init__()
        self._target = urlsplit(url)
        self.url = url.replace(f":{self._target.port}/", f":{self.port}/")

    def start(self):
        target = self._target
        (self.folder / "users").write_text(f'"{target.username}" "{target.password}"')
        (self.folder / "pgbouncer.ini").write_text(
            f"[databases]\n* = host=127.0.0.1 port={target.port}\n[pgbouncer]\n"
            f"listen_addr = 127.0.0.1\nlisten_port = {self.port}\nunix_socket_dir =\n"
            "auth_type = plain\nauth_file = users\npool_mode = transaction\ndefault_pool_size = 3\n"
        )
        self._launch([self.program, "pgbouncer.ini"], **self._account())


class Issuer(_Server):
    """An OpenID Connect provider. It answers once a test has posted settings to its /control."""

    def __init__(self):
        self.program = node("oidc-provider")
        super().__init__()
        self.url = f"http://127.0.0.1:{self.port}"

    def start(self):
        self._launch([self.program, NODE_FOLDER / "issuer.js", str(self.port)])


class Temporal(_Server):
    """Temporal's development server. With `on_disk`, its state outlasts `stop()`."""

    def __init__(self, on_disk=False):
        self.program = shutil.which("temporal") or _missing("Temporal", "temporalio-cli")
        super().__init__()
        self.address = f"127.0.0.1:{self.port}"
        self._options = ["--db-filename", self.folder / "temporal.db"] if on_disk else []

    def start(self):
        place = ["--ip", "127.0.0.1", "--port", str(self.port), "--headless"]
        self._launch([self.program, "server", "start-dev", *place, *self._options])

    def _is_ready(self):
        with socket.socket() as probe:
            if probe.connect_ex(("127.0.0.1", self.port)):
                return False
        check = ["operator", "namespace", "describe", "-n", "default", "--address", self.address]
        return subprocess.run([self.program, *check], capture_output=True).returncode == 0
