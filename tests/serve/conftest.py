import pytest

from tests.serve.serving import serving


@pytest.fixture
async def served():
    async with serving() as server:
        yield server
