"""Says why a value doesn't fit a JSON Schema.

The validator's verdict is cheap, even where a recursive schema has many ways to one value. Its list of errors
is not: that doubles with each level of such a value, or takes gigabytes for a long list. So it is asked for
errors only once verdicts have narrowed the value down.

A check lists 20 mismatches at most. Where an `anyOf` or `oneOf` fails on a very large or deep value, it
only says that the value doesn't fit.
"""

from collections.abc import Iterator
from functools import cached_property
from typing import NoReturn

import jsonschema_rs
from jsonschema_rs import Validator

from catchflow.language.schemas.costs import (
    UniqueItems,
    backtracking_patterns,
    is_cheap_to_list,
    too_costly_text,
)
from catchflow.language.schemas.subschemas import ROOT_URI, Steps, Subschema, subschemas
from catchflow.language.values import MAX_DEPTH, Json, Object, text

_Findings = Iterator[tuple[Steps, str]]
_NO_REASON = "does not fit the schema"
_ABOUT_THE_WHOLE = ["type", "enum", "const", "minItems", "maxItems", "uniqueItems", "minProperties"]
_ABOUT_THE_WHOLE += ["maxProperties", "minLength", "maxLength", "pattern", "format"]


def _no_remote(uri: str) -> NoReturn:
    raise ValueError("a schema can't refer to other documents")


class Checker:
    """Checks values against one schema."""

    def __init__(self, schema: Object, has_long_numbers: bool) -> None:
        self.subschemas = subschemas(schema)
        self._schema = schema
        self._backtracks = any(map(backtracking_patterns, self.subschemas))
        self._validators: dict[Subschema, Validator] = {}
        keywords = {"uniqueItems": UniqueItems} if has_long_numbers else None
        self._options: Object = {"validate_formats": True, "retriever": _no_remote, "keywords": keywords}

    def compiled(self) -> Validator:
        """The validator of the whole schema.

        Raises ValueError or ReferencingError if the schema has a mistake.
        """
        if (root := self.subschemas[0]) not in self._validators:
            self._validators[root] = jsonschema_rs.validator_for(self._schema, **self._options)
        return self._validators[root]

    def _validator_of(self, subschema: Subschema) -> Validator:
        if subschema not in self._validators:
            try:
                found = jsonschema_rs.validator_at(
                    ROOT_URI, subschema.pointer, registry=self._registry, **self._options
                )
            except (ValueError, jsonschema_rs.ReferencingError):
                # On its own a subschema is held to stricter rules. Then the one above it takes the blame.
                found = jsonschema_rs.validator_for(True)
            self._validators[subschema] = found
        return self._validators[subschema]

    @cached_property
    def _registry(self) -> jsonschema_rs.Registry:
        return jsonschema_rs.Registry([(ROOT_URI, self._schema)], retriever=_no_remote)

    def mismatches(self, value: Json) -> _Findings:
        """Each place at which the value doesn't fit, and why."""
        root = self.subschemas[0]
        if self._backtracks and (costly := too_costly_text(root, value)):
            yield costly
        elif not self.compiled().is_valid(value):
            reasons = self._reasons(root, value, (), set(), 0)
            # Where references run in a circle, the validator may give a verdict and no error.
            yield next(reasons, ((), _NO_REASON))
            yield from reasons

    def _reasons(
        self, subschema: Subschema, value: Json, at: Steps, seen: set[tuple[Subschema, Steps]], depth: int
    ) -> _Findings:
        seen.add((subschema, at))
        if is_cheap_to_list(subschema, value, depth):
            yield from _errors(self._validator_of(subschema), value, at)
            return
        own = list(self._own_reasons(subschema, value, at))
        yield from own
        is_explained = bool(own)
        for inner, part, steps, must_fit in subschema.applied(value) if depth < 2 * MAX_DEPTH else ():
            if must_fit and inner.keywords and not self._validator_of(inner).is_valid(part):
                is_explained = True
                if (inner, at + steps) not in seen:
                    yield from self._reasons(inner, part, at + steps, seen, depth + 1)
        if not is_explained:
            yield at, _NO_REASON

    def _own_reasons(self, subschema: Subschema, value: Json, at: Steps) -> _Findings:
        """Mismatches by the keywords that need no other subschema, found without a copy of the value."""
        keywords, in_this_draft = subschema.keywords, jsonschema_rs.validator_cls_for(self._schema)
        for keyword in filter(keywords.__contains__, _ABOUT_THE_WHOLE):
            if not in_this_draft({keyword: keywords[keyword]}, **self._options).is_valid(value):
                yield at, f"does not fit `{keyword}: {text(keywords[keyword])}`"
        if isinstance(value, dict):
            yield from (
                (at, f'"{key}" is a required property') for key in subschema.required if key not in value
            )
            if keywords.get("additionalProperties") is False:
                names: Object = {
                    key: {name: {} for name in subschema.below.get(key, ())}
                    for key in ("properties", "patternProperties")
                }
                yield from _errors(
                    in_this_draft(names | {"additionalProperties": False}), dict.fromkeys(value), at
                )


def _errors(validator: Validator, value: Json, at: Steps) -> _Findings:
    return (((*at, *error.instance_path), error.message) for error in validator.iter_errors(value))
