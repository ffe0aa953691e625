"""`backtest`: every write of every conversation, judged, labelled, counted and reported."""

from __future__ import annotations

import tempfile
from collections.abc import Callable, Container, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, field, replace
from os import PathLike
from typing import TYPE_CHECKING, Any

from quarterdeck.core.chat_logs import Called
from quarterdeck.core.errors import UsageError, describe
from quarterdeck.core.model import Model
from quarterdeck.core.text import count
from quarterdeck.files import BadFile, Row, read_table
from quarterdeck.kernel import roster
from quarterdeck.kernel.blocking import BlockingLoop
from quarterdeck.kernel.roster import Team
from quarterdeck.testing.backtests.calls import BacktestCall
from quarterdeck.testing.backtests.logs import Conversation, Log, read_log
from quarterdeck.testing.backtests.replaying import Bench, JudgeTeam, Rerun
from quarterdeck.testing.backtests.report import BacktestReport, flips, read_baseline
from quarterdeck.testing.backtests.stored import read_store
from quarterdeck.tools.tool import Tool

if TYPE_CHECKING:
    from quarterdeck.testing.backtests.page import BacktestPage

LogRow = Mapping[str, Any]
Label = Callable[[LogRow, BacktestCall], bool | None]

_MOST_PROBLEMS = 1000
_ALIASES = {
    "conversation": ("conversation_id", "id", "run_id"),
    "wanted": ("good", "correct", "label"),
    "number": ("write", "call"),
}


def backtest(
    team: Team | Sequence[Tool],
    conversations: Log | None = None,
    *,
    caller: Callable[[LogRow], Any] | Any = None,
    deps: Callable[[LogRow], Any] | Any = None,
    store: str | None = None,
    model: Model | str | None = None,
    label: Label | str | PathLike[str] | None = None,
    baseline: BacktestReport | str | PathLike[str] | None = None,
    page: str | PathLike[str] | None = None,
) -> BacktestReport:
    """What today's policies would have done with the writes in past conversations.

    No tool's body runs, and no store changes. What cannot be read is listed in the report.

    A log is read one conversation at a time. A result belongs to the latest call with its id, and
    JSON text in it is decoded. The page shows the first 1,000 conversations with a stopped write.

    Args:
        team: A team, or a list of tools.
        conversations: A log or a folder of logs, or dicts with "id" and "messages".
        caller: A function from a conversation's row to `ctx.caller`, or one caller for all. By
            default it is the row's "caller".
        deps: The same, for `ctx.deps`.
        store: In place of `conversations`, the URL of a store that has the team's past runs.
        model: Judges `asked_for`, which is otherwise taken to be met.
        label: A function of the row and a call that says whether the write was wanted, or None if
            that is not known. Or the path of a table of labels.
        baseline: An earlier report, or the path of its JSON, to list the verdicts that changed.
        page: Where to write the report as an HTML page.
    """
    if (conversations is None) == (store is None):
        raise UsageError("A backtest reads either conversations or a store. Give one of the two.")
    name, held = _tools(team)
    earlier = baseline.calls if isinstance(baseline, BacktestReport) else None
    if isinstance(baseline, str | PathLike):
        earlier = tuple(read_baseline(baseline))
    if isinstance(label, str | PathLike):
        label = Labels(label)
    bench = Bench(held, None if model is None else JudgeTeam(model))
    # Only the judging runs on the loop's thread: the user's own functions and generators may hold
    # a database connection that belongs to this one.
    findings = _Findings(bench, BlockingLoop(), caller, deps, label)
    with ExitStack() as stack:
        if page is not None:
            from quarterdeck.testing.backtests.page import BacktestPage

            findings.page = BacktestPage(stack.enter_context(tempfile.TemporaryFile()))
        if judge := bench.judge:
            stack.callback(lambda: findings.loop.run(judge.runtime.aclose()))
        source = read_store(store, name) if store else read_log(conversations or ())
        for found in stack.enter_context(closing(source)):
            findings.add(found)
        report = findings.report(name, _nothing_read(store, name))
        if earlier is not None:
            report = replace(report, flips=flips(earlier, report.calls))
        if page is not None and findings.page:
            findings.page.write(page, report)
    return report


@dataclass(slots=True)
class _Findings:
    """Of a conversation that has been judged, only its writes are kept."""

    bench: Bench
    loop: BlockingLoop
    caller: Any
    deps: Any
    label: Label | None
    page: BacktestPage | None = None
    conversations: set[str] = field(default_factory=set)
    calls: list[BacktestCall] = field(default_factory=list)
    problems: list[BadFile] = field(default_factory=list)
    problem_count: int = 0
    failed_without_caller: bool = False

    def add(self, found: Conversation | BadFile) -> None:
        if isinstance(found, BadFile):
            return self._note([found])
        row = found.row
        try:
            caller = row.get("caller") if self.caller is None else _for_row(self.caller, row)
            deps = _for_row(self.deps, row)
        except Exception as error:
            found.note(f"it was left out, since caller or deps raised {describe(error)}")
            return self._note(found.problems)
        judged = self.loop.run(Rerun(self.bench, found, caller, deps).writes())
        self.conversations.add(found.id)
        self.failed_without_caller |= caller is None and any(c.failed for c in judged.values())
        self.calls += (self._labelled(found, step, call) for step, call in judged.items())
        if self.page and judged:
            self.page.keep(found, judged)
        return self._note(found.problems)

    def report(self, team: str, if_empty: str) -> BacktestReport:
        if not self.conversations and self.problems:
            raise BadFile.of(self.problems)
        if not self.conversations:
            raise UsageError(if_empty)
        if isinstance(self.label, Labels):
            self._note(self.label.unused(self.conversations))
        calls = tuple(self.bench.drawings.settled(self.calls))
        problems = tuple(self.problems)
        notes = tuple(self._notes(calls))
        return BacktestReport(
            team, len(self.conversations), calls, problems, self.problem_count, notes
        )

    def _labelled(self, found: Conversation, step: Called, call: BacktestCall) -> BacktestCall:
        try:
            wanted = self.label(found.row, call) if self.label else None
        except Exception as error:
            found.note(f"write {call.number} has no label: {describe(error)}", step.line)
            return call
        return call if wanted is None else replace(call, wanted=bool(wanted))

    def _note(self, problems: Sequence[BadFile]) -> None:
        self.problem_count += len(problems)
        self.problems += problems[: _MOST_PROBLEMS - len(self.problems)]

    def _notes(self, calls: Sequence[BacktestCall]) -> Iterator[str]:
        if failed := [call for call in calls if call.failed]:
            yield f"{count(len(failed), 'write')} got no real verdict, as in: {failed[0].reason}"
        if self.failed_without_caller:
            yield (
                "ctx.caller is None in a conversation that has no `caller`. To give it one, pass "
                "--caller NAME=VALUE, define backtest_caller(row), or pass caller= in Python."
            )
        if self.problem_count:
            yield f"Parts of the input were left out, for {count(self.problem_count, 'problem')}."
        yield (
            "The recorded model cannot react to a refusal. Each write is judged as if all before "
            "it went as recorded."
        )
        yield "A policy that reads deps sees the world that it is given, not that of the day."
        if refused := sum(call.recorded == "failed" for call in calls):
            yield f"The counts include {count(refused, 'write')} that failed at the time."
        tools = [tool for held in self.bench.held.values() for tool in held.values()]
        if self.bench.judge is None and any(tool.writes and tool.judged for tool in tools):
            yield "No model was given, so asked_for was not judged."
        if untimed := self.bench.drawings.untimed:
            writes = count(untimed, "write")
            yield f"Allowances with a window were not applied to {writes} with no time."


def _tools(team: Team | Sequence[Tool]) -> tuple[str, dict[str, dict[str, Tool]]]:
    """The team's name, and each agent's tools."""
    if isinstance(team, Sequence):
        if strangers := [each for each in team if not isinstance(each, Tool)]:
            raise UsageError(
                f"{strangers[0]!r:.80} is not a tool. Give a team, or a list of tools."
            )
        name = ""
        lists = {"": team}
    else:
        roster.check_team(team)
        name = team.name
        lists = {}
        for each in roster.walk(team):
            lists[each.name] = [*lists.get(each.name, ()), *roster.tools_of(each)]
    if not any(tool.writes for tools in lists.values() for tool in tools):
        raise UsageError("There is no write tool here, so there is nothing to backtest. Add one.")
    return name, {agent: {tool.name: tool for tool in tools} for agent, tools in lists.items()}


def _for_row(given: Any, row: LogRow) -> Any:
    return given(row) if callable(given) else given


def _nothing_read(store: str | None, team: str) -> str:
    if store is None:
        return "There are no conversations to read. Give JSON or JSON Lines that holds some."
    return f"The store has no runs{team and f' of the team {team!r}'}. Check its URL and the team."


class Labels:
    """A row with no `number` labels those of a conversation's writes that have no row."""

    def __init__(self, path: str | PathLike[str]) -> None:
        self._labels: dict[tuple[str, int | None], tuple[bool | None, Row]] = {}
        self._used: set[tuple[str, int | None]] = set()
        required = ("conversation", "wanted")
        table = read_table(path, required=required, may_be_empty=["wanted"], aliases=_ALIASES)
        if problems := table.convert(self._add)[1]:
            raise BadFile.of(problems)

    def __call__(self, row: Mapping[str, Any], call: BacktestCall) -> bool | None:
        keys = [(call.conversation, call.number), (call.conversation, None)]
        self._used.update(keys)
        return next((self._labels[key][0] for key in keys if key in self._labels), None)

    def unused(self, conversations: Container[str]) -> list[BadFile]:
        return [
            row.error(f"this labels no write of the log. Check the id {key[0]!r:.80}.")
            for key, (_, row) in self._labels.items()
            if key not in self._used and (key[1] is not None or key[0] not in conversations)
        ]

    def _add(self, row: Row) -> None:
        key = row.identifier("conversation"), row.integer("number")
        first = self._labels.setdefault(key, (row.flag("wanted"), row))[1]
        if first is not row:
            raise row.error(f"this labels the same as line {first.line}. Remove one of the two.")
