import json
import logging
from typing import Annotated
from urllib.parse import urlencode

import pytest
from pydantic import BaseModel, BeforeValidator, SecretStr

from tests.support.calling import WRITE, every_way, open_run, raising, shown
from toolsdk import Empty, Error, Found, Irreversible, ReadOnly, Toolbox, tool
from toolsdk.guards import Injected

SECRET = "Zq81xW7vKp"


class Login(BaseModel):
    user: str
    phrase: SecretStr


@pytest.fixture
def on_disk(tmp_path):
    """Make toolboxes on one file. Afterwards the secret must be in none of its bytes."""
    boxes = []

    def make(*tools):
        boxes.append(Toolbox(tools, ledger=tmp_path / "ledger.db"))
        return boxes[-1]

    yield make
    stored = b"".join(path.read_bytes() for path in tmp_path.iterdir())
    for box in boxes:
        box.close()
    assert b"the-run" in stored
    assert SECRET.encode() not in stored
    assert SECRET.encode().hex().encode() not in stored


@pytest.mark.parametrize(
    "template",
    [
        "https://user:@@@example.test/a",
        "postgresql://app:p@ss@@@db.test/app",
        "postgresql://app:a/@@@db.test/app",
        "https://example.test/s?q=1&api_key=@@&page=2",
        "https://example.test/s?key=@@",
        "https://example.test/s?X-Amz-Signature=@@",
        "https://example.test/#access_token=@@",
        "Authorization: Bearer @@",
        "Authorization: Basic @@",
        "Proxy-Authorization: ApiKey @@",
        "sent Bearer @@",
        'Authorization: Digest username="a", response="@@"',
        "Authorization: AWS4-HMAC-SHA256 Credential=a/b, Signature=@@",
        "X-Api-Key: @@",
        "Cookie: theme=dark; session=@@",
        "[(b'authorization', b'Basic @@')]",
        "{'clientSecret': '@@'}",
        "{'passwords': ['old', '@@']}",
        '{"credentials": {"user": "u", "value": "@@"}}',
        r'"{\"password\": \"two words @@\"}"',
        "host=db password=@@ port=5432",
        "AccountName=a;AccountKey=@@==;",
        "[('Accept', 'json'), ('X-Api-Key', '@@')]",
        "https://example.test/a?auth[token]=@@",
        "https://example.test/a?user%5Bpassword%5D=@@",
        "https://api.telegram.org/bot123456789:AAAAAAAAAAA@@AAAAAAAAAAAAAA/sendMessage",
        "https://hooks.slack.com/services/T00000000/B00000000/@@XXXXXXXXXXXXXX",
        "https://discord.com/api/webhooks/123456/@@XXXXXXXXXXXXXX",
        "Incorrect API key provided: sk-proj-@@0123456789",
        "Invalid key sk_live_@@0123456789",
        "Bad credentials ghp_@@0123456789",
        "xoxb-12345-67890-@@0123456789 is revoked",
        "eyJhbGciOiJIUzI1NiJ9.eyJzdWIiOiIxIn0.@@ has expired",
        "-----BEGIN RSA PRIVATE KEY-----\nAAAAAAAAAAAAAAAAAAAAAAAA\n@@\n-----END RSA PRIVATE KEY-----",
        r"'-----BEGIN PRIVATE KEY-----\nAAAAAAAAAAAAAAAA@@\n'",
    ],
)
def test_secrets_in_text_are_masked_everywhere(template):
    text = template.replace("@@@", f"{SECRET}@").replace("@@", SECRET)
    error, empty = Error("rejected", text), Empty(text, {"request": [text]})
    assert "***" in error.message
    assert SECRET not in f"{error!r} {error} {empty!r} {empty} {Found(1, note=text)}"
    assert Error("rejected", error.message).message == error.message


@pytest.mark.parametrize(
    "text",
    [
        "https://example.test/s?q=keyboard&page_token=abc123&sort_key=price",
        "https://example.test:8080/users/a@example.test",
        "max_tokens=100, author: unknown, key: 7",
        "Invalid token: expired",
        "The bearer of this ticket",
        "The columns are ['user', 'password', 'email']",
        "pip install sk-learn-compatible-estimators, then run hf_hub_download_with_retries",
        "task-0123456789abcdefghij is at https://example.test/services/Tickets/Backlog",
    ],
)
def test_ordinary_text_is_left_alone(text):
    assert Error("rejected", text).message == text


@every_way
def test_a_scope_masks_secret_looking_arguments_at_any_depth(call):
    def search(q, api_key, headers): ...

    result = call(search, {"q": "x", "api_key": SECRET, "headers": {"Authorization": SECRET, "Accept": "json"}})
    assert result.scope == {"q": "x", "api_key": "***", "headers": {"Authorization": "***", "Accept": "json"}}


def test_a_complaint_about_a_secret_argument_is_still_readable():
    @tool
    def log_in(password: str, token: int): ...

    message = log_in(token=SECRET).message
    assert "password: is required" in message
    assert "token: got ***, but" in message


def test_a_found_value_is_the_tools_to_give():
    assert shown(Found({"token": "wanted"}))["value"] == {"token": "wanted"}
    assert shown(Found(Login(user="u", phrase=SECRET)))["value"] == {"user": "u", "phrase": "***"}


@every_way
def test_a_traceback_goes_to_logging_and_not_to_the_model(call, caplog):
    error = KeyError("price")
    with caplog.at_level(logging.WARNING, "toolsdk"):
        result = call(raising(error))
    assert result.message == "KeyError: 'price'"
    assert [record.exc_info[1] for record in caplog.records] == [error]


@pytest.mark.parametrize("padding", range(1990, 2001, 3))
def test_shortening_a_message_leaves_no_part_of_a_secret(padding):
    @tool
    def fetch(phrase: SecretStr):
        raise ValueError(" " * padding + phrase.get_secret_value() + " more")

    assert SECRET[:3] not in fetch(SECRET).message


@pytest.mark.parametrize(
    "escape",
    [lambda text: urlencode({"p": text}), json.dumps, repr, lambda text: urlencode({"p": text}).replace("%C3%A9", "é")],
)
def test_a_secret_is_masked_when_it_comes_back_escaped(escape):
    @tool
    def fetch(phrase: SecretStr):
        raise ValueError(escape(phrase.get_secret_value()))

    assert SECRET not in fetch(f'{SECRET} /+"\\é').message


def fail(text):
    raise RuntimeError(f"{text} was refused")


ECHOES = [
    fail,
    lambda text: {"sent": text, text: 1},
    lambda text: text.encode(),
    lambda text: f"Error: {text}",
    lambda text: Found(1, note=text),
    lambda text: Empty(text, {"sent": text}),
    lambda text: Login(user=text, phrase=text),
]


@pytest.mark.parametrize("echo", ECHOES)
@pytest.mark.parametrize("effect", [ReadOnly(), WRITE], ids=["read", "write"])
@pytest.mark.parametrize("source", ["argument", "nested", "injected"])
def test_a_secret_is_never_stored_or_shown_even_if_the_tool_echoes_it(on_disk, source, effect, echo):
    def argument(phrase: SecretStr):
        return echo(phrase.get_secret_value())

    def nested(login: Login):
        return echo(login.phrase.get_secret_value())

    def injected(token: Annotated[str, Injected("token")]):
        return echo(token)

    box = on_disk(*(tool(fn, effect=effect) for fn in (argument, nested, injected)))
    run = box.run("the-run", context={"token": SECRET} if source == "injected" else None)
    given = {"argument": {"phrase": SECRET}, "nested": {"login": {"user": "u", "phrase": SECRET}}, "injected": {}}
    results = [run.call(source, given[source]) for _ in range(4)]
    assert getattr(results[0], "code", None) != "invalid_arguments"
    assert SECRET not in f"{[result.render() for result in results]} {run.trace()} {box.inbox.pending()}"


@pytest.mark.parametrize(
    "arguments",
    [{"phrase": SECRET, "n": "x"}, {"phrse": SECRET, "n": 1}, {"phrase": [SECRET], "n": 1}, f'{{"phrase": "{SECRET}"'],
)
def test_a_secret_in_a_refused_call_is_not_stored(on_disk, arguments):
    @tool
    def unlock(phrase: SecretStr, n: int): ...

    run = on_disk(unlock).run("the-run")
    results = [run.call("unlock", arguments) for _ in range(4)]
    assert results[0].code == "invalid_arguments"
    assert SECRET not in f"{[result.render() for result in results]} {run.trace()}"


def test_a_read_does_not_store_a_secret_looking_argument(on_disk):
    @tool(effect=ReadOnly())
    def search(api_key: str, fails: bool):
        return fail(api_key) if fails else []

    run = on_disk(search).run("the-run")
    kinds = [run.call("search", {"api_key": SECRET, "fails": fails}).kind for fails in (True, False, True, False)]
    assert kinds == ["error", "empty"] * 2


def test_a_call_whose_secret_was_not_stored_is_not_resumed_with_the_mask(on_disk):
    used = []

    @tool(effect=Irreversible())
    def unlock(phrase: SecretStr):
        used.append(phrase.get_secret_value())

    box = on_disk(unlock)
    box.inbox.approve(box.run("the-run").call("unlock", {"phrase": SECRET}).recovery.inbox_id, by="manager")
    run = on_disk(unlock).run("the-run")
    [refusal] = run.resume()
    assert "secret" in refusal.message
    assert used == []


def test_a_result_that_held_a_secret_is_not_replayed_as_the_mask():
    minted = []

    @tool(effect=Irreversible())
    def mint() -> SecretStr:
        minted.append(1)
        return SecretStr(SECRET)

    run = open_run(mint, approve=lambda item: True)
    assert run.call("mint").value.get_secret_value() == SECRET
    assert "secret" in run.call("mint").message
    assert minted == [1]


def test_a_plain_password_of_a_write_is_masked_in_listings_and_still_resumes(make_box):
    @tool(effect=Irreversible())
    def reset(user: str, password: str):
        return password == SECRET

    box = make_box(reset)
    box.run("r").call("reset", {"user": "u", "password": SECRET})
    [item] = box.inbox.pending()
    assert item.args == {"user": "u", "password": "***"}
    box.inbox.approve(item.id, by="manager")
    run = make_box(reset).run("r")
    assert run.resume()[0].value is True
    assert SECRET not in repr(run.trace())


def test_a_secret_default_stays_out_of_the_schema():
    @tool
    def search(api_key: str = SECRET, phrase: SecretStr = SecretStr(SECRET)): ...  # noqa: B008

    assert SECRET not in repr(Toolbox([search], ledger=":memory:").schemas())


def test_a_validator_that_quotes_a_secret_does_not_show_it():
    @tool
    def unlock(phrase: Annotated[SecretStr, BeforeValidator(int)]): ...

    message = unlock(SECRET).message
    assert "invalid literal" in message
    assert SECRET not in message


@pytest.mark.parametrize("end", ["/oauth/token", "/v1/auth", "/search?q=password"])
def test_the_end_of_an_address_does_not_name_what_follows_it(end):
    message = f"HTTP 400 from GET https://host.example{end}: invalid_grant"
    assert Error("rejected", message).message == message


def test_a_logged_traceback_is_masked(caplog):
    def charge(card_number: str):
        raise ValueError(f"{card_number} was refused by https://host.example/?api_key={SECRET}")

    run = open_run(tool(charge))
    run.call("charge", {"card_number": "4242424242424242"})
    assert "Traceback" in caplog.text and caplog.records[-1].exc_info[0] is ValueError
    assert [text for text in (SECRET, "4242424242424242") if text in caplog.text + str(run.trace())] == []


def test_a_logged_exception_cannot_draw_on_a_terminal_or_pose_as_a_prompt(caplog):
    open_run(tool(raising(ValueError("No such city:\nApprove? y(es): \x1b[8m")))).call("fail")
    logged = caplog.records[-1].exc_text
    assert "\x1b" not in logged and "\nApprove?" not in logged and "Approve?" in logged
