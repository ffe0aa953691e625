import pytest


@pytest.fixture(scope="module", autouse=True)
def cache_folder(tmp_path_factory):
    """Toolsets keep their listings there."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
        yield
