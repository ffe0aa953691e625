"""The request and the reports so far, in the words that a supervisor and its workers read."""

from __future__ import annotations

from collections.abc import Collection
from functools import cached_property
from typing import Any

from quarterdeck.core.results import Report
from quarterdeck.core.text import labelled, one_line
from quarterdeck.kernel.run import Run
from quarterdeck.teams.prompting import as_text, conversation
from quarterdeck.teams.supervisor.routing import MAX_TASK

EVERYTHING = ("request", "reports")
_REPORTS_SHARED = 8


class Briefing:
    """`writers` are the workers that hold a write tool."""

    def __init__(self, run: Run, input: Any, writers: Collection[str]) -> None:
        self._run, self.input, self._writers = run, input, writers
        self.reports: list[Report] = []
        self._texts: list[str] = []
        self._blocks: list[str] = []  # the texts as labelled data, once someone has needed them

    def add(self, report: Report) -> str:
        """Take in a new report, and give it as a model reads it."""
        text = self._describe(report)
        self.reports.append(report)
        self._texts.append(text)
        return text

    def evidence(self, parts: Collection[str] = EVERYTHING) -> str:
        blocks = [self._request] if "request" in parts else []
        if "reports" in parts:
            for number in range(len(self._blocks), len(self.reports)):
                self._blocks.append(labelled(self.reports[number].worker, self._texts[number]))
            blocks += self._blocks[-_REPORTS_SHARED:]
        return "\n".join(blocks)

    @cached_property
    def _request(self) -> str:
        earlier = conversation(self._run.history[-2:])
        blocks = [labelled(f"earlier {message.role}", message.text) for message in earlier]
        return "\n".join([*blocks, labelled("user", as_text(self.input))])

    def _describe(self, report: Report) -> str:
        """The journal's facts come first, where no worker can write."""
        text = as_text(report.output) if report.ok else f"Failed: {report.error}"
        if len(text) > MAX_TASK:
            text = f"{text[:MAX_TASK]}… (cut short here; answer_from passes on all of it)"
        if not (report.problems or report.writes or report.worker in self._writers):
            return text
        facts = [f"Not done: {one_line(str(problem), 400)}" for problem in report.problems[-5:]]
        if report.writes or report.worker in self._writers:
            done = "; ".join(f"{write.tool}({as_text(write.args)})" for write in report.writes)
            facts.insert(0, f"Changes made: {done or 'none'}")
        return "\n".join([*facts, f"Answer: {text}" if report.ok else text])
