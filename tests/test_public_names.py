"""A name that the manual shows is kept, so a change to these lists is a decision."""

import importlib
from functools import cached_property
from types import FunctionType

import pytest

from scripts import api_index

PUBLIC = {
    "quarterdeck": """
        Accepted Agent Allowance Context Delegation END Event File Finish Graph Handoffs Limits
        Message Model ModelSettings NotDone Pending Progress Prompt Proposal QuarterdeckError Read
        Report Result Run Runtime Status StepFailed Supervisor Team Tool ToolFailed Usage Verdict
        Write allow ask build_custom_multi_agent build_team call confirm deny errors read_tool
        write_tool
    """,
    "quarterdeck.errors": """
        AlreadyDecided BadTeam BadValue Conflict CorruptJournal LeaseLost MissingExtra
        ModelError NotAllowed NotDone NotFound QuarterdeckError RunBusy StepFailed StoreError
        TeamChanged ToolFailed UsageError WorkerFailed
    """,
    "quarterdeck.teams": "BuiltTeam History Node TeamAndDiagram ask_user labelled mermaid",
    "quarterdeck.models": """
        Anthropic Local Message Model ModelError Ollama OpenAIChat OpenAIResponses Price Reply
        Request Tokens ToolCall ToolSpec open_model
    """,
    "quarterdeck.testing": """
        BacktestCall BacktestReport DrillReport DrillRun ForkResult RecordedModel ScriptedModel
        asked backtest call delegate drill fork hand_off
        sign_off
    """,
    "quarterdeck.compare": """
        Action Candidate CapReached Case Comparison Constraints Evidence Outcome Runner Suite Task
        Trial Weights World load_suite run_comparison
    """,
    "quarterdeck.guard": "Guard Outcome",
    "quarterdeck.guard.langgraph": "tools user_said",
    "quarterdeck.guard.openai_agents": "resume tools user_said",
    "quarterdeck.guard.pydantic_ai": "tools user_said",
    "quarterdeck.files": "BadFile Row Table read_table read_text",
    "quarterdeck.serve": "Grant OIDC Token Tokens Webhook create_app mount",
    "quarterdeck.integrations.temporal": "TemporalClient TemporalError TemporalWorker",
    "quarterdeck.integrations.mcp": "MCPToolset RemoteError call_tool_result definition_of",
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

METHODS = {
    "Allowance": "seconds",
    "Agent": "lead mermaid",
    "Anthropic": "aclose complete name prepare price",
    "BacktestReport": "to_json",
    "BadFile": "of",
    "BuiltTeam": "lead mermaid run run_async",
    "DrillReport": "check passed text to_json unreached",
    "ForkResult": "to_json",
    "Event": "agent to_json",
    "Graph": "lead mermaid run",
    "Guard": "call call_sync user_said user_said_sync",
    "Handoffs": "lead mermaid",
    "Local": "aclose complete prepare",
    "MCPToolset": "call close read_tool tools write_tool",
    "Model": "complete name",
    "Ollama": "aclose complete name prepare price",
    "OpenAIChat": "aclose complete name prepare price",
    "OpenAIResponses": "aclose complete name prepare price",
    "Outcome": "ok",
    "Pending": "agent",
    "RecordedModel": "complete from_events load save",
    "RemoteAgent": "lead",
    "Report": "ok",
    "Result": "to_json",
    "Row": "date error flag identifier integer label money number text where",
    "Run": """
        ask assign call carry_out conclude context delegate escalate files gather hand_over history
        last_summary not_done now outcome_of reply so_far step think waiting
    """,
    "Runner": "name run",
    "Runtime": """
        aclose answer approve cancel check count_runs deps due erase events export_runs follow_up
        freeze freezes guard hand_back import_runs lease pending prepare prune reconcile reject
        requeue resolve result resume run run_sync runs settle store stream submit unfreeze withdraw
        writes
    """,
    "ScriptedModel": "complete",
    "Status": "final stopped",
    "Supervisor": "lead mermaid",
    "Table": "convert",
    "Team": "agents lead name",
    "TeamAndDiagram": "lead mermaid run run_async",
    "Telemetry": "close otlp",
    "TemporalClient": "submit temporal wait wake",
    "TemporalWorker": "run stop",
    "Token": "caller_for caller_hash is_staff",
    "Tokens": "all close create link revoke",
    "Tool": "fn name",
    "Trial": "to_json",
    "Usage": "total_tokens",
}


def public_methods(cls):
    own = [vars(base) for base in cls.__mro__ if base.__module__.startswith("quarterdeck.")]
    kinds = (FunctionType, property, classmethod, cached_property)
    found = {name for members in own for name, it in members.items() if isinstance(it, kinds)}
    return sorted(name for name in found if not name.startswith(("_", "model_")))


@pytest.mark.parametrize("name", PUBLIC)
def test_a_module_offers_exactly_its_pinned_names(name):
    module = importlib.import_module(name)
    assert sorted(module.__all__) == PUBLIC[name].split()
    assert [each for each in module.__all__ if not hasattr(module, each)] == []


def test_the_classes_offer_exactly_their_pinned_methods():
    modules = [importlib.import_module(name) for name in PUBLIC if ".suites." not in name]
    public = [getattr(module, name) for module in modules for name in module.__all__]
    found = {cls.__name__: public_methods(cls) for cls in public if isinstance(cls, type)}
    pinned = {name: methods.split() for name, methods in METHODS.items()}
    assert {name: methods for name, methods in found.items() if methods} == pinned


def test_the_reference_has_every_public_module():
    assert [name for name in PUBLIC if ".suites." not in name] == api_index.MODULES


def test_the_reference_lists_each_public_name():
    page = api_index.PAGE.read_text(encoding="utf-8")
    assert page == api_index.written(), "run `python -m scripts.api_index`"
