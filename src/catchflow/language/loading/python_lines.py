"""Finds the lines of a flow that is written in Python, as far as its module spells it out."""

import ast
from dataclasses import replace
from pathlib import Path as FilePath

from catchflow.language.expressions import Path
from catchflow.language.loading.problems import Source


def source_of(flow: str, module: Source) -> Source:
    """The source of a flow that is a Python object, with its lines if it came from a file."""
    return replace(module, lines=_lines_of(module.file, flow)) if module.file else Source(f"flow {flow}")


def _lines_of(file: FilePath, flow: str) -> dict[Path, int]:
    """The line of each place in the flow, as for a YAML file.

    Empty if no call in the file has that `name`.
    """
    try:
        module = ast.parse(file.read_bytes())
    except (OSError, SyntaxError, ValueError):
        return {}
    named = {
        target.id: statement.value
        for statement in module.body
        if isinstance(statement, ast.Assign)
        for target in statement.targets
        if isinstance(target, ast.Name)
    }
    lines: dict[Path, int] = {}
    if found := next((node for node in ast.walk(module) if _is_flow(node, flow)), None):
        assert isinstance(found, ast.expr)
        _add(found, (), named, lines)
    return lines


def _is_flow(node: ast.AST, flow: str) -> bool:
    parts = _parts(node)
    return "steps" in parts and isinstance(name := parts.get("name"), ast.Constant) and name.value == flow


def _add(node: ast.expr, at: Path, named: dict[str, ast.expr], lines: dict[Path, int]) -> None:
    lines[at] = node.lineno
    if isinstance(node, ast.Name) and node.id in named:
        # Each name once on the way down, since `steps = [*steps, ...]` would never end.
        _add(named[node.id], at, {name: value for name, value in named.items() if name != node.id}, lines)
    for key, part in _parts(node).items():
        _add(part, (*at, key), named, lines)


def _parts(node: ast.AST) -> dict[str | int, ast.expr]:
    match node:
        case ast.Call(keywords=keywords):
            return {word.arg.removesuffix("_"): word.value for word in keywords if word.arg}
        case ast.Dict(keys=keys, values=values):
            pairs = zip(keys, values, strict=True)
            return {str(key.value): value for key, value in pairs if isinstance(key, ast.Constant)}
        case ast.List(elts=elements) if not any(isinstance(each, ast.Starred) for each in elements):
            return dict(enumerate(elements))
    return {}
