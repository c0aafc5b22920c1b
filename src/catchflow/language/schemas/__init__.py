"""Checks of what a run is started with, and the JSON Schema checks of `validate` steps."""

import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from difflib import get_close_matches
from functools import lru_cache, reduce
from itertools import islice
from operator import getitem

import jsonschema_rs

from catchflow.language.errors import StepError, invalid_input
from catchflow.language.loading.problems import dotted
from catchflow.language.masking.credentials import is_credential_name, mask
from catchflow.language.masking.redaction import REDACTED
from catchflow.language.schemas.checker import Checker
from catchflow.language.schemas.costs import size_mistake
from catchflow.language.schemas.subschemas import Steps
from catchflow.language.values import (
    Json,
    Object,
    bounded,
    check_depth,
    from_json,
    kind_of,
    nearest,
    size,
    spoken_size,
    to_json,
)
from catchflow.language.values.codec import with_decimals

MAX_SUBMISSION_BYTES = 32 * 1024
_MAX_FINDINGS = 20
_LONG_NUMBER = re.compile(rb"[0-9.]{17}")
_TYPES = ("string", "integer", "number", "boolean", "array", "object", "null")


@lru_cache(maxsize=2000)
def _checker(schema: bytes, has_long_numbers: bool) -> Checker:
    return Checker(with_decimals(from_json(schema)), has_long_numbers)


def schema_mistake(schema: Object) -> str | None:
    """Why a schema can't be used, or None if it can."""
    try:
        checker = _checker(to_json(schema), False)
        if excess := size_mistake(checker.subschemas):
            return f"the schema is too costly to check: {excess}"
        checker.compiled()
    except (ValueError, jsonschema_rs.ReferencingError) as error:
        wanted = schema.get("type")
        if isinstance(wanted, str) and wanted not in _TYPES:
            return f"unknown type {wanted!r}{nearest(wanted, _TYPES)}; the types are {', '.join(_TYPES)}"
        return f"not a valid JSON Schema: {str(error).splitlines()[0]}"
    return None


def mismatches(value: Json, schema: Object, name: str) -> list[Object]:
    """`{field, message}` for each part of the value that doesn't fit."""
    written = to_json(schema)
    checker = _checker(written, b"uniqueItems" in written and bool(_LONG_NUMBER.search(to_json(value))))
    return [
        {"field": dotted((name, *at)), "message": bounded(_masked(message, {name: value}, (name, *at)), 200)}
        for at, message in islice(checker.mismatches(with_decimals(value)), _MAX_FINDINGS)
    ]


def _masked(message: str, value: Json, at: Steps) -> Json:
    """The validator quotes a field's value without its name, which is all that shows it to be a credential."""
    if isinstance(name := at[-1], str) and is_credential_name(name):
        with suppress(LookupError, TypeError):
            found = reduce(getitem, at, value)
            if mask({name: found})[name] == REDACTED:
                message = message.replace(to_json(found).decode(), REDACTED, 1)
    return mask(message)


def in_one_line(findings: Iterable[Mapping[str, object]]) -> str:
    """Each finding's field and message, as part of a sentence."""
    return "; ".join(f"{finding['field']}: {finding['message']}" for finding in findings)


def refusal(what: str, findings: list[Object]) -> StepError:
    """An `invalid_input` error whose message and body list the findings."""
    return StepError.of(invalid_input(f"{what}: {in_one_line(findings)}.").error, body=findings)


def checked_input(given: Json, inputs: dict[str, Object]) -> Json:
    """Check a run's input, and return it with its defaults.

    Raises StepError, whose body names each bad field.
    """
    given = {} if given is None else given
    try:
        check_depth(given)
    except ValueError as error:
        raise invalid_input(f"Invalid input: {error}.") from None
    if not inputs:
        return given
    if not isinstance(given, dict):
        raise invalid_input(
            f"Invalid input: wanted a mapping of {', '.join(inputs)}; found {kind_of(given)}."
        )
    values, findings = dict(given), []
    undeclared = {name.lower(): name for name in islice(given, 1000) if name not in inputs}
    for name, schema in inputs.items():
        if name in given:
            findings += mismatches(given[name], schema, name)
        # Other fields pass, but a misspelt one must not quietly get the default.
        elif close := get_close_matches(name.lower(), undeclared, n=1, cutoff=0.85):
            findings.append({"field": name, "message": f"is missing (is {undeclared[close[0]]!r} a typo?)"})
        elif "default" in schema:
            values[name] = schema["default"]
        else:
            findings.append({"field": name, "message": "is required"})
    if findings:
        raise refusal("Invalid input", findings)
    return values


def with_defaults(given: Json, inputs: dict[str, Object]) -> Json:
    """The input as a run's steps see it, or as it is if the run refuses it."""
    with suppress(StepError):
        return checked_input(given, inputs)
    return {} if given is None else given


def checked_submission(options: Json) -> Object | None:
    """The submission in a run's second argument, if it has one. Raises StepError."""
    if options is not None and not isinstance(options, dict):
        raise invalid_input('The second argument of a run is {"submission": {"id": ...}}.')
    submission = (options or {}).get("submission")
    if submission is None:
        return None
    if not isinstance(submission, dict) or not isinstance(submission.get("id"), str | int):
        raise invalid_input('A submission is a mapping with an id, such as {"id": "42"}.')
    if size(submission) > MAX_SUBMISSION_BYTES:
        raise invalid_input(
            f"A submission is {spoken_size(MAX_SUBMISSION_BYTES)} at most; put the rest in the input."
        )
    return submission
