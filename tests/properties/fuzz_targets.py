"""Random flow files, expressions, durations and schemas. Each target yields its input, and then tries it."""

import json
from graphlib import CycleError, TopologicalSorter
from pathlib import Path
from unittest.mock import patch

import jsonschema_rs

from catchflow import LoadError, Project
from catchflow.language.durations import MAX_SECONDS, seconds, spoken
from catchflow.language.errors import StepError
from catchflow.language.expressions import parse
from catchflow.language.expressions.sandbox import Sandbox
from catchflow.language.loading import documents
from catchflow.language.loading.problems import dotted
from catchflow.language.plan import stored_plan
from catchflow.language.schemas import costs as schema_costs
from catchflow.language.schemas import mismatches, schema_mistake
from catchflow.language.schemas.subschemas import subschemas
from catchflow.language.values import from_json, to_json
from tests.properties import fuzz_parsers
from tests.properties.generator import Generator, written

_EXAMPLES = sorted(Path(__file__).parents[2].glob("examples/*/*.yaml"))
_ODD = [None, True, 0, -1, 10**30, 1e308, 0.5, [], {}, [None], [[]], {"": {}}, {"a": 1}, "", " ", "é\0", "{{"]
_ODD += ["{{ x }}", "{{ input.a }}", "{{ secrets.A }}", "1h", "0s", "none", "continue", "x" * 300]
_ODD += ["http://[", "a://"]
_KEYS = ["id", "steps", "if", "then", "for_each", "flow", "retry", "on_error", "goto", "timeout", "approval"]
_KEYS += ["set", "triggers", "cron", "every", "inputs", "$ref", "type", "on_failure", "notify", "rate_limit"]
_KEYS += ["circuit"]
_BYTES = [*b"&a *a <<: --- !!str ? : - [ ] { } \" ' | > # % \\ \\ud800 {{ }}".split(), b"\n", b"\t", b"\xff"]
_BYTES += [b"\0"]
_ATOMS = ["0", "1", "-1", "2.5", "1e308", "1e999", "999", "10**9", "''", "'a'", "'a b'", "'\\ud800'", "'nan'"]
_ATOMS += ["none", "true", "[]", "{}", "d", "d.list", "d.rows", "d.text", "d.nope", "d_error", "range(5)"]
_ATOMS += ["range"]
_OPERATORS = ["+", "-", "*", "/", "//", "%", "**", "~", "==", "<", "in", "and", "or", "if"]
_SCOPE = {"d": {"list": [3, 1, None], "rows": [{"a": 1}, {"a": "x"}], "text": "<b>é</b> x"}, "d_error": None}
_FIELDS = ["a", "b", "a/b %41~"]
_ASSERTIONS = [("type", name) for name in ("array", "object", "string", "integer")]
_ASSERTIONS += [("$ref", target) for target in ("#", "#/$defs/a~1b%20%25", "#c")]
_ASSERTIONS += [("required", ["a"]), ("uniqueItems", True), ("maxItems", 1), ("enum", [1, "a", []])]
_ASSERTIONS += [("minimum", 1), ("pattern", "^a"), ("pattern", "a(?!b)"), ("additionalProperties", False)]
_HEADS = [{}, {}, {"$id": "urn:shop:order"}, {"$id": "https://example.com/order"}]
_HEADS += [{"$schema": f"http://json-schema.org/draft-0{number}/schema#"} for number in (4, 7)]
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
    assert from_json(to_json(value)) == value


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


def _value(chance, depth):
    if depth <= 0 or chance.random() < 0.3:
        return chance.choice([None, True, 0, 1, 1.0, 2.5, 10**30, 10**30 + 1, "", "a", "ab", "é"])
    parts = [_value(chance, depth - 1) for _ in range(chance.randint(0, 3))]
    return chance.choice([parts, dict(zip(chance.sample(_FIELDS, 3), parts, strict=False))])


def _schema(chance, depth):
    def inner():
        return _schema(chance, depth - 1) if chance.random() < 0.9 else chance.random() < 0.5

    if depth <= 0:
        return dict(chance.choices(_ASSERTIONS, k=chance.randint(0, 2)))
    makers = [
        lambda: (chance.choice(["allOf", "anyOf", "oneOf", "prefixItems"]), [inner(), inner()]),
        lambda: (chance.choice(["items", "additionalProperties"]), inner()),
        lambda: (chance.choice(["not", "if", "then", "else", "contains", "propertyNames"]), inner()),
        lambda: (chance.choice(["unevaluatedItems", "unevaluatedProperties"]), inner()),
        lambda: ("properties", {name: inner() for name in chance.sample(_FIELDS, 2)}),
        lambda: (chance.choice(["patternProperties", "dependentSchemas"]), {"a": inner()}),
        lambda: chance.choice(_ASSERTIONS),
    ]
    return dict(make() for make in chance.choices(makers, k=chance.randint(1, 3)))


def _is_circular(schema):
    """The standard leaves it open what such a schema means."""
    try:
        TopologicalSorter({each: list(each.beside()) for each in subschemas(schema)}).prepare()
    except CycleError:
        return True
    return False


def schemas(chance, _):
    """We agree with the validator alone, and if made to narrow a value down, name only parts that it names."""
    definitions = {"a/b %": _schema(chance, 1), "c": _schema(chance, 1) | {"$anchor": "c"}}
    schema = _schema(chance, chance.randint(1, 3)) | {"$defs": definitions} | chance.choice(_HEADS)
    if chance.random() < 0.1:
        schema = json.loads(_mutated(chance, schema))
    value = _value(chance, 3)
    yield schema, value
    if schema_mistake(schema):
        return
    validator = jsonschema_rs.validator_for(schema, validate_formats=True)
    with patch.object(schema_costs, "_LISTING_UNITS", 0):
        found = mismatches(value, schema, "value")
    assert bool(found) == bool(mismatches(value, schema, "value")) != validator.is_valid(value), "the verdict"
    if _is_circular(schema):
        return
    named = [dotted(("value", *error.instance_path)) for error in validator.iter_errors(value)]
    assert all(any(name.startswith(finding["field"]) for name in named) for finding in found), found


TARGETS = {
    target.__name__: target for target in (loader, expressions, durations, schemas, *fuzz_parsers.TARGETS)
}
