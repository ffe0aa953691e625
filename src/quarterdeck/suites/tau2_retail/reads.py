"""The nine tools that leave the database as it is."""

from __future__ import annotations

import json
from collections.abc import Callable
from copy import deepcopy

import quarterdeck as qd
from quarterdeck.suites.arithmetic import evaluate
from quarterdeck.suites.tau2_retail.dataset import Record
from quarterdeck.suites.tau2_retail.policies import own_records
from quarterdeck.suites.tau2_retail.retailer import Retailer


@qd.read_tool
def find_user_id_by_email(ctx: qd.Context, email: str) -> str:
    """Authenticate the customer by email, and get their user id."""
    return _authenticate(ctx, lambda user: user["email"].lower() == email.lower())


@qd.read_tool
def find_user_id_by_name_zip(ctx: qd.Context, first_name: str, last_name: str, zip: str) -> str:
    """Authenticate a customer who cannot give their email, and get their user id."""

    def matches(user: Record) -> bool:
        name = user["name"]["first_name"].lower(), user["name"]["last_name"].lower()
        return name == (first_name.lower(), last_name.lower()) and user["address"]["zip"] == zip

    return _authenticate(ctx, matches)


@qd.read_tool(policy=own_records)
def get_user_details(ctx: qd.Context, user_id: str) -> Record:
    """Read a profile: address, payment methods and order ids."""
    return Retailer.of(ctx).user(user_id)


@qd.read_tool(policy=own_records)
def get_order_details(ctx: qd.Context, order_id: str) -> Record:
    """Read an order: status, items, address, tracking and payments.

    Args:
        order_id: With its leading '#', as in '#W1234567'.
    """
    return Retailer.of(ctx).order(order_id)


@qd.read_tool
def get_product_details(ctx: qd.Context, product_id: str) -> Record:
    """Read a product, with each variant's item id, options, price and availability.

    Args:
        product_id: Not an item id.
    """
    return Retailer.of(ctx).product(product_id)


@qd.read_tool
def get_item_details(ctx: qd.Context, item_id: str) -> Record:
    """Read one variant of a product by its item id."""
    for product in Retailer.of(ctx).products():
        if item_id in product["variants"]:
            variant: Record = deepcopy(product["variants"][item_id])
            return variant
    raise qd.NotDone("Item not found")


@qd.read_tool
def list_all_product_types(ctx: qd.Context) -> str:
    """List every product's name and product id."""
    ids = {product["name"]: product["product_id"] for product in Retailer.of(ctx).products()}
    return json.dumps(ids, sort_keys=True)


@qd.read_tool
def calculate(expression: str) -> str:
    """Work out a sum of numbers, + - * / and brackets, to two decimal places."""
    return str(round(evaluate(expression), 2))


@qd.read_tool
def transfer_to_human_agents(summary: str) -> str:
    """Pass the customer to a person, when no tool can do what they need.

    Args:
        summary: What the customer wants, and why it could not be done.
    """
    return "Transfer successful"


def _authenticate(ctx: qd.Context, matches: Callable[[Record], bool]) -> str:
    retailer = Retailer.of(ctx)
    for user_id, user in retailer.users():
        if matches(user):
            retailer.customers.setdefault(ctx.run_id, user_id)
            return user_id
    raise qd.NotDone("User not found")


ACCOUNT = (find_user_id_by_email, find_user_id_by_name_zip, get_user_details, get_order_details)
CATALOG = (list_all_product_types, get_product_details, get_item_details, calculate)
