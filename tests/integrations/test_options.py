"""A bad option is named, with what it must be, before anything is started or reached."""

import pytest
from opentelemetry.sdk.trace import TracerProvider

import quarterdeck as qd
from quarterdeck.errors import UsageError
from quarterdeck.integrations.a2a import RemoteAgent
from quarterdeck.integrations.mcp import MCPToolset
from quarterdeck.integrations.otel import Telemetry
from quarterdeck.integrations.temporal import TemporalClient, TemporalWorker
from quarterdeck.serve import Tokens, create_app

AGENT = qd.Agent("desk", "Help.")
NEVER_RUN = ["shop-server"]


def app(**options):
    return create_app(AGENT, qd.Runtime(), Tokens(), **options)


def worker(**options):
    client = TemporalClient(qd.Runtime("sqlite:///runs.db"), "localhost:7233")
    return TemporalWorker(client, AGENT, **options)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: app(max_running=0), "max_running must be a whole number from 1 up, not 0"),
        (lambda: app(max_body="1MB"), "max_body must be a whole number"),
        (lambda: app(grace=-1), "grace must be 0 or more seconds"),
        (lambda: app(max_runs=5), "no option max_runs. It takes .*max_running"),
        (lambda: worker(concurrency="4"), "concurrency must be a whole number"),
        (lambda: worker(sweep=0), "sweep must be a positive number of seconds"),
        (lambda: Telemetry(TracerProvider(), content="no"), "content must be True or False"),
        (lambda: Telemetry(TracerProvider(), max_open_runs=0), "max_open_runs must be"),
        (lambda: RemoteAgent("far", "http://localhost", read_only="no"), "read_only of 'far'"),
        (lambda: MCPToolset(NEVER_RUN, connect_timeout=0), "connect_timeout must be a positive"),
        (lambda: MCPToolset(NEVER_RUN).tools(trust_hints="no"), "trust_hints must be True or"),
        (
            lambda: MCPToolset(NEVER_RUN).write_tool("refund", error_means_not_done="no"),
            "error_means_not_done must be True or False",
        ),
    ],
)
def test_a_bad_option_is_refused_by_name(make, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(UsageError, match=message):
        make()
