"""Keeps what `retry-now` has asked for, until the waits that it names have ended."""

from collections.abc import Callable
from contextlib import suppress

from temporalio import workflow
from temporalio.common import RawValue

from catchflow.engine.reporting.needs import Hurry
from catchflow.engine.reporting.summary import Repair
from catchflow.language.values import from_json


class Hurries:
    """The `retry-now` requests, by the ids of the needs whose waits they end."""

    def __init__(self) -> None:
        # By the need's id. A new history may hear of one before a segment has raised that need again.
        self._asked: dict[str, Hurry] = {}

    def __contains__(self, need_id: str) -> bool:
        return need_id in self._asked

    def take_signal(self, signal: RawValue) -> None:
        with suppress(ValueError):
            hurry = from_json(signal.payload.data, type=Hurry)
            self._asked = dict.fromkeys(hurry.due, hurry) | self._asked

    def pop(self, need_id: str) -> Hurry | None:
        return self._asked.pop(need_id, None)

    async def wait(
        self, need_id: str, until: float, summary: str, is_withdrawn: Callable[[], bool]
    ) -> Repair | None:
        """Wait until that time. If somebody ends the wait, return what to record of that."""
        if (seconds := until - workflow.time()) > 0:
            with suppress(TimeoutError):
                await workflow.wait_condition(
                    lambda: is_withdrawn() or need_id in self, timeout=seconds, timeout_summary=summary
                )
        hurry = self.pop(need_id)
        return hurry.repair if hurry else None
