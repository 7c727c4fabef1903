"""Send several statements to PostgreSQL in one round trip.

psycopg's own `pipeline()` writes each statement to the socket by itself, and took two thirds of a call's CPU time. So
this uses the pipeline mode of its lower level.
"""

from __future__ import annotations

import time
from collections.abc import Generator, Iterable, Sequence
from functools import lru_cache
from typing import Any

import psycopg
from psycopg import pq
from psycopg.adapt import PyFormat, Transformer
from psycopg.waiting import Wait

from toolsdk._ledger.database import Rows


class NoAnswer(psycopg.OperationalError):
    pass


def exchange(
    connection: psycopg.Connection[Any], statements: Iterable[tuple[str, Sequence[Any]]], patience: float
) -> list[Rows]:
    """The rows of each. After any exception the connection is closed, which also rolls its transaction back."""
    link, adapt, answers = connection.pgconn, Transformer(connection), []
    try:
        link.enter_pipeline_mode()
        for sql, values in statements:
            link.send_query_params(_numbered(sql), adapt.dump_sequence(values, [PyFormat.TEXT] * len(values)))
        link.pipeline_sync()
        results = connection.wait(_results(link, patience))
        link.exit_pipeline_mode()
    except BaseException:
        link.finish()
        raise
    for result in results:
        adapt.set_pgresult(result)
        answers.append(adapt.load_rows(0, result.ntuples, tuple))
    return answers


def _results(link: pq.abc.PGconn, patience: float) -> Generator[Wait, Any, list[pq.abc.PGresult]]:
    """The driver resumes this several times a second, also when the socket has nothing."""
    results: list[pq.abc.PGresult] = []
    deadline = time.monotonic() + patience
    while True:
        while (is_sending := link.flush()) or link.is_busy():
            # Behind a proxy that has stalled the socket stays healthy, so only the client can give a statement up.
            if time.monotonic() > deadline:
                raise NoAnswer(f"the server gave no answer for {patience:g} seconds")
            yield Wait.RW if is_sending else Wait.R
            link.consume_input()
        if (result := link.get_result()) is None:  # One statement's results have ended.
            if link.status == pq.ConnStatus.BAD:
                raise psycopg.OperationalError("the connection was lost")
        elif result.status == pq.ExecStatus.PIPELINE_SYNC:
            return results
        elif result.status == pq.ExecStatus.FATAL_ERROR:
            error = psycopg.errors.error_from_result(result)
            raise error if error.sqlstate else psycopg.OperationalError(str(error))  # Then it is the client's own.
        else:
            results.append(result)
            deadline = time.monotonic() + patience


@lru_cache(maxsize=256)
def _numbered(sql: str) -> bytes:
    first, *rest = sql.split("?")
    return (first + "".join(f"${number}{part}" for number, part in enumerate(rest, 1))).encode()
