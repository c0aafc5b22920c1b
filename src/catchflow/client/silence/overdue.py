"""Watches the flows that have `overdue_after`. Each is looked at only when it may have become overdue."""

import logging
import time

from catchflow.client.silence.reporting import Reporter
from catchflow.language.loading.project import Project

_log = logging.getLogger(__name__)


class OverdueFlows:
    """Reports the flows that have not completed within their `overdue_after`."""

    def __init__(self, reporter: Reporter) -> None:
        self._reporter = reporter
        self._project: Project | None = None
        # By flow: its `overdue_after`, and the time of the next look.
        self._seconds: dict[str, float] = {}
        self._due: dict[str, float] = {}

    async def look(self) -> None:
        """Check each flow that may have become overdue by now."""
        if (project := self._reporter.deployment.project) is not self._project:
            await self._take_up(project)
        for flow, seconds in self._seconds.items():
            if self._due.get(flow, 0) <= time.time():
                self._due[flow] = await self._look_at(flow, seconds) + time.time()

    async def _take_up(self, project: Project) -> None:
        """Start and stop watches to match a project's flows.

        It is done only when the project changes, or old and new workers would keep undoing each other during
        a deploy.
        """
        deployment = self._reporter.deployment
        sound = {flow.name: project.plan(flow.name).flow for flow in deployment.flows()}
        scheduled = {flow.name for flow, _ in deployment.schedules().values()}
        wanted = {name: s for name, flow in sound.items() if (s := flow.alerting.get("overdue_after"))}
        # A file that can't be parsed gives no name, so its flow looks deleted.
        may_hide_flows = bool(project.problems())
        async for found in self._reporter.summaries():
            flow, watch = found["name"], found["watch"]
            if flow not in sound and (flow in project.names or may_hide_flows):
                wanted |= {flow: watch["seconds"]} if watch and watch["seconds"] else {}
                continue
            is_unwatched = bool(watch) and flow not in wanted
            is_unscheduled = found["has_schedules"] and flow not in scheduled
            if is_unwatched or is_unscheduled:
                await self._reporter.ask(flow, "forget", watch=is_unwatched, schedules=is_unscheduled)
        self._project, self._seconds, self._due = project, wanted, {}

    async def _look_at(self, flow: str, seconds: float) -> float:
        """Check one flow, and return the seconds in which it can't become overdue.

        Its summary mostly tells, at no cost.
        """
        if not (audience := self._reporter.audience(flow)):
            about = {"event": "overdue_unheard", "about": {"flow": flow}}
            _log.warning(
                "%s has `overdue_after`, but no on-error flow or notifier to tell.", flow, extra=about
            )
            return float("inf")
        watch = (await self._reporter.summary(flow)).get("watch")
        if watch and watch["seconds"] == seconds:
            if watch["has_alerted"]:
                return seconds
            if (left := float(watch["since"]) + seconds - time.time()) > 0:
                return left
        return float(await self._reporter.ask(flow, "look", seconds=seconds, audience=audience))
