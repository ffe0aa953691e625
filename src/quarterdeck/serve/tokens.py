"""Named tokens with roles, and the sign-in links and browser sessions made from them.

Every secret is 256 random bits, so a plain SHA-256 is all that needs to be stored.
"""

from __future__ import annotations

import hashlib
import os
import secrets
import sqlite3
import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from quarterdeck.core.errors import Conflict, NotFound, StoreError, UsageError
from quarterdeck.core.text import check_name
from quarterdeck.private_files import create_private
from quarterdeck.values.codec import decode, dumps, encode, fingerprint, loads

ROLES = ("submit", "view", "approve")
_GRANTABLE = (*ROLES, "freeze")  # no token may freeze writes unless it was made to
LINK_SECONDS = 15 * 60
SESSION_SECONDS = 12 * 3600

_COLUMNS = "name, roles, caller, created_at, approver_roles, person"

_APPLICATION_ID = 0x51445356  # "QDSV"
_MIGRATIONS = (
    (
        """CREATE TABLE tokens (name TEXT PRIMARY KEY, hash TEXT NOT NULL UNIQUE,
            roles TEXT NOT NULL, caller TEXT NOT NULL, created_at REAL NOT NULL)""",
        """CREATE TABLE passes (hash TEXT PRIMARY KEY, kind TEXT NOT NULL, csrf TEXT NOT NULL,
            name TEXT NOT NULL REFERENCES tokens ON DELETE CASCADE, expires_at REAL NOT NULL)""",
        "CREATE TABLE delivered (id TEXT, team TEXT, PRIMARY KEY (team, id))",
        f"PRAGMA application_id = {_APPLICATION_ID}",
    ),
    (
        "ALTER TABLE tokens ADD approver_roles TEXT NOT NULL DEFAULT '[]'",
        "ALTER TABLE tokens ADD person TEXT NOT NULL DEFAULT ''",
        "UPDATE tokens SET person = name",
    ),
    ("CREATE TABLE revoked (name TEXT NOT NULL, person TEXT NOT NULL, time REAL NOT NULL)",),
)


@dataclass(frozen=True, slots=True)
class Token:
    """Who is calling the server. If `caller` is set, it reaches only that caller's runs.

    `roles` say which routes it may use, and `approver_roles` which of a policy's roles it holds.
    Its decisions are recorded as `person`'s, so all of one person's tokens are one approver.
    """

    name: str
    roles: tuple[str, ...]
    caller: Any = None
    created_at: float = 0.0
    approver_roles: tuple[str, ...] = ()
    person: str = ""

    @property
    def is_staff(self) -> bool:
        """Whether it reads runs that others submitted, and the inner workings of any run."""
        return "view" in self.roles or "approve" in self.roles

    @property
    def caller_hash(self) -> str | None:
        """That of its caller, as a run's row has it. None if it is bound to no caller."""
        return None if self.caller is None else fingerprint(encode(self.caller, "caller"))


class BrowserSession(NamedTuple):
    """A browser's two secrets: the cookie reads, and a change needs both."""

    cookie: str
    csrf: str


class Tokens:
    """The tokens in a file, or in memory if there is no path. Changes apply at once."""

    def __init__(self, path: str | os.PathLike[str] | None = None) -> None:
        self._file = ServerFile(path)

    def create(
        self,
        name: str,
        roles: Iterable[str],
        *,
        caller: Any = None,
        approver_roles: Iterable[str] = (),
        person: str | None = None,
    ) -> str:
        """Make a token and return its secret, which cannot be read again.

        Args:
            roles: Any of "submit", "view", "approve" and "freeze".
            caller: Whom all its runs act for. Whatever its roles, it reaches no other caller's.
            approver_roles: The roles that it holds when a policy asks for one, such as "finance".
            person: Whose it is, if not `name`'s. One person's tokens count as one approver.
        """
        check_name(name, "A token's name")
        person = name if person is None else check_name(person, "A token's person")
        given = {roles} if isinstance(roles, str) else set(roles)
        if not given or not given <= set(_GRANTABLE):
            raise UsageError(
                f"A token needs one or more of the roles {', '.join(_GRANTABLE)}, "
                f"not {sorted(given)!r:.80}. A role that a policy asks for is an approver role: "
                "pass approver_roles=, or --approver-role."
            )
        listed = [approver_roles] if isinstance(approver_roles, str) else approver_roles
        approves_as = sorted({check_name(role, "An approver role") for role in listed})
        if approves_as and "approve" not in given:
            raise UsageError("A token with approver roles also needs the role approve.")
        secret = f"qd_{secrets.token_urlsafe(32)}"
        held = " ".join(role for role in _GRANTABLE if role in given)
        row = (name, _hash(secret), held, dumps(encode(caller, "caller")), time.time())
        insert = "INSERT OR IGNORE INTO tokens VALUES (?, ?, ?, ?, ?, ?, ?) RETURNING 1"
        if not self._file.execute(insert, *row, dumps(approves_as), person):
            raise Conflict(f"There is a token named '{name}'. Revoke it, or choose another name.")
        return secret

    def all(self) -> list[Token]:
        """The tokens, oldest first, without their secrets."""
        rows = self._file.execute(f"SELECT {_COLUMNS} FROM tokens ORDER BY created_at")
        return [_token(*row) for row in rows]

    def revoke(self, name: str) -> None:
        """End a token, with its links and sessions."""
        check_name(name, "A token's name")
        remember = "INSERT INTO revoked SELECT name, person, ? FROM tokens WHERE name = ?"
        self._file.execute(remember, time.time(), name)
        if not self._file.execute("DELETE FROM tokens WHERE name = ? RETURNING 1", name):
            raise _no_token(name)

    def link(self, name: str, url: str) -> str:
        """A link to the console at `url` that signs in as `name`, once, within 15 minutes.

        It holds a code and not the token, after a '#', which browsers send to no server.
        """
        return f"{url.rstrip('/')}/#code={_issue(self._file, name, 'link', LINK_SECONDS)}"

    def close(self) -> None:
        """Close the file."""
        self._file.close()


class Credentials:
    """The server's side of the tokens: whose a secret, a link or a session is."""

    def __init__(self, tokens: Tokens) -> None:
        self.file = tokens._file

    def by_secret(self, secret: str) -> Token | None:
        return self._find("FROM tokens WHERE hash = ?", _hash(secret))

    def by_session(self, cookie: str, csrf: str | None = None) -> Token | None:
        """The session's token. If `csrf` is given, it must be the session's too."""
        return self._find(
            "FROM tokens JOIN passes USING (name) WHERE kind = 'session' AND passes.hash = ?"
            " AND expires_at > ? AND csrf = coalesce(?, csrf)",
            _hash(cookie),
            time.time(),
            None if csrf is None else _hash(csrf),
        )

    def people(self, name: str, since: float) -> list[str]:
        """Those who have had a token of this name at any time since then."""
        select = (
            "SELECT person FROM tokens WHERE name = ?"
            " UNION SELECT person FROM revoked WHERE name = ? AND time >= ?"
        )
        return [person for (person,) in self.file.execute(select, name, name, since)]

    def spend_link(self, code: str) -> Token | None:
        spend = "DELETE FROM passes WHERE kind = 'link' AND hash = ? AND expires_at > ?"
        for (name,) in self.file.execute(f"{spend} RETURNING name", _hash(code), time.time()):
            return self._find("FROM tokens WHERE name = ?", name)
        return None

    def open_session(self, name: str) -> BrowserSession:
        csrf = secrets.token_urlsafe(32)
        return BrowserSession(_issue(self.file, name, "session", SESSION_SECONDS, csrf), csrf)

    def close_session(self, cookie: str) -> None:
        self.file.execute("DELETE FROM passes WHERE hash = ?", _hash(cookie))

    def _find(self, where: str, *values: object) -> Token | None:
        rows = self.file.execute(f"SELECT {_COLUMNS} {where}", *values)
        return _token(*rows[0]) if rows else None


def _issue(file: ServerFile, name: str, kind: str, seconds: float, csrf: str = "") -> str:
    check_name(name, "A token's name")
    secret = secrets.token_urlsafe(32)
    now = time.time()
    file.execute("DELETE FROM passes WHERE expires_at <= ?", now)
    insert = "INSERT INTO passes SELECT ?, ?, ?, name, ? FROM tokens WHERE name = ? RETURNING 1"
    if not file.execute(insert, _hash(secret), kind, _hash(csrf), now + seconds, name):
        raise _no_token(name)
    return secret


def _hash(secret: str) -> str:
    return hashlib.sha256(secret.encode(errors="surrogatepass")).hexdigest()


def _token(
    name: str, roles: str, caller: str, created_at: float, approver_roles: str, person: str
) -> Token:
    approves_as = tuple(loads(approver_roles))
    return Token(name, tuple(roles.split()), decode(loads(caller)), created_at, approves_as, person)


def _no_token(name: str) -> NotFound:
    return NotFound(f"There is no token named '{name}'. `quarterdeck tokens list` lists them.")


class ServerFile:
    """The server's own SQLite file: hashes of tokens and sessions, and the webhooks delivered."""

    def __init__(self, path: str | os.PathLike[str] | None) -> None:
        self.path = None if path is None else Path(path).expanduser()
        self._lock = threading.Lock()
        with self._explained():
            if self.path is not None and not self.path.exists():
                self.path.parent.mkdir(parents=True, exist_ok=True)
                create_private(self.path)
            self._db = sqlite3.connect(
                self.path or ":memory:", isolation_level=None, check_same_thread=False
            )
            try:
                self._prepare()
            except BaseException:
                self._db.close()
                raise

    def execute(self, sql: str, *values: object) -> list[Any]:
        """Run one statement as its own transaction, and return its rows."""
        with self._lock, self._explained():
            return self._db.execute(sql, values).fetchall()

    def close(self) -> None:
        self._db.close()

    def _prepare(self) -> None:
        db = self._db
        db.execute("PRAGMA foreign_keys = ON")
        db.execute("BEGIN IMMEDIATE")
        application, version, tables = db.execute(
            "SELECT *, (SELECT count(*) FROM sqlite_master)"
            " FROM pragma_application_id, pragma_user_version"
        ).fetchone()
        if tables and application != _APPLICATION_ID:
            raise StoreError(f"{self.path} is not a token file. Give the tokens their own file.")
        if version > len(_MIGRATIONS):
            raise StoreError(f"{self.path} has format {version}. Upgrade Quarterdeck to use it.")
        for reached, statements in enumerate(_MIGRATIONS[version:], version + 1):
            for statement in (*statements, f"PRAGMA user_version = {reached}"):
                db.execute(statement)
        db.execute("COMMIT")
        # Not a write-ahead log, which SQLite up to 3.51.2 can corrupt when two processes write. A
        # file that has one keeps it until no other process has it open.
        with suppress(sqlite3.OperationalError):
            db.execute("PRAGMA journal_mode = DELETE")

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except (OSError, sqlite3.Error) as error:
            raise StoreError(
                f"Cannot use the token file {self.path}: {error}. "
                "Check the path, and that you may write to it."
            ) from error
