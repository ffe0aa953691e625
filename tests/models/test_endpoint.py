"""Addresses and keys. Models for real hosts are built here, and never called."""

import subprocess
import sys

import pytest

from quarterdeck.core.errors import UsageError
from quarterdeck.models import ModelError, Ollama, OpenAIChat, open_model
from tests.models.calls import ask
from tests.models.loopback import fails


@pytest.mark.parametrize(
    ("spec", "variable"),
    [
        ("openai:gpt-5", "OPENAI_API_KEY"),
        ("openai-responses:gpt-5", "OPENAI_API_KEY"),
        ("anthropic:claude-haiku-4-5", "ANTHROPIC_API_KEY"),
    ],
)
def test_a_missing_blank_or_garbled_key_names_its_variable(monkeypatch, spec, variable):
    with pytest.raises(UsageError, match=f"Set {variable}"):
        open_model(spec)
    for value in (" ", "synthetic key", "“synthetic”"):
        monkeypatch.setenv(variable, value)
        with pytest.raises(UsageError, match=variable) as caught:
            open_model(spec)
        assert "synthetic" not in str(caught.value)
    monkeypatch.setenv(variable, "synthetic\n")
    assert open_model(spec).name == spec


async def test_a_server_named_by_the_environment_needs_no_key(monkeypatch, server, provider):
    monkeypatch.setenv("OPENAI_BASE_URL", f"{server.url}/v1/")
    monkeypatch.setenv("ANTHROPIC_BASE_URL", server.url)
    monkeypatch.setenv("OLLAMA_HOST", server.url.removeprefix("http://"))
    assert (await open_model(f"{provider}:qwen3:8b").complete(ask())).text == "ok"
    assert server.seen[0].body["model"] == "qwen3:8b"


@pytest.mark.parametrize(
    ("spec", "variable"),
    [
        ("openai:m", "OPENAI_API_KEY"),
        ("anthropic:m", "ANTHROPIC_API_KEY"),
        ("anthropic:m", "ANTHROPIC_AUTH_TOKEN"),
        ("ollama:m", "OLLAMA_API_KEY"),
    ],
)
async def test_the_environments_key_goes_to_the_environments_server(
    monkeypatch, server, spec, variable
):
    for address in ("OPENAI_BASE_URL", "ANTHROPIC_BASE_URL", "OLLAMA_HOST"):
        monkeypatch.setenv(address, f"{server.url}/v1")
    monkeypatch.setenv("OPENAI_ADMIN_KEY", "admin")
    monkeypatch.setenv(variable, "synthetic")
    await open_model(spec).complete(ask())
    assert server.seen[0].headers["authorization"] == "Bearer synthetic"


async def test_the_environments_keys_do_not_go_to_another_server(monkeypatch, server, provider):
    for variable in ("OPENAI_API_KEY", "OPENAI_ADMIN_KEY", "ANTHROPIC_API_KEY", "OLLAMA_API_KEY"):
        monkeypatch.setenv(variable, "synthetic")
    await server.model(provider).complete(ask())
    assert "synthetic" not in str(server.seen[0].headers)


async def test_ollama_is_sent_none_of_openais_headers(monkeypatch, server):
    monkeypatch.setenv("OPENAI_ORG_ID", "synthetic")
    monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", "X-Gateway: synthetic\nauthorization: synthetic")
    await server.model("ollama").complete(ask())
    assert "synthetic" not in str(server.seen[0].headers)


@pytest.mark.parametrize("url", ["localhost:8000", "ftp://x", "http://", "http://x:y", "http://[x"])
def test_a_bad_address_is_refused_with_an_example(monkeypatch, url):
    monkeypatch.setenv("OPENAI_BASE_URL", url)
    with pytest.raises(UsageError, match="OPENAI_BASE_URL .* http://localhost:8000/v1"):
        open_model("openai:m")


async def test_a_password_in_the_address_is_never_shown_or_journaled(server):
    model = OpenAIChat("m", base_url=server.url.replace("//", "//me:synthetic@") + "/v1")
    reply = await model.complete(ask())
    server.script(fails(401, "not me:synthetic"))
    with pytest.raises(ModelError) as caught:
        await model.complete(ask())
    assert "synthetic" not in f"{caught.value} {model!r} {reply}"


@pytest.mark.parametrize(
    ("host", "url"),
    [
        ("", "http://localhost:11434/v1"),
        ("0.0.0.0", "http://localhost:11434/v1"),
        (":8080", "http://localhost:8080/v1"),
        ("[::1]:8080", "http://[::1]:8080/v1"),
        ("gpu.example", "http://gpu.example:11434/v1"),
        ("https://gpu.example/", "https://gpu.example/v1"),
    ],
)
def test_ollama_host_is_read_in_each_of_its_forms(monkeypatch, host, url):
    monkeypatch.setenv("OLLAMA_HOST", host)
    assert repr(Ollama("m")) == f"Ollama('m', base_url='{url}')"


def test_importing_the_package_loads_no_sdk_and_a_missing_one_gives_its_command():
    code = """
import sys, quarterdeck.models as models
print({"openai", "anthropic", "genai_prices", "httpx2"} & set(sys.modules))
sys.modules["openai"] = None
models.OpenAIChat
"""
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert done.stdout == "set()\n"
    assert 'pip install ".[openai]"' in done.stderr
