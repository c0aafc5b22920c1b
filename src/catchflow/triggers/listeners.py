"""Keeps each trigger that listens to another system going, through reloads, pauses and trouble."""

import asyncio
import logging
from collections.abc import Callable, Mapping

from temporalio.service import RPCError

from catchflow.activities.connections.resolver import ConnectionResolver
from catchflow.activities.resources import Resources
from catchflow.client.deployment import Deployment, KeyReusedError
from catchflow.client.recovery.dead_letters import keep_message
from catchflow.language.errors import CatchflowError, Error, StepError, invalid_input
from catchflow.language.kinds.triggers import FlowPausedError
from catchflow.language.models.triggers import Trigger
from catchflow.language.values import Json, digest

log = logging.getLogger(__name__)
_PAUSE_POLL_SECONDS = 2
_NOT_KEPT = "The latest is no dead letter; the server's log says where it is."
_DELAYS = (0.5, 1, 2, 5, 10)


class Listeners:
    """Runs one task for each listening trigger of the deployment's flows."""

    def __init__(self, deployment: Deployment, resources: Resources) -> None:
        self._deployment, self._resources = deployment, resources
        self._tasks: dict[str, asyncio.Task[None]] = {}

    async def sync(self) -> None:
        """Start and stop listeners to match today's flows. One whose settings are the same goes on."""
        connections, wanted = self._deployment.project.settings.connections, {}
        for flow in self._deployment.flows():
            for trigger in flow.triggers:
                if source := trigger.listener:
                    connection = connections.get(getattr(source, "connection", ""))
                    key = digest(flow.name, trigger.kind, source, trigger.if_, connection)
                    wanted[key] = flow.name, trigger
        await self._stop(self._tasks.keys() - wanted.keys())
        for key in wanted.keys() - self._tasks.keys():
            listener = _Listener(self._deployment, self._resources, *wanted[key])
            self._tasks[key] = asyncio.create_task(listener.run())

    async def aclose(self) -> None:
        await self._stop(set(self._tasks))

    async def _stop(self, keys: set[str]) -> None:
        tasks = [self._tasks.pop(key) for key in keys]
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)


class _Listener(ConnectionResolver):
    """Calls one trigger's `listen` for as long as it is wanted, and is its `TriggerContext`."""

    def __init__(self, deployment: Deployment, resources: Resources, flow: str, trigger: Trigger) -> None:
        super().__init__(resources, "The trigger")
        assert trigger.listener
        self._deployment, self._flow, self._trigger = deployment, flow, trigger
        self._kind, self._source = trigger.kind, trigger.listener
        self.max_bytes = deployment.max_bytes
        self._kept_for: StepError | None = None
        self._failures, self._last_trouble = 0, ""

    async def run(self) -> None:
        while True:
            try:
                await self._wait_while_paused()
                self.resources.secrets.refresh()
                await self._source.listen(self)
                await self.back_off(CatchflowError("it stopped listening"))
            except FlowPausedError:
                continue
            except (
                Exception
            ) as error:  # Whatever went wrong, the trigger must not be left without a listener.
                await self.back_off(error)
            except asyncio.CancelledError:
                # Libraries such as aiormq also cancel the calls that are under way when a connection drops.
                if (task := asyncio.current_task()) and task.cancelling():
                    raise
                await self.back_off(CatchflowError("the connection was lost"))

    def wants(self, headers: Mapping[str, Json], read_body: Callable[[], Json]) -> bool:
        return self._trigger.wants(headers, read_body)

    async def start(self, input: Json, submission: Json = None, *, key: tuple[str, ...]) -> tuple[str, bool]:
        await self._refuse_if_paused()
        try:
            return await self._deployment.start(self._flow, input, submission, key=(self._kind, *key))
        except KeyReusedError as reused:
            raise invalid_input(f"Another message had this id, and started {reused.run_id}.") from None

    async def keep(self, key: tuple[str, ...], body: str, error: Error) -> None:
        await self._refuse_if_paused()
        deployment = self._deployment
        await keep_message(
            deployment.client.cluster,
            flow=self._flow,
            task_queue=deployment.task_queue,
            source=deployment.project.plan(self._flow).flow.source,
            # Two different bad messages under one key are both kept.
            message_id=digest(*key, body),
            body=body,
            error=error,
        )
        self._kept_for = StepError.of(error)

    def handled(self, is_rejected: bool = False, *, is_ignored: bool = False) -> None:
        result = "bad_input" if is_rejected else "ignored" if is_ignored else "accepted"
        self._deployment.count_trigger(self._flow, self._kind, result)
        why, self._kept_for = self._kept_for, None
        if why or is_rejected:
            self._deployment.note_refusal(self._flow, "bad_message", why or CatchflowError(_NOT_KEPT))
        self._failures, self._last_trouble = 0, ""

    def listening(self) -> None:
        self._log(logging.INFO, "queue_open", "waiting for messages.")
        self._last_trouble = ""

    async def back_off(self, trouble: Exception) -> None:
        if (reason := _reason(trouble)) != self._last_trouble:
            self.warn("queue_trouble", f"{reason.rstrip('.')}. Trying again until it works.")
        self._deployment.count_trigger(self._flow, self._kind, "unavailable")
        self._failures, self._last_trouble = self._failures + 1, reason
        await asyncio.sleep(_DELAYS[min(self._failures, len(_DELAYS)) - 1])

    def warn(self, event: str, message: str) -> None:
        self._log(logging.WARNING, event, message)

    def _log(self, level: int, event: str, message: str) -> None:
        about = {"event": event, "about": {"flow": self._flow}}
        log.log(
            level, "%s of %s: %s", self._source.log_label(), self._flow, self.redact(message), extra=about
        )

    async def _is_paused(self) -> bool:
        return await self._deployment.is_paused(self._deployment.flow(self._flow))

    async def _refuse_if_paused(self) -> None:
        if await self._is_paused():
            raise FlowPausedError(f"{self._flow} is paused.")

    async def _wait_while_paused(self) -> None:
        if await self._is_paused():
            self.warn("queue_paused", "the flow is paused, so messages stay on the queue.")
            while await self._is_paused():
                await asyncio.sleep(_PAUSE_POLL_SECONDS)


def _reason(error: Exception) -> str:
    if isinstance(error, RPCError):
        return f"Temporal gave an error: {error}"
    if isinstance(error, StepError):
        return f"{error} {error.error['suggestion'] or ''}".strip()
    return str(error) or type(error).__name__
