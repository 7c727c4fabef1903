"""Every public name is a promise. Add to these lists, and never take from them."""

import ast
import importlib
import pkgutil
import re

import pytest

import toolsdk
import toolsdk_adapters
from tests.test_docs import ROOT, blocks
from toolsdk import Policy, Toolbox

REFERENCE = (ROOT / "docs/reference.md").read_text()
EXPORTS = {
    "toolsdk": """Call Decision DryRunnable EffectInfo Empty Error Event Finding Found InboxItem Irreversible
        LedgerError Limit LowConfidence Policy ReadOnly Receipt Recovery Result ResultError Reversible Rollback Rule Run
        Scored Toolbox UsageError approve_at_terminal current_call read_more refusals sniff tool""",
    "toolsdk.extend": """Exchange Overview Reply ReplyRule add_reply_rule apending_approval arecall aremember
        audit_csv classify current_run images keyed_digest one_try only_reads pending_approval recall remember
        templates""",
    "toolsdk.guards": "After Filled From Gate Injected Passed Pinned Stages Verdict",
    "toolsdk.planning": "Attempt Outcome Planner Situation Step aexecute execute ref",
    "toolsdk.testing": """Crash FakeClock ScriptedApprover acheck_at_most_once assert_result check_at_most_once
        throwaway_toolbox with_faults""",
    "toolsdk_adapters.anthropic": "aresults results tools",
    "toolsdk_adapters.google_adk": "tools",
    "toolsdk_adapters.httpx": "AsyncTransport Transport classify",
    "toolsdk_adapters.httpx2": "AsyncTransport Transport classify",
    "toolsdk_adapters.langchain": "catch_up tools wrap",
    "toolsdk_adapters.mcp": "from_client server",
    "toolsdk_adapters.openai": """achat_results aresponses_results chat_results chat_tools responses_results
        responses_tools""",
    "toolsdk_adapters.openai_agents": "approve catch_up question reject tools",
    "toolsdk_adapters.otel": "observer",
    "toolsdk_adapters.pydantic_ai": "toolset",
    "toolsdk_adapters.requests": "Session",
    "toolsdk_adapters.temporal": "Outcome activities call catch_up",
    "toolsdk_adapters.web": "app",
}
RUN_METHODS = """ask available call catch_up done effects explain last plan progress receipt remaining resume review
    rollback stopped tenant trace"""
BOX_METHODS = "effects forget halt release resume"
INBOX_METHODS = "answer approve deny get pending resolve revoke"
POLICY_FIELDS = """approval_ttl approve ask budget call_attempts lease limits max_calls max_chars max_repeats
    max_stall max_wait notify observers overrides passthrough replans request_ttl rules step_retries tiers wait"""


def undocumented(names):
    return [name for name in names if not re.search(rf"`{name}\b", REFERENCE)]


def members(instance):
    return {name for name in dir(instance) if not name.startswith("_")}


def with_twins(names):
    return {prefix + name for name in names.split() for prefix in ("", "a")}


def test_no_other_module_is_public():
    packages = (toolsdk, toolsdk_adapters)
    found = {
        each.name for package in packages for each in pkgutil.iter_modules(package.__path__, f"{package.__name__}.")
    }
    assert {name for name in found if "._" not in name} == EXPORTS.keys() - {"toolsdk"}


@pytest.mark.parametrize("name", EXPORTS)
def test_a_module_exports_these_names_and_the_reference_lists_them(name):
    module, expected = importlib.import_module(name), EXPORTS[name].split()
    passed_on = importlib.import_module(name.split(".")[1]).__all__ if "httpx" in name else []
    assert sorted(module.__all__) == sorted([*expected, *passed_on])
    assert [each for each in module.__all__ if not hasattr(module, each)] == []
    assert undocumented(expected) == []


def names_used_from(module, program):
    """What a program both imports from that module and then uses."""
    nodes = list(ast.walk(ast.parse(program)))
    imports = [node for node in nodes if isinstance(node, ast.ImportFrom) and node.module == module]
    used = {node.id for node in nodes if isinstance(node, ast.Name)}
    return {alias.name for node in imports for alias in node.names} & used


@pytest.mark.parametrize("name", [name for name in EXPORTS if not name.startswith("toolsdk_adapters")])
def test_each_name_of_the_core_is_used_by_a_guide_or_an_example(name):
    programs = ["\n".join(blocks(page, "python")) for page in ROOT.glob("docs/guides/*.md")]
    programs += [path.read_text() for path in ROOT.glob("examples/**/*.py")]
    used = set().union(*(names_used_from(name, program) for program in programs))
    assert sorted(set(EXPORTS[name].split()) - used) == []


def test_the_members_of_what_users_hold():
    box = Toolbox([], ledger=":memory:")
    assert members(box) == {"close", "inbox", "policy", "run", "schemas"} | with_twins(BOX_METHODS)
    assert members(box.run("any")) == {"id", "facts", "context", "dry_run"} | with_twins(RUN_METHODS)
    assert members(box.inbox) == with_twins(INBOX_METHODS)
    assert sorted(Policy.model_fields) == POLICY_FIELDS.split()
    methods = f"close inbox policy run schemas {BOX_METHODS} {RUN_METHODS} {INBOX_METHODS}"
    assert undocumented([*methods.split(), *Policy.model_fields]) == []
