"""An MCP server with no SDK, on the older protocol, that can misbehave in each way that real ones do.

It appends each message that it gets to `journal.jsonl` in the folder that its first argument names. If that folder has
a `tools.json`, those are its tools. Further arguments name faults of its own, and a call's `fault` one of that call's.
"""

import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

FOLDER, FAULTS = Path(sys.argv[1]), sys.argv[2:]
TEXT = {"type": "string"}
READ, IDEMPOTENT = {"readOnlyHint": True}, {"idempotentHint": True}


def described(name, hints=None, output=None, **properties):
    schema = {"type": "object", "properties": properties | {"fault": TEXT}}
    return {"name": name, "inputSchema": schema, "annotations": hints or {}} | (
        {"outputSchema": output} if output else {}
    )


RECEIPT = {"type": "object", "properties": {"id": TEXT, "sent": TEXT}, "required": ["id", "sent"]}
TOOLS = [
    described("echo", READ),
    described("find", READ, invoice=TEXT, colour=TEXT),
    described("quote", READ, invoice=TEXT),
    described("send", invoice=TEXT, memo=TEXT, amount={"type": "number"}),
    described("send.typed", output=RECEIPT, invoice=TEXT),
    described("recall", id=TEXT),
    described("save", IDEMPOTENT, text=TEXT),
]


def say(message):
    print(json.dumps({"jsonrpc": "2.0"} | message), flush=True)


def text(said, **fields):
    return {"content": [{"type": "text", "text": said if isinstance(said, str) else json.dumps(said)}], **fields}


def sent():
    path = FOLDER / "sent.txt"
    return path.read_text().split() if path.exists() else []


def call(name, arguments):
    invoice = arguments.get("invoice")
    if name == "echo":
        return json.loads((FOLDER / "reply.json").read_text())
    if name == "find":
        return text([] if "colour" in arguments else [each for each in sent() if each == invoice])
    if name == "quote":
        return text({"total": int((FOLDER / "price.txt").read_text())})
    if name.startswith("send"):
        with (FOLDER / "sent.txt").open("a") as file:
            print(invoice, file=file)
        receipt = {"id": f"r-{len(sent())}", "sent": invoice}
        return text(receipt, **({"structuredContent": receipt} if name == "send.typed" else {}))
    return text("done")


def on_call(id, params):
    arguments = params.get("arguments", {})
    fault = arguments.get("fault")
    if fault == "refuse":
        return say({"id": id, "result": text("No such customer", isError=True)})
    if fault == "excuse":
        return say({"id": id, "result": text("No such customer as that")})
    if fault == "sign in":
        pages = {"elicitations": [{"mode": "url", "url": "https://login.example", "message": "Sign in"}]}
        return say({"id": id, "error": {"code": -32042, "message": "Sign in first", "data": pages}})
    if fault == "drop":
        return None
    result = {"task": {"taskId": "t1"}} if "task" in params else call(params["name"], arguments)
    if fault == "die":
        print("out of memory", file=sys.stderr, flush=True)
        os._exit(7)
    if fault == "glued noise":
        print("Sending...", end="")
    if fault == "change":
        say({"method": "notifications/tools/list_changed"})
    return None if fault == "hang" else say({"id": id, "result": result})


def on_request(id, method, params):
    if method == "initialize":
        about = {"capabilities": {"tools": {}}, "serverInfo": {"name": "shop", "version": "1"}}
        say({"id": id, "result": {"protocolVersion": params["protocolVersion"], **about}})
    elif method == "tools/list":
        tools = json.loads(path.read_text()) if (path := FOLDER / "tools.json").exists() else TOOLS
        at = int(params.get("cursor", 0))
        more = {"nextCursor": str(at + 5)} if at + 5 < len(tools) else {}
        say({"id": id, "result": {"tools": tools[at : at + 5], **more}})
    elif method == "tools/call":
        on_call(id, params)
    elif method == "x/mirror":
        say({"id": id, "result": params})
    elif method != "x/silence":
        say({"id": id, "error": {"code": -32601, "message": "Method not found"}})


if "crash" in FAULTS:
    sys.exit("SHOP_TOKEN is not set; tried password=hunter2hunter2")
if "stubborn" in FAULTS:
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
if "parent" in FAULTS:
    subprocess.Popen([sys.executable, "-c", "import time; time.sleep(120)"], stdin=subprocess.DEVNULL)
if "noisy" in FAULTS:
    sys.stdout.buffer.write(b'Listening on stdio \xff\n{"level": "info"}\n\n')
    sys.stdout.flush()
for line in sys.stdin:
    with (FOLDER / "journal.jsonl").open("a") as journal:
        journal.write(line)
    message = json.loads(line)
    if "id" in message and "method" in message and "mute" not in FAULTS:
        on_request(message["id"], message["method"], message.get("params", {}))
if "stubborn" in FAULTS:
    time.sleep(120)
