"""The `catchflow` command with its guarantees broken from outside, to show that the checks notice."""

import logging
import os
import runpy
import signal
import sys
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from msgspec import structs

from catchflow.activities.dispatch.attempt import Attempt
from catchflow.engine.calls import doubt
from catchflow.engine.recovery.resume import ResumePlanner
from catchflow.language.masking.redaction import Redactor
from catchflow.language.models.retries import Policy
from catchflow.workflows.ending import Ending

next_delay, progress, send = Policy.next_delay, ResumePlanner.progress, Ending.send


def resend_writes_in_doubt(self, *args, **options):
    return next_delay(self, *args, **options | {"repeatable": True})


async def forget_what_was_done(self, *args):
    return structs.replace(await progress(self, *args), journal={}, salt="another")


async def alert_never_or_twice(self, *args, **options):
    if self.context.plan.flow.name != "undone":
        await send(self, *args, **options)
        await send(replace(self, end=structs.replace(self.end, execution="another")), *args, **options)


def first_to_serve_stops(record):
    if getattr(record, "event", None) == "serving":
        with suppress(FileExistsError):
            Path(sys.argv[-1]).with_name("has-stopped").touch(exist_ok=False)
            os.kill(os.getpid(), signal.SIGTERM)
    return True


logging.getLogger("catchflow").addFilter(first_to_serve_stops)
Policy.next_delay = resend_writes_in_doubt
doubt.render = lambda expression, scope: False
ResumePlanner.progress = forget_what_was_done
Ending.send = alert_never_or_twice
Attempt.redact = property(lambda _: Redactor())
with suppress(SystemExit):
    runpy.run_module("catchflow", run_name="__main__")
sys.exit(3)
