import pytest

from quarterdeck.stores import open_store
from tests import services


@pytest.fixture(params=["memory", "sqlite", "postgres"])
async def store(request, tmp_path):
    store = open_store(services.store_url(request.param, tmp_path))
    await store.open()
    yield store
    await store.close()
