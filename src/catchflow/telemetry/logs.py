"""Logs as one JSON object a line, with an entry for each attempt and each run.

Each line has `time`, `level`, `event`, `message` and `logger`, and libraries' warnings take the same form.
`attempt_succeeded` adds `run`, `flow`, `step`, `path`, `kind`, `attempt`, `seconds` and, with tracing,
`trace_id`. `attempt_failed` also adds `error` and `retry_in`, which is null after the last attempt.
`run_ended` adds `run`, `flow`, `status`, `role`, `parent` and `seconds`, and for a failure `step`, `path`
and `error`.
"""

import logging
from collections.abc import Callable

from temporalio.runtime import LogForwardingConfig, LoggingConfig, Runtime, TelemetryConfig

from catchflow.language.durations import timestamp
from catchflow.language.values import Json, Object, bounded, to_json
from catchflow.telemetry.observer import EndedAttempt, EndedRun

_MAX_MESSAGE_BYTES = 1000
_log = logging.getLogger("catchflow.runs")


class _Formatter(logging.Formatter):
    def __init__(self, redact: Callable[[Json], Json]) -> None:
        super().__init__()
        self._redact = redact

    def format(self, record: logging.LogRecord) -> str:
        entry = {
            "time": timestamp(record.created),
            "level": record.levelname.lower(),
            "event": getattr(record, "event", "message"),
            "message": record.getMessage(),
            "logger": record.name,
            **getattr(record, "about", {}),
        }
        if record.exc_info or record.exc_text:
            entry["exception"] = self.formatException(record.exc_info) if record.exc_info else record.exc_text
        return to_json(self._redact(entry)).decode()


def log_as_json(level: str, redact: Callable[[Json], Json]) -> None:
    """Send the whole process's logs to standard error as JSON.

    Call it before connecting. Libraries stay at warnings: below, they log URLs.
    """
    handler = logging.StreamHandler()
    handler.setFormatter(_Formatter(redact))
    logging.basicConfig(level=logging.WARNING, handlers=[handler], force=True)
    logging.captureWarnings(True)
    logging.getLogger("catchflow").setLevel(level.upper())
    # Temporal's core would print lines of its own.
    forwarding = LogForwardingConfig(logging.getLogger("temporalio.core"))
    core = LoggingConfig(LoggingConfig.default.filter, forwarding)
    Runtime.set_default(Runtime(telemetry=TelemetryConfig(logging=core)))


class RunLog:
    """An observer that logs the end of each attempt and run.

    It logs no inputs or outputs: a log is kept and read under other rules than a run.
    """

    def attempt_ended(self, attempt: EndedAttempt) -> None:
        call, level = attempt.call, logging.WARNING if attempt.error else logging.INFO
        if not _log.isEnabledFor(level):
            return
        about: Object = {"run": call.run_id, "flow": call.flow, "step": call.step, "path": call.path}
        about |= {"kind": call.kind, "attempt": attempt.number}
        if attempt.error:
            about["retry_in"] = attempt.retry_in
        if attempt.traceparent:
            about["trace_id"] = attempt.traceparent.split("-")[1]
        event = "attempt_failed" if attempt.error else "attempt_succeeded"
        _write(level, event, f"{call.path} succeeded.", about, attempt)

    def run_ended(self, run: EndedRun) -> None:
        about: Object = {"run": run.id, "flow": run.flow, "status": run.status, "role": run.role}
        if run.error:
            about |= {"step": run.error["step"], "path": run.error["path"]}
        level = logging.ERROR if run.error else logging.INFO
        _write(level, "run_ended", f"The run ended {run.status}.", about | {"parent": run.parent}, run)


def _write(level: int, event: str, message: str, about: Object, what: EndedAttempt | EndedRun) -> None:
    about["seconds"] = round(what.ended - what.started, 4)
    if error := what.error:
        about["error"] = {name: error[name] for name in ("type", "code", "status", "outcome_unknown")}
        message = bounded(error["message"], _MAX_MESSAGE_BYTES)
    _log.log(level, message, extra={"event": event, "about": about})
