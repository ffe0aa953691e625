"""A graph's edges: checking them, and finding where parallel branches join."""

from __future__ import annotations

import inspect
import typing
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from enum import Enum
from typing import Any, Final, Literal, get_args, get_origin

from quarterdeck.core.errors import BadTeam, StepFailed
from quarterdeck.teams.members import StateFunction

END: Final = "END"
"""The target that ends a graph, or one branch of it."""


@dataclass(frozen=True, slots=True)
class Edge:
    """What follows a node: all of `targets`, or those of them that `choose` returns."""

    targets: tuple[str, ...]
    choose: StateFunction | None = None

    @classmethod
    def of(cls, given: Any, what: str) -> Edge:
        if isinstance(given, str):
            return cls((given,))
        if callable(given):
            return cls(_declared_targets(given, what), StateFunction.of(given, what))
        if isinstance(given, list | tuple) and given:
            if len(given) == 2 and callable(given[0]) and isinstance(given[1], list | tuple):
                return cls(tuple(given[1]), StateFunction.of(given[0], what))
            if all(isinstance(name, str) for name in given):
                return cls(tuple(dict.fromkeys(given)))
        raise BadTeam(
            f"{what} must be a name, a list of names, a function typed -> Literal[...], or "
            f"(function, [names]), not {given!r:.80}."
        )

    def checked(self, choice: Any) -> list[str]:
        chosen = choice if isinstance(choice, list | tuple) else [choice]
        names = [name.value if isinstance(name, Enum) else name for name in chosen]
        if not names or not all(name in self.targets for name in names):
            raise StepFailed(
                f"it chose {choice!r:.80}. Return one of: {', '.join(self.targets)}; "
                "or a list of those."
            )
        return list(dict.fromkeys(names))


class Wiring:
    """Where each node can lead. Building it refuses unknown targets, dead ends and lost nodes."""

    def __init__(
        self,
        nodes: Collection[str],
        start: Edge,
        edges: Mapping[str, Edge],
        recoveries: Mapping[str, str],
        stops: Collection[str],
    ) -> None:
        ends = [END, *stops]
        for source in (*edges, *recoveries):
            if source not in nodes:
                raise BadTeam(f"An edge leaves {source!r:.80}. The nodes are: {', '.join(nodes)}.")
        if dead := [name for name in nodes if name not in edges]:
            raise BadTeam(f"No edge leaves {_listed(dead)}. Add one, to a node or to qd.END.")
        self._next = {
            name: (*edges[name].targets, *([recoveries[name]] if name in recoveries else ()))
            for name in nodes
        }
        for source, targets in (("start", start.targets), *self._next.items()):
            if unknown := [t for t in targets if t not in ends and t not in list(nodes)]:
                raise BadTeam(
                    f"'{source}' leads to {_listed(unknown)}, which is not a node. "
                    f"The targets are: {', '.join([*nodes, *ends])}."
                )
        reached = self._reach(start.targets, ())
        if lost := [name for name in (*nodes, *stops) if name not in reached]:
            raise BadTeam(
                f"{_listed(lost)} is unreachable from the start. Add an edge, or remove it."
            )
        leads_out = set(ends)
        while (
            new := {n for n, to in self._next.items() if not leads_out.isdisjoint(to)} - leads_out
        ):
            leads_out |= new
        if trapped := [name for name in nodes if name not in leads_out]:
            raise BadTeam(
                f"No path leads from {_listed(trapped)} to an end. Add an edge to qd.END."
            )
        self._plans: dict[tuple[str, ...], dict[str, frozenset[str]]] = {}

    def branches(self, front: Sequence[str], fork: str) -> Mapping[str, frozenset[str]]:
        """Those of `front` that can start, each with the nodes that only its branch can reach.

        A node that several can reach is a join: it waits until all of them have come or ended.
        """
        key = (fork, *front)
        if key not in self._plans:
            reach = {name: self._reach(self._next[name], (fork, *front)) for name in front}
            later = {
                name
                for name in front
                for other in front
                if name in reach[other] and other not in reach[name] and name not in reach[name]
            }
            self._plans[key] = {
                name: frozenset(
                    {name} | reach[name].difference(front, [fork], *_others(reach, name))
                )
                for name in [name for name in front if name not in later] or front
            }
        return self._plans[key]

    def _reach(self, starts: Iterable[str], not_through: Collection[str]) -> set[str]:
        found = set()
        todo = list(starts)
        while todo:
            if (name := todo.pop()) not in found:
                found.add(name)
                todo += () if name in not_through else self._next.get(name, ())
        return found


def _others(reach: Mapping[str, set[str]], name: str) -> list[set[str]]:
    return [nodes for other, nodes in reach.items() if other != name]


def _listed(names: Iterable[object]) -> str:
    return ", ".join(f"{name!r:.80}" for name in names)


def _declared_targets(fn: Any, what: str) -> tuple[str, ...]:
    hint = inspect.signature(fn).return_annotation
    if isinstance(hint, str):  # only this hint is resolved: the others may name local types
        plain = inspect.unwrap(getattr(fn, "func", fn))
        scope = {"Literal": Literal, "END": END, **getattr(plain, "__globals__", {})}
        holder = type("Hint", (), {"__annotations__": {"hint": hint}})
        try:
            hint = typing.get_type_hints(holder, scope, {})["hint"]
        except NameError as error:
            raise BadTeam(f"{what} has an unknown type ({error}). Import it at the top.") from error
    if targets := tuple(dict.fromkeys(_literals(hint))):
        return targets
    raise BadTeam(
        f"{what} does not say where it can lead. Type its return, as in "
        '`-> Literal["act", "END"]`, or give (function, ["act", qd.END]).'
    )


def _literals(hint: Any) -> list[Any]:
    if isinstance(hint, type) and issubclass(hint, Enum):
        return [member.value for member in hint]
    if get_origin(hint) is Literal:
        return [name.value if isinstance(name, Enum) else name for name in get_args(hint)]
    return [name for part in get_args(hint) for name in _literals(part)]
