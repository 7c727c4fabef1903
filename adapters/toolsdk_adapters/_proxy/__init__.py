"""`toolsdk proxy`: an MCP server over stdio that stands in front of another, and guards its tool calls.

`relay` passes messages between two `peer`s: the `host`, and an `upstream` server that is a `child` or `remote`.
A tool call becomes a `host_call`. The `guard` makes it in a toolbox of the tools in the `catalog`, whose bodies are
`forwarding`, and `responses` turns its result back into MCP.
"""

from toolsdk_adapters._runs import extra

with extra("mcp"):
    from toolsdk_adapters._proxy.modes import init, serve, undo
    from toolsdk_adapters._proxy.target import Target

__all__ = ["Target", "init", "serve", "undo"]
