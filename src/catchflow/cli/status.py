"""The status port: liveness, readiness and metrics. It answers from before Temporal does until the drain is over."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from aiohttp import web
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, Gauge, generate_latest

from catchflow.activities.dispatch.attempt import os_reason
from catchflow.client.deployment import Deployment
from catchflow.client.monitoring.gauges import Gauges
from catchflow.language.errors import CatchflowError
from catchflow.telemetry.metrics import Metrics

# With the health check, within Prometheus's default of 10 s for a scrape.
_GAUGE_SECONDS = 6


class Status:
    """Serves /healthz, /readyz and /metrics."""

    def __init__(self) -> None:
        self.metrics = Metrics()
        # Set once the process is serving.
        self.deployment: Deployment | None = None
        registry = self.metrics.registry
        self._gauges = Gauges(registry)
        self._up = Gauge("catchflow_temporal_up", "1 if Temporal answers this process.", registry=registry)
        self._mistakes = Gauge("catchflow_project_mistakes", "Mistakes in the flow files.", registry=registry)

    async def _temporal_answers(self) -> bool:
        return self.deployment is not None and await self.deployment.temporal_answers()

    async def _live(self, request: web.Request) -> web.Response:
        """Answer the liveness probe.

        An answer shows that the event loop turns. A restart would not bring Temporal back.
        """
        return web.Response(text="ok\n")

    async def _ready(self, request: web.Request) -> web.Response:
        if self.deployment and self.deployment.stopping.is_set():
            return web.Response(status=503, text="draining\n")
        if not await self._temporal_answers():
            return web.Response(status=503, text="waiting for Temporal\n")
        return web.Response(text="ok\n")

    async def _scrape(self, request: web.Request) -> web.Response:
        self._up.set(is_up := await self._temporal_answers())
        if deployment := self.deployment:
            self.metrics.expect(deployment.project.names)
            self.metrics.expect_triggers(deployment.flows())
            self._mistakes.set(len(deployment.project.problems()))
            if is_up:
                await asyncio.wait([self._gauges.refresh(deployment)], timeout=_GAUGE_SECONDS)
        body = await asyncio.to_thread(generate_latest, self.metrics.registry)
        return web.Response(body=body, headers={"Content-Type": CONTENT_TYPE_PLAIN_0_0_4})

    @asynccontextmanager
    async def answering(self, host: str, port: int) -> AsyncIterator[int]:
        """Listen inside the block. It yields the port, which the system picks if it was 0."""
        app = web.Application()
        for path, answer in (("/healthz", self._live), ("/readyz", self._ready), ("/metrics", self._scrape)):
            app.router.add_get(path, answer)
        runner = web.AppRunner(app, access_log=None, shutdown_timeout=1)
        await runner.setup()
        try:
            try:
                await web.TCPSite(runner, host, port).start()
            except OSError as error:
                reason = os_reason(error)
                raise CatchflowError(
                    f"Can't listen on {host} port {port}: {reason}. Each process needs a --status-port of its own."
                ) from None
            yield runner.addresses[0][1]
        finally:
            await runner.cleanup()
