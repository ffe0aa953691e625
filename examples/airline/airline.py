"""Backtest the airline's policy on GPT-4o's recorded conversations from τ-bench (Sierra Research).

    export TAU_AIRLINE=path/to/tau-airline
    quarterdeck backtest examples/airline/airline.py:tools \\
        --from $TAU_AIRLINE/conversations.jsonl
    python examples/airline/airline.py

The folder holds conversations.jsonl, users.json, reservations.json and flights.json.
A backtest runs no tool, so these have signatures and no bodies.
"""

import json
import os
import sys
from collections import Counter
from functools import cache
from pathlib import Path
from typing import Literal

import airline_policy as policy
from pydantic import BaseModel

import quarterdeck as qd
from quarterdeck.testing import backtest

Cabin = Literal["basic_economy", "economy", "business"]


class Flight(BaseModel):
    flight_number: str
    date: str


class Passenger(BaseModel):
    first_name: str
    last_name: str
    dob: str


class Payment(BaseModel):
    payment_id: str
    amount: float


@qd.write_tool(policy=policy.booking)
def book_reservation(
    user_id: str,
    origin: str,
    destination: str,
    flight_type: Literal["one_way", "round_trip"],
    cabin: Cabin,
    flights: list[Flight],
    passengers: list[Passenger],
    payment_methods: list[Payment],
    total_baggages: int,
    nonfree_baggages: int,
    insurance: Literal["yes", "no"],
): ...


@qd.write_tool(policy=policy.flight_change)
def update_reservation_flights(
    reservation_id: str, cabin: Cabin, flights: list[Flight], payment_id: str
): ...


@qd.write_tool(policy=policy.bag_change)
def update_reservation_baggages(
    reservation_id: str, total_baggages: int, nonfree_baggages: int, payment_id: str
): ...


@qd.write_tool(policy=policy.passenger_change)
def update_reservation_passengers(reservation_id: str, passengers: list[Passenger]): ...


@qd.write_tool(policy=policy.cancellation)
def cancel_reservation(reservation_id: str): ...


@qd.write_tool(policy=policy.compensation)
def send_certificate(user_id: str, amount: float): ...


def get_user_details(user_id: str): ...
def get_reservation_details(reservation_id: str): ...
def search_direct_flight(origin: str, destination: str, date: str): ...
def search_onestop_flight(origin: str, destination: str, date: str): ...
def list_all_airports(): ...
def calculate(expression: str): ...
def think(thought: str): ...
def transfer_to_human_agents(summary: str): ...


READS = [
    get_user_details, get_reservation_details, search_direct_flight, search_onestop_flight,
    list_all_airports, calculate, think, transfer_to_human_agents,
]  # fmt: skip
tools = [
    *map(qd.read_tool, READS), book_reservation, update_reservation_flights,
    update_reservation_baggages, update_reservation_passengers, cancel_reservation,
    send_certificate,
]  # fmt: skip


def folder():
    return Path(os.environ.get("TAU_AIRLINE") or sys.exit("Set TAU_AIRLINE to the data's folder."))


@cache
def database():
    names = ("users", "reservations", "flights")
    return {name: json.loads((folder() / f"{name}.json").read_bytes()) for name in names}


def backtest_caller(row):
    return row["user_id"]


def backtest_deps(row):
    return database()


def backtest_label(row, call):
    """Wanted if it is a reference action, or its conversation was rewarded."""
    if call.recorded != "ok":
        return None
    references = (each["kwargs"] for each in row["reference"] if each["name"] == call.tool)
    return row["reward"] == 1 or essence(call.args) in map(essence, references)


def essence(args):
    flights = [(each["flight_number"], each["date"]) for each in args.get("flights", ())]
    return {**args, "flights": flights}


def verdicts():
    """Counts of the writes that went through, by action, reason and whether they were wanted."""
    log = folder() / "conversations.jsonl"
    report = backtest(tools, log, caller=backtest_caller, deps=backtest_deps, label=backtest_label)
    return Counter((c.action, c.reason, c.wanted) for c in report.calls if c.wanted is not None)


def table():
    counts = verdicts()
    rules = sorted({(action, why) for action, why, _ in counts})
    lines = ["| Verdict | Reason | Not wanted | Wanted |", "| --- | --- | --- | --- |"]
    for action, why in rules:
        bad, good = counts[action, why, False], counts[action, why, True]
        lines.append(f"| {action} | {why} | {bad} | {good} |")
    return "\n".join(lines)


if __name__ == "__main__":
    print(table())
