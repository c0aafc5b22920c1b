"""Templates in flows: what they refer to, and their values."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from functools import cached_property, lru_cache, reduce
from typing import Any
from urllib.parse import quote

from jinja2 import Template as Compiled
from jinja2 import TemplateSyntaxError, Undefined, UndefinedError, nodes

from catchflow.language.errors import StepError
from catchflow.language.expressions.data import as_text, field, plain
from catchflow.language.expressions.explaining import explained
from catchflow.language.expressions.functions import Evaluation
from catchflow.language.expressions.meter import Meter
from catchflow.language.expressions.syntax import (
    MAX_EXPRESSION_NODES,
    NULL,
    SANDBOX,
    TOO_MANY_PARTS,
    Metering,
    check,
    free_paths,
    function_of,
    plain_pieces,
    sole_expression,
)
from catchflow.language.expressions.syntax import Path as Path
from catchflow.language.values import Json, Object, kind_of
from catchflow.language.values.markup import Markup, Spans

Scope = Mapping[str, Json]
_FEW_PIECES = 8


def is_template(value: Json) -> bool:
    return isinstance(value, str) and ("{{" in value or "{%" in value)


class Template:
    """One string with expressions in it. Raises ValueError if it can't be valid."""

    def __init__(self, source: str) -> None:
        self.source = source
        # Before parsing, which takes seconds for a template of megabytes.
        if source.count("{{") > MAX_EXPRESSION_NODES:
            raise ValueError(TOO_MANY_PARTS)
        try:
            tree = SANDBOX.parse(source)
            check(tree)
            self.uses = list(dict.fromkeys(free_paths(tree, frozenset())))
        except TemplateSyntaxError as error:
            raise ValueError(f"{error.message} in {source!r:.100}") from None
        except RecursionError:
            raise ValueError(f"the expression {source!r:.60} is nested too deeply") from None
        self.calls = frozenset(filter(None, map(function_of, tree.find_all(nodes.Call))))
        whole = sole_expression(tree)
        self.is_whole = whole is not None
        self._pieces = plain_pieces(tree)

    def value(self, scope: Scope, evaluation: Evaluation | None = None) -> Json:
        """Evaluate the template. One expression keeps its type; anything else is text."""
        if self.is_whole and (found := self._looked_up(scope)):
            return found[0]
        if not self.is_whole:
            return self._run(scope, evaluation, lambda value, _: as_text(value))
        kept: list[Json] = []
        self._run(scope, evaluation, lambda value, _: kept.append(plain(value)) or "")  # type: ignore[func-returns-value]
        return kept[0]

    def url(self, scope: Scope, evaluation: Evaluation | None = None) -> str:
        """Evaluate the template as a URL.

        An expression at the very start is a URL; any other is percent-encoded.
        """
        # The usual URL, of a few plain values, can do without the meter.
        if self._pieces and len(self._pieces) < _FEW_PIECES and (values := self._looked_up(scope)):
            parts: list[str] = []
            with suppress(TypeError, UndefinedError):
                for piece, value in zip(self._pieces, values, strict=True):
                    parts.append(value if isinstance(piece, str) else _url_part(value, parts))
                return "".join(parts).strip()
        return self._run(scope, evaluation, _url_part).strip()

    def markup(self, scope: Scope, evaluation: Evaluation | None = None) -> Json:
        """As `value`, but text tells which parts of it the author wrote."""
        if self.is_whole:
            return self.value(scope, evaluation)
        parts: list[str] = []
        of_data: set[int] = set()

        def noting(value: Any, before: list[str]) -> str:
            of_data.add(len(before))
            return as_text(value)

        text = self._run(scope, evaluation, noting, parts)
        own: Spans = []
        start = 0
        for number, part in enumerate(parts):
            if number not in of_data:
                own.append((start, start + len(part)))
            elif number - 1 in of_data:
                own.append((start, start))  # It keeps two values apart.
            start += len(part)
        return Markup(text, own)

    def _looked_up(self, scope: Scope) -> list[Json] | None:
        """The values of a template that is only text and paths, as most are, without compiling it.

        None if it has more, or if a value is missing.
        """
        if self._pieces is None:
            return None
        values = []
        for piece in self._pieces:
            found = piece if isinstance(piece, str) else reduce(field, piece[1:], scope.get(str(piece[0])))
            if isinstance(found, Undefined):
                return None
            values.append(found)
        return values

    @cached_property
    def _compiled(self) -> Compiled:
        tree = Metering().visit(SANDBOX.parse(self.source))
        tree.set_environment(SANDBOX).set_lineno(1)
        return SANDBOX.from_string(tree)

    def _run(
        self,
        scope: Scope,
        evaluation: Evaluation | None,
        emit: Callable[[Any, list[str]], str],
        into: list[str] | None = None,
    ) -> str:
        parts = [] if into is None else into
        meter = Meter()
        try:
            for part in self._parts(scope, evaluation, meter, lambda value: emit(value, parts)):
                parts.append(meter.charge(part, deep=False))
        except UndefinedError as error:
            suggestion = "Check the name, or guard it with `| default(...)`."
            raise StepError(
                "missing_value", self._failed(error), type="data", suggestion=suggestion
            ) from None
        except StepError as error:
            raise StepError.of(error.error, message=self._failed(error)) from None
        except Exception as error:  # Filters raise whatever Python raises for the data they were given.
            raise StepError("expression_error", self._failed(error), type="data") from None
        return "".join(parts)

    def _parts(
        self, scope: Scope, evaluation: Evaluation | None, meter: Meter, emit: Callable[[Any], str]
    ) -> Iterator[str]:
        if self._pieces and (values := self._looked_up(scope)):
            pairs = zip(self._pieces, values, strict=True)
            return (value if isinstance(piece, str) else emit(value) for piece, value in pairs)
        names = {str(path[0]): scope.get(str(path[0])) for path in self.uses} | SANDBOX.globals
        names[NULL] = scope.get(NULL)
        if self.calls:
            names["_call"] = (evaluation or Evaluation()).caller(self.source)
        compiled = self._compiled
        return compiled.root_render_func(
            compiled.new_context(names | {"_meter": meter, "_emit": emit}, shared=True)
        )

    def _failed(self, error: Exception) -> str:
        return f"Could not evaluate `{self.source.strip():.200}`: {explained(error, self.source)}."


parse = lru_cache(maxsize=20_000)(Template)


def _url_part(value: Any, before: list[str]) -> str:
    if type(value) is int and any(before):
        return str(value)
    so_far, part = "".join(before), as_text(value)
    if not so_far:
        if not isinstance(value, str):
            raise TypeError(f"wanted a URL, found {kind_of(plain(value))}")
        return part
    # These would silently address the collection, or its parent, in place of one resource.
    if "?" not in so_far and so_far.endswith("/") and part in ("", ".", ".."):
        raise UndefinedError(f"{kind_of(value)} can't be a segment of a URL's path")
    return quote(part, safe="")


def render(value: Json, scope: Scope, evaluation: Evaluation | None = None) -> Json:
    """Evaluate every template in a value from a flow file. The results are never evaluated again."""
    if not isinstance(value, dict | list):
        return parse(value).value(scope, evaluation) if is_template(value) else value
    evaluation = evaluation or Evaluation()
    if isinstance(value, list):
        return [render(item, scope, evaluation) for item in value]
    return {
        as_text(render(key, scope, evaluation)) if is_template(key) else key: render(item, scope, evaluation)
        for key, item in value.items()
    }


def render_fields(fields: Object, scope: Scope, markup_fields: Collection[str] = ()) -> Object:
    """Evaluate a step's fields: `url` by the rules for URLs, and the text of `markup_fields` as `Markup`."""
    evaluation = Evaluation()

    def rendered(name: str, value: Json) -> Json:
        if name in markup_fields and isinstance(value, str):
            is_fixed = not is_template(value)
            return Markup(value, [(0, len(value))]) if is_fixed else parse(value).markup(scope, evaluation)
        if name == "url" and is_template(value):
            return parse(value).url(scope, evaluation)
        return render(value, scope, evaluation)

    return {name: rendered(name, value) for name, value in fields.items()}


def templates_in(value: Json, at: Path = ()) -> Iterator[tuple[Path, str]]:
    """Every template in a value, keys too, with its place."""
    if isinstance(value, dict):
        for key, item in value.items():
            if is_template(key):
                yield (*at, key), key
            yield from templates_in(item, (*at, key))
    elif isinstance(value, list):
        for index, item in enumerate(value):
            yield from templates_in(item, (*at, index))
    elif is_template(value):
        yield at, value


def uses_of(value: Json) -> list[Path]:
    """The paths that a value's templates read from their scope."""
    return [path for _, source in templates_in(value) for path in parse(source).uses]


def uses_secrets(written: Json) -> bool:
    """Whether a value's templates read a secret.

    An expression that can't be parsed is left for the compiler to report.
    """
    try:
        return any(path[0] == "secrets" for path in uses_of(written))
    except ValueError:
        return False


def calls_in(value: Json) -> frozenset[str]:
    """The names of the functions that its templates call."""
    return frozenset(name for _, source in templates_in(value) for name in parse(source).calls)


def pruned(scope: Scope, paths: Iterable[Path]) -> Object:
    """Only the parts of a scope that `paths` read, for sending to an activity or a child."""
    wanted: dict[str, list[Path]] = {NULL: [()]} if NULL in scope else {}
    for path in paths:
        wanted.setdefault(str(path[0]), []).append(path[1:])
    return {
        name: pruned(scope[name], rests) if all(rests) and isinstance(scope[name], dict) else scope[name]
        for name, rests in wanted.items()
        if name in scope
    }
