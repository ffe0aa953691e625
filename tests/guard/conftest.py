import pytest


@pytest.fixture(autouse=True, scope="module")
def no_tracing():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("LANGSMITH_TRACING_V2", "false")
        patch.setenv("OPENAI_AGENTS_DISABLE_TRACING", "1")
        yield
