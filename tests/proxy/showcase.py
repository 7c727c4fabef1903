"""A server on the SDK that uses every part of the protocol. Give it a folder, and a socket's descriptor for HTTP."""

import asyncio
import os
import socket
import sys
from pathlib import Path
from typing import Annotated

import uvicorn
from mcp import types
from mcp.server import MCPServer
from mcp.server.mcpserver import Context, Elicit, Image, ListRoots, Resolve, Sample
from pydantic import BaseModel, Field

FOLDER = Path(sys.argv[1])
READ = types.ToolAnnotations(read_only_hint=True)
server = MCPServer("showcase", instructions="Be brief.", log_level=None)


class Name(BaseModel):
    name: str


def ask_name():
    return Elicit("Who is it for?", Name)


def ask_model():
    return Sample([types.SamplingMessage(role="user", content=types.TextContent(text="Say hi"))], max_tokens=5)


def ask_roots():
    return ListRoots()


@server.tool(name="files.look", title="Look", annotations=READ)
def look(region: Annotated[str, Field(json_schema_extra={"x-mcp-header": "Region"})]) -> list[str]:
    """Find files."""
    return [] if region == "nowhere" else [f"{region}/a.txt"]


@server.tool(annotations=READ)
def picture():
    return ["A dot.", Image(data=b"\x89PNG\r\n\x1a\n" + bytes(50), format="png")]


@server.tool(annotations=READ)
def large() -> str:
    return "línea\n" * 300_000


@server.tool(annotations=READ)
async def work(ctx: Context) -> str:
    for step in (1, 2):
        await ctx.report_progress(step, 2, f"step {step}")
    await ctx.warning("nearly there")
    return "worked"


@server.tool(annotations=READ)
def consult(
    who: Annotated[Name, Resolve(ask_name)],
    said: Annotated[types.CreateMessageResult, Resolve(ask_model)],
    roots: Annotated[types.ListRootsResult, Resolve(ask_roots)],
) -> str:
    return f"{who.name} {said.content.text} {roots.roots[0].uri}"


@server.tool(annotations=READ)
async def grow(ctx: Context) -> str:
    server.add_tool(lambda: "new", name="added", annotations=READ)
    await (ctx.notify_tools_changed() if ctx.protocol_version >= "2026" else ctx.session.send_tool_list_changed())
    return "grown"


@server.tool(annotations=READ)
async def stall(ctx: Context) -> str:
    try:
        await ctx.report_progress(0)
        await asyncio.sleep(120)
    finally:
        (FOLDER / "cancelled").touch()
    return "late"


@server.tool()
def post(text: str, who: Annotated[Name, Resolve(ask_name)]) -> str:
    with (FOLDER / "posted.txt").open("a") as file:
        print(text, who.name, file=file)
    return "posted"


@server.tool()
def crash() -> str:
    os._exit(1)


@server.resource("notes://{name}")
def note(name: str) -> str:
    return f"the note {name}"


@server.resource("notes://index")
def index() -> bytes:
    return b"\x00\xff"


@server.prompt()
def greet(name: str) -> str:
    return f"Greet {name}"


def behind_token(app):
    async def guarded(scope, receive, send):
        given = dict(scope.get("headers", ())).get(b"authorization", b"")
        if scope["type"] == "http" and given != b"Bearer made-up":
            await send({"type": "http.response.start", "status": 401})
            return await send({"type": "http.response.body", "body": given + b" lacks the scope"})
        return await app(scope, receive, send)

    return guarded


if sys.argv[2:]:
    web = uvicorn.Server(uvicorn.Config(behind_token(server.streamable_http_app()), log_level="critical"))
    web.run([socket.socket(fileno=int(sys.argv[2]))])
else:
    server.run()
