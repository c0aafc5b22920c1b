"""Performs a `sql` step: one transaction, whose commit is the only thing that can be in doubt."""

from collections import Counter
from collections.abc import Iterable
from itertools import islice
from operator import itemgetter

from catchflow.activities.kinds.sql.database import Column, Database, Row
from catchflow.activities.kinds.sql.kind import Sql
from catchflow.activities.kinds.sql.sessions import Session, Sessions
from catchflow.kinds import (
    AttemptContext,
    Json,
    Object,
    StepError,
    invalid_input,
    nearest,
    to_json,
    too_large,
)

MAX_ROWS = 100_000
# After each batch, the default timeout starts anew.
_BATCH_ROWS = 2000


async def perform(sql: Sql, attempt: AttemptContext) -> Json:
    attempt.doing = f"The {sql.statement.verb:.20} on {sql.connection!r}"
    database = await _database(sql, attempt)
    async with attempt.pool(Sessions).session(sql.connection, database, attempt) as session:
        try:
            await session.call(session.database.begin, bool(sql.execute))
            return await (_query if sql.query else _execute)(sql, session, attempt)
        except database.errors as error:
            raise session.database.explained(error, attempt) from None


async def _database(sql: Sql, attempt: AttemptContext) -> Database:
    connection = attempt.connection(sql.connection)
    scheme = connection.url.partition("://")[0].lower()
    if scheme not in Sql.schemes:
        raise invalid_input(f"{attempt.doing} needs a URL that starts with postgresql:// or sqlite:///.")
    if scheme == "sqlite":
        from catchflow.activities.kinds.sql.sqlite import Sqlite

        return Sqlite(connection, attempt, is_write=bool(sql.execute))
    try:
        from catchflow.activities.kinds.sql.postgres import Postgres
        from catchflow.activities.kinds.sql.postgres_login import login_of
    except ImportError:
        raise StepError(
            "unknown_step",
            f"{attempt.doing} needs PostgreSQL's driver, which this worker lacks.",
            type="validation",
            suggestion="Install Catchflow with its `sql` extra on every worker: pip install '.[sql]'",
        ) from None
    return Postgres(await login_of(connection, attempt))


async def _query(sql: Sql, session: Session, attempt: AttemptContext) -> Object:
    result = _Result(attempt)
    rows = session.database.read(sql.statement, _columns(sql, [sql.with_], 0, attempt))
    try:
        while await session.call(result.add, islice(rows, _BATCH_ROWS)) == _BATCH_ROWS:
            attempt.progressed()
    finally:
        # The driver tells the server to stop, which is no work for the event loop.
        session.call_later(rows.close)
    return {"rows": result.rows}


async def _execute(sql: Sql, session: Session, attempt: AttemptContext) -> Object:
    statement, database, result, count = sql.statement, session.database, _Result(attempt), 0
    given = sql.with_ if isinstance(sql.with_, list) else [sql.with_]

    def write(start: int) -> int:
        batch = given[start : start + _BATCH_ROWS]
        changed, returned = database.write(statement, _columns(sql, batch, start, attempt), len(batch))
        result.add(returned)
        return changed

    for start in range(0, len(given), _BATCH_ROWS):
        count += await session.call(write, start)
        attempt.progressed()
    attempt.sent = True
    await session.call(database.commit)
    return {"count": count} | ({"rows": result.rows} if statement.has_returning else {})


def _columns(sql: Sql, rows: list[Object], start: int, attempt: AttemptContext) -> list[Column]:
    """Give the values of each parameter. By column, a driver can check their types in one pass."""
    names = sql.statement.names
    try:
        return [list(map(itemgetter(name), rows)) for name in names]
    except KeyError as missing:
        (name,) = missing.args
        number, row = next((n, row) for n, row in enumerate(rows, start) if name not in row)
        where = f"`with[{number}]`" if isinstance(sql.with_, list) else "`with`"
        raise StepError(
            "missing_value",
            f"{attempt.doing} can't run: {where} has no value for :{name}{nearest(name, row.keys() - names)}.",
            type="data",
            suggestion="Give each parameter a value, which may be null.",
        ) from None


class _Result:
    """The rows that a statement gives, within the limits."""

    def __init__(self, attempt: AttemptContext) -> None:
        self._attempt = attempt
        self._bytes = len('{"count":,"rows":[]}') + 20
        self.rows: list[Object] = []

    def add(self, rows: Iterable[Row]) -> int:
        """Take these rows, and say how many they were. Raises StepError."""
        attempt, before = self._attempt, len(self.rows)
        for names, values in rows:
            self.rows.append(row := dict(zip(names, values, strict=True)))
            self._bytes += len(to_json(row)) + 1
            if len(row) < len(names):
                twice = Counter(names).most_common(1)[0][0]
                raise invalid_input(
                    f"{attempt.doing} gives two columns named {twice!r}.", "Rename one with `as`."
                )
            if self._bytes > attempt.max_bytes:
                raise too_large(f"{attempt.doing} was stopped: its result", attempt.max_bytes)
            if len(self.rows) > MAX_ROWS:
                raise StepError(
                    "too_large",
                    f"{attempt.doing} was stopped: it gives more than {MAX_ROWS:,} rows.",
                    type="resource",
                    suggestion="Fetch a page at a time, with `limit` in a `repeat`.",
                )
        return len(self.rows) - before
