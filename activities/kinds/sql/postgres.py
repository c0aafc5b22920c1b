"""PostgreSQL, through psycopg."""

import os
import re
import socket
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing, suppress
from threading import Lock

import psycopg
from psycopg.pq import ExecStatus

from catchflow.activities.kinds.sql.database import Column, Database, Row, query_wrote, refusal, rows_of
from catchflow.activities.kinds.sql.postgres_values import ADAPTERS, bound
from catchflow.activities.kinds.sql.statements import Statement
from catchflow.kinds import AttemptContext, Json, StepError

# Whatever the server's own settings are, values must come in the forms that are read here.
_FORMATS = (
    "set local datestyle = iso; set local intervalstyle = iso_8601; set local extra_float_digits = 3; "
    "set local bytea_output = hex; set local standard_conforming_strings = on"
)
_CANCEL_SECONDS = 2
# For fewer rows, no statement is prepared under a name, which some connection poolers can't follow.
_WORTH_PREPARING = 500
# By SQLSTATE, or by its class.
_CODES = {
    "23": "constraint_violation",
    "40001": "deadlock",
    "40P01": "deadlock",
    "55P03": "locked",
    "42501": "forbidden",
    # A standby, as after a failover.
    "25006": "server_error",
    "53": "server_error",
    "57": "server_error",
    "58": "server_error",
    "XX": "server_error",
}
_READ_ONLY, _CANCELLED, _UNKNOWN_TYPE = "25006", "57014", "42P18"
# libpq gives no SQLSTATE for a login that failed.
_LOGIN_CODES = {
    "unauthorized": r"authentication failed|no password supplied|pg_hba\.conf|role .* (does not exist|is not permitted)",
    "forbidden": r"permission denied for database",
    "not_found": r"database .* does not exist",
    "tls_error": r"certificate|does not support SSL|private key",
}


class Postgres(Database):
    """A PostgreSQL database, as the `sql` step uses it."""

    errors = (psycopg.Error,)

    def __init__(self, login: dict[str, str]) -> None:
        self.identity = frozenset(login.items())
        self._login = login
        self._connection: psycopg.Connection | None = None
        # So that `interrupt` never meets a connection as it is freed.
        self._closing = Lock()

    @property
    def _open(self) -> psycopg.Connection:
        assert self._connection is not None
        return self._connection

    def begin(self, is_write: bool) -> None:
        opening = f"begin{'' if is_write else ' read only'}; {_FORMATS}".encode()
        if self._connection is not None:
            # The server may have ended it while it was idle.
            with suppress(psycopg.Error):
                self._connection.execute(opening)
                return
            self.close()
        self._connection = psycopg.Connection.connect(
            psycopg.conninfo.make_conninfo("", **self._login),
            autocommit=True,
            prepare_threshold=None,
            context=ADAPTERS,
            cursor_factory=psycopg.RawCursor,
        )
        self._connection.execute(opening)

    def read(self, statement: Statement, columns: list[Column]) -> Generator[Row, None, None]:
        text = statement.numbered("$").encode()
        (values,) = self._bound(text, columns, 1)
        cursor, names = self._open.cursor(), None
        with closing(cursor.stream(text, values)) as rows:  # type: ignore[type-var]
            for row in rows:
                yield (names := names or _names(cursor)), row

    def write(self, statement: Statement, columns: list[Column], size: int) -> tuple[int, list[Row]]:
        text, cursor = statement.numbered("$").encode(), self._open.cursor()
        if size >= _WORTH_PREPARING:
            self._open.prepare_threshold = 5
        cursor.executemany(text, self._bound(text, columns, size), returning=statement.has_returning)
        if not statement.has_returning:
            return max(cursor.rowcount, 0), []
        count, returned, names = 0, list[Row](), _names(cursor)
        while True:
            count += max(cursor.rowcount, 0)
            returned += [(names, row) for row in cursor] if names else []
            if not cursor.nextset():
                return count, returned

    def _bound(self, text: bytes, columns: list[Column], size: int) -> Iterator[Sequence[Json]]:
        has_lists = any(list in set(map(type, column)) for column in columns)
        arrays = self._arrays_in(text, columns) if has_lists else set()
        return rows_of([bound(column, n in arrays) for n, column in enumerate(columns)], size)

    def _arrays_in(self, text: bytes, columns: list[Column]) -> set[int]:
        """Ask the server which parameters are arrays. Anywhere else, a list is JSON."""
        first = [bound(column[:1], False)[0] for column in columns]
        dumping = psycopg.adapt.Transformer(self._open)
        dumping.dump_sequence(first, [psycopg.adapt.PyFormat.AUTO] * len(first))
        answer = self._open.pgconn.prepare(b"", text, dumping.types)
        if answer.status == ExecStatus.COMMAND_OK:
            answer = self._open.pgconn.describe_prepared(b"")
        if answer.status != ExecStatus.COMMAND_OK:
            raise psycopg.errors.error_from_result(answer)
        types = [answer.param_type(number) for number in range(len(columns))]
        # An enum's array has no fixed number.
        arrays = b"select oid from pg_catalog.pg_type where oid = any($1::oid[]) and typcategory = 'A'"
        found = {oid for (oid,) in self._open.execute(arrays, bound([types], True))}
        return {number for number, oid in enumerate(types) if oid in found}

    def commit(self) -> None:
        self._open.commit()

    def reset(self) -> None:
        # The driver might go on using statements that the server has discarded.
        if self._open.prepare_threshold is None:
            with suppress(psycopg.Error):
                self._open.rollback()
                self._open.execute(b"discard all")
                return
        self.close()

    def interrupt(self) -> None:
        with self._closing, suppress(psycopg.Error, OSError):
            if self._connection is not None:
                with socket.socket(fileno=os.dup(self._connection.fileno())) as line:
                    try:
                        self._connection.cancel_safe(timeout=_CANCEL_SECONDS)
                    finally:
                        # A server that is out of reach would hold the thread for good.
                        line.shutdown(socket.SHUT_RDWR)

    def close(self) -> None:
        with self._closing:
            if self._connection is not None:
                self._connection.close()
            self._connection = None

    def explained(self, error: Exception, attempt: AttemptContext) -> StepError:
        assert isinstance(error, psycopg.Error)
        state, about = error.sqlstate or "", error.diag
        reason = about.message_primary or _first_line(error)
        if self._connection is None:
            return _failed_login(error, attempt)
        is_fatal = about.severity_nonlocalized in ("FATAL", "PANIC")
        if self._connection.closed or is_fatal or (not state and isinstance(error, psycopg.OperationalError)):
            return attempt.unanswered("connection_failed", f"lost its connection: {reason}")
        if state == _READ_ONLY and attempt.effect == "read":
            return query_wrote(attempt)
        if state == _CANCELLED:
            return StepError("timeout", f"{attempt.doing} failed: {reason}.", type="timeout", retryable=True)
        facts = {
            "code": state,
            "table": about.table_name,
            "column": about.column_name,
            "constraint": about.constraint_name,
            "detail": about.message_detail,
            "hint": about.message_hint,
        }
        code = _CODES.get(state) or _CODES.get(state[:2], "bad_request")
        if code == "constraint_violation" and about.message_detail:
            reason += f". {about.message_detail}"
        if state == _UNKNOWN_TYPE:
            reason += "; give it one, as in :name::text"
        return refusal(code, reason, attempt, {name: fact for name, fact in facts.items() if fact})


def _names(cursor: psycopg.Cursor) -> list[str]:
    return [column.name for column in cursor.description or ()]


def _first_line(error: Exception) -> str:
    """The first line of libpq's message, without what leads up to the reason."""
    line = str(error).partition("\n")[0]
    return re.sub(r"^.*(failed|is bad): (FATAL: +)?", "", line).rstrip(".") or "the server closed it"


def _failed_login(error: Exception, attempt: AttemptContext) -> StepError:
    reason = _first_line(error)
    code = next((code for code, signs in _LOGIN_CODES.items() if re.search(signs, str(error))), None)
    if code == "tls_error":
        return StepError(
            code,
            f"{attempt.doing} could not connect securely: {reason}.",
            type="connection",
            suggestion="For a private certificate authority, give the connection a `ca_file`. "
            "For a server without TLS, add ?sslmode=disable to its URL.",
        )
    if code:
        return refusal(code, reason, attempt)
    return attempt.unanswered("connection_failed", f"could not connect: {reason}")
