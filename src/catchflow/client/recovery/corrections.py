"""Turns the `input`, `skip` and `outputs` arguments of a resume or a replay into `Corrections`."""

from collections.abc import Iterable, Mapping

from msgspec import UNSET

from catchflow.engine.start import Corrections
from catchflow.language.schemas import refusal
from catchflow.language.values import Json, json_of


def corrections_of(
    input: Json = None, skip: str | Iterable[str] = (), outputs: Mapping[str, Json] | None = None
) -> Corrections:
    """Build the corrections from Python values. Raises StepError for a value that is not JSON."""
    return Corrections(
        input=UNSET if input is None else _json("input", input),
        skip=[skip] if isinstance(skip, str) else list(skip),
        outputs={step: _json(f"output {step}", output) for step, output in (outputs or {}).items()},
    )


def _json(field: str, value: Json) -> Json:
    try:
        return json_of(value)
    except ValueError as why:
        raise refusal("Invalid correction", [{"field": field, "message": f"is not JSON: {why}"}]) from None
