import pytest


@pytest.fixture(params=["memory", "sqlite"])
def store(request, tmp_path):
    return "memory://" if request.param == "memory" else f"sqlite:///{tmp_path}/runs.db"


@pytest.fixture
def on_disk(tmp_path):
    return f"sqlite:///{tmp_path}/runs.db"
