"""SQLite, through Python's own driver."""

import base64
import math
import sqlite3
from collections.abc import Generator, Iterator
from contextlib import suppress
from decimal import Decimal
from urllib.parse import unquote

from catchflow.activities.kinds.sql.database import Column, Database, Row, query_wrote, refusal, rows_of
from catchflow.activities.kinds.sql.statements import Statement
from catchflow.kinds import AttemptContext, Connection, Json, StepError, invalid_input, to_json

_PREFIX = "sqlite:///"
_MAX_WAIT_SECONDS = 5
_AS_THEY_ARE = {str, float, bool, type(None)}
_INTEGERS = range(-(2**63), 2**63)
_CODES = {
    sqlite3.SQLITE_CONSTRAINT: "constraint_violation",
    sqlite3.SQLITE_BUSY: "locked",
    sqlite3.SQLITE_LOCKED: "locked",
    sqlite3.SQLITE_CANTOPEN: "not_found",
    sqlite3.SQLITE_PERM: "forbidden",
    sqlite3.SQLITE_READONLY: "forbidden",
    sqlite3.SQLITE_FULL: "server_error",
    sqlite3.SQLITE_IOERR: "server_error",
}


class Sqlite(Database):
    """An SQLite file, as the `sql` step uses it."""

    errors = (sqlite3.Error,)

    def __init__(self, connection: Connection, attempt: AttemptContext, is_write: bool) -> None:
        url = connection.url
        path = unquote(url[len(_PREFIX) :])
        if not url.lower().startswith(_PREFIX) or path in ("", ":memory:") or "?" in url or "\0" in path:
            raise invalid_input(
                f"{attempt.doing} needs the URL of a file, such as sqlite:///shop.db in the project's folder "
                "or sqlite:////var/lib/shop.db."
            )
        self._file = (attempt.root / path).absolute()
        self._patience = min(attempt.timeout / 2, _MAX_WAIT_SECONDS)
        self._connection: sqlite3.Connection | None = None
        if is_write:
            # SQLite takes one writer at a time, and makes the others poll.
            self.slots = 1

    @property
    def _open(self) -> sqlite3.Connection:
        assert self._connection
        return self._connection

    def begin(self, is_write: bool) -> None:
        # A reader too may have to undo what a crashed writer left, so `query_only` is what holds it back.
        uri = f"{self._file.as_uri()}?mode={'rwc' if is_write else 'rw'}"
        self._connection = sqlite3.connect(
            uri, self._patience, isolation_level=None, check_same_thread=False, uri=True
        )
        self._open.setlimit(sqlite3.SQLITE_LIMIT_ATTACHED, 0)
        self._open.execute("pragma foreign_keys = on" if is_write else "pragma query_only = on")
        self._open.execute("begin immediate" if is_write else "begin")

    def read(self, statement: Statement, columns: list[Column]) -> Generator[Row, None, None]:
        (values,) = rows_of(list(map(_bound, columns)), 1)
        yield from _rows(self._open.execute(statement.numbered("?"), values))

    def write(self, statement: Statement, columns: list[Column], size: int) -> tuple[int, list[Row]]:
        text, rows = statement.numbered("?"), rows_of(list(map(_bound, columns)), size)
        if statement.verb in ("insert", "update", "delete", "replace") and not statement.has_returning:
            return self._open.executemany(text, rows).rowcount, []
        # The driver counts, and repeats, only statements that begin with those words.
        count, returned = 0, []
        for values in rows:
            before = self._open.total_changes
            found = list(_rows(self._open.execute(text, values)))
            returned += found if statement.has_returning else []
            if self._open.total_changes != before:
                count += self._open.execute("select changes()").fetchone()[0]
        return count, returned

    def commit(self) -> None:
        self._open.commit()

    def reset(self) -> None:
        self._open.rollback()

    def interrupt(self) -> None:
        if self._connection:
            with suppress(sqlite3.ProgrammingError):  # It is closed already.
                self._connection.interrupt()

    def close(self) -> None:
        if self._connection:
            self._connection.close()

    def explained(self, error: Exception, attempt: AttemptContext) -> StepError:
        number = getattr(error, "sqlite_errorcode", 0) & 0xFF
        if number == sqlite3.SQLITE_READONLY and attempt.effect == "read":
            return query_wrote(attempt)
        reason = f"{self._file} can't be opened" if number == sqlite3.SQLITE_CANTOPEN else str(error)
        if number == sqlite3.SQLITE_IOERR and attempt.sent:
            return attempt.unanswered("connection_failed", f"could not finish its commit: {reason}")
        body = {"code": getattr(error, "sqlite_errorname", None)}
        return refusal(_CODES.get(number, "bad_request"), reason, attempt, body)


def _bound(column: Column) -> Column:
    kinds = set(map(type, column))
    if kinds <= _AS_THEY_ARE or (kinds == {int} and min(column) in _INTEGERS and max(column) in _INTEGERS):
        return column
    return [value if type(value) in _AS_THEY_ARE else _bound_value(value) for value in column]


def _bound_value(value: Json) -> Json:
    """Give as text what SQLite has no type for: lists, mappings, and numbers that it would round."""
    if isinstance(value, int) and value in _INTEGERS:
        return value
    if isinstance(value, float) and Decimal(repr(value)) == Decimal(repr(float(value))):
        return float(value)
    return to_json(value).decode()


def _rows(cursor: sqlite3.Cursor) -> Iterator[Row]:
    names = [column[0] for column in cursor.description or ()]
    return ((names, list(map(_json_value, values))) for values in cursor)


def _json_value(value: Json) -> Json:
    if isinstance(value, bytes):
        return base64.b64encode(value).decode()
    if isinstance(value, float) and math.isinf(value):
        return "Infinity" if value > 0 else "-Infinity"
    return value
