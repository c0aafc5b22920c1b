"""Random flow files, expressions and durations. `python -m tests.properties.fuzz COUNT [SEED]` runs many."""

import json
import random
import sys
import tempfile
import time
from pathlib import Path

from pydantic_core import from_json, to_json

from catchflow import LoadError, Project
from catchflow.language import documents
from catchflow.language.durations import MAX_SECONDS, seconds, spoken
from catchflow.language.errors import StepError
from catchflow.language.expressions import parse
from catchflow.language.plan import stored_plan
from catchflow.language.sandbox import Sandbox
from tests.properties.generator import Generator, written

_EXAMPLES = sorted(Path(__file__).parents[2].glob("examples/*/*.yaml"))
_ODD = [
    None,
    True,
    0,
    -1,
    10**30,
    1e308,
    0.5,
    "",
    " ",
    "é\0",
    "{{",
    "{{ x }}",
    "{{ input.a }}",
    "{{ secrets.A }}",
]
_ODD += [
    [],
    {},
    [None],
    [[]],
    {"": {}},
    {"a": 1},
    "1h",
    "0s",
    "none",
    "continue",
    "x" * 300,
    "http://[",
    "a://",
]
_KEYS = [
    "id",
    "steps",
    "if",
    "then",
    "for_each",
    "flow",
    "retry",
    "on_error",
    "goto",
    "timeout",
    "approval",
    "set",
]
_KEYS += [
    "triggers",
    "cron",
    "every",
    "inputs",
    "$ref",
    "type",
    "on_failure",
    "notify",
    "rate_limit",
    "circuit",
]
_BYTES = [
    *b"&a *a <<: --- !!str ? : - [ ] { } \" ' | > # % \\ \\ud800 {{ }}".split(),
    b"\n",
    b"\t",
    b"\xff",
    b"\0",
]
_ATOMS = ["0", "1", "-1", "2.5", "1e308", "1e999", "999", "10**9", "''", "'a'", "'a b'", "'\\ud800'", "'nan'"]
_ATOMS += [
    "none",
    "true",
    "[]",
    "{}",
    "d",
    "d.list",
    "d.rows",
    "d.text",
    "d.nope",
    "d_error",
    "range(5)",
    "range",
]
_OPERATORS = ["+", "-", "*", "/", "//", "%", "**", "~", "==", "<", "in", "and", "or", "if"]
_SCOPE = {"d": {"list": [3, 1, None], "rows": [{"a": 1}, {"a": "x"}], "text": "<b>é</b> x"}, "d_error": None}
_SANDBOX = Sandbox()
_FILTERS = sorted(name for name in _SANDBOX.filters if name.isidentifier())
_TESTS = sorted(name for name in _SANDBOX.tests if name.isidentifier())


def _containers(value):
    if isinstance(value, dict | list):
        yield value
        for inner in value.values() if isinstance(value, dict) else value:
            yield from _containers(inner)


def _mutated(chance, document):
    document = json.loads(json.dumps(document))
    for _ in range(chance.randint(1, 3)):
        parts = list(_containers(document))
        part, new = (
            chance.choice(parts),
            json.loads(json.dumps(chance.choice([*_ODD, *chance.choices(parts, k=8)]))),
        )
        if part and chance.random() < 0.8:
            key = chance.choice(list(part) if isinstance(part, dict) else range(len(part)))
            part[key] = new
            if chance.random() < 0.2:
                del part[key]
        elif isinstance(part, dict):
            part[chance.choice(_KEYS)] = new
    return json.dumps(document).encode()


def loader(chance, folder):
    """A sound project with one file damaged, in its values or its bytes, loads or is refused with a reason."""
    if chance.random() < 0.3:
        flows = {}
        written(Generator(chance.random()).flow(depth=1), "http://127.0.0.1", "f", flows)
        files = {f"{name}.yaml": json.dumps(flow).encode() for name, flow in flows.items()}
    else:
        files = {
            file.name: file.read_bytes() for file in sorted(chance.choice(_EXAMPLES).parent.glob("*.yaml"))
        }
    for old in folder.iterdir():
        old.unlink()
    for name, data in files.items():
        (folder / name).write_bytes(data)
    file = folder / chance.choice(list(files))
    data = file.read_bytes()
    if chance.random() < 0.7:
        data = _mutated(chance, documents.read(file)[0])
    else:
        for _ in range(chance.randint(1, 3)):
            at = chance.randrange(len(data))
            data = data[:at] + chance.choice(_BYTES) + data[at + chance.choice([0, 1, 8]) :]
    file.write_bytes(data)
    yield data
    try:
        project = Project.load(folder)
        problems = project.problems()
    except LoadError as error:
        problems = error.problems
        assert problems
    assert all(problem.message for problem in problems)
    for name in () if problems else project.names:
        assert stored_plan(from_json(to_json(project.plan(name).stored))).flow.name == name


def _expression(chance, depth):
    def inner():
        return _expression(chance, depth - chance.randint(1, 2))

    if depth <= 0:
        return chance.choice(_ATOMS)
    arguments = ", ".join(inner() for _ in range(chance.choice([0, 0, 1, 1, 2])))
    return chance.choice(
        [
            *[lambda: f"({inner()} | {chance.choice(_FILTERS)}({arguments}))"] * 4,
            *[lambda: f"({inner()} {chance.choice(_OPERATORS)} {inner()})"] * 2,
            lambda: f"({inner()} is {chance.choice(_TESTS)}({arguments}))",
            lambda: (
                f"({inner()} | {chance.choice(['map', 'select'])}('{chance.choice(_FILTERS + _TESTS)}', {arguments}))"
            ),
            lambda: f"({inner()}).{chance.choice(['split', 'get', 'items', 'count', 'index'])}({arguments})",
            lambda: f"({inner()})[{inner()}{chance.choice(['', ':', '::-1'])}]",
            lambda: f"[{arguments}]",
            lambda: f"{{{inner()}: {inner()} }}",
        ]
    )()


def expressions(chance, _):
    """An expression is refused, fails its step with an error that can be stored, or gives a JSON value."""
    form = chance.choice(
        ["{{ A }}"] * 4 + ["x{{ A }}", "{% for x in A %}{{ loop.index }}{{ x }}{% endfor %}"]
    )
    source = form.replace("A", _expression(chance, chance.randint(1, 4)))
    yield source
    try:
        template = parse(source)
    except ValueError:
        return
    try:
        value = template.value(_SCOPE)
    except StepError as failure:
        value = failure.error
    assert from_json(to_json(value), allow_inf_nan=False) == value


def durations(chance, _):
    """A duration is refused, or is in range and can be written and read again."""
    pieces = [*"0159.-e smhdMS,_\n٣", "ms", "999999999999", "inf", "nan"]
    value = "".join(chance.choices(pieces, k=chance.randint(0, 6)))
    value = value if chance.random() < 0.9 else chance.choice([*_ODD, float("nan"), float("inf"), 10**400])
    yield value
    try:
        found = seconds(value)
    except ValueError:
        return
    assert 0 <= found <= MAX_SECONDS and abs(seconds(spoken(found)) - found) <= max(0.05, found / 20)


TARGETS = (loader, expressions, durations)
_HANG_CPU_SECONDS = 10


def faults(target, count, seed, folder):
    """Each target yields its input and then tries it. Return one input for each way in which that went wrong."""
    found = {}
    for number in range(count):
        trial = target(random.Random(f"{seed} {number}"), folder)
        given, began = next(trial), time.process_time()
        try:
            next(trial, None)
        except Exception as error:
            found.setdefault(f"{error!r:.70}", f"number {number}: {error!r:.300} for {given!r:.300}")
        if time.process_time() - began > _HANG_CPU_SECONDS:
            found[number] = f"number {number} is slow: {given!r:.300}"
    return list(found.values())


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        count, seed = int(sys.argv[1]), "".join(sys.argv[2:])
        wrong = [line for target in TARGETS for line in faults(target, count, seed, Path(scratch))]
    sys.exit("\n".join(wrong) or None)
