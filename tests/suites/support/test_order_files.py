from datetime import date
from decimal import Decimal

import pytest

from quarterdeck.errors import UsageError
from quarterdeck.suites.support import Order, Shop

HEADER = "order_id,email,paid,status,delivered_on,refunded\n"
GOOD = "1,a@example.com,5,shipped,,\n"


def test_a_european_spreadsheet_keeps_its_zeros_accents_and_cents(tmp_path):
    text = (
        "Orders, March\r\n\r\nOrder No;E-mail;Product;Total;Status;Delivery date;Refunded\r\n"
        "007;Zoe@Example.com;Café table;1.234,50;Delivered;25/02/2030;34,50\r\n"
    )
    (tmp_path / "orders.csv").write_bytes(text.encode("cp1252"))
    with Shop.from_csv(tmp_path / "orders.csv") as shop:
        paid, refunded, day = Decimal("1234.50"), Decimal("34.50"), date(2030, 2, 25)
        expected = "007", "zoe@example.com", "Café table", paid, "delivered", "not recorded"
        assert shop.orders("ZOE@example.com") == [Order(*expected, day, refunded)]


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ("#1,a@example.com,5,shipped,,", "also on line 2"),
        ("2,nobody,5,shipped,,", "not an address"),
        ("2,a@example.com,-5,shipped,,", "not dollars and cents"),
        ("2,a@example.com,€5,shipped,,", "EUR"),
        ("2,a@example.com,5,lost,,", "status 'lost' is unknown"),
        ("2,a@example.com,5,delivered,,", "needs delivered_on"),
        ("2,a@example.com,5,delivered,01/02/2030,", "01/02/2030"),
        ("2,a@example.com,5,shipped,,6", "more than paid"),
    ],
)
def test_a_bad_row_is_named_and_no_shop_is_made(tmp_path, row, cause):
    (tmp_path / "orders.csv").write_text(HEADER + GOOD + row, "utf-8")
    with pytest.raises(UsageError, match=f"line 3: .*{cause}"):
        Shop.from_csv(tmp_path / "orders.csv", tmp_path / "shop.db")
    assert not (tmp_path / "shop.db").exists()


SHOPIFY = """\
Name,Email,Financial Status,Fulfillment Status,Total,Lineitem name,Shipping Street,Shipping City,\
Cancelled at,Refunded Amount,Outstanding Balance,Id
#1001,a@example.com,paid,fulfilled,30.00,teapot,1 High St,Leeds,,0.00,0.00,5.55E+12
#1001,a@example.com,,,,mug,,,,,,
#1002,a@example.com,authorized,unfulfilled,9.00,mug,,,,0.00,9.00,5.55E+12
#1003,a@example.com,refunded,unfulfilled,9.00,mug,,,2030-01-02 10:00:00 -0500,,0.00,5.55E+12
#1004,a@example.com,partially_paid,partial,9.00,mug,,,,0.00,4.00,5.55E+12
"""


def test_a_shopify_export_gives_the_numbers_that_customers_see_and_the_money_that_came(tmp_path):
    (tmp_path / "orders.csv").write_text(SHOPIFY)
    with Shop.from_csv(tmp_path / "orders.csv") as shop:
        orders = sorted(shop.orders("a@example.com"), key=lambda order: order.id)
    assert [(order.id, order.status, order.paid, order.refunded) for order in orders] == [
        ("1001", "shipped", 30, 0),
        ("1002", "processing", 0, 0),
        ("1003", "cancelled", 9, 9),
        ("1004", "shipped", 5, 0),
    ]
    assert (orders[0].item, orders[0].address) == ("teapot, mug", "1 High St, Leeds")


def test_a_customers_name_is_not_an_order_number(tmp_path):
    (tmp_path / "orders.csv").write_text("Name,Id,email,paid,status\nKim,7.0,a@b.org,5,shipped\n")
    with Shop.from_csv(tmp_path / "orders.csv") as shop:
        assert shop.order("7")


def with_column(tmp_path, heading, cell):
    file = tmp_path / "orders.csv"
    text = f"Order,Email,Total,Status,{heading}\n7,kim@example.com,60,shipped,{cell}\n"
    file.write_text(text, encoding="utf-8")
    return file


@pytest.mark.parametrize(
    ("heading", "cell"),
    [
        ("Refunds", "1"),
        ("Refunded (USD)", "20"),
        ("Is Refunded?", "yes"),
        ("Paid back", "20"),
        ("Erstattet", '"19,90"'),
        ("返金額", "60"),
    ],
)
def test_a_column_that_may_hold_refunds_is_never_passed_over(tmp_path, heading, cell):
    with pytest.raises(UsageError, match="may hold refunds. Rename"):
        Shop.from_csv(with_column(tmp_path, heading, cell))


@pytest.mark.parametrize(
    ("heading", "cell"),
    [("Quantity", "2"), ("Ordered", "01.02.2027"), ("Tax,Refunded", "4.80,")],
)
def test_other_columns_do_not_stop_an_order_file(tmp_path, heading, cell):
    with Shop.from_csv(with_column(tmp_path, heading, cell)) as shop:
        assert shop.order("7").refunded == 0
