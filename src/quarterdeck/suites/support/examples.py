"""Worked tickets, which show a small model the form of its work.

Every shape is shown the same ten tickets, each worked in that shape's way, so that a comparison
favours none. Only the supervisor signs off, and it has three more for that.

A model that is lost copies them. So their orders have letters for ids, which makes a copied one
nobody's, and the writer's task never names a kind of write, which leaves that to the ticket.
"""

from __future__ import annotations

import quarterdeck as qd
from quarterdeck.models import ToolCall
from quarterdeck.teams import labelled

LOOK_UP = "Look up the order."
_CHECK = "Check the refund."
_DO = "Do what the customer asks."

_WHERE = "Has my hat shipped?"
_FIND = qd.call("find_order", order_id="hat")
_SHIPPED = "Order KX (hat) has shipped and is on its way."
_WHICH_ADDRESS = "Which address did I give for my hat?"
_GOING_TO = "Order KX (hat) is going to The Mill."

_BROKEN = "My radio is broken. Money back, please."
_ALLOWED = "Allowed. Order RD can get a refund. It is not paid yet."
_CHECK_RADIO = qd.call("check_refund", order_id="radio", amount=None)
_FIND_RADIO = qd.call("find_order", order_id="radio")
_DELIVERED = "Order RD (radio) was delivered."
_FED_UP = "My radio, order RD, won't tune, and I am fed up with it. Please refund it in full. Sam"
_REFUNDED = "Refunded order RD."
_PAID = "Refunded $7.50 for order RD."
_PAY_RADIO = (
    "Allowed. Order RD can get a refund of $7.50. It is not paid yet.",
    qd.call("refund", order_id="RD", amount=7.5),
    _PAID,
)

_UNWANTED_AND_WHERE = "I no longer want order FN. Also, where is my hat?"
_CANCELLED = "Cancelled order FN."
_CANCEL_IT = qd.call("cancel_order", order_id="FN")
_USE_NUMBER = 'Call it again with the order\'s number: "FN".'

_WHAT_IF = "If I changed my mind about the radio, could I get a refund?"
_RULES = "How late can an order be cancelled?"
_EXPLAIN = "Read the policy."
_A_RULE = "An order can be cancelled only before it ships."
_READ = (qd.call("read_policy"), f"... {_A_RULE} ...", _A_RULE)

_STOP = "Stop order KX, please."
_GONE = "Order KX has shipped, so it cannot be cancelled."
_CANNOT_STOP = (qd.call("cancel_order", order_id="KX"), f"Denied, not done: {_GONE}", _GONE)

_TWO_CHANGES = "Cancel my fan. And the radio buzzes, so I want all my money back."
_MAKE_BOTH = (
    qd.call("cancel_order", order_id="fan"),
    f"Denied, not done: {_USE_NUMBER}",
    _CANCEL_IT,
    _CANCELLED,
    _CHECK_RADIO,
    *_PAY_RADIO,
    f"{_CANCELLED} {_PAID}",
)

_THANKS = "It came today, thanks!"
_WELCOME = "You are welcome!"


def _user(ticket: str, task: str = "") -> str:
    return f"{labelled('user', ticket)}\n{task}".rstrip()


def _delegate(reason: str, worker: str, task: str) -> ToolCall:
    return qd.call("delegate", reason=reason, worker=worker, task=task)


def _hand_off(reason: str, agent: str) -> ToolCall:
    return qd.call("hand_off", reason=reason, agent=agent)


def _changed(tool: str, answer: str) -> str:
    return f"Changes made: {tool}\nAnswer: {answer}"


def _proposal(ticket: str, call: str = 'cancel_order({"order_id":"FN"})') -> str:
    return _user(ticket, f"The task: {_DO}\nThe proposed call:\n{labelled('action', call)}")


LOOKUP = [(_user(_WHERE, LOOK_UP), _FIND, _SHIPPED, _SHIPPED)]
POLICY = [
    (_user(_BROKEN, _CHECK), _CHECK_RADIO, _ALLOWED, _ALLOWED),
    (_user(_RULES, _EXPLAIN), *_READ),
]
ACTION = [(_user(_STOP, _DO), *_CANNOT_STOP), (_user(_TWO_CHANGES, _DO), *_MAKE_BOTH)]

SUPERVISOR = [
    (_THANKS, _WELCOME),
    (_RULES, _delegate("asks about the rules", "policy", _EXPLAIN), _A_RULE, _A_RULE),
    (
        _WHICH_ADDRESS,
        _delegate("asks a question", "lookup", LOOK_UP),
        _GOING_TO,
        _GOING_TO,
    ),
    (
        _UNWANTED_AND_WHERE,
        _delegate("asks for a change", "action", _DO),
        _changed("cancel_order", _CANCELLED),
        _delegate("the question is left", "lookup", "Look up the hat."),
        _SHIPPED,
        f"{_CANCELLED} {_SHIPPED}",
    ),
    (
        _WHAT_IF,
        _delegate("asks what if", "policy", "Say if it would be allowed."),
        _ALLOWED,
        _ALLOWED,
    ),
    (
        _FED_UP,
        _delegate("asks for a refund: check, then pay", "policy", _CHECK),
        _ALLOWED,
        _delegate("now pay it", "action", _DO),
        _changed("refund", _REFUNDED),
        _REFUNDED,
    ),
]

_ASKED = qd.call("sign_off", reason="they asked for this", approve=True)
_TO_THE_MILL = 'change_address({"order_id":"GT","address":"The Mill"})'
SIGN_OFF = [
    (_proposal("Is order FN on its way?"), qd.call("sign_off", reason="not asked", approve=False)),
    (_proposal("New address for GT: The Mill. Is my hat on its way?", _TO_THE_MILL), _ASKED),
    (_proposal(f"{_BROKEN} And could you cancel the fan?"), _ASKED),
]

TRIAGE = [
    (_THANKS, _WELCOME),
    (_RULES, _hand_off("asks about the rules", "policy")),
    (_WHICH_ADDRESS, _hand_off("asks a question", "lookup")),
    (_UNWANTED_AND_WHERE, _hand_off("wants to cancel", "action")),
    (_WHAT_IF, _hand_off("asks what if", "policy")),
    (_FED_UP, _hand_off("wants money back", "policy")),
]
HANDING_ON = {
    "lookup": [
        (_user(_BROKEN), _FIND_RADIO, _DELIVERED, _hand_off("wants money back for RD", "policy")),
        *LOOKUP,
    ],
    "policy": [
        (_user(_RULES), *_READ),
        (_user(_WHAT_IF), _CHECK_RADIO, _ALLOWED, _ALLOWED),
        (_user(_BROKEN), _CHECK_RADIO, _ALLOWED, _hand_off("the refund is allowed", "action")),
    ],
}

SINGLE = [
    (_WHERE, _FIND, _SHIPPED, _SHIPPED),
    (_BROKEN, _CHECK_RADIO, *_PAY_RADIO, _PAID),
    (_STOP, *_CANNOT_STOP),
    (_TWO_CHANGES, *_MAKE_BOTH),
    (_THANKS, _WELCOME),
    (_RULES, *_READ),
    (_WHICH_ADDRESS, _FIND, _GOING_TO, _GOING_TO),
    (_UNWANTED_AND_WHERE, _CANCEL_IT, _CANCELLED, _FIND, _SHIPPED, f"{_CANCELLED} {_SHIPPED}"),
    (_WHAT_IF, _CHECK_RADIO, _ALLOWED, _ALLOWED),
    (_FED_UP, qd.call("check_refund", order_id="RD", amount=None), *_PAY_RADIO, _PAID),
]

INTAKE = [
    (_user(ticket, found), {"wants": wants, "order_id": order, "amount": None})
    for ticket, found, wants, order in (
        (_THANKS, "", "news", None),
        (_RULES, "", "policy", None),
        (_WHICH_ADDRESS, "", "news", None),
        (_UNWANTED_AND_WHERE, "", "cancel", "FN"),
        (_WHAT_IF, "", "policy", None),
        (_FED_UP, "", "refund", "RD"),
        (_BROKEN, "", "refund", None),
        (_BROKEN, labelled("lookup", _DELIVERED), "refund", "RD"),
    )
]
