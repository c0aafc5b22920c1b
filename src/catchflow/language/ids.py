"""Workflow ids. All that descends from a run shares its id as a prefix, up to `~`."""

import re
import secrets

from catchflow.language.errors import CatchflowError
from catchflow.language.values import digest

MAX_ID_LENGTH = 150
_EXACT = re.compile(r"(.+)~([0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12})", re.DOTALL)


def new_run_id(flow: str) -> str:
    return f"{flow}-{secrets.token_hex(5)}"


def check_run_id(run_id: str) -> None:
    if not 0 < len(run_id.encode()) <= MAX_ID_LENGTH or "~" in run_id or not run_id.isprintable():
        raise CatchflowError(
            f"A run's id is 1 to {MAX_ID_LENGTH} printable bytes without '~'; found {run_id!r}."
        )


def exact(workflow_id: str, execution: str) -> str:
    """Names a run whose id has since been used again. An id alone means the newest run that has it."""
    return f"{workflow_id}~{execution}"


def located(run_id: str) -> tuple[str, str | None]:
    """The workflow id that a run's id stands for, and Temporal's run id if it is an `exact` one."""
    found = _EXACT.fullmatch(run_id)
    return (found[1], found[2]) if found else (run_id, None)


def family(workflow_id: str) -> str:
    """The id of the first run that a workflow descends from."""
    return workflow_id.partition("~")[0]


def derived(workflow_id: str, execution: str, label: str, *distinct: object) -> str:
    """The id of a workflow that a run starts.

    It is the same for the same arguments, so Temporal refuses a second start. `execution` is Temporal's run
    id.
    """
    return f"{family(workflow_id)}~{label}-{digest(execution, *distinct)[:12]}"


def handler_id(workflow_id: str, execution: str) -> str:
    """The id of a run's on-error run."""
    return derived(workflow_id, execution, "on-error")


def successor_id(workflow_id: str, execution: str) -> str:
    """The id of the run that resumes this one."""
    return derived(workflow_id, execution, "resume")
