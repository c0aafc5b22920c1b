"""Keeps secrets out of all that the process logs or prints, whoever's handler or code writes it."""

import logging
import sys
import traceback
from collections.abc import Callable
from contextlib import suppress
from contextvars import ContextVar
from functools import cache
from typing import Any, TextIO

from catchflow.activities.connections.secrets import Secrets, redactor
from catchflow.language.callbacks import TOKEN_PREFIX
from catchflow.language.masking.credentials import mask
from catchflow.language.masking.redaction import Redactor
from catchflow.language.values import Json

# Within an attempt, gives a redactor that also knows its step's short secrets and its run's credentials.
attempt_redactor: ContextVar[Callable[[], Redactor] | None] = ContextVar("attempt_redactor", default=None)
_secrets = Secrets()


def redacted(value: Json) -> Json:
    """A value without the worker's secrets, nor the credentials of the attempt that is under way."""
    if isinstance(value, str) and TOKEN_PREFIX in value:
        value = mask(value)
    if of_attempt := attempt_redactor.get():
        return of_attempt().strictly(value)
    with suppress(OSError):  # A log line must not fail for it. The secrets read last still apply.
        _secrets.refresh()
    return redactor(_secrets.distinctive).strictly(value)


@cache
def redact_logs() -> None:
    """Have the process's log records redacted.

    It is done as they are made, since a custom step may add handlers and formats of its own.
    """
    make = logging.getLogRecordFactory()

    def make_redacted(*args: Any, **kwargs: Any) -> logging.LogRecord:
        record = make(*args, **kwargs)
        try:
            message = record.getMessage()
        except Exception:  # Logging would report the mistake, with the arguments in full.
            record.msg, record.args = (message := f"{record.msg} {record.args!r}"), ()
        if (clean := redacted(message)) != message:
            record.msg, record.args = clean, ()
        if record.exc_info and record.exc_info[1]:
            trace = "".join(traceback.format_exception(record.exc_info[1])).rstrip("\n")
            if (clean := redacted(trace)) != trace:
                record.exc_info, record.exc_text = None, clean
        record.stack_info = redacted(record.stack_info)
        return record

    logging.setLogRecordFactory(make_redacted)


class _RedactedStream:
    def __init__(self, stream: TextIO, holds_results: bool) -> None:
        self._stream, self._holds_results = stream, holds_results

    def write(self, text: str) -> int:
        is_plain = not isinstance(text, str) or (self._holds_results and not attempt_redactor.get())
        self._stream.write(text if is_plain else redacted(text))
        return len(text)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)


def redact_streams() -> None:
    """Redact what a command prints: custom steps' prints, warnings, and the tracebacks that nothing catches."""
    sys.stdout, sys.stderr = _RedactedStream(sys.stdout, True), _RedactedStream(sys.stderr, False)
