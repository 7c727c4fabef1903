import pytest

pytest.importorskip("mcp")

from tests.proxy.hosts import Desk


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture
def desk(tmp_path):
    return Desk(tmp_path)
