"""The resumes of incidents that a server has under way. They outlast the request that began them."""

import asyncio
import logging

from catchflow.client.incidents.resuming import IncidentResumer
from catchflow.client.incidents.shapes import IncidentResume

_REMEMBERED = 100
_log = logging.getLogger(__name__)


class BackgroundResumes:
    """The resumes that this process has under way.

    If it stops, what was not started is still in its incident.
    """

    def __init__(self, stopping: asyncio.Event) -> None:
        self._stopping = stopping
        self._latest: dict[str, tuple[IncidentResumer, asyncio.Task[None]]] = {}

    def progress(self, incident_id: str) -> IncidentResume | None:
        """The progress of the incident's latest resume."""
        return self._latest[incident_id][0].progress if incident_id in self._latest else None

    def is_going(self, incident_id: str) -> bool:
        return incident_id in self._latest and self._latest[incident_id][0].is_going

    def begin(self, resumer: IncidentResumer) -> bool:
        """Start a resume. False if one of that incident is under way already."""
        if self.is_going(incident_id := resumer.progress["incident"]):
            return False
        ended = [id for id in self._latest if not self.is_going(id)]
        for id in ended[:-_REMEMBERED]:
            del self._latest[id]
        self._latest[incident_id] = resumer, asyncio.create_task(self._run(resumer))
        return True

    def stop(self, incident_id: str, by: str) -> None:
        if incident_id in self._latest:
            self._latest[incident_id][0].stop(f"{by} stopped it.")

    async def wait(self, incident_id: str, seconds: float) -> None:
        await asyncio.wait([self._latest[incident_id][1]], timeout=seconds)

    async def _run(self, resumer: IncidentResumer) -> None:
        running, stopping = asyncio.create_task(resumer.run()), asyncio.create_task(self._stopping.wait())
        try:
            await asyncio.wait([running, stopping], return_when=asyncio.FIRST_COMPLETED)
        finally:
            running.cancel()
            stopping.cancel()
        if running.done() and (error := running.exception()):
            incident_id = resumer.progress["incident"]
            _log.warning(
                "The resume of %s has failed: %r", incident_id, error, extra={"event": "resume_failed"}
            )
            resumer.stop(f"It met an error: {error}")
        resumer.stop("The server is stopping.")
