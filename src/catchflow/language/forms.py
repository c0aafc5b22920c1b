"""An approval's `fields`: a JSON Schema for each, as under a flow's `inputs`."""

from catchflow.language.errors import invalid_input
from catchflow.language.events import MAX_EVENT_BYTES
from catchflow.language.schemas import mismatches, refusal
from catchflow.language.values import Json, Object, kind_of, nearest, size, spoken_size

_MAX_UNKNOWN = 5


def checked_values(given: Json, fields: dict[str, Object]) -> Object:
    """Check an approver's values, and return them with their defaults.

    Raises StepError, whose body names each bad field.
    """
    given = {} if given is None else given
    if not isinstance(given, dict):
        raise invalid_input(f"Invalid values: wanted a mapping; found {kind_of(given)}.")
    if size(given) > MAX_EVENT_BYTES:
        raise invalid_input(f"Invalid values: they are over the limit of {spoken_size(MAX_EVENT_BYTES)}.")
    findings: list[Object] = [
        {"field": name[:100], "message": f"the approval has no such field{nearest(name, fields)}"}
        for name in [name for name in given if name not in fields][:_MAX_UNKNOWN]
    ]
    values: Object = {}
    for name, schema in fields.items():
        if name not in given and "default" not in schema:
            findings.append({"field": name, "message": "is required"})
            continue
        values[name] = given[name] if name in given else schema["default"]
        # A default has been checked already, and may be masked here.
        if "default" not in schema or values[name] != schema["default"]:
            findings += mismatches(values[name], schema, name)
    if findings:
        raise refusal("Invalid values", findings)
    return values
