"""The state behind `after`, `group` and `on_recovery`: which of a flow's failures alert at once, later or
never.
"""

from msgspec.structs import asdict
from pydantic import BaseModel
from temporalio import workflow

from catchflow.engine.causes import Cause, is_incident_id
from catchflow.language import ids
from catchflow.language.durations import timestamp
from catchflow.language.plan import stored_plan
from catchflow.language.values import Object
from catchflow.workflows.shared_state.contract import StateKind
from catchflow.workflows.shared_state.sending import start_handler

# A digest goes early once it has this many runs, so that it can name every one.
_RUNS_PER_DIGEST = 1000
_MAX_GROUPS = _MAX_CAUSES = 20


class Group(BaseModel):
    """The runs of one cause that have failed since its last alert."""

    seconds: float
    since: float
    run_ids: list[str] = []
    # The latest alert that was held back, and the `Start` of each flow that would have sent it.
    alert: Object = {}
    starts: list[Object] = []

    @property
    def due(self) -> float:
        return 0 if len(self.run_ids) >= _RUNS_PER_DIGEST else self.since + self.seconds


class Digest(BaseModel):
    """A digest that is due, for one of the flows that send it."""

    id: str
    alert: Object
    start: Object

    async def send(self) -> None:
        plan, summary = self.start["plan"], f"digest of {self.alert['digest']['count']} runs"
        name, task_queue = stored_plan(plan).flow.name, self.start["facts"]["scope"]
        await start_handler(name, plan, self.alert, id=self.id, task_queue=task_queue, summary=summary)


class Alerts(StateKind):
    """One flow's failures in a row, and the alerts that wait for a digest, by cause."""

    failures: int = 0
    has_alerted: bool = False
    groups: dict[str, Group] = {}
    unsent: list[Digest] = []

    def failed(
        self,
        now: float,
        after: int,
        group: float | None,
        alert: Object,
        starts: list[Object],
        cause: str | None = None,
    ) -> str:
        """Count a failure, and answer `send`, or why not: `streak` or `digest`.

        Up to 0.3.0 no `cause` was given, and the code stood for it.
        """
        is_failure = "event" not in alert
        self.failures += is_failure
        if is_failure and self.failures < after:
            return "streak"
        self.has_alerted |= is_failure
        if not group:
            return "send"
        run = alert["flow_run"]
        key = (cause or run["error"]["code"]) if is_failure else alert["event"]
        # Past the limit, as when a crawl meets many hosts, further causes share their code's digest.
        if cause and key not in self.groups and len(self.groups) >= _MAX_CAUSES:
            key = run["error"]["code"]
        if key not in self.groups:
            if len(self.groups) < _MAX_GROUPS + (_MAX_CAUSES if cause else 0):
                self.groups[key] = Group(seconds=group, since=now)
            return "send"
        held = self.groups[key]
        held.run_ids.append(run["id"])
        held.alert, held.starts = alert, starts
        return "digest"

    def succeeded(self, now: float) -> bool:
        """Whether this is a recovery from failures that someone was told of."""
        recovered, self.failures, self.has_alerted = self.has_alerted, 0, False
        return recovered

    def due(self) -> float | None:
        return 0 if self.unsent else min((group.due for group in self.groups.values()), default=None)

    async def work(self, now: float) -> None:
        if not self.unsent:
            self._close_group(now)
        while self.unsent:
            await self.unsent[0].send()
            self.unsent.pop(0)

    def _close_group(self, now: float) -> None:
        key, held = min(self.groups.items(), key=lambda pair: pair[1].due)
        if not held.run_ids:
            del self.groups[key]
            return
        # While failures keep coming, so do digests.
        self.groups[key] = Group(seconds=held.seconds, since=now)
        run = held.alert["flow_run"]
        digest = {"flow": run["flow"], "code": key, "count": len(held.run_ids), "run_ids": held.run_ids}
        if is_incident_id(key):
            digest |= asdict(Cause.of(run["flow"], run["error"])) | {"incident": key}
        body = held.alert | {"event": "digest", "digest": digest | {"since": timestamp(held.since)}}
        for number, start in enumerate(held.starts):
            run_id = ids.derived(workflow.info().workflow_id, run["id"], "digest", number, now)
            self.unsent.append(Digest(id=run_id, alert=body, start=start))

    def summary(self) -> Object:
        return {"failures": self.failures}

    def is_blank(self, now: float) -> bool:
        return not (self.failures or self.groups or self.unsent)
