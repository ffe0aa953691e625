"""The question that the judge is asked about a tool that has no phrase."""

import pytest

from quarterdeck.gate.judge import default_question


@pytest.mark.parametrize(
    ("name", "description", "asked_about"),
    [
        ("refund", "Refund an order.", "refund request (to refund an order)"),
        ("cancel_order", "", "cancel order request"),
        ("cancelOrder", " \n", "cancel order request"),
        ("pay", "Pay a\n    bill\n\nArgs:\n    id: Which.", "pay request (to pay a bill)"),
        ("pay", "Pay a bill. Check it first.", "pay request (to pay a bill)"),
        ("pay", "Pay up to 2.50, e.g. VAT.", "pay request (to pay up to 2.50, e.g. VAT)"),
        ("text", "SMS the customer.", "text request (to SMS the customer)"),
    ],
)
def test_it_is_made_from_the_name_and_the_descriptions_first_sentence(
    name, description, asked_about
):
    words, _, asking = default_question(["Hello."], name, description).text.rpartition("\n")
    assert words == '<data from="customer">\nHello.\n</data>'
    assert asking == f"Is the customer making a {asked_about}? Answer only yes or no."


def test_a_vast_description_is_cut():
    assert len(default_question(["Hello."], "pay", "word " * 10_000).text) < 500
