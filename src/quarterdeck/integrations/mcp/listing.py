"""A server's list of tools: read so that one odd tool spoils no other, and kept for an outage."""

from __future__ import annotations

import hashlib
import json
import os
import tempfile
from dataclasses import dataclass, field
from pathlib import Path

from mcp import types
from mcp_types.methods import validate_server_result
from pydantic import ValidationError

from quarterdeck.core.errors import UsageError
from quarterdeck.values.codec import Json


@dataclass(slots=True)
class Listing:
    """`odd` says, by name, what is wrong with each tool that the protocol does not allow."""

    tools: dict[str, types.Tool] = field(default_factory=dict)
    odd: dict[str, str] = field(default_factory=dict)

    def save(self, path: Path) -> None:
        tools = [
            tool.model_dump(mode="json", by_alias=True, exclude_none=True)
            for tool in self.tools.values()
        ]
        text = json.dumps({"tools": tools}, indent=2) + "\n"
        if path.exists() and path.read_text(errors="replace") == text:
            return
        path.parent.mkdir(parents=True, exist_ok=True)
        # Several processes may start at once, and none may read half a file.
        with tempfile.NamedTemporaryFile("w", dir=path.parent, delete=False) as draft:
            draft.write(text)
        os.replace(draft.name, path)

    @classmethod
    def load(cls, path: Path) -> Listing:
        try:
            listed = types.ListToolsResult.model_validate(json.loads(path.read_bytes()))
        except (OSError, ValueError):
            raise UsageError(
                f"{path} is not a list of MCP tools. Delete it, and load the team once while its "
                "server is up."
            ) from None
        return cls({tool.name: tool for tool in listed.tools})


def sift(page: Json, version: str, odd: dict[str, str]) -> Json:
    """A raw page without the tools that go into `odd`: the SDK would refuse all of it for one."""
    if not isinstance(page.get("tools"), list):
        return page
    usable = []
    for tool in page["tools"]:
        if not isinstance(tool, dict):
            continue
        if isinstance(schema := tool.get("inputSchema", {}), dict):
            tool = tool | {"inputSchema": {"type": "object"} | schema}
        try:
            validate_server_result("tools/list", version, page | {"tools": [tool]})
            usable.append(tool)
        except ValidationError as error:
            first = error.errors()[0]
            if first["loc"][:1] != ("tools",):  # the fault is the page's
                raise
            where = ".".join(map(str, first["loc"][2:]))
            odd[str(tool.get("name"))] = f"{where}: {first['msg']}"
    return page | {"tools": usable}


def in_cache(server: object) -> Path:
    """Where a server's listing is kept by default. Its name is a hash, as an address has keys."""
    cache = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    name = hashlib.sha256(ascii(server).encode()).hexdigest()[:24]
    return Path(cache, "quarterdeck", "mcp", f"{name}.json")
