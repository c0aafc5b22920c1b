"""What is known of the runs that one flow should have had. Every worker reports here, so each alert goes once."""

from collections.abc import Callable

from pydantic import BaseModel
from temporalio import workflow

from catchflow.engine import silence
from catchflow.engine.silence import Audience, Reason
from catchflow.language import ids
from catchflow.language.values import Object
from catchflow.workflows.shared_state.contract import StateKind
from catchflow.workflows.shared_state.sending import start_handler

# While it only remembers, it needs no hourly timer.
_REST_SECONDS = 365 * 86_400


class Watch(BaseModel):
    """Since when a flow with `overdue_after` has had no success."""

    # The last success, or when the watch began.
    since: float
    has_succeeded: bool = False
    has_alerted: bool = False
    # As a worker last gave it. It stands while the flow has mistakes.
    seconds: float | None = None


class Window(BaseModel):
    """The time after an alert, in which further drops for its reason are only counted."""

    since: float
    seconds: float
    audience: Audience
    count: int = 0
    detail: str = ""

    @property
    def end(self) -> float:
        return self.since + self.seconds


class Firings(BaseModel):
    """A schedule's totals, as far as they have been reported."""

    created_at: float
    totals: dict[Reason, int] = {}
    # When they last grew.
    at: float


class Unsent(BaseModel):
    """An alert that waits for its on-error flow to be started."""

    id: str
    key: str
    audience: Audience
    alert: Object


class Silence(StateKind):
    """A flow's last success, and the drops that are counted towards its next alerts."""

    watch: Watch | None = None
    windows: dict[Reason, Window] = {}
    schedules: dict[str, Firings] = {}
    unsent: list[Unsent] = []
    serial: int = 0
    rests_since: float = 0

    def had_success(self, now: float) -> bool:
        """Note a success, and return whether the flow had been reported as overdue."""
        before = self.watch or Watch(since=now)
        self.watch = Watch(since=now, has_succeeded=True, seconds=before.seconds)
        return before.has_alerted

    def look(self, now: float, seconds: float, audience: Object) -> float:
        """Alert if the flow has become overdue. Returns the seconds in which it can't."""
        watch = self.watch = self.watch or Watch(since=now)
        watch.seconds = seconds
        if now < watch.since + seconds:
            return watch.since + seconds - now
        if not watch.has_alerted:
            watch.has_alerted, told = True, Audience.model_validate(audience)
            last = watch.since if watch.has_succeeded else None
            self._queue(told, now, lambda id: silence.overdue(told, id, now, seconds, last))
        return seconds

    def dropped(
        self,
        now: float,
        reason: Reason,
        count: int,
        since: float,
        detail: str,
        group: float,
        audience: Object,
    ) -> float:
        """Alert, or count them towards the next alert. Returns the seconds until that may go."""
        told = Audience.model_validate(audience)
        if window := self.windows.get(reason):
            window.count, window.detail = window.count + count, detail
            window.audience, window.seconds = told, group
        else:
            self._queue(told, now, lambda id: silence.dropped(told, id, now, reason, count, since, detail))
            window = self.windows[reason] = Window(since=now, seconds=group, audience=told)
        return window.end - now

    def fired(
        self,
        now: float,
        schedule: str,
        created_at: float,
        totals: dict[Reason, int],
        group: float,
        audience: Object,
    ) -> None:
        """Take a schedule's totals of dropped firings. Workers may give the same, or older ones."""
        known = self.schedules.get(schedule)
        if not known or known.created_at < created_at:
            known = self.schedules[schedule] = Firings(created_at=created_at, at=created_at)
        since = known.at
        for reason, total in totals.items() if known.created_at == created_at else ():
            if (more := total - known.totals.get(reason, 0)) > 0:
                known.totals[reason], known.at = total, now
                self.dropped(now, reason, more, since, "", group, audience)

    def forget(self, now: float, watch: bool, schedules: bool) -> None:
        """Stop watching a flow that has lost its `overdue_after`, or its schedules."""
        self.watch, self.schedules = None if watch else self.watch, {} if schedules else self.schedules

    def _queue(self, audience: Audience, now: float, word: Callable[[str], Object]) -> None:
        self.serial += 1
        own = workflow.info().workflow_id
        runs = {key: ids.derived(own, key, "alert", now, self.serial) for key in audience.handlers}
        alert = word(next(iter(runs.values())))
        self.unsent += (Unsent(id=id, key=key, audience=audience, alert=alert) for key, id in runs.items())

    def due(self) -> float | None:
        resting = self.rests_since + _REST_SECONDS if self.watch or self.schedules else None
        return 0 if self.unsent else min((window.end for window in self.windows.values()), default=resting)

    async def work(self, now: float) -> None:
        self.rests_since = now
        for reason, window in list(self.windows.items()):
            if window.end <= now:
                self._close(now, reason, window)
        while self.unsent:
            first = self.unsent[0]
            name, task_queue = first.audience.handlers[first.key], first.audience.task_queue
            summary = f"{first.audience.flow}: {first.alert['event']}"
            await start_handler(
                name, {"root": first.key}, first.alert, id=first.id, task_queue=task_queue, summary=summary
            )
            self.unsent.pop(0)

    def _close(self, now: float, reason: Reason, window: Window) -> None:
        """End a window. If it has counted drops, they alert and open the next."""
        del self.windows[reason]
        if window.count:
            audience = window.audience.model_dump()
            self.dropped(now, reason, window.count, window.since, window.detail, window.seconds, audience)

    def summary(self) -> Object:
        return {"watch": self.watch and self.watch.model_dump(), "has_schedules": bool(self.schedules)}

    def is_blank(self, now: float) -> bool:
        return not (self.watch or self.windows or self.schedules or self.unsent)
