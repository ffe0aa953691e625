"""Reading users' tables.

`read_table` takes CSV, TSV, JSON Lines or a JSON array, as people and spreadsheets save them. Each
`Row` knows its file and line, and parses its own cells. `read_text` decodes any other text file.
"""

from quarterdeck.files.table import Row, Table, read_table
from quarterdeck.files.text import BadFile, read_text

__all__ = ["BadFile", "Row", "Table", "read_table", "read_text"]
