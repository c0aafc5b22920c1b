"""Filters over lists and mappings."""

from collections.abc import Iterator
from typing import Any

from jinja2 import Environment, pass_context, pass_environment
from jinja2.filters import make_attrgetter
from jinja2.runtime import Context

from catchflow.language.expressions.data import as_text, wrong_kind
from catchflow.language.expressions.meter import meter_of
from catchflow.language.values import MAX_DEPTH


def _listed(value: Any) -> list[Any] | tuple[Any, ...]:
    if not isinstance(value, list | tuple):
        raise wrong_kind("a list", value)
    return value


@pass_context
def flatten(context: Context, values: Any, levels: Any = MAX_DEPTH) -> list[Any]:
    if type(levels) is not int or levels < 0:
        raise wrong_kind("a whole number of levels", levels)
    meter = meter_of(context)

    def elements(outer: Any, levels: int) -> Iterator[Any]:
        meter.spend(elements=len(outer))
        for element in outer:
            if levels and isinstance(element, list | tuple):
                yield from elements(element, levels - 1)
            else:
                yield element

    return list(elements(_listed(values), levels))


@pass_context
def combine(context: Context, *values: Any, recursive: bool = False) -> dict[Any, Any]:
    """One mapping of mappings, or of lists of them. Later keys win."""
    meter = meter_of(context)

    def merged(mappings: list[Any]) -> dict[Any, Any]:
        by_key: dict[Any, list[Any]] = {}
        for mapping in mappings:
            if not isinstance(mapping, dict):
                raise wrong_kind("a mapping", mapping)
            meter.spend(elements=len(mapping))
            for key, value in mapping.items():
                if (
                    recursive
                    and isinstance(value, dict)
                    and key in by_key
                    and isinstance(by_key[key][0], dict)
                ):
                    by_key[key].append(value)
                else:
                    by_key[key] = [value]
        return {key: merged(found) if len(found) > 1 else found[0] for key, found in by_key.items()}

    return merged([each for value in values for each in (value if isinstance(value, list) else [value])])


@pass_context
def zipped(context: Context, *lists: Any) -> list[list[Any]]:
    lengths = [len(_listed(each)) for each in lists]
    if len(set(lengths)) > 1:
        raise ValueError(f"the lists have {' and '.join(map(str, lengths))} elements, so some would be lost")
    # In full, as for a literal: the result can hold one large value many times over.
    for each in lists:
        meter_of(context).charge(each, deep=True)
    return [list(row) for row in zip(*lists, strict=True)]


@pass_environment
def index_by(sandbox: Environment, values: Any, attribute: Any) -> dict[str, Any]:
    """A mapping of a list's elements by one of their fields, which must be unique."""
    key_of, index = make_attrgetter(sandbox, attribute), {}
    for value in _listed(values):
        key = key_of(value)
        if not isinstance(key, str | int | float):
            raise wrong_kind(f"text or a number under {attribute!r}", key)
        if (name := as_text(key)) in index:
            raise ValueError(
                f"two elements have the {attribute} {name!r:.60}; use `unique` first, or `groupby`"
            )
        index[name] = value
    return index
