import pytest


@pytest.fixture(params=["sqlite", "postgres", "pgbouncer"])
def ledger(request):
    """These tests are about the ledger itself, so they also run through a pooler."""
    return request.getfixturevalue(f"{request.param}_ledger")
