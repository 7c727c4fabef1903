"""What the host is told for a server's answer."""

import json

from tests.proxy.hosts import gist, recovery, told


def text(said, **fields):
    return {"content": [{"type": "text", "text": said}], **fields}


def test_each_kind_of_answer_gets_its_type(desk):
    answers = [
        ("found", text("Error: this is a line of a file\n")),
        ("found", text('{"id": 7, "status": "failed"}')),
        ("empty", {"content": []}),
        ("empty", text("[]")),
        ("empty", text("No results found")),
        ("empty", text("", structuredContent={"rows": [], "total": 0})),
        ("rejected", text("Database error: no such table")),
        ("rejected", text("It broke", isError=True)),
        ("rejected", text("0", isError=True)),
        ("low_confidence", text("Failed to reach the index")),
        ("invalid_output", "not a result"),
    ]
    with desk.wire() as wire:
        for expected, answer in answers:
            reply = desk.echo(wire, answer)
            assert gist(reply) == expected and reply.get("isError", False) == (
                reply["_meta"]["toolsdk/kind"] == "error"
            )
            assert expected != "found" or reply["content"] == answer["content"]
            assert expected != "empty" or told(reply)["conclusive"] is False
        for doubtful in ("{}", "Error: the first line of a long log" + "\nand more" * 5000):
            assert told(desk.echo(wire, text(doubtful)))["server_said"] == doubtful
        assert "structuredContent" not in wire.call("send.typed", invoice="A")
        (desk.folder / "reply.json").write_text(json.dumps(text('{"fault": "none", "rows": []}')))
        assert gist(wire.call("echo", fault="none")) == "empty"
        assert "Did you mean 'invoice'?" in told(wire.call("find", invoise="A"))["message"]


def test_reading_the_same_again_and_again_is_no_loop_unless_the_settings_say_so(desk):
    for config, last in ((None, "found"), ("max_repeats = 3", "stopped")):
        with desk.wire(config=config) as wire:
            replies = [desk.echo(wire, text("clean")) for _ in range(12)]
        assert gist(replies[-1]) == last
    assert "same result 3 times" in told(replies[2])["advice"]
    assert replies[2]["content"][1:] == text("clean")["content"]


def test_a_persons_answer_reaches_the_model_and_every_read_is_traced(desk):
    with desk.wire() as wire:
        failures = [recovery(wire.call("find", fault="refuse")) for _ in range(4)]
        assert [each["tier"] for each in failures] == ["retry_step", "retry_step", "replan", "ask_human"]
        assert f"toolsdk answer {failures[-1]['inbox_id']}" in failures[-1]["advice"]
        desk.toolsdk("answer", failures[-1]["inbox_id"], "Try the archive")
        (run,) = desk.toolsdk("runs", "--json")
        later = [json.dumps(desk.echo(wire, text("later"))) for _ in range(3)]
    assert ["Try the archive" in each for each in later] == [True, False, False]
    assert sum(event["kind"] == "call" for event in desk.toolsdk("trace", run["id"], "--json")) == 7


def test_many_searches_may_find_nothing_and_a_tool_that_reads_files_may_give_anything(desk):
    with desk.wire(config='[tools.echo]\nclassify = "data"') as wire:
        assert {recovery(wire.call("find", invoice=str(n)))["tier"] for n in range(8)} == {"retry_step"}
        for held in ('{"items": []}', "Error: disk full", ""):
            assert desk.echo(wire, text(held))["content"] == text(held)["content"]
        failed = told(desk.echo(wire, text("Slow down", isError=True, structuredContent={"wait": 9})))
    assert failed["message"] == 'Slow down {"wait": 9}'


def test_empty_and_relax_say_what_an_empty_means(desk):
    (desk.folder / "sent.txt").write_text("A")
    with desk.wire(config='[tools.find]\nempty = "no such invoice"\nrelax = "colour"') as wire:
        assert told(wire.call("find", invoice="B"))["conclusive"]
        assert 'colour="red" removed everything' in told(wire.call("find", invoice="A", colour="red"))["reason"]


def test_a_view_hides_its_fields_from_every_part_of_the_reply(desk):
    with desk.wire(config='[tools."send.typed"]\napproval = false\nview = ["id"]') as wire:
        listed = {each["name"]: each for each in wire.request("tools/list")["result"]["tools"]}
        replies = [wire.call("send.typed", invoice="hidden") for _ in range(2)]
    assert "outputSchema" not in listed["send.typed"] and "hidden" not in json.dumps(replies)
    assert [told(reply)["value"] for reply in replies] == [{"id": "r-1"}] * 2


def test_a_tool_with_an_odd_name_or_a_broken_schema_is_still_guarded(desk):
    broken = {"type": "object", "properties": {"self": {"type": "text", "required": True}}}
    names = ["a.b", "a_b", "é" * 100, ""]
    (desk.folder / "tools.json").write_text(json.dumps([{"name": name, "inputSchema": broken} for name in names] + [7]))
    with desk.wire() as wire:
        for name in names:
            desk.toolsdk("approve", recovery(wire.call(name, self="x"))["inbox_id"])
            assert gist(wire.call(name, self="x")) == "found"
    assert [(each["params"]["name"], each["params"]["arguments"]) for each in desk.heard("tools/call")] == [
        (name, {"self": "x"}) for name in names
    ]
