"""Prometheus gauges of what Temporal holds for a task queue. Every process of a deployment reports the same.

A reading costs three list calls, a describe call per circuit and per schedule, and up to about 100 history
reads.
"""

import asyncio
import logging
import time
from collections import Counter
from contextlib import aclosing
from functools import partial

from prometheus_client import CollectorRegistry, Gauge
from temporalio.api.enums.v1 import TaskQueueType
from temporalio.api.taskqueue.v1 import TaskQueue
from temporalio.api.workflowservice.v1 import DescribeTaskQueueRequest
from temporalio.service import RPCError

from catchflow.client.deployment import Deployment
from catchflow.client.operations import guardrails, held_webhooks, schedules
from catchflow.client.recovery import dead_letters
from catchflow.hosting.cluster import Cluster
from catchflow.language.errors import CatchflowError
from catchflow.language.wording import counted

MAX_HOLDERS = 100
_MAX_CIRCUITS = 500
_MAX_SCHEDULES = 200
_FRESH_SECONDS = 60
# A poll lasts a minute at most. Temporal goes on listing a poller for five.
_POLLER_SECONDS = 90
_log = logging.getLogger(__name__)


class Gauges:
    """The gauges of a task queue: its workers, backlog, circuits, dead letters, held webhooks and firings."""

    def __init__(self, registry: CollectorRegistry) -> None:
        def gauge(name: str, meaning: str, *labels: str) -> Gauge:
            return Gauge(f"catchflow_{name}", meaning, labels, registry=registry)

        self._pollers = gauge(
            "pollers", f"Workers that have polled within {_POLLER_SECONDS} s.", "task_queue"
        )
        self._backlog = gauge("backlog_age_seconds", "The wait of the oldest workflow task.", "task_queue")
        self._circuits = gauge(
            "circuit_open",
            f"1 unless the circuit is closed, for up to {_MAX_CIRCUITS}.",
            "task_queue",
            "circuit",
        )
        self._letters = gauge(
            "dead_letters",
            "Dead letters that wait: item, notification or message.",
            "task_queue",
            "flow",
            "kind",
        )
        self._capped = gauge(
            "dead_letters_capped",
            f"1 if only the newest {MAX_HOLDERS} groups were counted. "
            "A group is up to 500 items of one loop, one alert or one message.",
            "task_queue",
        )
        self._held = gauge("held_webhooks", "Deliveries that wait for their flow.", "task_queue")
        self._dropped = gauge(
            "dropped_firings",
            "Firings since the schedule was made that were skipped for an overlap, or missed while "
            f"Temporal was down, for up to {_MAX_SCHEDULES} schedules.",
            "task_queue",
            "flow",
            "reason",
        )
        self._dropped_before: dict[tuple[str, str], int] = {}
        self._reading: asyncio.Task[None] | None = None
        self._read_at = 0.0

    def refresh(self, deployment: Deployment) -> "asyncio.Task[None]":
        """Start reading the gauges' values, and return that task.

        It reads once a minute at most, since visibility calls are rationed.
        """
        if not self._reading or (self._reading.done() and time.monotonic() > self._read_at + _FRESH_SECONDS):
            self._reading, self._read_at = asyncio.create_task(self._read(deployment)), time.monotonic()
        return self._reading

    async def _read(self, deployment: Deployment) -> None:
        read_firings = partial(self._read_firings, list(deployment.schedules())[:_MAX_SCHEDULES])
        for read in (
            self._read_queue,
            self._read_circuits,
            read_firings,
            self._read_letters,
            self._read_held,
        ):
            try:
                await read(deployment.client.cluster, deployment.task_queue)
            except (RPCError, CatchflowError) as error:
                _log.warning("Some gauges keep their last values: %s", error, extra={"event": "gauges_stale"})

    async def _read_queue(self, cluster: Cluster, task_queue: str) -> None:
        request = DescribeTaskQueueRequest(
            namespace=cluster.temporal.namespace,
            task_queue=TaskQueue(name=task_queue),
            task_queue_type=TaskQueueType.TASK_QUEUE_TYPE_WORKFLOW,
            report_stats=True,
        )
        found = await cluster.temporal.workflow_service.describe_task_queue(request)
        since = time.time() - _POLLER_SECONDS
        self._pollers.labels(task_queue).set(sum(p.last_access_time.seconds > since for p in found.pollers))
        self._backlog.labels(task_queue).set(found.stats.approximate_backlog_age.seconds)

    async def _read_circuits(self, cluster: Cluster, task_queue: str) -> None:
        ours = await guardrails.circuits(cluster, task_queue)
        self._circuits.clear()
        for found in sorted(ours, key=lambda found: found["state"] == "closed")[:_MAX_CIRCUITS]:
            self._circuits.labels(task_queue, found["name"]).set(found["state"] != "closed")

    async def _read_firings(self, schedule_ids: list[str], cluster: Cluster, task_queue: str) -> None:
        counts: Counter[tuple[str, str]] = Counter()
        for found in (await schedules.described(cluster.temporal, schedule_ids)).values():
            counts[schedules.flow_of(found), "skipped"] += found.info.num_actions_skipped_overlap
            counts[schedules.flow_of(found), "missed"] += found.info.num_actions_missed_catchup_window
        self._dropped.clear()
        for (flow, reason), count in counts.items():
            self._dropped.labels(task_queue, flow, reason).set(count)
            if (more := count - self._dropped_before.get((flow, reason), count)) > 0:
                about = {"event": "firings_dropped", "about": {"flow": flow, "reason": reason}}
                _log.warning("The schedule of %s %s %s.", flow, reason, counted(more, "firing"), extra=about)
        self._dropped_before = dict(counts)

    async def _read_held(self, cluster: Cluster, task_queue: str) -> None:
        self._held.labels(task_queue).set(await held_webhooks.count(cluster.temporal, task_queue))

    async def _read_letters(self, cluster: Cluster, task_queue: str) -> None:
        counts: Counter[tuple[str, str]] = Counter()
        read = 0
        async with aclosing(dead_letters.matching(cluster.temporal, scope=task_queue)) as holders:
            async for found in holders:
                if (read := read + 1) > MAX_HOLDERS:
                    break
                counts[found.held.flow, found.held.kind] += len(found.held.letters)
        self._letters.clear()
        for labels, count in counts.items():
            self._letters.labels(task_queue, *labels).set(count)
        self._capped.labels(task_queue).set(read > MAX_HOLDERS)
