"""A worker's open database connections, each with a thread for its driver to block on."""

import asyncio
import contextvars
from collections import defaultdict
from collections.abc import AsyncIterator, Callable, Hashable
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager
from threading import Thread
from typing import ParamSpec, TypeVar

from catchflow.activities.kinds.sql.database import Database
from catchflow.kinds import AttemptContext

P = ParamSpec("P")
T = TypeVar("T")
_IDLE_SECONDS = 60


class Session:
    """A connection to a database, with the thread that its calls run on."""

    def __init__(self, database: Database) -> None:
        self.database = database
        self._thread = ThreadPoolExecutor(1, "catchflow-sql")

    async def call(self, function: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
        """Call a function on the session's thread. A cancel interrupts the database."""
        context = contextvars.copy_context()
        try:
            return await asyncio.wrap_future(
                self._thread.submit(lambda: context.run(function, *args, **kwargs))
            )
        except asyncio.CancelledError:
            Thread(target=self.database.interrupt, daemon=True).start()
            raise

    def call_later(self, function: Callable[[], None]) -> None:
        """Tidy up without waiting. The next call comes after it on the thread."""
        self._thread.submit(function)

    def close(self) -> None:
        self.call_later(self.database.close)
        self._thread.shutdown(wait=False)


class Sessions:
    """Keeps connections open between steps, and limits how many a database gets."""

    def __init__(self) -> None:
        self._slots: dict[tuple[str, int], asyncio.Semaphore] = {}
        # Each with the timer that closes it.
        self._idle: defaultdict[Hashable, dict[Session, asyncio.TimerHandle]] = defaultdict(dict)

    @asynccontextmanager
    async def session(self, name: str, database: Database, attempt: AttemptContext) -> AsyncIterator[Session]:
        """Give an idle session like this database, or a new one. One that meets an error is closed."""
        slots = self._slots.setdefault((name, database.slots), asyncio.Semaphore(database.slots))
        await _take_turn(slots, attempt)
        try:
            if idle := self._idle.get(database.identity):
                session, timer = idle.popitem()
                timer.cancel()
            else:
                session = Session(database)
            try:
                yield session
            except BaseException:
                session.close()
                raise
            self._keep(session)
        finally:
            slots.release()

    def _keep(self, session: Session) -> None:
        if (identity := session.database.identity) is None:
            return session.close()
        session.call_later(session.database.reset)
        timer = asyncio.get_running_loop().call_later(_IDLE_SECONDS, self._drop, session)
        self._idle[identity][session] = timer
        return None

    def _drop(self, session: Session) -> None:
        idle = self._idle[session.database.identity]
        idle.pop(session).cancel()
        session.close()
        if not idle:
            del self._idle[session.database.identity]

    async def aclose(self) -> None:
        for session in [session for idle in self._idle.values() for session in idle]:
            self._drop(session)


async def _take_turn(slots: asyncio.Semaphore, attempt: AttemptContext) -> None:
    """Wait for a slot, without using up the step's default timeout."""

    async def renew() -> None:
        while True:
            await asyncio.sleep(1)
            attempt.progressed()

    renewing = asyncio.create_task(renew())
    try:
        await slots.acquire()
    finally:
        renewing.cancel()
    attempt.progressed()
