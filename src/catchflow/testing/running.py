"""Runs cases on a Temporal server of their own, which leaves nothing behind."""

import os
import secrets
import tempfile
from collections.abc import AsyncIterator, Iterator
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass, field
from pathlib import Path
from unittest.mock import patch

from msgspec.structs import replace

from catchflow.activities.resources import Resources
from catchflow.client import Client, connect
from catchflow.engine.record.shapes import RunRecord
from catchflow.history import records
from catchflow.language.durations import spoken
from catchflow.language.loading.project import Project
from catchflow.language.values import Json, Object, nearest, text
from catchflow.temporal.protocol import OWN_QUEUE_PREFIX
from catchflow.temporal.variables import ProjectVariables
from catchflow.testing.cases import Case, Expectation
from catchflow.testing.mocks import Mocks, StandInSecrets
from catchflow.worker import serving

_HANDLER_SECONDS = 60


@dataclass(frozen=True)
class Outcome:
    """What a case led to. `record` is the run's; `waits` are in seconds; `alerts` are on-error flows' inputs."""

    record: RunRecord
    alerts: list[Object]
    _mocks: Mocks

    @property
    def waits(self) -> list[float]:
        return list(self.record["waits"])

    @property
    def missing_mocks(self) -> list[str]:
        """A sentence for each step that was reached without a mock."""
        # The engine itself answers the steps that wait, so only the record tells of those.
        errors = (self.record["error"], *self.record["cleanup_errors"])
        of_waits = (error["message"] for error in errors if error and error["code"] == "not_mocked")
        return list(dict.fromkeys([*self._mocks.missing.values(), *of_waits]))

    @property
    def variables(self) -> Object:
        """The variables' values at the end, by name."""
        return self._mocks.variables.values()

    def calls(self, step: str) -> list[Object]:
        """The fields of each attempt of a step, named as in `mocks`."""
        return self._mocks.requests(step)

    def mismatches(self, expect: Expectation) -> list[str]:
        """A sentence for each way in which the run differs from what was expected."""
        record, error = self.record, self.record["error"]
        # A failure that the case doesn't mention is never taken for a pass.
        status = expect.status or ("failed" if expect.error else "completed" if error else record["status"])
        found = list(_differences("status", status, record["status"]))
        if error and found and error["code"] != "not_mocked":
            found.append(f"the run failed at {error['path']}: {error['message']}")
        found += self.missing_mocks
        if expect.given("output") and expect.output != record["output"]:
            found.append(f"output: expected {_shown(expect.output)}, found {_shown(record['output'])}")
        if expect.error:
            found += _differences("error", expect.error, error)
        found += _differences("steps", expect.steps, {step["id"]: step for step in record["steps"]})
        for step, wanted in expect.calls.items():
            found += _differences(f"calls.{step}", wanted, _counted_if_asked(wanted, self.calls(step)))
        if expect.waits is not None and [round(w, 3) for w in expect.waits] != [
            round(w, 3) for w in self.waits
        ]:
            found.append(f"waits: expected {_times(expect.waits)}, found {_times(self.waits)}")
        if expect.alerts is not None:
            found += _differences("alerts", expect.alerts, _counted_if_asked(expect.alerts, self.alerts))
        for name, wanted in expect.variables.items():
            if wanted != (value := self.variables.get(name)):
                state = (
                    _shown(value) if name in self.variables else f"it not set{nearest(name, self.variables)}"
                )
                found.append(f"variables.{name}: expected {_shown(wanted)}, found {state}")
        return found


def _counted_if_asked(wanted: Json, found: list[Object]) -> Json:
    return len(found) if isinstance(wanted, int) else found


def _differences(where: str, wanted: Json, found: Json) -> Iterator[str]:
    if isinstance(wanted, dict) and isinstance(found, dict):
        for key, value in wanted.items():
            if key in found:
                yield from _differences(f"{where}.{key}", value, found[key])
            else:
                yield f"{where}: expected {key!r}, found only {', '.join(found) or 'nothing'}"
    elif isinstance(wanted, list) and isinstance(found, list) and len(wanted) == len(found):
        for index, pair in enumerate(zip(wanted, found, strict=True)):
            yield from _differences(f"{where}[{index}]", *pair)
    elif wanted != found:
        yield f"{where}: expected {_shown(wanted)}, found {_shown(found)}"


def _shown(value: Json) -> str:
    return text([value])[1:-1][:500]


def _times(waits: list[float]) -> str:
    return f"[{', '.join(map(spoken, waits))}]"


@dataclass
class CaseRunner:
    """Runs test cases, with one worker for each project."""

    client: Client
    _stack: AsyncExitStack
    _workers: dict[Project, tuple[str, Resources]] = field(default_factory=dict)

    async def run(self, project: Project, flow: str, case: Case) -> Outcome:
        """Run one case at a time. Raises LoadError, and CatchflowError for a mock of no step."""
        client, mocks = self.client, Mocks(case, project.plan(flow))
        if project not in self._workers:
            queue = OWN_QUEUE_PREFIX + secrets.token_hex(6)
            self._workers[project] = (
                queue,
                await self._stack.enter_async_context(
                    serving(client.cluster, project, queue, 0, is_done=lambda: True)
                ),
            )
        queue, resources = self._workers[project]
        resources.environment = replace(
            resources.environment,
            rehearsal=mocks.decisions,
            mocked_events=mocks.events,
            clock=case.now,
            url=None,
        )
        resources.stand_in, resources.secrets = mocks.stand_in, StandInSecrets()
        resources.variables = ProjectVariables(mocks.variables.ask)
        run_id = await client.start(flow, case.input, submission=case.submission, task_queue=queue)
        await client.wait(run_id, _HANDLER_SECONDS)
        temporal = client.cluster.temporal
        record = await records.record(temporal, run_id)
        started = [*record["detached"], *record["on_failure"]]
        for link in started:
            ended = await client.wait(link["id"], _HANDLER_SECONDS)
            started += [*ended["detached"], *ended["on_failure"]]
        alerts = [(await records.record(temporal, link["id"]))["input"] for link in record["on_failure"]]
        return Outcome(record, alerts, mocks)


@asynccontextmanager
async def rehearsal() -> AsyncIterator[CaseRunner]:
    """Give a `CaseRunner` on a temporary embedded server, whatever cluster the environment names."""
    async with AsyncExitStack() as stack:
        home = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="catchflow-test-")))
        (home / "none.toml").touch()
        # Whatever cluster and store the environment names, tests stay away from them.
        kept = {
            name: value
            for name, value in os.environ.items()
            if not name.startswith(("TEMPORAL_", "CATCHFLOW_")) or name == "CATCHFLOW_TEMPORAL_BINARY"
        }
        own = {"CATCHFLOW_HOME": str(home), "TEMPORAL_CONFIG_FILE": str(home / "none.toml")}
        with patch.dict(os.environ, kept | own, clear=True):
            client = await stack.enter_async_context(connect())
        yield CaseRunner(client, stack)
