"""What a model is given in each of nine situations, by a plain tool and by the same tool under toolsdk.

It uses only names that the first release has too. Run as a script, it reads prompts on stdin and prints the renderings
of whichever toolsdk is on the path.
"""

import json
import logging
import re
import sys

from toolsdk import Decision, Irreversible, Policy, ReadOnly, Scored, Toolbox, tool
from toolsdk_adapters import httpx

READS = ("unproven_empty", "proven_empty", "hidden_outage", "partial_list", "weak_match")
WRITES = ("lost_reply", "waits", "denial", "replay")


def plain(situation, prompt):
    """A framework passes on what the tool returns, or its exception. An approval would be the program's own work."""
    if situation == "lost_reply":
        return "Error: ReadTimeout('timed out')"
    if situation in ("waits", "denial"):
        return json.dumps({"status": "pending_approval" if situation == "waits" else "denied_by_approver"})
    return json.dumps(_function(situation, prompt)(**prompt["args"]))


def rendered(situation, prompt):
    approve = {"waits": None, "denial": lambda item: Decision(False, by="finance")}.get(situation, lambda item: True)
    options = {
        "proven_empty": {"empty": "nothing matches"},
        "weak_match": {"confidence": Scored("score")},
    }.get(situation, {})
    schema = {"type": "object", "properties": {name: {} for name in prompt["args"]}}
    effect = ReadOnly() if situation in READS else Irreversible()
    made = tool(_function(situation, prompt), name=prompt["tool"], parameters=schema, effect=effect, **options)
    run = Toolbox([made], policy=Policy(approve=approve, call_attempts=1), ledger=":memory:").run("chat")
    results = [run.call(prompt["tool"], prompt["args"]) for _ in range(2 if situation == "replay" else 1)]
    # The first release shows a random id, and a saved answer is found again only by the same text.
    return re.sub(r'(?<="inbox_id":")\w+', "52fcd121c58e", results[-1].render())


def _function(situation, prompt):
    """A tool as people write them. It takes the rows from a reply, and does not look at the rest."""

    def service(request):
        if situation == "lost_reply":
            raise httpx.ReadTimeout("timed out")
        if situation == "hidden_outage":
            return httpx.Response(503, json={"detail": "Service Unavailable"})
        if situation in WRITES:  # In a replay, the plain tool's service knows the request and repeats its answer.
            return httpx.Response(200, json=prompt["value"])
        if situation == "partial_list":
            return httpx.Response(200, json={"items": prompt["rows"], "has_more": True})
        rows = [prompt["rows"][0] | {"score": 0.31}] if situation == "weak_match" else []
        return httpx.Response(200, json={"items": rows})

    client = httpx.Client(base_url="https://api.example.com", transport=httpx.MockTransport(service))

    def read(**args):
        return client.get("/search", params=args).json().get("items", [])

    def write(**args):
        return client.post("/actions", json=args).json()

    return read if situation in READS else write


if __name__ == "__main__":
    logging.disable()
    json.dump([rendered(situation, prompt) for situation, prompt in json.load(sys.stdin)], sys.stdout)
