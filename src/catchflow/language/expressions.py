"""Templates in flows: what they refer to, and their values."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import cached_property, lru_cache, reduce
from typing import Any
from urllib.parse import quote

from jinja2 import Template as Compiled
from jinja2 import TemplateSyntaxError, Undefined, UndefinedError, nodes
from jinja2.visitor import NodeTransformer

from catchflow.language.errors import StepError
from catchflow.language.sandbox import Meter, Sandbox, as_text, field, plain
from catchflow.language.values import Json, Object, kind_of, nearest

Path = tuple[str | int, ...]
Scope = Mapping[str, Json]

MAX_EXPRESSION_NODES = 5000
_SANDBOX = Sandbox()
_STATEMENTS = (nodes.Output, nodes.If, nodes.For, nodes.Assign)


def is_template(value: Json) -> bool:
    return isinstance(value, str) and ("{{" in value or "{%" in value)


def _is_error(name: str | int) -> bool:
    return name == "error" or str(name).endswith("_error")


class Template:
    """One string with expressions in it. Raises ValueError if it can't be valid."""

    def __init__(self, source: str) -> None:
        self.source = source
        try:
            tree = _SANDBOX.parse(source)
            _check(tree)
            self.uses = list(dict.fromkeys(_free_paths(tree, frozenset())))
        except TemplateSyntaxError as error:
            raise ValueError(f"{error.message} in {source!r:.100}") from None
        except RecursionError:
            raise ValueError(f"the expression {source!r:.60} is nested too deeply") from None
        whole = _sole_expression(tree)
        self.is_whole = whole is not None
        self._pieces = _plain_pieces(tree)

    def value(self, scope: Scope) -> Json:
        """One expression keeps its type; anything else is text."""
        if self.is_whole and (found := self._looked_up(scope)):
            return found[0]
        if not self.is_whole:
            return self._run(scope, lambda value, _: as_text(value))
        kept: list[Json] = []
        self._run(scope, lambda value, _: kept.append(plain(value)) or "")  # type: ignore[func-returns-value]
        return kept[0]

    def url(self, scope: Scope) -> str:
        """An expression at the very start is a URL; any other is percent-encoded."""
        return self._run(scope, _url_part).strip()

    def _looked_up(self, scope: Scope) -> list[Json] | None:
        """Most templates are only text and paths, which need no compiling. None if one is missing."""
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
        tree = _Metering().visit(_SANDBOX.parse(self.source))
        tree.set_environment(_SANDBOX).set_lineno(1)
        return _SANDBOX.from_string(tree)

    def _run(self, scope: Scope, emit: Callable[[Any, list[str]], str]) -> str:
        parts: list[str] = []
        meter = Meter()
        try:
            for part in self._parts(scope, meter, lambda value: emit(value, parts)):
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

    def _parts(self, scope: Scope, meter: Meter, emit: Callable[[Any], str]) -> Iterator[str]:
        if self._pieces and (values := self._looked_up(scope)):
            pairs = zip(self._pieces, values, strict=True)
            return (value if isinstance(piece, str) else emit(value) for piece, value in pairs)
        names = {str(path[0]): scope.get(str(path[0])) for path in self.uses} | _SANDBOX.globals
        compiled = self._compiled
        return compiled.root_render_func(
            compiled.new_context(names | {"_meter": meter, "_emit": emit}, shared=True)
        )

    def _failed(self, error: Exception) -> str:
        return f"Could not evaluate `{self.source.strip():.200}`: {error}."


parse = lru_cache(maxsize=20_000)(Template)


def _url_part(value: Any, before: list[str]) -> str:
    so_far, part = "".join(before), as_text(value)
    if not so_far:
        if not isinstance(value, str):
            raise TypeError(f"wanted a URL, found {kind_of(plain(value))}")
        return part
    # These would silently address the collection, or its parent, in place of one resource.
    if "?" not in so_far and so_far.endswith("/") and part in ("", ".", ".."):
        raise UndefinedError(f"{kind_of(value)} can't be a segment of a URL's path")
    return quote(part, safe="")


def _sole_expression(tree: nodes.Template) -> nodes.Node | None:
    match tree.body:
        case [nodes.Output(nodes=[only] | [only, nodes.TemplateData(data="\n")])]:
            return None if isinstance(only, nodes.TemplateData) else only
    return None


def _plain_pieces(tree: nodes.Template) -> list[str | Path] | None:
    if len(tree.body) != 1 or not isinstance(tree.body[0], nodes.Output):
        return None
    pieces: list[str | Path] = []
    for node in tree.body[0].nodes:
        if isinstance(node, nodes.TemplateData):
            pieces.append(node.data)
        elif (path := _path_of(node)) and not _is_error(path[0]) and path[0] not in _SANDBOX.globals:
            pieces.append(path)
        else:
            return None
    return pieces


def _path_of(node: nodes.Node) -> Path | None:
    match node:
        case nodes.Name():
            return (node.name,)
        case nodes.Getattr(attr=key) | nodes.Getitem(arg=nodes.Const(value=str(key) | int(key))):
            base = _path_of(node.node)
            return (*base, key) if base else None
    return None


def _free_paths(node: nodes.Node, bound: frozenset[str]) -> Iterator[Path]:
    """Every `name.field.field` that the template reads from its scope."""
    if path := _path_of(node):
        if path[0] not in bound and path[0] not in _SANDBOX.globals:
            yield path
        return
    children = list(node.iter_child_nodes())
    if isinstance(node, nodes.Call) and isinstance(node.node, nodes.Getattr):
        children[0] = node.node.node
    elif isinstance(node, nodes.For):
        yield from _free_paths(node.iter, bound)
        children = [child for child in children if child is not node.iter]
        bound |= {"loop", *_assigned(node.target)}
    for child in children:
        if isinstance(child, nodes.Assign):
            yield from _free_paths(child.node, bound)
        else:
            yield from _free_paths(child, bound)
        if isinstance(child, nodes.Assign | nodes.If):
            for assignment in (child, *child.find_all(nodes.Assign)):
                if isinstance(assignment, nodes.Assign):
                    bound |= _assigned(assignment.target)


def _assigned(target: nodes.Node) -> set[str]:
    return {name.name for name in (target, *target.find_all(nodes.Name)) if isinstance(name, nodes.Name)}


def _check(tree: nodes.Template) -> None:
    for count, node in enumerate(tree.find_all(nodes.Node)):
        if count > MAX_EXPRESSION_NODES:
            raise ValueError(f"a template may have {MAX_EXPRESSION_NODES} parts at most")
        if isinstance(node, nodes.Stmt) and (
            not isinstance(node, _STATEMENTS) or getattr(node, "recursive", False)
        ):
            raise ValueError("templates allow only the statements `if`, `for` and `set`")
        if isinstance(node, nodes.Name) and node.name in ("_meter", "_emit", "self"):
            raise ValueError(f"unknown name {node.name!r}")
        if isinstance(node, nodes.Filter | nodes.Test):
            word, known = (
                ("filter", _SANDBOX.filters) if isinstance(node, nodes.Filter) else ("test", _SANDBOX.tests)
            )
            if node.name not in known:
                public = (name for name in known if not name.startswith(" "))
                raise ValueError(f"unknown {word} {node.name!r}{nearest(node.name, public)}")


def _through(node: nodes.Node, name: str, *args: nodes.Node) -> nodes.Filter:
    return nodes.Filter(node, name, list(args), [], None, None)


class _Metering(NodeTransformer):
    """Rewrites a template so that each value it builds passes the meter."""

    def generic_visit(self, node: nodes.Node, *args: Any, **kwargs: Any) -> nodes.Node:
        node = super().generic_visit(node)
        meter = nodes.Name("_meter", "load")
        match node:
            case nodes.Output():
                emit = nodes.Name("_emit", "load")
                node.nodes = [
                    part if isinstance(part, nodes.TemplateData) else _through(part, " emit", emit)
                    for part in node.nodes
                ]
            case nodes.For():
                node.iter = _through(node.iter, " iterate", meter)
            case nodes.CondExpr(expr2=None):
                node.expr2 = nodes.Const(None)
            case nodes.Getattr(node=nodes.Name(name=name)) | nodes.Getitem(node=nodes.Name(name=name)):
                if _is_error(name):
                    node.node = _through(node.node, " error")
            case nodes.Call(node=nodes.Getattr(node=target, attr=name)):
                node = _through(target, " method", nodes.Const(name), *node.args)
            case nodes.Concat():
                node.nodes = [_through(part, "string") for part in node.nodes]
            case nodes.Operand():
                node.expr = _through(node.expr, " charge", meter, nodes.Const(False))
        if isinstance(node, nodes.Filter | nodes.Test) and node.node:
            node.node = _through(node.node, " charge", meter, nodes.Const(False))
        if isinstance(node, nodes.Filter | nodes.Call | nodes.Concat | nodes.BinExpr):
            return _through(node, " charge", meter, nodes.Const(False))
        if isinstance(node, nodes.List | nodes.Dict) or (
            isinstance(node, nodes.Tuple) and node.ctx == "load"
        ):
            # A literal can hold one large value many times over, so it is charged in full.
            return _through(node, " charge", meter, nodes.Const(True))
        return node


def render(value: Json, scope: Scope) -> Json:
    """Evaluate every template in a value from a flow file. The results are never evaluated again."""
    if isinstance(value, dict):
        return {
            as_text(parse(key).value(scope)) if is_template(key) else key: render(item, scope)
            for key, item in value.items()
        }
    if isinstance(value, list):
        return [render(item, scope) for item in value]
    return parse(value).value(scope) if is_template(value) else value


def render_fields(fields: Object, scope: Scope) -> Object:
    """Evaluate a step's fields, `url` by the rules for URLs."""
    return {
        name: parse(value).url(scope) if name == "url" and is_template(value) else render(value, scope)
        for name, value in fields.items()
    }


def templates_in(value: Json, at: Path = ()) -> Iterator[tuple[Path, str]]:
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
    return [path for _, source in templates_in(value) for path in parse(source).uses]


def pruned(scope: Scope, paths: Iterable[Path]) -> Object:
    """Only the parts of a scope that `paths` read, for sending to an activity or a child."""
    wanted: dict[str | int, list[Path]] = {}
    for path in paths:
        wanted.setdefault(path[0], []).append(path[1:])
    return {
        name: pruned(scope[name], rests) if all(rests) and isinstance(scope[name], dict) else scope[name]
        for name, rests in wanted.items()
        if isinstance(name, str) and name in scope
    }
