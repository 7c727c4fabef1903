"""MCP, both ways: `server(box)` serves a toolbox, and `from_client(client)` wraps another server's tools.

The command `toolsdk proxy` guards a server with no code. All three work on protocol 2026-07-28 and on the older
handshake revisions. The rest of this text is about the proxy.

What the model gets:

- The server's answer is passed on unchanged. If the server finds nothing, fails, or gives what may be a failure, the
  model gets a typed result with the server's words, which says what is known and what to do next.
- Arguments that do not fit the tool's schema are not sent, and the model is told what to correct. Common slips are
  mended, as for any tool.
- A write that is made again gives the first result, and says that it did not run again.
- If the server fails, dies or hangs in a write, the call gives `outcome_unknown` until you run `toolsdk resolve`.
  Meanwhile, that tool's other calls need approval as repeats.
- If the proxy is killed in a write, the call gives `in_progress` for 30 seconds, and then `outcome_unknown`.
- After `toolsdk approve ID --args '{"amount": 450}'`, the server gets your values, and the model is told so.
- Whatever tool the model calls next, its result also tells of your other answers: a denial, a settled outcome, or an
  approved call that is still to be made.

All other messages pass unchanged, on any protocol version that both ends speak.

A few hosts show the model only structured content. The verdict is added there as `toolsdk` if the tool's output schema
allows. If it does not, such a host shows a replay as if it were new. A result that cannot fit that schema, such as one
that you resolved with no `--value`, has `isError` set.

The proxy cannot tell conversations apart, so all calls to a server are one run. A denial stands until no call has
failed for a minute, or the host sends a new `toolsdk/message_id` in a request's `_meta`. The proxy tells accounts apart
by the headers, or by the variables that look secret, and shows their digest as `mcp_account`.

A misspelt setting, tool or argument in the `--config` file is refused at the start, with the nearest right one. That
check starts the server an extra time, so the first start after an edit is slower. The file cannot name tools that
appear later.

If the server cannot start, exits or stays silent, the host and stderr get the cause, with the end of the server's own
stderr. The proxy then exits too. Text on the server's stdout that is not MCP is reported and dropped. The server and
its children end with the proxy, even if that is killed, except for a process that has made itself a daemon.
"""

from toolsdk_adapters._runs import extra

with extra("mcp"):
    from toolsdk_adapters._mcp_client import from_client
    from toolsdk_adapters._mcp_server import server

__all__ = ["from_client", "server"]
