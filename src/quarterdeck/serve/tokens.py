"""Named tokens with roles, and the sign-in links made from them.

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
from typing import Any

from quarterdeck.core.errors import Conflict, NotFound, StoreError, UsageError
from quarterdeck.core.text import check_name
from quarterdeck.private_files import create_private
from quarterdeck.serve.refusals import Forbidden
from quarterdeck.values.codec import decode, dumps, encode, fingerprint, loads

ROLES = ("submit", "view", "approve")
_GRANTABLE = (*ROLES, "freeze", "settle", "call")  # a token has these only if it was made to
LINK_SECONDS = 15 * 60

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
    It owns runs under its `name`, and may name their caller only if it has `any_caller`.
    """

    name: str
    roles: tuple[str, ...]
    caller: Any = None
    created_at: float = 0.0
    approver_roles: tuple[str, ...] = ()
    person: str = ""
    any_caller: bool = False

    def __post_init__(self) -> None:
        check_name(self.name, "A token's name")
        given = _as_set(self.roles)
        if not given or not given <= set(_GRANTABLE):
            raise UsageError(
                f"A token needs one or more of the roles {', '.join(_GRANTABLE)}, "
                f"not {sorted(given)!r:.80}. A role that a policy asks for is an approver role: "
                "pass approver_roles=, or --approver-role."
            )
        approves_as = [
            check_name(role, "An approver role") for role in _as_set(self.approver_roles)
        ]
        if approves_as and "approve" not in given:
            raise UsageError("A token with approver roles also needs the role approve.")
        object.__setattr__(self, "roles", tuple(role for role in _GRANTABLE if role in given))
        object.__setattr__(self, "approver_roles", tuple(sorted(approves_as)))
        object.__setattr__(self, "person", check_name(self.person or self.name, "A token's person"))

    def caller_for(self, named: Any) -> Any:
        """Whom a request acts for, given the caller that it names, if any."""
        if self.caller is None and self.any_caller:
            return named
        own = self.name if self.caller is None else self.caller
        if named not in (None, own):
            raise Forbidden(f"The token '{self.name}' acts for one caller. Leave caller out.")
        return own

    @property
    def is_staff(self) -> bool:
        """Whether it reads runs that others submitted, and the inner workings of any run."""
        return "view" in self.roles or "approve" in self.roles

    @property
    def caller_hash(self) -> str | None:
        """That of its caller, as a run's row has it. None if it is bound to no caller."""
        return None if self.caller is None else fingerprint(encode(self.caller, "caller"))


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
            roles: Any of "submit", "view", "approve", "freeze", "settle" and "call".
            caller: Whom all its runs act for. Whatever its roles, it reaches no other caller's.
            approver_roles: The roles that it holds when a policy asks for one, such as "finance".
            person: Whose it is, if not `name`'s. One person's tokens count as one approver.
        """
        token = Token(
            name,
            tuple(_as_set(roles)),
            approver_roles=tuple(_as_set(approver_roles)),
            person="" if person is None else check_name(person, "A token's person"),
        )
        secret = f"qd_{secrets.token_urlsafe(32)}"
        held = " ".join(token.roles)
        row = (name, digest(secret), held, dumps(encode(caller, "caller")), time.time())
        insert = "INSERT OR IGNORE INTO tokens VALUES (?, ?, ?, ?, ?, ?, ?) RETURNING 1"
        if not self._file.execute(insert, *row, dumps(token.approver_roles), token.person):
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
        check_name(name, "A token's name")
        code = secrets.token_urlsafe(32)
        now = time.time()
        self._file.execute("DELETE FROM passes WHERE expires_at <= ?", now)
        add = "INSERT INTO passes SELECT ?, 'link', '', name, ? FROM tokens WHERE name = ?"
        if not self._file.execute(f"{add} RETURNING 1", digest(code), now + LINK_SECONDS, name):
            raise _no_token(name)
        return f"{url.rstrip('/')}/#code={code}"

    def close(self) -> None:
        """Close the file."""
        self._file.close()


class Credentials:
    """The server's side of the tokens: whose a secret or a link is."""

    def __init__(self, tokens: Tokens) -> None:
        self.file = tokens._file

    def by_hash(self, token_hash: str) -> Token | None:
        rows = self.file.execute(f"SELECT {_COLUMNS} FROM tokens WHERE hash = ?", token_hash)
        return _token(*rows[0]) if rows else None

    def people(self, name: str, since: float) -> list[str]:
        """Those who have had a token of this name at any time since then."""
        select = (
            "SELECT person FROM tokens WHERE name = ?"
            " UNION SELECT person FROM revoked WHERE name = ? AND time >= ?"
        )
        return [person for (person,) in self.file.execute(select, name, name, since)]

    def spend_link(self, code: str) -> str | None:
        """The hash of the link's token."""
        spend = (
            "DELETE FROM passes WHERE kind = 'link' AND hash = ? AND expires_at > ?"
            " RETURNING (SELECT tokens.hash FROM tokens WHERE tokens.name = passes.name)"
        )
        rows = self.file.execute(spend, digest(code), time.time())
        return rows[0][0] if rows else None


def digest(secret: str) -> str:
    return hashlib.sha256(secret.encode(errors="surrogatepass")).hexdigest()


def _as_set(names: Iterable[str]) -> set[str]:
    return {names} if isinstance(names, str) else set(names)


def _token(
    name: str, roles: str, caller: str, created_at: float, approver_roles: str, person: str
) -> Token:
    bound_to = decode(loads(caller))
    return Token(
        name,
        tuple(roles.split()),
        caller=bound_to,
        created_at=created_at,
        approver_roles=tuple(loads(approver_roles)),
        person=person,
        any_caller=bound_to is None,
    )


def _no_token(name: str) -> NotFound:
    return NotFound(f"There is no token named '{name}'. `quarterdeck tokens list` lists them.")


class ServerFile:
    """The server's own SQLite file: hashes of tokens and links, and the webhooks delivered."""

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
