"""`quarterdeck case`."""

from __future__ import annotations

import asyncio
import sys
from pathlib import Path
from typing import Annotated

import typer

from quarterdeck.cli.loading import open_runtime
from quarterdeck.cli.options import DEFAULT_STORE, JsonOption, StoreOption, person
from quarterdeck.cli.output import print_json, progress, say
from quarterdeck.core.errors import UsageError
from quarterdeck.files.writing import write_text
from quarterdeck.journal.record import Record


def case(
    run_id: Annotated[str, typer.Argument(help="From `quarterdeck runs`.")],
    out: Annotated[Path | None, typer.Option(help="A new YAML file, in place of stdout.")] = None,
    case_id: Annotated[str | None, typer.Option("--id", help="By default, the run's.")] = None,
    by: Annotated[
        str | None, typer.Option(metavar="NAME", help="The case's author. By default, your login.")
    ] = None,
    store: StoreOption = DEFAULT_STORE,
    as_json: JsonOption = False,
) -> None:
    """Turn a run into a case for `compare`, with checks to fill in."""
    from quarterdeck.compare.suite.from_run import case_of, case_yaml

    async def read() -> Record:
        async with open_runtime(store) as runtime:
            return Record.load(run_id, await runtime.events(run_id))

    if out is not None and out.is_file():
        raise UsageError(f"{out} exists, and may hold checks that you wrote. Name a new file.")
    record = asyncio.run(read())
    data = case_of(record, person(by), case_id)
    if out is not None:
        write_text(out, case_yaml(record, data))
        say(progress, f"Wrote {out}. Fill in its setup and its checks.")
    if as_json:
        print_json(data)
    elif out is None:
        sys.stdout.write(case_yaml(record, data))
