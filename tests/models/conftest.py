import os

import pytest

from tests.models.loopback import PROVIDERS, Loopback


@pytest.fixture(autouse=True)
def _no_provider_settings(monkeypatch):
    """A developer's own keys and addresses stay out of the tests."""
    for name in list(os.environ):
        if name.startswith(("OPENAI_", "ANTHROPIC_", "OLLAMA_")):
            monkeypatch.delenv(name)
    monkeypatch.setenv("no_proxy", "127.0.0.1")


@pytest.fixture
def server():
    with Loopback() as loopback:
        yield loopback


@pytest.fixture(params=PROVIDERS)
def provider(request):
    return request.param


@pytest.fixture
def model(server, provider):
    return server.model(provider)


@pytest.fixture(params=[None, lambda text: None], ids=["whole", "streamed"])
def on_text(request):
    return request.param
