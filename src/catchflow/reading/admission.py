"""The activity that gives a run its plan, and decides how much of its `Start` to believe.

Any Temporal client can start a run with any arguments. So a run that no other run has started gets its plan
and its facts from the worker's own project, and its progress is checked against what workers have recorded.
"""

import time
from collections.abc import Awaitable, Callable

from temporalio import activity

from catchflow.activities.resources import Resources
from catchflow.language import excerpts
from catchflow.language.errors import StepError, too_large
from catchflow.language.plan import FlowPlan, Plan
from catchflow.language.problems import LoadError
from catchflow.language.values import Json, Object, digest, size
from catchflow.reading.provenance import Provenance, UnprovenError
from catchflow.temporal.cluster import Cluster
from catchflow.temporal.protocol import LOAD, Claim, Start

# What only a parent may set, and what a run keeps only once it is proven.
_FROM_PARENTS: Object = {"salt": None, "source": None}
_UNPROVEN: Object = _FROM_PARENTS | {"progress": None, "replay": None, "scope": {}, "parent": None}
_LOOK_AGAIN_SECONDS = 60


def vouch_for(cluster: Cluster, start: Start) -> None:
    """Have the workers in this process take a `Start` as it is, with its plan and its values."""
    cluster.vouched.add(_fingerprint(start))


def _fingerprint(start: Start) -> str:
    return digest(start.model_dump())


def load_activity(resources: Resources) -> Callable[[str | None, Json], Awaitable[Object]]:
    looked_at = time.monotonic()

    @activity.defn(name=LOAD)
    async def load(name: str | None, claim: Json = None) -> Object:
        """Its result puts the plan into the run's history, out of reach of later edits."""
        nonlocal looked_at
        if not resources.facts.has_search_attributes and time.monotonic() - looked_at > _LOOK_AGAIN_SECONDS:
            looked_at = time.monotonic()
            resources.spawn(_look_for_search_attributes(resources))
        found: Object = {"facts": resources.facts}
        if name is None:
            return found
        checked = Claim.model_validate(claim) if claim else Claim(start=Start())
        return found | await _Admission(resources, name, checked).verdict()

    return load


async def _look_for_search_attributes(resources: Resources) -> None:
    """Someone may have registered them since the worker started."""
    if (await resources.cluster.facts()).has_search_attributes:
        resources.facts = resources.facts.model_copy(update={"has_search_attributes": True})


class _Admission:
    def __init__(self, resources: Resources, name: str, claim: Claim) -> None:
        self._resources, self._name, self._claim, self._start = resources, name, claim, claim.start
        cluster = resources.cluster
        self._provenance = Provenance(cluster.temporal, activity.info().task_queue, cluster.is_embedded)

    async def verdict(self) -> Object:
        """The `plan`, changes to the `start`, and the `error` of a run that must not begin."""
        start, vouched = self._start, self._resources.cluster.vouched
        if reason := self._claim.unreadable:
            failure = StepError(
                "unreadable_input",
                f"The worker can't read the run's input. {reason}",
                type="resource",
                suggestion="Give the workers the store and the keys of whatever started the run, then resume it.",
            )
            return self._failed(failure, _UNPROVEN | {"role": "run"}) | {"is_unread": True}
        if vouched and _fingerprint(start) in vouched:
            return {"plan": start.plan}
        try:
            plan, changes = await self._admitted()
        except UnprovenError as error:
            failure = StepError("blocked", f"The worker refused to start the run: {error}.", type="policy")
            # As a trial it can't be resumed, which would repeat the writes of the progress that it has lost.
            return self._failed(failure, _UNPROVEN | {"role": "test", "resumed_from": None})
        except StepError as failure:
            return self._failed(failure, _FROM_PARENTS)
        return {"plan": plan.stored} | ({"start": _FROM_PARENTS | changes} if start.model_fields_set else {})

    def _failed(self, failure: StepError, changes: Object) -> Object:
        plan = self._resources.project.fallback_plan(self._name)
        return {"plan": plan.stored, "error": failure.error, "start": changes}

    async def _admitted(self) -> tuple[Plan, Object]:
        """Raises UnprovenError, or StepError if the start is in order but the flow can't run."""
        start = self._start
        if start.role == "replay" and start.replay and start.progress and start.scope.keys() <= {"slot"}:
            return await self._replay(), {}
        if start.role in ("subflow", "detached", "replay") or start.replay or start.scope or start.parent:
            raise UnprovenError("its third argument has what only Catchflow's own workers may give")
        if start.role != "run":
            return self._alert()
        if start.progress:
            run_id = str(activity.info().workflow_id)
            await _proven(self._provenance.check_resume(run_id, self._name, self._claim.input, start))
        plan = self._today(self._name)
        if (
            plan.flow.concurrency
            and _at(start.plan, "flows", self._name, "concurrency", "on_limit") == "queue"
        ):
            plan = plan.with_flow(FlowPlan(**dict(plan.flow) | {"concurrency": excerpts.queueing(plan.flow)}))
        return plan, {}

    async def _replay(self) -> Plan:
        held = await _proven(self._provenance.check_replay(self._start))
        if not held.job:
            return self._handler(held.flow)[0]
        today = self._today(held.flow)
        if (loop := today.flow.by_key.get(held.job.key)) is None or loop.kind != "for_each":
            raise UnprovenError(f"{held.flow} no longer has the loop {held.job.path}")
        return excerpts.loop_alone(today, loop.key, loop.body["items"])

    def _alert(self) -> tuple[Plan, Object]:
        """A digest, or the sample of `notify-test`."""
        flow = _at(self._claim.input, "flow_run", "flow")
        if self._start.progress or not isinstance(flow, str) or not _at(self._claim.input, "flow_run", "id"):
            raise UnprovenError("it claims to send an alert, but has none")
        plan, source = self._handler(flow)
        return plan, {"source": source}

    def _handler(self, flow: str) -> tuple[Plan, str | None]:
        """The flow that sends another's alerts, and that one's file."""
        try:
            today = self._today(flow)
        except StepError:
            today = self._resources.project.fallback_plan(flow)
        if plan := excerpts.handler_alone(today, _at(self._start.plan, "root")):
            return plan, today.flow.source
        message = f"The worker's project has no on-error flow for {flow}."
        raise StepError("unknown_flow", message, type="validation")

    def _today(self, name: str) -> Plan:
        project, limit = self._resources.project, self._resources.facts.max_bytes
        try:
            plan = project.plan(name)
        except LoadError as error:
            known = name in project.names
            raise StepError(
                "invalid_flow" if known else "unknown_flow",
                f"The worker can't run {name}: {error if known else error.problems[0].message}",
                type="validation",
                suggestion="Check the worker's project with `catchflow validate`.",
            ) from None
        if size(plan.stored) > limit:
            raise too_large(f"The definition of {name}", limit)
        return plan


async def _proven(check: Awaitable[Json]) -> Json:
    try:
        return await check
    except (AttributeError, LookupError, TypeError, ValueError):
        raise UnprovenError("its progress is malformed") from None


def _at(value: Json, *keys: str) -> Json:
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value
