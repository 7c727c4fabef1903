import threading

import pytest

from tests.durability import shop
from tests.support import bank as banks


@pytest.fixture(scope="session")
def bank_process():
    with banks.running() as bank:
        yield bank


@pytest.fixture
def bank(bank_process):
    return bank_process.new_book()


@pytest.fixture(autouse=True)
def _note_earlier_threads(monkeypatch):
    """Another test may have abandoned a body for good."""
    monkeypatch.setattr(shop, "earlier_threads", set(threading.enumerate()))


@pytest.fixture(params=["sqlite", "postgres", "pgbouncer"])
def ledger(request):
    """These tests are about the ledger itself, so they also run through a pooler."""
    return request.getfixturevalue(f"{request.param}_ledger")
