import pytest

from tests.serve.gateway import shop


@pytest.fixture
async def site():
    async with shop.site() as served:
        yield served


@pytest.fixture(params=[shop.MODERN, shop.LEGACY])
def mode(request):
    return request.param
