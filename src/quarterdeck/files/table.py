"""Reading a table, whatever its format."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping, Sequence
from os import PathLike

from quarterdeck.files.columns import Columns
from quarterdeck.files.delimited import read_delimited
from quarterdeck.files.objects import looks_like_json, read_objects
from quarterdeck.files.rows import Conventions, Row, Table
from quarterdeck.files.text import BadFile, read_text, unfenced
from quarterdeck.values.codec import Json


def read_table(
    path: str | PathLike[str],
    *,
    required: Iterable[str] = (),
    optional: Iterable[str] = (),
    may_be_empty: Collection[str] = (),
    aliases: Mapping[str, Sequence[str]] | None = None,
    encoding: str | None = None,
) -> Table:
    """Read CSV, TSV, JSON Lines or a JSON array.

    Name columns in snake_case: headings match whatever their case, spacing and punctuation, and
    `aliases` gives a column's other headings, best first. Columns not named are kept too.

    A row that is malformed, or leaves empty a `required` column that is not in `may_be_empty`,
    goes into `Table.problems` and the rest are read. `BadFile` is raised only when the file as a
    whole cannot be read.
    """
    file = str(path)
    text = unfenced(read_text(path, encoding=encoding))
    columns = Columns(required, optional, aliases or {})
    names: list[str]
    found: Sequence[tuple[int, Mapping[str, Json]] | BadFile]
    if looks_like_json(text) or file.lower().endswith((".json", ".jsonl", ".ndjson")):
        separator, names, found = ",", [], list(read_objects(text, file, columns))
    else:
        separator, names, found = read_delimited(text, file, columns)

    records = [item[1] for item in found if not isinstance(item, BadFile)]
    conventions = Conventions(records, point_by_default=separator != ";")
    filled = [name for name in columns.required if name not in may_be_empty]
    rows, problems = [], []
    for item in found:
        if isinstance(item, BadFile):
            problems.append(item)
            continue
        row = Row(file, item[0], item[1], conventions)
        if empty := [name for name in filled if not row.text(name)]:
            problems.append(row.error(f"no {' or '.join(empty)}. Fill it in, or remove the row."))
        else:
            rows.append(row)
    names = names or list(dict.fromkeys(name for record in records for name in record))
    return Table(file, tuple(names), tuple(rows), tuple(problems))
