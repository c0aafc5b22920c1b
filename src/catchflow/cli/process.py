"""What a long-lived command does around its work: logs, metrics, traces, the status port, waiting for Temporal."""

import asyncio
import functools
import logging
import os
import signal
import sys
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack
from dataclasses import dataclass, field, fields
from typing import TYPE_CHECKING, Any

import click

from catchflow.activities.connections.redacted_output import redact_logs, redacted
from catchflow.cli import options
from catchflow.cli.terminal import say
from catchflow.client import Client
from catchflow.hosting.cluster import connect
from catchflow.language.errors import CatchflowError
from catchflow.telemetry.logs import RunLog, log_as_json
from catchflow.telemetry.observer import Observer, Observers
from catchflow.worker import DRAIN_SECONDS

if TYPE_CHECKING:
    from catchflow.cli.status import Status
    from catchflow.telemetry.traces import Traces

log = logging.getLogger("catchflow")
_OTLP_ENDPOINTS = ("OTEL_EXPORTER_OTLP_ENDPOINT", "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT")


def _option(
    name: str, make: Callable[..., options.Decorator] = click.option, **settings: Any
) -> options.Decorator:
    variable = f"CATCHFLOW_{name.upper().replace('-', '_')}"
    return make(f"--{name}", envvar=variable, show_envvar=True, show_default=True, **settings)


_OPTIONS = (
    _option(
        "status-port",
        type=click.IntRange(0, 65535),
        metavar="PORT",
        help="Serve /healthz, /readyz and /metrics.",
    ),
    _option("status-host", default="127.0.0.1", help="The status port's address. It asks for no token."),
    _option(
        "log-format",
        type=click.Choice(["text", "json"]),
        default="text",
        help="JSON adds each attempt and run.",
    ),
    _option(
        "log-level", type=click.Choice(["info", "warning", "error"], case_sensitive=False), default="info"
    ),
    _option(
        "drain",
        options.duration,
        default=f"{DRAIN_SECONDS:.0f}s",
        help="Time for steps in flight, on a stop.",
    ),
    _option(
        "temporal-wait", options.duration, default="5m", help="How long to wait for Temporal at start-up."
    ),
    _option("reload", is_flag=True, help="Read the flows again when a file is saved. SIGHUP always does."),
)


class _Saying(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        say(self.format(record), fg={logging.WARNING: "yellow", logging.ERROR: "red"}.get(record.levelno))


def log_as_text(level: str = "info") -> None:
    if not log.hasHandlers():
        log.addHandler(_Saying())
        log.setLevel(level.upper())


@dataclass
class Process:
    """The options of a long-lived command, and the telemetry that they set up."""

    status_port: int | None
    status_host: str
    log_format: str
    log_level: str
    drain: float
    temporal_wait: float
    reload: bool
    status: "Status | None" = field(init=False, default=None)
    traces: "Traces | None" = field(init=False, default=None)
    observers: Observers | None = field(init=False, default=None)

    def carry_out(self, command: Callable[["Process"], None]) -> None:
        """Set up logs and telemetry, then run the command.

        An error of ours is logged, and ends the process.
        """
        self._begin()
        try:
            command(self)
        except CatchflowError as error:
            log.error("%s", error, extra={"event": "fatal"})
            sys.exit(error.exit_code)

    def _begin(self) -> None:
        redact_logs()
        observers: list[Observer] = []
        if self.log_format == "json":
            log_as_json(self.log_level, redacted)
            observers.append(RunLog())
        else:
            log_as_text(self.log_level)
        if self.status_port is not None:
            from catchflow.cli.status import Status

            self.status = Status()
            observers.append(self.status.metrics)
        if traces := _traces():
            self.traces, self.observers = traces, Observers([*observers, traces], traces.traceparent)
        elif observers:
            self.observers = Observers(observers)

    def run(self, work: Callable[[Client], Awaitable[None]]) -> None:
        """Open the status port, connect to Temporal, do the work and exit."""
        options.run_main(self._run(work))

    async def _run(self, work: Callable[[Client], Awaitable[None]]) -> None:
        async with AsyncExitStack() as stack:
            if self.traces:
                stack.callback(self.traces.close)
            # A container's first process ignores a signal that it has no handler for.
            loop, task = asyncio.get_running_loop(), asyncio.current_task()
            assert task
            loop.add_signal_handler(signal.SIGTERM, task.cancel)
            loop.add_signal_handler(signal.SIGHUP, lambda: None)
            if self.status and self.status_port is not None:
                port = await stack.enter_async_context(
                    self.status.answering(self.status_host, self.status_port)
                )
                log.info("Health and metrics are on port %d.", port, extra={"event": "status_open"})
            try:
                cluster = await stack.enter_async_context(
                    connect(self.temporal_wait, [self.traces] if self.traces else [])
                )
            except asyncio.CancelledError:
                return
            await options.reporting_rpc_errors(work, Client(cluster))


def _traces() -> "Traces | None":
    is_off = (
        os.environ.get("OTEL_SDK_DISABLED", "").lower() == "true"
        or os.environ.get("OTEL_TRACES_EXPORTER") == "none"
    )
    if is_off or not any(map(os.environ.get, _OTLP_ENDPOINTS)):
        return None
    try:
        from catchflow.telemetry.traces import Traces
    except ModuleNotFoundError:
        # A platform may set the endpoint for all that runs on it, so this is no reason not to start.
        message = "An OTLP endpoint is set, but traces need Catchflow's `otel` extra, which is not installed."
        log.warning(message, extra={"event": "traces_unavailable"})
        return None
    return Traces()


def process_options(command: Callable[..., None]) -> Callable[..., None]:
    """Give a command a `Process` as its first argument."""

    @functools.wraps(command)
    def wrapper(**given: Any) -> None:
        process = Process(
            **{option.name: given.pop(option.name) for option in fields(Process) if option.init}
        )
        process.carry_out(functools.partial(command, **given))

    for option in reversed(_OPTIONS):
        option(wrapper)
    return wrapper
