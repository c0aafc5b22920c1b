"""Words a trigger's refusal for logs and alerts, which are read by people who may not see what was sent."""

from catchflow.language.errors import CatchflowError, StepError
from catchflow.language.values import bounded

_MAX_BYTES = 300


def without_values(why: CatchflowError) -> str:
    """Why a delivery or a message was refused. An error about input may quote it, so only its fields are named."""
    if not isinstance(why, StepError):
        return str(bounded(str(why), _MAX_BYTES))
    findings = why.error["body"] if isinstance(why.error["body"], list) else []
    fields = dict.fromkeys(
        str(found["field"]) for found in findings if isinstance(found, dict) and "field" in found
    )
    if [*fields] == ["body"] and "can't be read" in str(why):
        return "The body can't be read."
    named = bounded(", ".join(fields), _MAX_BYTES)
    return f"Wrong or missing: {named}." if fields else f"The error is {why.error['code']}."
