"""A stored run as a case, with checks left for a person to fill in."""

from __future__ import annotations

from collections.abc import Iterator

from quarterdeck.core.errors import needs_extra
from quarterdeck.core.text import one_line
from quarterdeck.journal.record import Record
from quarterdeck.journal.slots import CallSlot
from quarterdeck.values.codec import Json, plain, to_text


def case_of(record: Record, author: str, case_id: str | None = None) -> dict[str, Json]:
    """The customer's side and the approver's, as they were. It has no `expect`."""
    first, *later = (plain(turn.message["input"]) for turn in record.turns)
    answers = [
        to_text(item.decision["text"])
        for item in record.items.values()
        if item.decision is not None and item.decision["action"] == "answer"
    ]
    customer: dict[str, Json] = {"turns": list(map(to_text, later)), "answers": answers}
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
        "input": first,
        "caller": plain(record.caller),
        "customer": {name: value for name, value in customer.items() if value} or None,
        "approver": approver or None,
    }
    return {name: value for name, value in case.items() if value is not None}


def case_yaml(record: Record, case: dict[str, Json]) -> str:
    """A suite refuses the case until it has a check, since what the run did is no right answer."""
    with needs_extra("compare", "quarterdeck case"):
        import yaml

    def lines(data: Json, start: str) -> list[str]:
        text = yaml.safe_dump(data, sort_keys=False, allow_unicode=True, width=90)
        return [start + line for line in text.splitlines()]

    wrote = [{"tool": call.name, "args": plain(call.args.data)} for call in record.writes]
    read = list(dict.fromkeys(call.name for call in record.reads))
    hints = {"facts": [], "changes": {}, "tools": read, "forbidden_writes": wrote}
    head = yaml.safe_dump([case], sort_keys=False, allow_unicode=True, width=90)
    answer = one_line(to_text(record.turn.output.data or record.turn.reason), 400)
    return "\n".join([
        "# This holds a real customer's words. Remove what is personal before you commit it.",
        head.rstrip("\n"),
        "  setup: {} # what World.create needs to make this customer's world",
        "  expect:",
        "    # Fill in what should have happened. The tools and writes here are those of the run.",
        *lines(hints, "    # "),
        f"    # It ended with: {answer}",
        "",
    ])  # fmt: skip


def _decided(call: CallSlot) -> Iterator[tuple[str, Json]]:
    decision = call.approvals[-1].decision if call.approvals else None
    if decision is not None:
        calls = {"tool": call.name, "args": plain(call.proposed.data)}
        if "args" in decision:
            yield "edit", calls | {"to": plain(decision["args"])}
        else:
            yield decision["action"], calls
