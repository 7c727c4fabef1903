"""A report for one customer: a page with their latest runs, and the audit of their writes as CSV.

It shows the parts of `toolsdk.extend` for a front end of your own.
Run it from the repository's root: `python -m examples.report FOLDER`.
"""

from __future__ import annotations

import sys
from pathlib import Path

from toolsdk import Decision, Irreversible, Policy, Toolbox, tool
from toolsdk.extend import Overview, audit_csv, templates

PAGE = """\
{% from "timeline.html" import rows %}
<!doctype html>
<meta charset="utf-8">
<title>Report for {{ tenant }}</title>
<style>{% include "timeline.css" %}</style>
<h1>Report for {{ tenant }}</h1>
{% for run, events in runs %}
<h2>{{ run.id }}{% if run.is_waiting %} (waits for a person){% endif %}</h2>
<div class="timeline">{{ rows(timeline(events, 300)) }}</div>
{% if run.events > events|length %}<p>These are the first {{ events|length }} of {{ run.events }} events.</p>{% endif %}
{% endfor %}
"""


def write_report(box: Toolbox, tenant: str, folder: Path) -> None:
    """`Overview` does not know who is asking, so it is up to this function to show only the tenant's own runs."""
    overview = Overview(box)
    runs = [(run, overview.events(run.id, limit=200)) for run in overview.runs(tenant=tenant, limit=20)]
    page = templates().from_string(PAGE).render(tenant=tenant, runs=runs)  # It escapes whatever a model wrote.
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "report.html").write_text(page, encoding="utf-8")
    with (folder / "audit.csv").open("w", encoding="utf-8", newline="") as file:
        file.writelines(audit_csv(box.effects(tenant=tenant)))


def sample_toolbox() -> Toolbox:
    """A scripted model has asked for three refunds, and finance has approved the small ones."""

    @tool(effect=Irreversible(key="order_id"))
    def refund(order_id: str, amount: int) -> str:
        return f"refunded {amount}"

    policy = Policy(approve=lambda item: Decision(True, by="finance") if item.args["amount"] < 100 else None)
    box = Toolbox([refund], policy=policy, ledger=":memory:")
    box.run("chat-1", tenant="acme").call("refund", {"order_id": "A1", "amount": 40})
    box.run("chat-2", tenant="acme").call("refund", {"order_id": "A2", "amount": 900})
    box.run("chat-3", tenant="globex").call("refund", {"order_id": "G1", "amount": 15})
    return box


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit("Name a folder for the report: python -m examples.report FOLDER")
    write_report(sample_toolbox(), "acme", Path(sys.argv[1]))
    print(f"Wrote report.html and audit.csv in {sys.argv[1]}, from a scripted model's calls.")
