import csv
import runpy

from examples import report


def test_the_report_shows_one_tenant_and_escapes_what_a_model_wrote(tmp_path):
    box = report.sample_toolbox()
    box.run("chat-4", tenant="acme").call("refund", {"order_id": "<i>A3</i>", "amount": 500})
    report.write_report(box, "acme", tmp_path)

    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert "<h2>chat-1</h2>" in page and "<h2>chat-2 (waits for a person)</h2>" in page
    assert "refunded 40" in page and "chat-3" not in page
    assert "&lt;i&gt;A3" in page and "<i>" not in page
    rows = csv.DictReader((tmp_path / "audit.csv").read_text(encoding="utf-8").splitlines())
    assert [(row["run_id"], row["state"], row["approved_by"]) for row in rows] == [("chat-1", "done", "finance")]


def test_it_runs_as_a_program(tmp_path, monkeypatch):
    monkeypatch.setattr("sys.argv", ["report", str(tmp_path / "new")])
    runpy.run_path(report.__file__, run_name="__main__")
    assert sorted(path.name for path in (tmp_path / "new").iterdir()) == ["audit.csv", "report.html"]
