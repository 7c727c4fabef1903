"""A refund tool, and the books of the service behind it."""

from typing import Annotated

from pydantic import Field

from toolsdk import DryRunnable, Empty, Found, Irreversible, Rule, current_call, tool

CALL = {"order": "A1", "amount": 900}
TWO = Rule("large", when=lambda call: call.args["amount"] > 500, then="ask", approvals=2)
ALLOW = Rule("all", when=lambda call: True, then="allow")


class Books:
    """Each request takes the next of `script`: "lost" pays and gives no reply, and "dropped" never arrives."""

    def __init__(self, *script):
        self.script, self.paid, self.checks = list(script), {}, 0

    @property
    def amounts(self):
        return [amount for amounts in self.paid.values() for amount in amounts]

    def tool(self, *, preview=None, verify=False, requires=(), **effect):
        def refund(order: str, amount: Annotated[int, Field(gt=0)], memo: str = "") -> str:
            call, step = current_call(), self.script.pop(0) if self.script else None
            if step != "dropped" and not (call.effect.idempotent and call.key in self.paid):
                self.paid.setdefault(call.key, []).append(amount)
            if step is not None:
                raise TimeoutError("no reply")
            return f"refunded {amount}"

        effect["verify"] = self._find if verify else None
        declared = DryRunnable(preview, **effect) if preview else Irreversible(**effect)
        return tool(refund, effect=declared, requires=requires)

    def _find(self, call):
        self.checks += 1
        return Found(f"refunded {call.args['amount']}") if call.key in self.paid else Empty("no such refund")


def asked(run, arguments=CALL, name="refund", **options):
    """The id of the item that the call waits for."""
    result = run.call(name, arguments, **options)
    assert result.code == "approval_required", result
    return result.recovery.inbox_id


def values(results):
    return [getattr(result, "code", None) or result.value for result in results]
