"""One HTTP request as the enclosing call sees it: whether it may go, its key, and whether to send it again."""

from __future__ import annotations

import hashlib
import threading
import time
from typing import Any, NoReturn, Self
from urllib.parse import urlsplit

from toolsdk._call.calls import SCOPE
from toolsdk._call.retries import pause_before_retry, take_attempt
from toolsdk._call.run_calls import RunCall
from toolsdk._clock import SYSTEM_CLOCK
from toolsdk._declare.policy import DEFAULT_POLICY
from toolsdk._drivers.bridge import loop_is_running
from toolsdk._drivers.steps import Steps, adrive, drive
from toolsdk._http.request_log import RequestLog
from toolsdk._http.tries import HttpTry, request_key
from toolsdk._replies.statuses import SAFE_METHODS
from toolsdk._results.variants import Error, ResultError
from toolsdk._writes import claims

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
        self._logs = _request_logs()
        self._call = self._logs[0].call if self._logs else None
        self._write = self._logs[-1] if self._logs and self._logs[-1].call.is_writing else None
        self._claim = self._write.call.progress.claim if self._write else None
        self._is_safe = self._method in SAFE_METHODS or (self._call is not None and bool(self._call.reading))
        self._last: HttpTry | None = None
        self._attempt, self._pause, scope = 1, 0.0, SCOPE.get()
        self._clock = scope.session.ledger.clock if scope and scope.session else SYSTEM_CLOCK
        self._began = time.monotonic()

    def __enter__(self) -> Self:
        if self._method in ("PUT", "PATCH", "DELETE"):
            self._refuse_in_a_read()
        if not self._is_safe and self._write is not None:
            self._route = f"{self._method} {urlsplit(str(self._url)).path}"
            self._number = self._write.take_number(self._route, request_key(self._method, self._url, self._body))
            # A service gives its stored refusal again for the same key, so a try after one needs other keys.
            after = f" after {self._claim.declines}" if self._claim and self._claim.declines else ""
            seed = f"{self._write.call.key} {self._route} {self._number}{after}"
            self.idempotency_key = hashlib.sha256(seed.encode()).hexdigest()[:32]
        return self

    def __exit__(self, *_: object) -> None:
        if self.idempotency_key is not None and self._write is not None:
            self._write.return_number(self._route, self._number, self._last)

    def answered(self, response: Any) -> None:
        """A response came. It is read by `classify`, later and only if that is needed.

        It must be a response of httpx, httpx2 or requests. For any other library, build an `httpx.Response`.
        """
        self._report(response, None, True)

    def failed(self, error: BaseException, *, sent: bool = True) -> None:
        """No response came, or its body broke off. `sent=False` vouches that the request never left."""
        last = self._last  # A failure's status and Retry-After still count when its body breaks off.
        self._report(last.response if last is not None and (last.status or 0) >= 400 else None, error, sent)

    def should_resend(self) -> bool:
        """Whether the last try is worth repeating, and safe to repeat. A yes uses up one of the call's attempts."""
        last, call, scope = self._last, self._call, SCOPE.get()
        if last is None or not self._may_repeat(last) or not isinstance(failure := last.read(), Error):
            return False
        policy = call.policy if call else scope.session.policy_for(None) if scope and scope.session else DEFAULT_POLICY
        pause = pause_before_retry(policy, failure, call.progress.attempt if call else self._attempt)
        if pause is None or not all(log.has_time_for(pause) for log in self._logs):
            return False
        self._attempt, self._pause = self._attempt + 1, pause
        return call is None or take_attempt(call, failure, pause)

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
        call = self._write.call if self._write else None
        if self._claim and isinstance(call, RunCall) and not (yield from claims.confirm(call, self._claim)):
            self._refuse("the run was rolled back, or its claim was lost, during the wait")

    def _report(self, response: Any, error: BaseException | None, sent: bool) -> None:
        self._last = HttpTry(
            self._method, self._url, self._body, self._is_safe, self._call, self._began, response, error, sent
        )
        for log in self._logs:
            log.note(self._last)

    def _refuse_in_a_read(self) -> None:
        for call in (log.call for log in self._logs if log.call.reading):
            place = f"{call.spec.name} is ReadOnly" if call.role == "body" else f"a {call.role} may only read"
            self._refuse(place)

    def _refuse(self, why: str) -> NoReturn:
        refusal = ResultError(Error("denied", f"A {self._method} request was not sent: {why}."))
        self.failed(refusal, sent=False)
        raise refusal

    def _may_repeat(self, last: HttpTry) -> bool:
        # A failure inside a success is left to the tool's own retry: looking for it would cost every request a parse.
        if (last.status or 400) < 400 or not self._replayable or last.is_cancelled:
            return False
        # Gateways and webhooks act on a GET, so in a write even a safe method may have done something.
        only_looks = self._is_safe and not (self._call is not None and self._call.is_writing)
        return last.was_refused or only_looks or (self._claim is not None and self._claim.write.idempotent)


def _request_logs() -> list[RequestLog]:
    """Of the enclosing attempts, innermost first. A write or a hook answers for its own requests, so it is the last."""
    found = []
    scope = SCOPE.get()
    while scope is not None and (scope.call is None or scope.call.role != "policy"):
        if (call := scope.call) is not None:
            with _LOCK:
                if not isinstance(log := scope.attempt.requests, RequestLog):
                    scope.attempt.requests = log = RequestLog(call)
            found.append(log)
            if call.is_writing or call.role != "body":
                break
        scope = scope.outer
    return found
