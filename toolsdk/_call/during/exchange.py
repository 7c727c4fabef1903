"""One HTTP request as the enclosing call sees it: whether it may go, its key, and whether to send it again."""

from __future__ import annotations

import hashlib
import threading
import time
from typing import Any, NoReturn, Self
from urllib.parse import urlsplit

from toolsdk._call.before import arguments, claims
from toolsdk._call.during.bridge import loop_is_running
from toolsdk._call.during.testimony import Testimony
from toolsdk._call.during.witness import Witness
from toolsdk._call.state import SCOPE, CallState
from toolsdk._call.steps import Steps, adrive, drive
from toolsdk._clock import SYSTEM_CLOCK
from toolsdk._data.secrets import mask
from toolsdk._declare.policy import DEFAULT_POLICY
from toolsdk._replies.statuses import SAFE_METHODS
from toolsdk._results.variants import Error, ResultError

_LOCK = threading.Lock()  # The requests of one attempt may come from several threads.


class Exchange:
    """How an HTTP client reports one request to the enclosing tool, if there is one. Each redirect is a new request.

    Send inside `with Exchange(...)`, report each try with `answered` or `failed`, and while `should_resend()` is
    true, `pause()` and try again. Entering raises `ResultError` if the request must not be sent.
    `body` tells apart two requests to one address. `replayable=False` says that it can be sent only once.
    """

    idempotency_key: str | None = None
    """For the `Idempotency-Key` header, unless the caller set one. None unless this is a write's unsafe request."""

    def __init__(self, method: str, url: object, *, body: bytes | None = None, replayable: bool = True) -> None:
        self._method, self._url, self._body, self._replayable = method.upper(), url, body, replayable
        self._witnesses = _witnesses()
        self._call = self._witnesses[0].call if self._witnesses else None
        self._write = self._witnesses[-1] if self._witnesses and self._witnesses[-1].call.is_writing else None
        self._is_safe = self._method in SAFE_METHODS or (self._call is not None and bool(self._call.reading))
        self._last: Testimony | None = None
        self._attempt, self._pause, self._clock = 1, 0.0, SYSTEM_CLOCK
        self._began = time.monotonic()

    def __enter__(self) -> Self:
        if self._method in ("PUT", "PATCH", "DELETE"):
            self._refuse_in_a_read()
        if not self._is_safe and self._write is not None:
            self._route = f"{self._method} {urlsplit(str(self._url)).path}"
            self._number = self._write.take_number(self._route, (self._method, str(self._url), hash(self._body)))
            claim = self._write.call.claim
            # A service gives its stored refusal again for the same key, so a try after one needs other keys.
            after = f" after {claim.declines}" if claim and claim.declines else ""
            seed = f"{self._write.call.key} {self._route} {self._number}{after}"
            self.idempotency_key = hashlib.sha256(seed.encode()).hexdigest()[:32]
        return self

    def __exit__(self, *_: object) -> None:
        if self.idempotency_key is not None and self._write is not None:
            self._write.return_number(self._route, self._number, self._last)

    def answered(self, response: Any) -> None:
        """A response came. It is read by `classify`, later and only if that is needed."""
        self._report(response, None, True)

    def failed(self, error: BaseException, *, sent: bool = True) -> None:
        """No response came, or its body broke off. `sent=False` vouches that the request never left."""
        last = self._last  # A failure's status and Retry-After still count when its body breaks off.
        self._report(last.response if last is not None and (last.status or 0) >= 400 else None, error, sent)

    def should_resend(self) -> bool:
        """Whether the last try is worth repeating, and safe to repeat. A yes uses up one of the call's attempts."""
        last, call = self._last, self._call
        # A failure inside a success is left to the tool's own retry: looking for it would cost every request a parse.
        if last is None or (last.status or 400) < 400 or not self._replayable or last.is_cancelled:
            return False
        # Gateways and webhooks act on a GET, so in a write even a safe method may have done something.
        only_looks = self._is_safe and not (call is not None and call.is_writing)
        if not (last.was_refused or only_looks or self._is_idempotent()):
            return False
        scope = SCOPE.get()
        session = scope.session if scope else None
        policy = call.policy if call else session.policy_for(None) if session else DEFAULT_POLICY
        self._clock = session.ledger.clock if session else SYSTEM_CLOCK
        failure = last.read()
        if not (isinstance(failure, Error) and failure.retryable and (failure.retry_after or 0) <= policy.max_wait):
            return False
        from tenacity import RetryCallState, Retrying

        state = RetryCallState(Retrying(), None, (), {})
        state.attempt_number = call.attempt if call else self._attempt
        state.set_result(failure)
        self._pause = float(max(min(policy.wait(state), policy.max_wait), failure.retry_after or 0))
        if policy.tiers.get(failure.code, "retry_call") != "retry_call":
            return False
        if not all(witness.has_time_for(self._pause) for witness in self._witnesses):
            return False
        self._attempt += 1
        return self._attempt <= policy.call_attempts if call is None else self._take_attempt(call, failure)

    def pause(self) -> None:
        """Wait for as long as the policy and the service ask, after `should_resend()` said yes.

        It raises `ResultError` if the write may no longer be sent.
        """
        self._last = None
        self._clock.sleep(self._pause)
        drive(self._confirm_claim())

    async def apause(self) -> None:
        self._last = None
        if loop_is_running():
            await self._clock.asleep(self._pause)
            await adrive(self._confirm_claim())
        else:  # httpx also runs on trio.
            import anyio

            await anyio.sleep(self._pause)
            await anyio.to_thread.run_sync(drive, self._confirm_claim())

    def _confirm_claim(self) -> Steps[None]:
        if self._write is not None and not (yield from claims.confirm(self._write.call)):
            self._refuse("the run was rolled back, or its claim was lost, during the wait")

    def _report(self, response: Any, error: BaseException | None, sent: bool) -> None:
        self._last = Testimony(
            self._method, self._url, self._body, self._is_safe, self._call, self._began, response, error, sent
        )
        for witness in self._witnesses:
            witness.note(self._last)

    def _refuse_in_a_read(self) -> None:
        for call in (witness.call for witness in self._witnesses if witness.call.reading):
            place = f"{call.spec.name} is ReadOnly" if call.role == "body" else f"a {call.role} may only read"
            self._refuse(place)

    def _refuse(self, why: str) -> NoReturn:
        refusal = ResultError(Error("denied", f"A {self._method} request was not sent: {why}."))
        self.failed(refusal, sent=False)
        raise refusal

    def _is_idempotent(self) -> bool:
        call = self._write.call if self._write else None
        return call is not None and call.role == "body" and call.spec.write is not None and call.spec.write.idempotent

    def _take_attempt(self, call: CallState, failure: Error) -> bool:
        details = {"code": failure.code, "message": mask(failure.message, arguments.sensitive(call))}
        with _LOCK:
            if call.attempt >= call.policy.call_attempts:
                return False
            call.notes.append(("attempt", {"attempt": call.attempt, "of": call.role, "wait": self._pause} | details))
            call.attempt += 1
        return True


def _witnesses() -> list[Witness]:
    """Of the enclosing attempts, innermost first. A write or a hook answers for its own requests, so it is the last."""
    found = []
    scope = SCOPE.get()
    while scope is not None and (scope.call is None or scope.call.role != "policy"):
        if (call := scope.call) is not None:
            with _LOCK:
                scope.witness = scope.witness or Witness(call)
            found.append(scope.witness)
            if call.is_writing or call.role != "body":
                break
        scope = scope.outer
    return found
