"""A server's tools and the user's settings, as toolsdk tools under a policy."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Mapping
from inspect import Parameter, Signature
from typing import Any

from toolsdk import (
    Decision,
    DryRunnable,
    Empty,
    Error,
    Found,
    InboxItem,
    Irreversible,
    LowConfidence,
    Policy,
    ReadOnly,
    Reversible,
    Rule,
    Scored,
    UsageError,
    sniff,
    tool,
)
from toolsdk_adapters._mcp_tools import checked_schema, safe_names
from toolsdk_adapters._proxy import hooks
from toolsdk_adapters._proxy.forwarding import ServerTool
from toolsdk_adapters._proxy.host_call import CALL
from toolsdk_adapters._proxy.listing import arguments_of, hinted_effect, is_hinted_repeatable, schema_of
from toolsdk_adapters._proxy.peer import Message, mapping
from toolsdk_adapters._proxy.settings import Hook, Settings, Verify, nearest
from toolsdk_adapters._proxy.stderr import quoted, say
from toolsdk_adapters._proxy.upstream import Upstream
from toolsdk_adapters._proxy.verifying import verify
from toolsdk_adapters._schemas import pointed_to

SERVER_ARGUMENT = "mcp_server"
"""Keys hold across a ledger, and two servers may each have an invoice 1. So a keyed write names its server too."""
ACCOUNT_ARGUMENT = "mcp_account"
"""One run may serve several accounts. With this among its arguments, no write gets another account's yes or result."""
_WRITES: dict[str, Any] = {"reversible": Reversible, "dry_runnable": DryRunnable, "irreversible": Irreversible}
_HOOKS = {"reversible": ("undo", "preview"), "dry_runnable": ("preview", "undo"), "irreversible": ()}
"""The hooks that each write takes besides `verify`. It needs the first."""
# The proxy sees neither the user's messages nor the host's other tools, so it cannot tell a loop from work.
_DEFAULT_POLICY = {"max_repeats": None, "max_stall": None}


class Catalog:
    def __init__(
        self, server: Upstream, listed: Mapping[str, Message], settings: Settings, *, has_account: bool
    ) -> None:
        self.listed = listed
        self.names = safe_names(listed)
        """For each of the server's names, the one that the ledger knows."""
        self._server, self._settings, self._has_account = server, settings, has_account

    def check_names(self) -> None:
        """Refuse settings for a tool that the server lacks."""
        for name in self._settings.tools:
            self._require_listed(name)

    def tools(self) -> list[Callable[..., Any]]:
        tools = []
        for name in self.listed:
            try:
                tools.append(self._guarded(name))
            except UsageError as error:
                raise UsageError(f"tools.{name}: {error}") from None
        return tools

    def policy(self) -> Policy:
        own = {self.names[name]: each for name, each in self._settings.tools.items() if name in self.listed}
        rules = [
            Rule(f"approval = {str(each.approval).lower()}", _always, "ask" if each.approval else "allow", tools=[name])
            for name, each in own.items()
            if each.approval is not None
        ]
        overrides = {name: Policy(**each.policy) for name, each in own.items() if each.policy}
        shared: dict[str, Any] = _DEFAULT_POLICY | self._settings.policy
        return Policy(approve=_ask_host, rules=rules, overrides=overrides, **shared)

    def recorders(self) -> list[Callable[..., Any]]:
        """The tools for `--observe`, which check nothing, claim nothing and wait for as long as the host does."""
        tools: list[Callable[..., Any]] = []
        for name in self.listed:
            reads = {"effect": ReadOnly(), **self._settings.of(name).given("empty")}
            options: Any = reads if self._effect_name(name) == "read_only" else {}
            tools.append(tool(self._on_server(name)._replace(timeout=None).for_host, name=self.names[name], **options))
        return tools

    def _guarded(self, name: str) -> Callable[..., Any]:
        own, injected = self._settings.of(name), self._injected(name)
        options: Any = own.given("empty", "relax", "view", "cost", "polls") | {
            "name": self.names[name],
            "parameters": self._schema(name),
            "effect": self._effect(name),
            "inject": injected,
            "classify": {"sniff": sniff, "data": _as_data}.get(own.classify or ""),
            "confidence": own.confidence and Scored(**own.confidence.model_dump()),
        }
        guarded: Callable[..., Any] = tool(_taking(injected, self._on_server(name).for_host), **options)
        return guarded

    def _injected(self, name: str) -> list[str]:
        own = self._settings.of(name)
        needs_yes = self._effect_name(name) != "read_only" if own.approval is None else own.approval
        # Any other write goes without, or a renewed token would let it run again unasked. `Conversation` covers those.
        names_account = self._has_account and (needs_yes or own.key or own.undo)
        return [name for name, needed in ((SERVER_ARGUMENT, own.key), (ACCOUNT_ARGUMENT, names_account)) if needed]

    def _on_server(self, name: str) -> ServerTool:
        own = self._settings.of(name)
        return ServerTool(self._server, self.listed[name], own.timeout or self._settings.timeout, own.errors)

    def _schema(self, name: str) -> Message:
        schema = checked_schema(schema_of(self.listed[name]))
        try:
            tool(lambda **arguments: None, name="trial", parameters=schema)
        except UsageError as error:  # The user cannot mend a server's schema, and the tool may work all the same.
            say(f"The arguments of {quoted(name)} are not checked, as its schema is unusable: {quoted(str(error))}")
            return {"type": "object", "properties": dict.fromkeys(arguments_of(self.listed[name]), True)}
        return schema

    def _effect_name(self, name: str) -> str:
        return self._settings.of(name).effect or hinted_effect(self.listed[name])

    def _effect(self, name: str) -> Any:
        own, effect = self._settings.of(name), self._effect_name(name)
        options = own.given("key", "ignore", "settle", "idempotent", "repeatable", "verify", "preview", "undo")
        if effect == "read_only":
            if options:
                raise UsageError(f'`{next(iter(options))}` is for a write. Give the tool effect = "irreversible".')
            return ReadOnly()
        for kind in _HOOKS[effect][:1]:
            if kind not in options:
                raise UsageError(f'A {effect} tool needs `{kind}`, as in {kind} = "another_tool".')
        for kind in options.keys() & ("verify", "preview", "undo"):
            if kind not in ("verify", *_HOOKS[effect]):
                raise UsageError(f'`{kind}` needs effect = "reversible" or "dry_runnable".')
            options[kind] = self._hook(kind, name, options[kind])
        if own.key:
            options["key"] = (SERVER_ARGUMENT, *(self._key(name, key) for key in own.key))
        # These say that the user wants it to run once, whatever the server hints.
        if options.keys().isdisjoint(("key", "verify", "idempotent")):
            options.setdefault("repeatable", is_hinted_repeatable(self.listed[name]))
        return _WRITES[effect](**options)

    def _key(self, name: str, key: str) -> str:
        """A misspelt field inside an argument would leave every call without a key."""
        schema = root = schema_of(self.listed[name])
        for step in [key] if key in mapping(schema.get("properties")) else key.split("."):
            schema = mapping(pointed_to(str(schema.get("$ref")), root)) or schema
            if (fields := mapping(schema.get("properties"))) and step not in fields:
                raise UsageError(f"`key` names {step!r}, which is not one of its arguments.{nearest(step, fields)}")
            schema = mapping(fields.get(step))
        return key

    def _hook(self, kind: str, name: str, hook: Hook) -> Any:
        try:
            self._require_listed(hook.tool)
            is_dry_run = hook.tool == name and any(each is True for each in (hook.arguments or {}).values())
            if (
                kind != "undo"
                and not (kind == "preview" and is_dry_run)
                and self._effect_name(hook.tool) != "read_only"
            ):
                raise UsageError(
                    f'It runs without approval, so {hook.tool} needs effect = "read_only". A tool may be its own '
                    "preview with a switch, as in arguments = { dryRun = true }."
                )
            arguments = hooks.template(kind, hook, self.listed[name], self.listed[hook.tool])
        except UsageError as error:
            raise UsageError(f"`{kind}`: {error}") from None
        send = self._on_server(hook.tool).for_hook
        if isinstance(hook, Verify):
            return verify(send, arguments, hook.proof, self._settings.of(hook.tool).empty)
        return hooks.preview(send, arguments) if kind == "preview" else hooks.undo(send, arguments)

    def _require_listed(self, name: str) -> None:
        if name not in self.listed:
            raise UsageError(f"The server has no tool {name!r}.{nearest(name, self.listed)}")


def _taking(injected: list[str], body: Callable[..., Awaitable[Any]]) -> Callable[..., Any]:
    """The body with parameters for these values, which are for the ledger and are not sent to the server."""

    async def call(**arguments: Any) -> Any:
        return await body(**{name: value for name, value in arguments.items() if name not in injected})

    named = [Parameter(name, Parameter.KEYWORD_ONLY, annotation=str) for name in injected]
    vars(call)["__signature__"] = Signature([*named, Parameter("arguments", Parameter.VAR_KEYWORD)])
    return call


def _as_data(value: Any) -> Found[Any] | None:
    return None if isinstance(value, Found | Empty | Error | LowConfidence) else Found(value)


def _always(call: object) -> bool:
    return True


async def _ask_host(item: InboxItem) -> Decision | None:
    return await CALL.get().approval(item)
