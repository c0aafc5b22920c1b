"""Reports overdue flows and dropped triggers to each flow's shared state, which groups the alerts."""

from collections.abc import AsyncIterator
from dataclasses import dataclass

from catchflow.client.deployment import Deployment
from catchflow.engine.silence import SILENCE, Audience, Reason, event_of
from catchflow.language.loading.problems import LoadError
from catchflow.language.plan import Plan
from catchflow.language.values import Json, Object
from catchflow.temporal.shared_state import SharedState

# Unless the flow has a `group` of its own.
_GROUP_SECONDS = 3600


@dataclass
class Reporter:
    """Reads and changes the shared state in which a deployment's flows keep these alerts."""

    deployment: Deployment
    shared_state: SharedState

    def audience(self, flow: str) -> Object | None:
        """Who is told of a flow's alerts. None if the flow's failures alert nobody."""
        plan = self._plan(flow)
        keys = filter(None, (plan.flow.handler or plan.flow.default_handler, plan.flow.owner_mail))
        handlers = {key: plan.flows[key].name for key in keys}
        task_queue, owner = self.deployment.task_queue, plan.flow.owner
        audience = Audience(flow=flow, owner=owner, task_queue=task_queue, handlers=handlers)
        return audience.model_dump() if handlers else None

    def alert_arguments(self, flow: str, reason: Reason) -> Object | None:
        """How to group and address the alert of a dropped trigger, as arguments for `ask`.

        None if nobody wants to know.
        """
        alerting = self._plan(flow).flow.alerting
        if event_of(reason) in alerting.get("mute", ()) or not (audience := self.audience(flow)):
            return None
        return {"group": alerting.get("group", _GROUP_SECONDS), "audience": audience}

    def _plan(self, flow: str) -> Plan:
        try:
            return self.deployment.project.plan(flow)
        except LoadError:
            return self.deployment.project.fallback_plan(flow)

    async def ask(self, flow: str, operation: str, **arguments: Json) -> Json:
        """Apply an operation to a flow's state. Raises ConnectionError."""
        return await self.shared_state.ask(self.deployment.task_queue, SILENCE, flow, operation, **arguments)

    async def summary(self, flow: str) -> Object:
        return await self.shared_state.summary(self.deployment.task_queue, SILENCE, flow) or {}

    async def summaries(self) -> AsyncIterator[Object]:
        """Yield the summary of each flow's state, with the flow as `name`."""
        async for found in self.shared_state.summaries(SILENCE):
            if found["scope"] == self.deployment.task_queue:
                yield found
