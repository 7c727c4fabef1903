"""Real client libraries, each pointed at a scripted server on loopback."""

import boto3
import github
import pytest
import slack_sdk
import stripe
from botocore.config import Config

from tests.http.conftest import no_proxies_from_the_machine, refusing, server  # noqa: F401


@pytest.fixture(autouse=True)
def no_telemetry(monkeypatch):
    monkeypatch.setattr(stripe, "enable_telemetry", False)
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")


def stripe_at(url, **options):
    return stripe.StripeClient("sk_test_dummy", base_addresses={"api": url}, max_network_retries=0, **options).v1


def github_at(url):
    return github.Github(base_url=url, retry=None, seconds_between_requests=0)


def slack_at(url):
    return slack_sdk.WebClient("xoxb-dummy", base_url=f"{url}/", retry_handlers=[])


def dynamo_at(url, retries=0):
    keys = {"aws_access_key_id": "x", "aws_secret_access_key": "x", "region_name": "us-east-1"}
    return boto3.client("dynamodb", endpoint_url=url, config=Config(retries={"max_attempts": retries}), **keys)
