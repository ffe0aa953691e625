"""Options that several commands share."""

from __future__ import annotations

import getpass
import re
from collections.abc import Sequence
from typing import Annotated

import typer

from quarterdeck.core.callers import pairs
from quarterdeck.core.errors import UsageError
from quarterdeck.core.limits import Limits
from quarterdeck.values.codec import Json, loads

DEFAULT_STORE = "sqlite:///quarterdeck.db"
_UNITS = {"s": 1, "m": 60, "h": 3600, "d": 86400, "w": 7 * 86400}

TeamArgument = Annotated[
    str, typer.Argument(metavar="MODULE:TEAM", help="A team, as app:team or path/app.py:team.")
]
TeamOrToolsArgument = Annotated[
    str,
    typer.Argument(metavar="MODULE:TEAM", help="A team or a list of tools, as app:team."),
]
StoreOption = Annotated[
    str,
    typer.Option("--store", envvar="QUARTERDECK_STORE", metavar="URL", help="Where runs are kept."),
]
ModelOption = Annotated[
    str | None,
    typer.Option(
        "--model",
        envvar="QUARTERDECK_MODEL",
        metavar="PROVIDER:NAME",
        help="The model for agents that have none of their own.",
    ),
]
VersionOption = Annotated[
    str,
    typer.Option(
        "--app-version",
        envvar="QUARTERDECK_APP_VERSION",
        metavar="TEXT",
        help="Your application's version, which the ledger keeps with each write.",
    ),
]
JsonOption = Annotated[bool, typer.Option("--json", help="Print JSON.")]
LimitOption = Annotated[
    list[str] | None,
    typer.Option("--limit", metavar="NAME=VALUE", help="A limit, as max_cost=0.5. Repeatable."),
]
CallerOption = Annotated[
    list[str] | None,
    typer.Option(metavar="NAME=VALUE", help="Only callers with this field. Repeatable, or JSON."),
]
ByOption = Annotated[
    str | None, typer.Option("--by", metavar="NAME", help="Who decides. By default, your login.")
]


def person(by: str | None) -> str:
    try:
        return by or getpass.getuser()
    except (KeyError, OSError):
        raise UsageError("Your login name is not known. Pass --by NAME.") from None


def json_or_text(text: str) -> Json:
    """A JSON object or array as data, and anything else as the text that it is."""
    try:
        return loads(text) if text.lstrip().startswith(("{", "[")) else text
    except ValueError:
        return text


def limits_from(given: Sequence[str] | None) -> Limits | None:
    chosen = {name.replace("-", "_"): value for name, value in pairs(given, "--limit").items()}
    lifted = {name: None for name, value in chosen.items() if str(value).lower() == "none"}
    return Limits(**(chosen | lifted)) if chosen else None


def duration(text: str, flag: str) -> float:
    """In seconds."""
    found = re.fullmatch(r"(\d{1,9}(?:\.\d+)?) ?([smhdw])", text.strip())
    if found is None:
        raise UsageError(
            f"{flag} takes a number and s, m, h, d or w, such as 4h or 30d, not {text!r:.40}."
        )
    return float(found[1]) * _UNITS[found[2]]


def listed(given: list[str] | None) -> list[str]:
    """The values of an option that may be repeated, or given once with commas."""
    return [each.strip() for value in given or () for each in value.split(",")]
