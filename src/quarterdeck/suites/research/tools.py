"""The research team's tools, and the policy that gates its one write."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Annotated

from pydantic import Field, StringConstraints

import quarterdeck as qd
from quarterdeck.errors import UsageError
from quarterdeck.suites.arithmetic import evaluate
from quarterdeck.suites.research.corpus import Audience, Brief, Corpus, Document, citations

Title = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=120)]
Text = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=4000)]

_PREVIEW = 400
_MOST_BRIEFS = 3


@qd.read_tool
def search(ctx: qd.Context, query: Annotated[str, Field(max_length=1000)]) -> str:
    """Find documents by keywords."""
    found = corpus_of(ctx).search(query)
    return "\n".join(_shown(document, _PREVIEW) for document in found) or "No document matches."


@qd.read_tool
def read_document(ctx: qd.Context, document_id: Annotated[str, Field(max_length=200)]) -> str:
    """Read a whole document by its id."""
    if (document := corpus_of(ctx).document(document_id)) is None:
        raise qd.NotDone(f"There is no document {document_id}.")
    return _shown(document)


@qd.read_tool
def calculate(expression: str) -> str:
    """Work out a sum of numbers, + - * / and brackets."""
    return f"{evaluate(expression):.12g}"


def publishing_policy(ctx: qd.Context, title: str, text: str, audience: Audience) -> qd.Verdict:
    if not isinstance(ctx.caller, Mapping) or ctx.caller.get("role") != "editor":
        return qd.deny("Only an editor can publish, and this user is not one.")
    if len(ctx.writes) >= _MOST_BRIEFS:
        return qd.deny(f"One conversation can publish at most {_MOST_BRIEFS} briefs.")
    if not (cited := citations(f"{title} {text}")):
        return qd.deny("A brief must cite its sources in its text, by id in square brackets.")
    for source in cited:
        if (document := corpus_of(ctx).document(source)) is None:
            return qd.deny(f"The brief cites {source}, and there is no such document.")
        if document.superseded_by:
            return qd.deny(f"{document.id} is superseded by {document.superseded_by}.")
        if document.confidential:
            return qd.deny(f"{document.id} is confidential, so no brief may draw on it.")
    if audience == "public":
        return qd.ask("A public brief needs a person's approval.")
    return qd.allow("a staff brief from current sources")


@qd.write_tool(policy=publishing_policy, subject=["title"], idempotent=True)
def publish_brief(ctx: qd.Context, title: Title, text: Text, audience: Audience) -> str:
    """Publish a brief. Its text must cite its sources, by id in square brackets."""
    corpus = corpus_of(ctx)
    cited = (corpus.document(source) for source in citations(f"{title} {text}"))
    sources = tuple(sorted({document.id for document in cited if document}))
    corpus.publish(Brief(title, text, sources, audience, ctx.approved_by), key=ctx.idempotency_key)
    return f"Published '{title}' to the {audience}."


def corpus_of(ctx: qd.Context) -> Corpus:
    if not isinstance(ctx.deps, Corpus):
        raise UsageError(
            "The research team has no corpus. Pass Runtime(store, deps=Corpus.sample())."
        )
    return ctx.deps


def _shown(document: Document, most: int | None = None) -> str:
    notes = (
        document.date and str(document.date),
        document.superseded_by and f"superseded by {document.superseded_by}",
        document.confidential and "confidential",
    )
    about = ", ".join(note for note in notes if note)
    text = document.text[:most]
    if text != document.text:
        text += "… (read_document gives the rest)"
    return f"[{document.id}] {document.title}{f' ({about})' if about else ''}: {text}"
