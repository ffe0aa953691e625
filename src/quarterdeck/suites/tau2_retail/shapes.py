"""Three retail specialists, holding the 16 tools between them, in four shapes."""

from __future__ import annotations

from os import PathLike
from typing import Literal

from pydantic import BaseModel

import quarterdeck as qd
from quarterdeck.suites.tau2_retail.dataset import Dataset
from quarterdeck.suites.tau2_retail.retailer import Retailer, customer_of
from quarterdeck.suites.tau2_retail.tools import (
    ACCOUNT,
    CATALOG,
    CONFIRMED_WRITES,
    WRITES,
    transfer_to_human_agents,
)
from quarterdeck.teams import Node

_ACCOUNT = (
    "Authenticate the customer, and read their profile and orders. Ask for their email, or else "
    "their name and zip code, even if they give a user id. Report ids and amounts exactly."
)
_CATALOG = (
    "Find products, variants, prices and stock, and do sums. Report item ids exactly, and only "
    "what the tools show."
)
_ACTION = "Cancel, modify, return or exchange, or transfer to a person, under the policy below."
_ASK_FIRST = "Before any change, list its details and get the customer's yes."
_GATE_ASKS = "Calling a tool lists the change's details and gets the customer's yes for you."
_EXCHANGES = 50  # more than a conversation has: a confirmation may lie anywhere in it


class RetailState(BaseModel):
    """One customer message on its way through the graph."""

    message: str
    account: str = ""
    authenticated: bool = False
    catalog: str = ""
    answer: str = ""


def world(folder: str | PathLike[str]) -> Retailer:
    """A fresh database for `Runtime(store, deps=)`. Its `copy()` is cheap."""
    return Retailer(Dataset.read(folder).database)


def teams(folder: str | PathLike[str], *, confirm: bool = False) -> dict[str, qd.Team]:
    """The single agent, graph, handoffs and supervisor, under the folder's policy.md.

    With `confirm`, the gate holds its rule that the customer says yes to each change.
    """
    return teams_under(Dataset.read(folder).policy, confirm=confirm)


def teams_under(policy: str, *, confirm: bool = False) -> dict[str, qd.Team]:
    account = qd.Agent("account", _ACCOUNT, tools=ACCOUNT, history=_EXCHANGES)
    catalog = qd.Agent("catalog", _CATALOG, tools=CATALOG, history=_EXCHANGES)
    action = qd.Agent(
        "action",
        f"{_ACTION} {_GATE_ASKS if confirm else _ASK_FIRST}\n\n{policy}",
        tools=[*(CONFIRMED_WRITES if confirm else WRITES), transfer_to_human_agents],
        history=_EXCHANGES,
    )
    specialists = (account, catalog, action)
    return {
        "single": qd.Agent(
            "single",
            "\n\n".join(agent.instructions for agent in specialists),
            tools=[tool for agent in specialists for tool in agent.tools],
        ),
        "graph": _graph(*specialists),
        "handoffs": qd.Handoffs(specialists),
        "supervisor": qd.Supervisor(specialists, instructions=policy),
    }


def _graph(account: qd.Agent, catalog: qd.Agent, action: qd.Agent) -> qd.Graph:
    async def authenticate(run: qd.Run, turn: RetailState) -> dict[str, object]:
        if customer_of(run.context) is None:
            return {"answer": turn.account}
        return {"authenticated": True}

    def after_authenticate(turn: RetailState) -> Literal["catalog", "unauthenticated"]:
        return "catalog" if turn.authenticated else "unauthenticated"

    return qd.Graph(
        RetailState,
        nodes={
            "account": Node(account, task="message"),
            "authenticate": authenticate,
            "catalog": catalog,
            "action": Node(action, output="answer"),
        },
        start="account",
        edges={
            "account": "authenticate",
            "authenticate": after_authenticate,
            "catalog": "action",
            "action": qd.END,
        },
        stops=["unauthenticated"],
        output="answer",
    )
