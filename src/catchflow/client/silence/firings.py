"""Finds the firings that schedules have skipped or missed. Temporal only keeps a total of each."""

import time
from dataclasses import dataclass

from temporalio.client import ScheduleDescription

from catchflow.activities.watching import watcher
from catchflow.client.operations import schedules
from catchflow.client.silence.reporting import Reporter
from catchflow.engine.silence import Reason
from catchflow.language.loading.project import Project

# Someone may have unpaused, changed or triggered a schedule in Temporal.
_LONGEST_SECONDS = 3600
# A schedule may be slow to count a firing, most of all when Temporal has just come back.
_LOOKS_PER_FIRING = 3


@dataclass
class _Schedule:
    flow: str
    next_firing: float = 0
    looks_left: int = 0
    # Its creation, and the totals that have been reported.
    reported: tuple[float, dict[Reason, int]] | None = None


class DroppedFirings:
    """Reports the firings that a deployment's schedules have skipped or missed."""

    def __init__(self, reporter: Reporter) -> None:
        self._reporter, self._temporal = reporter, reporter.deployment.client.cluster.temporal
        self._project: Project | None = None
        self._schedules: dict[str, _Schedule] = {}

    async def look(self) -> None:
        """Check the schedules that have been due to fire since the last look, if it is this worker's turn."""
        deployment, now = self._reporter.deployment, time.time()
        if is_new := deployment.project is not self._project:
            self._project = deployment.project
            self._schedules = {
                id: _Schedule(flow.name)
                for id, (flow, _) in deployment.schedules().items()
                if self._reporter.alert_arguments(flow.name, "skipped")
            }
        due = {
            id: known for id, known in self._schedules.items() if known.looks_left or known.next_firing <= now
        }
        if not (due and (is_new or await watcher.is_my_turn(self._temporal, deployment.task_queue))):
            return
        for id, found in (await schedules.described(self._temporal, due)).items():
            known = due[id]
            await self._report(known, found)
            known.looks_left = (_LOOKS_PER_FIRING if known.next_firing <= now else known.looks_left) - 1
            firings = (at.timestamp() for at in found.info.next_action_times)
            known.next_firing = min([*firings, now + _LONGEST_SECONDS])

    async def _report(self, known: _Schedule, found: ScheduleDescription) -> None:
        info, created_at = found.info, found.info.created_at.timestamp()
        totals: dict[Reason, int] = {
            "skipped": info.num_actions_skipped_overlap,
            "missed": info.num_actions_missed_catchup_window,
        }
        arguments = self._reporter.alert_arguments(known.flow, "skipped")
        if arguments and any(totals.values()) and known.reported != (created_at, totals):
            await self._reporter.ask(
                known.flow, "fired", schedule=found.id, created_at=created_at, totals=totals, **arguments
            )
            known.reported = created_at, totals
