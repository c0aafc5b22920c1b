"""The arguments that a run was started with."""

from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

from temporalio.api.common.v1 import Payload
from temporalio.client import Client, WorkflowExecutionDescription

from catchflow.engine.start import Start
from catchflow.history.kept.copies import events_of
from catchflow.language.values import Json, from_json, to_json
from catchflow.storage.payloads import UnreadableError
from catchflow.temporal.histories import decoded


class Arguments(NamedTuple):
    """A run's three arguments. One that wasn't given, or can't be read, is None."""

    input: Json = None
    options: Json = None
    third: Json = None
    # Why one of them can't be read: it is not JSON, or this process lacks its store or its key.
    problem: ValueError | UnreadableError | None = None

    @property
    def start(self) -> Start:
        """The third argument as a `Start`. Raises ValueError."""
        return Start() if self.third is None else from_json(to_json(self.third), type=Start)

    @property
    def start_or_default(self) -> Start:
        with suppress(ValueError):
            return self.start
        return Start()

    @property
    def submission(self) -> Json:
        given = self.options.get("submission") if isinstance(self.options, dict) else None
        return given if isinstance(given, dict) else None


async def from_payloads(temporal: Client, payloads: Sequence[Payload]) -> Arguments:
    values: list[Json] = [None, None, None]
    problem = None
    for position, payload in enumerate(payloads[:3]):
        try:
            (values[position],) = await decoded(temporal, [payload])
        except (ValueError, UnreadableError) as error:
            problem = error
    return Arguments(values[0], values[1], values[2], problem)


async def of_execution(temporal: Client, workflow_id: str, execution: str | None) -> Arguments:
    first, *_ = await events_of(temporal, workflow_id, execution, only_first=True)
    return await from_payloads(temporal, first.workflow_execution_started_event_attributes.input.payloads)


async def arguments(temporal: Client, run: WorkflowExecutionDescription) -> Arguments:
    return await of_execution(temporal, run.id, run.run_id)
