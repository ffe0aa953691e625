"""A small share of the measurements that the manual's capacity figures come from."""

import pytest

from benchmarks.scale import capacity as store_capacity
from benchmarks.scale import store as store_scale
from tests import services


@pytest.mark.parametrize("store", store_scale.STORES)
async def test_lookups_and_lists_do_not_read_every_run(store):
    found = await store_scale.STORES[store](40_000)
    assert store_scale.unindexed(found) == [], found


async def test_most_of_a_tickets_commits_do_not_wait_for_the_disk():
    counts = await store_capacity.tickets(services.postgres_url(), 4)
    assert 4 * 3 <= counts["synced_commits"] < counts["commits"] / 2
