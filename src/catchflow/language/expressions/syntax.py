"""Reads and rewrites the syntax trees of templates."""

from collections.abc import Iterator
from typing import Any

from jinja2 import nodes
from jinja2.visitor import NodeTransformer

from catchflow.language.expressions.functions import FUNCTIONS, check_arguments
from catchflow.language.expressions.sandbox import Sandbox
from catchflow.language.values import nearest
from catchflow.language.values.numbers import WrittenNumber

Path = tuple[str | int, ...]
MAX_EXPRESSION_NODES = 5000
TOO_MANY_PARTS = f"a template may have {MAX_EXPRESSION_NODES} parts at most"
SANDBOX = Sandbox()
# Files and messages say null, where Jinja says none. It is a name with no value, so a step may have it as its id.
NULL = "null"
_ORDERINGS = ("lt", "lteq", "gt", "gteq")
_STATEMENTS = (nodes.Output, nodes.If, nodes.For, nodes.Assign)


def is_error(name: str | int) -> bool:
    """Whether a name in a scope holds an error."""
    return name == "error" or str(name).endswith("_error")


def sole_expression(tree: nodes.Template) -> nodes.Node | None:
    """The expression that a template consists of, if it has nothing else."""
    match tree.body:
        case [nodes.Output(nodes=[only] | [only, nodes.TemplateData(data="\n")])]:
            return None if isinstance(only, nodes.TemplateData) else only
    return None


def plain_pieces(tree: nodes.Template) -> list[str | Path] | None:
    """A template's pieces, if it has only text and plain paths."""
    if len(tree.body) != 1 or not isinstance(tree.body[0], nodes.Output):
        return None
    pieces: list[str | Path] = []
    for node in tree.body[0].nodes:
        if isinstance(node, nodes.TemplateData):
            pieces.append(node.data)
        elif (path := _path_of(node)) and not is_error(path[0]) and path[0] not in SANDBOX.globals:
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


def function_of(node: nodes.Node) -> str | None:
    """The function that the node calls. Without brackets the name is a value's, so a step may have it as its id."""
    match node:
        case nodes.Call(node=nodes.Name(name=name)) if name in FUNCTIONS:
            return name
    return None


def free_paths(node: nodes.Node, bound: frozenset[str]) -> Iterator[Path]:
    """Every `name.field.field` that the template reads from its scope."""
    if path := _path_of(node):
        if path != (NULL,) and path[0] not in bound and path[0] not in SANDBOX.globals:
            yield path
        return
    children = list(node.iter_child_nodes())
    if isinstance(node, nodes.Call) and isinstance(node.node, nodes.Getattr):
        children[0] = node.node.node
    elif function_of(node):
        del children[0]
    elif isinstance(node, nodes.For):
        yield from free_paths(node.iter, bound)
        children = [child for child in children if child is not node.iter]
        bound |= {"loop", *_assigned(node.target)}
    for child in children:
        if isinstance(child, nodes.Assign):
            yield from free_paths(child.node, bound)
        else:
            yield from free_paths(child, bound)
        if isinstance(child, nodes.Assign | nodes.If):
            for assignment in (child, *child.find_all(nodes.Assign)):
                if isinstance(assignment, nodes.Assign):
                    bound |= _assigned(assignment.target)


def _assigned(target: nodes.Node) -> set[str]:
    return {name.name for name in (target, *target.find_all(nodes.Name)) if isinstance(name, nodes.Name)}


def check(tree: nodes.Template) -> None:
    """Raise ValueError if a template is too large, or uses what expressions may not."""
    for count, node in enumerate(tree.find_all(nodes.Node)):
        if count > MAX_EXPRESSION_NODES:
            raise ValueError(TOO_MANY_PARTS)
        if isinstance(node, nodes.Stmt) and (
            not isinstance(node, _STATEMENTS) or getattr(node, "recursive", False)
        ):
            raise ValueError("templates allow only the statements `if`, `for` and `set`")
        if isinstance(node, nodes.Name) and node.name in ("_meter", "_emit", "_call", "self"):
            raise ValueError(f"unknown name {node.name!r}")
        if isinstance(node, nodes.Call) and (function := function_of(node)):
            check_arguments(function, len(node.args), [keyword.key for keyword in node.kwargs])
        if isinstance(node, nodes.Filter | nodes.Test):
            word, known = (
                ("filter", SANDBOX.filters) if isinstance(node, nodes.Filter) else ("test", SANDBOX.tests)
            )
            if node.name not in known:
                public = (name for name in known if not name.startswith(" "))
                raise ValueError(f"unknown {word} {node.name!r}{nearest(node.name, public)}")


def _through(node: nodes.Node, name: str, *args: nodes.Node) -> nodes.Filter:
    return nodes.Filter(node, name, list(args), [], None, None)


class Metering(NodeTransformer):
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
            case nodes.Const(value=WrittenNumber(text=written)):
                # Compiled as it is, it would be Python's own literal.
                return _through(nodes.Const(written), " number")
            case nodes.For():
                node.iter = _through(node.iter, " iterate", meter)
            case nodes.CondExpr(expr2=None):
                node.expr2 = nodes.Const(None)
            case nodes.Getattr(node=nodes.Name(name=name)) | nodes.Getitem(node=nodes.Name(name=name)):
                if is_error(name):
                    node.node = _through(node.node, " error")
            case nodes.Call(node=nodes.Getattr(node=target, attr=name)):
                node = _through(target, " method", nodes.Const(name), *node.args)
            case nodes.Call(node=nodes.Name(name=name)) if name in FUNCTIONS:
                node.node, node.args = nodes.Name("_call", "load"), [nodes.Const(name), *node.args]
            case nodes.Concat():
                node.nodes = [_through(part, "string") for part in node.nodes]
            case nodes.Compare() if all(operand.op in _ORDERINGS for operand in node.ops):
                node.expr = _through(node.expr, " ordered")
                for operand in node.ops:
                    operand.expr = _through(operand.expr, " ordered")
            case nodes.Operand():
                node.expr = _through(node.expr, " charge", meter, nodes.Const(False))
                if node.op in ("in", "notin"):
                    node.expr = _through(node.expr, " searched")
        if isinstance(node, nodes.Filter | nodes.Test) and node.node:
            node.node = _through(node.node, " charge", meter, nodes.Const(False))
        if isinstance(node, nodes.Getitem) and isinstance(node.arg, nodes.Slice):
            # Python would print a warning as it compiles a slice of a literal number.
            node.node = _through(node.node, " same")
            return _through(node, " charge", meter, nodes.Const(False))
        if isinstance(node, nodes.Filter | nodes.Call | nodes.Concat | nodes.BinExpr):
            return _through(node, " charge", meter, nodes.Const(False))
        if isinstance(node, nodes.List | nodes.Dict) or (
            isinstance(node, nodes.Tuple) and node.ctx == "load"
        ):
            # A literal can hold one large value many times over, so it is charged in full.
            return _through(node, " charge", meter, nodes.Const(True))
        return node
