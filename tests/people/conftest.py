import pytest

from tests.people.refunds import Books


@pytest.fixture
def books():
    return Books()


@pytest.fixture(params=[(), "order"], ids=["unkeyed", "keyed"])
def key(request):
    return request.param
