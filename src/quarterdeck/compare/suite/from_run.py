"""A stored run as a case, with checks left for a person to fill in."""

from __future__ import annotations

import contextlib
import json
from collections.abc import Iterator

from quarterdeck.core.errors import needs_extra, without_private
from quarterdeck.core.text import one_line
from quarterdeck.files import BadFile
from quarterdeck.journal.record import Record
from quarterdeck.journal.slots import CallSlot
from quarterdeck.testing.recorded_world import RecordedCall, recorded_calls
from quarterdeck.values.codec import Json, encode, plain, to_text
from quarterdeck.values.kept import noted


def case_of(record: Record, author: str, case_id: str | None = None) -> dict[str, Json]:
    """The customer's side and the approver's, and what its reads gave. It has no `expect`."""
    first, *later = (plain(turn.message["input"]) for turn in record.turns)
    answers = [
        to_text(item.decision["text"])
        for item in record.items.values()
        if item.decision is not None and item.decision["action"] == "answer"
    ]
    customer: dict[str, Json] = {"turns": list(map(to_text, later)), "answers": answers}
    customer["confirms"] = [
        _proposed(call) for call in record.calls if call.confirmation and call.confirmation.granted
    ]
    if (said := 1 + len(later) + len(answers)) > 10:
        customer["max_turns"] = 2 * said
    approver: dict[str, list[Json]] = {}
    for call in record.calls:
        for rule, calls in _decided(call):
            approver.setdefault(rule, []).append(calls)
    case = {
        "id": case_id or record.run_id,
        "author": author,
        "notes": f"From the run {record.run_id} of {record.team}, which is {record.status.value}.",
        "must_pass": True,
        "input": first,
        "caller": plain(record.caller),
        "customer": {name: value for name, value in customer.items() if value} or None,
        "approver": approver or None,
        "reads": [_read(call) for call in recorded_calls(record) if not call.writes],
    }
    return {name: value for name, value in case.items() if value is not None}


def case_yaml(record: Record, case: dict[str, Json]) -> str:
    """A suite refuses the case until it has a check, since what the run did is no right answer."""
    wrote = [{"tool": call.name, "args": plain(call.args.data)} for call in record.writes]
    read = list(dict.fromkeys(call.name for call in record.reads))
    hints = _yaml({"writes": wrote, "tools": read, "facts": []})
    head = _yaml([case | {"reads": list(map(_exact_in_yaml, case["reads"]))}])
    answer = one_line(to_text(record.turn.output.data or record.turn.reason), 400)
    lines = [
        "# This holds a real customer's words and data. Remove what is personal before you commit.",
        head.rstrip("\n"),
        "  setup: {} # what World.create needs, if a policy reads ctx.deps",
        "  expect:",
        "    # This is what the run did. Correct it to what should have happened.",
        *(f"    # {line}" for line in hints.splitlines()),
        f"    # It ended with: {answer}",
    ]
    return "\n".join(lines) + "\n"


def _read(call: RecordedCall) -> dict[str, Json]:
    """A result keeps its tags, since a policy may compare a Decimal or a date in it."""
    read = {"tool": call.tool, "args": plain(encode(call.args))}
    if call.error is not None:
        read["error"] = without_private(call.error)
    else:
        read["result"] = call.result.data
        if remark := noted(call.result.form, "remark"):
            read["remark"] = remark
    if call.after_writes:
        read["after_writes"] = call.after_writes
    return read


def _exact_in_yaml(read: dict[str, Json]) -> dict[str, Json]:
    """A suite's YAML takes some numbers, such as 1e-07, for text. JSON text is read exactly."""
    from quarterdeck.compare.suite.yaml_file import read_yaml

    result = [read.get("result")]
    with contextlib.suppress(BadFile):
        if json.dumps(read_yaml(_yaml(result), "")) == json.dumps([result]):
            return read
    rest = {name: value for name, value in read.items() if name != "result"}
    return rest | {"result_json": json.dumps(read["result"])}


def _yaml(data: Json) -> str:
    with needs_extra("compare", "quarterdeck case"):
        import yaml

    text: str = yaml.safe_dump(data, sort_keys=False, allow_unicode=True, width=90)
    return text


def _proposed(call: CallSlot) -> dict[str, Json]:
    return {"tool": call.name, "args": plain(call.proposed.data)}


def _decided(call: CallSlot) -> Iterator[tuple[str, Json]]:
    decision = call.approvals[-1].decision if call.approvals else None
    if decision is not None:
        calls = _proposed(call)
        if "args" in decision:
            yield "edit", calls | {"to": plain(decision["args"])}
        else:
            yield decision["action"], calls
