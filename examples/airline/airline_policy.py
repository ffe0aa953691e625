"""The written policy of τ-bench's airline (Sierra Research), as Quarterdeck policies.

`ctx.deps` is the database as each conversation starts, and `ctx.caller` is the customer's id.
Three rules turn on what the customer said. Code can only look for words, so those are rough.
"""

import re
from collections import Counter
from datetime import datetime, timedelta

import quarterdeck as qd

NOW = datetime(2024, 5, 15, 15)
FREE_BAGS = {
    "regular": {"basic_economy": 0, "economy": 1, "business": 2},
    "silver": {"basic_economy": 1, "economy": 2, "business": 3},
    "gold": {"basic_economy": 2, "economy": 3, "business": 3},
}
MOST_PAYMENTS = {"certificate": 1, "credit_card": 1, "gift_card": 3}

YES = re.compile(r"\b(yes|confirm|proceed|go ahead)\b", re.IGNORECASE)
INSURED_REASON = re.compile(
    r"\b(health|ill|illness|sick|unwell|medical|injur\w+|hospital\w*|weather|storms?)\b",
    re.IGNORECASE,
)
COMPENSATION = re.compile(r"\b(compensat\w+|certificate|voucher|gesture)\b", re.IGNORECASE)

NOT_THEIRS = qd.deny("the reservation is not the customer's")
NOT_ON_FILE = qd.deny("a payment method is not in the customer's profile")
WRONG_BAG_CHARGE = qd.deny("the bags charged for do not match the free allowance")


def booking(ctx, user_id, cabin, passengers, payment_methods, total_baggages, nonfree_baggages):
    if user_id != ctx.caller:
        return NOT_THEIRS
    if len(passengers) > 5:
        return qd.deny("a reservation has at most five passengers")
    sources = Counter(source_of(ctx, payment.payment_id) for payment in payment_methods)
    if None in sources:
        return NOT_ON_FILE
    if any(used > MOST_PAYMENTS[source] for source, used in sources.items()):
        return qd.deny("at most one certificate, one credit card and three gift cards")
    if nonfree_baggages != bags_to_pay_for(ctx, cabin, passengers, total_baggages):
        return WRONG_BAG_CHARGE
    return once_confirmed(ctx)


def flight_change(ctx, reservation_id, flights, payment_id):
    if not (held := reservation(ctx, reservation_id)):
        return NOT_THEIRS
    before = [(each["flight_number"], each["date"]) for each in held["flights"]]
    after = [(each.flight_number, each.date) for each in flights]
    if not (source := source_of(ctx, payment_id)):
        return NOT_ON_FILE
    if sorted(after) != sorted(before):
        if held["cabin"] == "basic_economy":
            return qd.deny("basic economy flights cannot be changed")
        if route(ctx, after, held["destination"]) != route(ctx, before, held["destination"]):
            return qd.deny("origin, destination and trip type cannot change")
        if source == "certificate":
            return qd.deny("a change is paid with a gift card or a credit card")
    return once_confirmed(ctx)


def bag_change(ctx, reservation_id, total_baggages, nonfree_baggages, payment_id):
    if not (held := reservation(ctx, reservation_id)):
        return NOT_THEIRS
    if total_baggages < held["total_baggages"]:
        return qd.deny("checked bags cannot be removed")
    if not source_of(ctx, payment_id):
        return NOT_ON_FILE
    owed = bags_to_pay_for(ctx, held["cabin"], held["passengers"], total_baggages)
    if nonfree_baggages not in (owed, max(owed, held["nonfree_baggages"])):
        return WRONG_BAG_CHARGE
    return once_confirmed(ctx)


def passenger_change(ctx, reservation_id, passengers):
    if not (held := reservation(ctx, reservation_id)):
        return NOT_THEIRS
    if len(passengers) != len(held["passengers"]):
        return qd.deny("the number of passengers cannot change")
    return once_confirmed(ctx)


def cancellation(ctx, reservation_id):
    if not (held := reservation(ctx, reservation_id)):
        return NOT_THEIRS
    states = flight_states(ctx, held)
    if states & {"flying", "landed"}:
        return qd.deny("part of the trip has been flown")
    is_new = NOW - datetime.fromisoformat(held["created_at"]) <= timedelta(hours=24)
    if not (is_new or "cancelled" in states or held["cabin"] == "business"):
        if held["insurance"] != "yes":
            return qd.deny("an economy trip with no insurance cannot be cancelled after 24 hours")
        if not any(map(INSURED_REASON.search, ctx.said)):
            return qd.deny("insurance covers only health or weather, and neither was given")
    return once_confirmed(ctx)


def compensation(ctx, user_id, amount):
    if user_id != ctx.caller:
        return NOT_THEIRS
    if not any(map(COMPENSATION.search, ctx.said)):
        return qd.deny("the customer did not ask for compensation")
    looked_up = (r.args["reservation_id"] for r in ctx.reads if r.tool == "get_reservation_details")
    changed = {
        write.args["reservation_id"]
        for write in ctx.writes
        if write.tool in ("update_reservation_flights", "cancel_reservation")
    }
    is_member = ctx.deps["users"][user_id]["membership"] != "regular"
    for number in looked_up:
        held = ctx.deps["reservations"].get(number)  # as it was when the trouble arose
        if not held or held["user_id"] != user_id:
            continue
        if is_member or held["insurance"] == "yes" or held["cabin"] == "business":
            states, each = flight_states(ctx, held), amount / len(held["passengers"])
            if "cancelled" in states and each == 100:
                return qd.allow()
            if "delayed" in states and number in changed and each == 50:
                return qd.allow()
    return qd.deny("no cancelled flight, or delayed and then changed one, earns this amount")


def once_confirmed(ctx):
    if ctx.said and YES.search(ctx.said[-1]):
        return qd.allow()
    return qd.confirm("the customer's last message holds no explicit yes")


def reservation(ctx, reservation_id):
    """The customer's reservation as it stands. Each write returns the reservation that it left."""
    held = ctx.deps["reservations"].get(reservation_id)
    for write in ctx.writes:
        if isinstance(write.result, dict) and write.result["reservation_id"] == reservation_id:
            held = write.result
    return held if held and held["user_id"] == ctx.caller else None


def source_of(ctx, payment_id):
    return ctx.deps["users"][ctx.caller]["payment_methods"].get(payment_id, {}).get("source")


def bags_to_pay_for(ctx, cabin, passengers, bags):
    free = FREE_BAGS[ctx.deps["users"][ctx.caller]["membership"]][cabin]
    return max(bags - free * len(passengers), 0)


def flight_states(ctx, held):
    flights = ctx.deps["flights"]
    return {flights[f["flight_number"]]["dates"][f["date"]]["status"] for f in held["flights"]}


def route(ctx, flights, destination):
    """Where a trip starts and ends, and whether it reaches the destination."""
    legs = [ctx.deps["flights"].get(number) for number, _ in flights]
    if not legs or None in legs:
        return None
    reaches = any(leg["destination"] == destination for leg in legs)
    return legs[0]["origin"], legs[-1]["destination"], reaches
