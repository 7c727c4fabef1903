"""The objects that real libraries return: what the model reads, and what a replay and an undo get."""

import asyncio
import base64
import io
import sqlite3
import urllib.request
from xml.etree import ElementTree

import psycopg
import pytest
import sqlalchemy as sa
import stripe
from google.protobuf.duration_pb2 import Duration
from PIL import Image
from sqlalchemy import orm

from tests.clients.conftest import dynamo_at, github_at, slack_at, stripe_at
from tests.http.server import reply
from tests.support.calling import WRITE, open_run, returning, shown
from toolsdk import DryRunnable, Found, Irreversible, ReadOnly, Reversible, Scored, tool
from toolsdk.extend import images


class Base(orm.DeclarativeBase):
    pass


class Order(Base):
    __tablename__ = "orders"
    id: orm.Mapped[int] = orm.mapped_column(primary_key=True)
    item: orm.Mapped[str]
    api_token: orm.Mapped[str] = orm.mapped_column(default="hunter2")
    lines: orm.Mapped[list["Line"]] = orm.relationship()

    def __repr__(self):
        return "<Order>"


class Line(Base):
    __tablename__ = "lines"
    id: orm.Mapped[int] = orm.mapped_column(primary_key=True)
    order_id: orm.Mapped[int] = orm.mapped_column(sa.ForeignKey("orders.id"))


TEA = {"id": 1, "item": "tea", "api_token": "***"}


@pytest.fixture
def session():
    engine = sa.create_engine("sqlite://", poolclass=sa.StaticPool)
    Base.metadata.create_all(engine)
    with orm.Session(engine) as session:
        session.add(Order(id=1, item="tea"))
        session.commit()
        session.statements = []
        sa.event.listen(engine, "before_cursor_execute", lambda *event: session.statements.append(event[2]))
        yield session


def call(fn, effect=ReadOnly(), **options):  # noqa: B008
    return open_run(tool(fn, name="it", effect=effect, **options)).call("it")


def test_rows_show_their_columns_and_load_no_relation(session):
    result = call(lambda: {"orders": session.query(Order).all()})
    assert (shown(result)["value"], len(session.statements)) == ({"orders": [TEA]}, 1)


def test_a_committed_row_shows_its_columns_and_leaves_no_transaction_open(session):
    def create():
        session.add(order := Order(id=2, item="rum"))
        session.commit()
        return order

    result = call(create, WRITE)
    assert not session.in_transaction()
    assert isinstance(result.value, Order) and shown(result)["value"] == TEA | {"id": 2, "item": "rum"}


def test_a_row_whose_session_has_closed_shows_its_key_and_says_what_is_missing(session):
    def create():
        with orm.Session(session.bind) as own, own.begin():
            own.add(order := Order(id=2, item="rum"))
        return order

    assert shown(call(create, WRITE))["value"] == {"id": 2, "(not loaded)": ["item", "api_token"]}


def test_a_lazy_query_runs_once_and_is_given_back(session):
    result = call(lambda: session.query(Order), view=["item"])
    assert (shown(result)["value"], len(session.statements)) == ([{"item": "tea"}], 1)
    assert result.value.count() == 1
    assert call(lambda: session.query(Order).filter_by(id=9), empty="none").conclusive
    assert call(lambda: session.query(sa.literal_column("nowhere"))).code == "rejected"


def test_a_query_or_a_stream_inside_a_dict_is_finished_too(session):
    held = {"orders": session.query(Order), "page": 1}
    result = call(returning(held))
    assert result.value is held and shown(result)["value"] == {"orders": [TEA], "page": 1}
    assert call(lambda: {"ids": (n for n in (1, 2))}) == Found({"ids": [1, 2]})
    assert call(lambda: {"orders": session.query(Order).filter_by(id=9)}).kind == "empty"
    assert call(lambda: {"orders": session.query(sa.literal_column("nowhere"))}).code == "rejected"
    assert shown(call(lambda: [[session.query(Order)]]))["value"] == [["<Query, not read>"]]


@pytest.mark.parametrize("fetch", [lambda rows: rows, lambda rows: rows.all(), lambda rows: rows.mappings().all()])
def test_a_join_keeps_both_columns_of_one_name(session, fetch):
    result = call(lambda: fetch(session.execute(sa.text("select 7 as id, 9 as id"))))
    assert [list(row.values()) for row in shown(result)["value"]] == [[7, 9]]


def test_a_statement_that_gives_no_rows_says_how_many_it_changed(session, postgres_ledger):
    lite = sqlite3.connect(":memory:")
    with psycopg.connect(postgres_ledger) as postgres:
        for execute in (lite.execute, postgres.execute, lambda sql: session.execute(sa.text(sql))):
            execute("create temp table t as select 1 as a union all select 1")
            assert shown(call(lambda: execute("update t set a = 2"), WRITE))["value"] == {"rowcount": 2}  # noqa: B023
            assert len(call(lambda: execute("select a from t")).value) == 2  # noqa: B023


def test_an_async_cursor_is_read(postgres_ledger):
    async def main():
        async with await psycopg.AsyncConnection.connect(postgres_ledger) as db:
            return await open_run(tool(lambda: db.execute("select 7"), name="it", effect=ReadOnly())).acall("it")

    assert asyncio.run(main()) == Found([(7,)])


def test_a_score_is_read_from_a_row(session):
    lite = sqlite3.connect(":memory:")
    lite.row_factory = sqlite3.Row
    for execute in (lite.execute, lambda sql: session.execute(sa.text(sql))):
        result = call(lambda: execute("select 0.9 as score union select 0.1"), confidence=Scored("score"))  # noqa: B023
        assert shown(result)["value"] == [{"score": 0.9}]


def test_a_slack_response_is_not_asked_for_its_next_page(server):
    page = {"ok": True, "channels": [{"id": "C1"}], "response_metadata": {"next_cursor": "c2"}}
    server.on("/conversations.list", reply(200, page), reply(200, {"ok": True, "channels": []}))
    result = call(lambda: slack_at(server.url).conversations_list())
    assert (shown(result)["value"], result.value["channels"], len(server.seen)) == (page, page["channels"], 1)
    assert call(lambda: slack_at(server.url).conversations_list()).kind == "empty"


def test_a_github_listing_costs_one_request_and_its_items_none(server):
    users = [{"login": "octo", "url": f"{server.url}/users/octo"}]
    server.on("/users", reply(200, users, link=f'<{server.url}/users?since=1>; rel="next"'), reply(200, []))
    result = call(lambda: github_at(server.url).get_users())
    assert (shown(result)["value"], result.partial, len(server.seen)) == (users, True, 1)
    assert call(lambda: github_at(server.url).get_users(), empty="none").conclusive


def test_stripe_objects_are_read_as_their_data(server):
    page = {"object": "list", "url": "/v1/charges", "has_more": True, "data": [{"id": "ch_1", "object": "charge"}]}
    none = page | {"has_more": False, "data": []}
    server.on("/v1/charges", reply(200, page), reply(200, page), reply(200, none))
    server.on("/v1/refunds", reply(200, {"id": "re_1", "object": "refund", "status": "failed"}))
    client = stripe_at(server.url)
    assert shown(call(lambda: client.charges.list()))["value"] == page
    assert call(lambda: client.charges.list(), view=["id"]).partial
    assert call(lambda: client.charges.list()).kind == "empty"
    assert call(lambda: client.refunds.create({"charge": "ch_1"}), WRITE).code == "outcome_unknown"


def test_a_replay_an_undo_and_an_approver_get_an_objects_fields(server, make_box):
    server.on("/v1/charges", reply(200, {"id": "ch_1", "object": "charge", "outcome": {"type": "authorized"}}))
    client, undone, previews = stripe_at(server.url), [], []

    def undo(call, charge):
        undone.append((charge.id, charge["id"], charge.outcome.type))

    @tool(effect=DryRunnable(preview=lambda call: client.charges.list(), undo=undo, key="order"))
    def pay(order: str) -> stripe.Charge:
        return client.charges.create({"amount": 1})

    def approve(item):
        previews.append(item.preview["id"])
        return True

    first = make_box(pay, approve=approve).run("r").call("pay", {"order": "A1"})
    restarted = make_box(pay).run("r")
    again = restarted.call("pay", {"order": "A1"})
    assert isinstance(first.value, stripe.Charge) and (again.replayed, again.value.id) == (True, "ch_1")
    assert shown(again)["value"] == shown(first)["value"]
    restarted.rollback()
    assert (previews, undone) == (["ch_1"], [("ch_1", "ch_1", "authorized")])


def test_an_undo_can_read_a_row_and_a_cursor_as_it_read_the_originals(session):
    undone = []
    insert = "insert into orders values (5, 'rum', '')"
    for body, use in [
        (lambda: session.execute(sa.text(insert)), lambda cursor: cursor.lastrowid),
        (lambda: session.get(Order, 5), lambda order: order.id),
        (lambda: session.execute(sa.text("select 5 as id")).one(), lambda row: row[0]),
    ]:
        run = open_run(tool(body, name="it", effect=Reversible(undo=lambda call, value: undone.append(use(value)))))  # noqa: B023
        run.call("it")
        run.rollback()
    assert undone == [5, 5, 5]


def test_boto_and_urllib_answers(server):
    server.on("/", reply(200, {"Items": [], "Count": 0, "ScannedCount": 0}))
    assert call(lambda: dynamo_at(server.url).scan(TableName="orders")).kind == "empty"
    result = call(lambda: urllib.request.urlopen(server.url))
    assert shown(result)["value"] == {"status": 200, "reason": "OK", "body": "<not read>"}
    with result.value as response:
        assert b"Items" in response.read()


class Ticket:
    def __init__(self):
        self.number, self._title, self.api_key, self.client = 7, "Lamp", "hunter2", object()

    title = property(lambda self: self._title)
    comments = property(lambda self: pytest.fail("A property may send a request."))

    def __repr__(self):
        return "<Ticket #7>"

    def __iter__(self):
        pytest.fail("Iterating may use it up.")


class Settings:
    def to_dict(self):
        return {"region": "eu", "api_key": "hunter2"}


class Wrapper:
    def __init__(self, body):
        self._body, self.connection = body, object()

    def __str__(self):
        return str(self._body)


def test_a_thin_wrapper_is_read_as_the_answer_that_it_holds():
    undone = []
    assert call(returning(Wrapper({"error": "bad query", "status": 400}))).code == "invalid_arguments"
    effect = Reversible(undo=lambda call, value: undone.append((value["Id"], value.id)))
    run = open_run(tool(returning(Wrapper({"Id": "c1"})), name="it", effect=effect))
    assert shown(run.call("it"))["value"] == {"Id": "c1"}
    run.rollback()
    assert undone == [("c1", "c1")]


@pytest.mark.parametrize(
    ("value", "data"),
    [
        (Ticket(), {"number": 7, "title": "Lamp", "api_key": "***"}),
        (Settings(), {"region": "eu", "api_key": "***"}),
        (Duration(seconds=3), {"seconds": 3}),
        (
            ElementTree.fromstring("<a n='1'><b>x</b></a>"),
            {"tag": "a", "attrib": {"n": "1"}, "children": [{"tag": "b", "text": "x"}]},
        ),
        ([iter([1]), io.BytesIO()], ["<list_iterator, not read>", "<BytesIO, not read>"]),
    ],
    ids=["custom", "to_dict", "protobuf", "xml", "streams"],
)
def test_other_objects_are_never_shown_as_a_repr(value, data):
    result = call(returning(value))
    assert result.value is value and shown(result)["value"] == data


def png():
    Image.new("RGB", (2, 2)).save(file := io.BytesIO(), "PNG")
    return file.getvalue()


ENCODED = base64.b64encode(png()).decode()


@pytest.mark.parametrize(
    "picture",
    [
        png(),
        Image.new("RGB", (2, 2)),
        {"type": "image", "data": ENCODED, "mimeType": "image/png"},
        {"type": "image", "base64": ENCODED, "mime_type": "image/png"},
        {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": ENCODED}},
        {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{ENCODED}"}},
    ],
    ids=["bytes", "pillow", "mcp", "langchain", "anthropic", "openai"],
)
def test_an_image_is_a_placeholder_in_the_text_and_survives_a_replay(picture):
    draw = tool(lambda n: {"id": n, "picture": picture}, name="draw", effect=Irreversible(key="n"))
    run = open_run(draw, approve=lambda item: True)
    for result in (run.call("draw", {"n": 1}), run.call("draw", {"n": 1})):
        assert shown(result)["value"]["picture"].startswith(f"<image/png, {len(png())} bytes")
        assert images(result) == [("image/png", png())]


def test_a_record_about_a_file_keeps_its_fields():
    listed = {"name": "a.pdf", "type": "file", "mime_type": "application/pdf", "url": "/files/12345"}
    assert shown(call(returning(listed)))["value"] == listed
    result = call(returning({"id": 7, "media_type": "image/png", "data": png()}))
    assert shown(result)["value"]["id"] == 7 and images(result) == [("image/png", png())]


def test_no_image_is_sent_that_a_view_hides_or_a_provider_would_refuse():
    assert images(call(returning({"id": 1, "a": png(), "b": png() + b"1"}), view=["a"])) == [("image/png", png())]
    assert images(call(returning(png() + bytes(4_000_000)))) == images(call(returning(b"%PDF-1.7"))) == []
    assert len(images(call(returning([png() + bytes([n]) for n in range(30)])))) == 20
