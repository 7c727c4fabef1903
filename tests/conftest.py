import os

import pytest
from hypothesis import HealthCheck, settings

from tests.support import postgres

# Several frameworks report home by default.
os.environ.update(
    OPENAI_AGENTS_DISABLE_TRACING="1",
    PYDANTIC_AI_NO_BANNER="1",
    PYDANTIC_AI_NO_VERSION_CHECK="1",
    DO_NOT_TRACK="1",
    LANGSMITH_TRACING="false",
    ANTHROPIC_OPEN_TELEMETRY="false",
    TEMPORAL_VERSION_CHECK_DISABLED="1",
)
for name in ("LANGSMITH_TRACING_V2", "LANGCHAIN_TRACING_V2", "TOOLSDK_LEDGER"):
    os.environ.pop(name, None)

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, suppress_health_check=HealthCheck)
settings.load_profile("seeded")


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    return _refuse_skip((yield))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    # Some tests log half of a surrogate pair, which xdist cannot send to its controller.
    report.sections = [(title, text.encode(errors="replace").decode()) for title, text in report.sections]
    return _refuse_skip(report)


def _refuse_skip(report):
    """CI installs every server and browser, so a skip there hides a test that should have run."""
    if report.skipped and os.environ.get("TOOLSDK_NO_SKIPS"):
        report.outcome, report.longrepr = "failed", f"Skipped although TOOLSDK_NO_SKIPS is set: {report.longrepr}"
    return report


@pytest.fixture(scope="session")
def postgres_server():
    with postgres.server() as server:
        yield server


@pytest.fixture
def postgres_ledger(postgres_server):
    with postgres_server.empty_ledger() as url:
        yield url


@pytest.fixture(scope="session")
def pooler(postgres_server):
    with postgres.pooler(postgres_server) as running:
        yield running


@pytest.fixture
def pgbouncer_ledger(pooler):
    return pooler.empty_ledger()


@pytest.fixture
def sqlite_ledger(tmp_path):
    return str(tmp_path / "ledger.db")


@pytest.fixture(params=["sqlite", "postgres"])
def ledger(request):
    """Where to keep a new ledger. A test that takes it runs on both databases."""
    return request.getfixturevalue(f"{request.param}_ledger")


@pytest.fixture
def clock():
    from toolsdk.testing import FakeClock

    return FakeClock()


@pytest.fixture
def make_box(ledger, clock):
    """`make_box(*tools, **policy)`. Boxes of one test share a ledger and a clock, as restarts of one program would."""
    from toolsdk import Policy, Toolbox

    boxes = []

    def make(*tools, **policy):
        boxes.append(Toolbox(tools, policy=Policy(**policy), ledger=ledger, clock=clock))
        return boxes[-1]

    yield make
    for box in boxes:
        box.close()
