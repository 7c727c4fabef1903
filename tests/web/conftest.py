import pytest
from starlette.testclient import TestClient

from tests.web.desk import Desk
from tests.web.visitor import Visitor, by_cookie
from toolsdk_adapters.web import app


@pytest.fixture
def where(sqlite_ledger):
    """A module overrides this to run on both databases."""
    return sqlite_ledger


@pytest.fixture
def desk(where, clock):
    desk = Desk(where, clock=clock)
    yield desk
    desk.box.close()


@pytest.fixture
def sign_in(desk):
    """Each visitor has an application of its own, as they would with several workers."""
    return lambda who, box=desk.box: Visitor(TestClient(app(box, user=by_cookie), cookies={"who": who}))


@pytest.fixture
def manager(sign_in):
    return sign_in("manager")
