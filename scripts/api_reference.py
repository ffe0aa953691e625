"""Keeps what only Quarterdeck passes out of the API reference's signatures. See mkdocs.yml."""

from typing import Any

import griffe

MADE_BY_QUARTERDECK = {"BuiltTeam", "Run", "TeamAndDiagram", "Tool"}
INTERNAL = {
    "Report": "positions",
    "Results": "folder",
    "read_tool": "unknown",
    "write_tool": "unknown",
}


class HideInternals(griffe.Extension):
    def on_class(self, *, cls: griffe.Class, **_: Any) -> None:
        if cls.name in MADE_BY_QUARTERDECK and "__init__" in cls.members:
            cls.del_member("__init__")

    def on_function(self, *, func: griffe.Function, **_: Any) -> None:
        hidden = INTERNAL.get(func.parent.name if func.name == "__init__" else func.name)
        shown = [p for p in func.parameters if not p.name.startswith("_") and p.name != hidden]
        func.parameters = griffe.Parameters(*shown)
