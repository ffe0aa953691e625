import pytest

from quarterdeck.errors import UsageError
from quarterdeck.integrations.otel import Redactor


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("write to o'brien+shop@mail.example.co.uk.", "write to [email]."),
        ("zoë@exämple.de", "[email]"),
        ("?to=ada%40example.com", "?to=[email]"),
        ("4242424242424242", "[card]"),
        ("amex 3782 822463 10005!", "amex [card]!"),
        ("card:4242-4242-4242-4242", "card:[card]"),
        ("order 17 4242 4242 4242 4242 12/29", "order [card]/29"),
        ("sk-" + "a1" * 20, "[key]"),
        ("order 4242424242424241 of 2026-01-02 for 19.90", None),
    ],
)
def test_emails_cards_and_keys_are_replaced_and_other_numbers_kept(text, expected):
    assert Redactor()(text) == (expected or text)


def test_rules_are_patterns_or_functions():
    redact = Redactor(r"M-\d+", lambda text: text.replace("Ada", "[name]"))
    assert redact("Ada is M-17") == "[name] is [redacted]"


@pytest.mark.parametrize("rule", [lambda text: 1 / 0, lambda text: None])
def test_a_rule_that_fails_withholds_the_text(rule):
    assert Redactor(rule)("Ada") == "[withheld: a redaction rule failed]"


def test_a_malformed_rule_is_refused():
    with pytest.raises(UsageError, match="regular expression"):
        Redactor("(")
