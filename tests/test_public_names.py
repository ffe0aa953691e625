"""What is public must be kept for good, so a change to these lists is a decision."""

import importlib
import re
from pathlib import Path

import pytest

PUBLIC = {
    "quarterdeck": """
        Agent Context Delegation END Event Finish Graph Handoffs Limits Message Model ModelSettings
        NotDone Pending Progress Prompt Proposal QuarterdeckError Report Result Run Runtime Status
        StepFailed Supervisor Team Tool ToolFailed Usage Verdict Write allow ask
        build_custom_multi_agent build_team call deny errors read_tool write_tool
    """,
    "quarterdeck.errors": """
        AlreadyDecided BadTeam BadValue Conflict CorruptJournal LeaseLost MissingExtra ModelError
        NotDone NotFound QuarterdeckError RunBusy StepFailed StoreError TeamChanged ToolFailed
        UsageError WorkerFailed
    """,
    "quarterdeck.teams": "BuiltTeam History Node TeamAndDiagram ask_user labelled mermaid",
    "quarterdeck.models": """
        Anthropic Local Message Model ModelError Ollama OpenAIChat OpenAIResponses Price Reply
        Request Tokens ToolCall ToolSpec open_model
    """,
    "quarterdeck.testing": """
        DrillReport DrillRun RecordedModel ScriptedModel call delegate drill hand_off sign_off
    """,
    "quarterdeck.compare": """
        Action Candidate CapReached Case Comparison Constraints Evidence Outcome Runner Suite Task
        Trial Weights World load_suite run_comparison
    """,
    "quarterdeck.files": "BadFile Row Table read_table read_text",
    "quarterdeck.serve": "Tokens Webhook create_app mount",
    "quarterdeck.integrations.temporal": "TemporalClient TemporalError TemporalWorker",
    "quarterdeck.integrations.mcp": "MCPToolset RemoteError",
    "quarterdeck.integrations.a2a": "RemoteAgent",
    "quarterdeck.integrations.otel": "Redactor Telemetry",
    "quarterdeck.suites.support": """
        Order Refund ReturnsPolicy Shop ShopFiles action cancel_order change_address check_refund
        deps find_order graph handoffs list_orders lookup policy read_policy refund single
        supervisor
    """,
    "quarterdeck.suites.research": """
        Brief Corpus Document analyst deps graph handoffs researcher reviewer single supervisor
    """,
    "quarterdeck.suites.tau2_retail": "gold_state teams world",
}


@pytest.mark.parametrize("name", PUBLIC)
def test_a_module_offers_exactly_its_pinned_names(name):
    module = importlib.import_module(name)
    assert sorted(module.__all__) == PUBLIC[name].split()
    assert [each for each in module.__all__ if not hasattr(module, each)] == []


def test_the_reference_has_every_public_module():
    page = (Path(__file__).parent.parent / "docs/reference/api.md").read_text(encoding="utf-8")
    assert re.findall(r"::: (\S+)", page) == [name for name in PUBLIC if ".suites." not in name]
