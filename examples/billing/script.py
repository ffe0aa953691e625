"""The day's tickets, and a scripted model that answers only those. A real desk needs neither."""

from typing import NamedTuple

from quarterdeck.testing import ScriptedModel, call, delegate, sign_off


class Ticket(NamedTuple):
    email: str
    text: str
    write: object
    answer: str


TICKETS = [
    Ticket(
        "ada@example.com",
        "I was away all month. Please refund the $19.99.",
        call("refund", charge_id="ch_1", amount_minor=1999, currency="USD"),
        "Your $19.99 is on its way.",
    ),
    Ticket(
        "ben@example.com",
        "You said that my year would not renew. Refund the €240.",
        call("refund", charge_id="ch_2", amount_minor=24000, currency="EUR"),
        "We have looked at your refund.",
    ),
    Ticket(
        "chie@example.com",
        "I was charged ¥9,800 twice. Please refund one.",
        call("refund", charge_id="ch_3", amount_minor=9800, currency="JPY"),
        "Your ¥9,800 is on its way.",
    ),
    Ticket(
        "ada@example.com",
        "Move me to the team plan.",
        call("change_plan", plan="team"),
        "You are on the team plan.",
    ),
    Ticket(
        "ben@example.com",
        "I would like the team plan instead.",
        call("change_plan", plan="team"),
        "Your account is locked, so your plan stays as it is.",
    ),
]


def ticket_in(request) -> Ticket:
    said = "\n".join(message.text for message in request.messages)
    return next(ticket for ticket in TICKETS if ticket.text in said)


model = ScriptedModel(
    {
        "billing": [
            delegate("lookup", "Read the account and the earlier tickets."),
            delegate("action", "Do what the customer asks."),
            sign_off(True),
            lambda request: ticket_in(request).answer,
        ],
        "lookup": [[call("get_account"), call("earlier_tickets")], "I have read them."],
        "action": [lambda request: ticket_in(request).write, "I have tried it."],
    }
)
