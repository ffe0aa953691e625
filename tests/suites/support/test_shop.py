import sqlite3
from concurrent.futures import ThreadPoolExecutor
from datetime import date
from decimal import Decimal

import pytest

import quarterdeck as qd
from quarterdeck.errors import StoreError, UsageError
from quarterdeck.suites.support import Order, Shop, ShopFiles


@pytest.fixture
def shop():
    with Shop.sample(today=date(2030, 3, 1)) as sample:
        yield sample


def test_a_key_pays_once_even_when_the_order_could_bear_more(shop):
    assert [shop.refund("1001", Decimal(10), key="k") for _ in range(2)] == [10, 10]
    assert [shop.cancel("1003", key="c") for _ in range(2)] == [Decimal("14.50")] * 2
    assert (shop.order("1001").refunded, shop.order("1003").refunded) == (10, Decimal("14.50"))


def test_a_late_retry_does_not_undo_a_newer_address(shop):
    for key, address in (("a", "1 Old Road"), ("b", "2 New Road"), ("a", "1 Old Road")):
        shop.change_address("1003", address, key=key)
    assert shop.order("1003").address == "2 New Road"


@pytest.mark.parametrize("amount", ["0", "-5", "0.001", "NaN", "25.01"])
def test_a_bad_amount_changes_nothing(shop, amount):
    before = shop.state()
    with pytest.raises(qd.NotDone):
        shop.refund("1001", Decimal(amount), key="k", approved_by="ops")
    assert shop.state() == before


@pytest.mark.parametrize(("order", "amount", "total"), [("1001", 10, 20), ("1005", 40, 80)])
def test_racing_connections_pass_neither_the_price_nor_the_threshold(
    tmp_path, order, amount, total
):
    def attempt(number):
        with Shop.sample(tmp_path / "shop.db") as own:
            try:
                return own.refund(order, Decimal(amount), key=str(number))
            except qd.NotDone:
                return 0

    with ThreadPoolExecutor(6) as threads:
        assert sum(threads.map(attempt, range(6))) == total
    with Shop(tmp_path / "shop.db") as shop:
        assert shop.order(order).refunded == total


def test_a_copy_starts_equal_and_is_independent(shop, tmp_path):
    with shop.copy(tmp_path / "copy.db") as twin:
        assert (twin.state(), twin.today) == (shop.state(), shop.today)
        twin.refund("1001", Decimal(1), key="k")
    assert shop.order("1001").refunded == 0
    with pytest.raises(UsageError, match="already holds a shop"):
        shop.copy(tmp_path / "copy.db")


def test_adding_a_taken_id_adds_nothing(shop):
    orders = [Order(n, "a@example.com", "pen", Decimal(1), "shipped", "x") for n in ("9", "#1001")]
    with pytest.raises(UsageError, match="1001 is already"):
        shop.add(orders)
    assert shop.order("9") is None


@pytest.mark.parametrize(
    ("pragma", "error"), [("user_version = 2", "newer"), ("application_id = 0", "other database")]
)
def test_a_file_that_is_not_this_kind_of_shop_is_refused(tmp_path, pragma, error):
    Shop(tmp_path / "shop.db").close()
    db = sqlite3.connect(tmp_path / "shop.db")
    db.execute(f"PRAGMA {pragma}")
    db.close()
    with pytest.raises(StoreError, match=error):
        Shop(tmp_path / "shop.db")


def test_shop_files_finds_a_named_shop_and_makes_none_by_mistake(tmp_path, monkeypatch):
    first, later = ShopFiles(tmp_path), ShopFiles(tmp_path)
    caller = {"shop": first.new_sample("demo")}
    first(caller).refund("1001", Decimal(5), key="k")
    assert (later(caller).order("1001").refunded, later({}).order("1001").refunded) == (5, 0)
    with pytest.raises(UsageError, match="shop's name"):
        later({"shop": "../elsewhere"})
    monkeypatch.setenv("QUARTERDECK_SHOP", str(tmp_path / "typo.db"))
    with pytest.raises(UsageError, match="no shop at"):
        later({})
    first.close()
    later.close()


@pytest.mark.parametrize("amount", [0, -5])
def test_the_policy_itself_denies_a_refund_that_is_not_positive(amount):
    with Shop.sample() as shop:
        order = shop.order("1001")
        assert shop.policy.on_refund(order, Decimal(5), shop.today).action == "allow"
        assert shop.policy.on_refund(order, Decimal(amount), shop.today).action == "deny"
