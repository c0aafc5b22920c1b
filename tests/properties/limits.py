"""Inputs at, past and costly within each limit. `python -m tests.properties.limits NAME` tries one under caps."""

import json
import os
import resource
import sys
import tempfile
from pathlib import Path

from catchflow import LoadError, Project
from catchflow.language.compiler.flows import MAX_STEPS
from catchflow.language.compiler.linker import MAX_SUBFLOW_DEPTH
from catchflow.language.errors import StepError
from catchflow.language.expressions import render
from catchflow.language.expressions.arithmetic import MAX_INTEGER_BITS
from catchflow.language.expressions.meter import MAX_ITERATIONS
from catchflow.language.expressions.syntax import MAX_EXPRESSION_NODES
from catchflow.language.loading.documents import MAX_FILE_BYTES, MAX_VALUES
from catchflow.language.models.flows import MAX_CONCURRENCY
from catchflow.language.models.retries import MAX_ATTEMPTS
from catchflow.language.schemas import checked_input
from catchflow.language.schemas.costs import MAX_DEFINITIONS, MAX_LOOKAROUND_CHARACTERS
from catchflow.language.values import MAX_DEPTH, parse_json

_MEMORY_BYTES = 2 * 2**30
OK = "accepted"


def cap(pid, seconds):
    resource.prlimit(pid, resource.RLIMIT_DATA, (_MEMORY_BYTES, _MEMORY_BYTES))
    resource.prlimit(pid, resource.RLIMIT_CPU, (seconds, seconds))


def load(*texts):
    with tempfile.TemporaryDirectory() as folder:
        for number, text in enumerate(texts):
            Path(folder, f"f{number}.yaml").write_text(f"name: f{number}\n{text}")
        if problems := Project.load(folder).problems():
            raise LoadError(problems)


def value(text):
    load(f"steps: [{{set: {text}}}]")


def steps(count):
    load("steps:\n" + "".join(f"- {{id: s{n}, set: '{{{{ input.a }}}}'}}\n" for n in range(count)))


def subflows(depth, calls=1):
    load(*(f"steps: [{f'{{flow: f{n + 1}}},' * calls}]" for n in range(depth)), "steps: [{set: 1}]")


def nested_ifs(depth):
    load("steps: " + "[{if: true, then: " * depth + "[{set: 1}]" + "}]" * depth)


def schema(given, data):
    load(f"inputs: {{a: {json.dumps(given)}}}\nsteps: [{{set: 1}}]")
    checked_input({"a": data}, {"a": given})


def chain(length, link):
    links = {f"d{n}": link({"$ref": f"#/$defs/d{n + 1}"}) for n in range(length)}
    return {"$ref": "#/$defs/d0", "$defs": links | {f"d{length}": {"type": "string"}}}


def twice(inner):
    return {"allOf": [inner, inner]}


def list_of(inner):
    return {"items": inner}


def nested(depth, innermost=1):
    return [nested(depth - 1, innermost)] if depth else innermost


def evaluate(template):
    render(template, {"wide": {f"field_{n}": n for n in range(199)}, "big": list(range(200_000))})


def each(expression):
    evaluate(f"{{% for n in range({MAX_ITERATIONS}) %}}{{% if {expression} %}}{{% endif %}}{{% endfor %}}")


def step(text):
    load(f"steps: [{{{text}}}]")


_ALIASES = "[&a0 [x], " + ", ".join(f"&a{n + 1} [*a{n}, *a{n}]" for n in range(60)) + "]"
_BRANCH = {"type": "array", "items": {"$ref": "#"}}
_TREE = {"oneOf": [{"type": "integer"}, _BRANCH | {"maxItems": 1}, _BRANCH | {"minItems": 2}]}
_WORK = "more work"
# By name: what is tried, and OK or words of the refusal. None allows either.
CASES = {
    "file at its size": (lambda: value("x" * (MAX_FILE_BYTES - 100)), OK),
    "file past its size": (lambda: value("x" * MAX_FILE_BYTES), "the file is over"),
    "values at their count": (lambda: value("[" + "1," * (MAX_VALUES - 100) + "]"), OK),
    "values past their count": (lambda: value("[" + "1," * MAX_VALUES + "]"), "values"),
    "alias bomb": (lambda: value(_ALIASES), "aliases"),
    "nesting at its depth": (lambda: value("[" * (MAX_DEPTH - 3) + "]" * (MAX_DEPTH - 3)), OK),
    "nesting past its depth": (lambda: value("[" * 10**6 + "]" * 10**6), "nest"),
    "steps nested to that depth": (lambda: nested_ifs(MAX_DEPTH // 2 - 2), OK),
    "JSON past its depth": (lambda: parse_json("[" * 10**6 + "]" * 10**6), "nested too deeply"),
    "steps at their count": (lambda: steps(MAX_STEPS), OK),
    "steps past their count": (lambda: steps(MAX_STEPS + 1), "steps at most"),
    "steps far past their count": (lambda: steps(100_000), "steps at most"),
    "unknown names in every step": (
        lambda: load(
            "steps:\n" + "".join(f"- {{id: step{n}, set: '{{{{ stop{n} }}}}'}}\n" for n in range(MAX_STEPS))
        ),
        "unknown name",
    ),
    "subflows at their depth": (lambda: subflows(MAX_SUBFLOW_DEPTH, calls=5), OK),
    "subflows past their depth": (lambda: subflows(MAX_SUBFLOW_DEPTH + 2), "deep"),
    "attempts past their count": (
        lambda: step(f"http: {{url: 'http://127.0.0.1'}}, retry: {{max_attempts: {MAX_ATTEMPTS + 1}}}"),
        str(MAX_ATTEMPTS),
    ),
    "lanes past their count": (
        lambda: step(f"for_each: [], concurrency: {MAX_CONCURRENCY + 1}, steps: [{{set: 1}}]"),
        str(MAX_CONCURRENCY),
    ),
    "duration past its length": (lambda: step("wait: 3651d"), "3650d"),
    "template at its parts": (lambda: evaluate("{{ 1 }}" * (MAX_EXPRESSION_NODES - 10)), OK),
    "template past its parts": (lambda: value(f"'{'{{ 1 }}' * 700_000}'"), "at most"),
    "expression nested deeply": (lambda: evaluate("{{ " + "(" * 10**4 + "1" + ")" * 10**4 + " }}"), "nested"),
    "long sum": (lambda: evaluate("{{ " + "1 + " * 200 + "1 }}"), None),
    "iterations at their count": (lambda: each("n"), OK),
    "iterations past their count": (lambda: evaluate(f"{{{{ range({MAX_ITERATIONS + 1}) }}}}"), _WORK),
    "integer at its bits": (lambda: evaluate(f"{{{{ 3 ** {MAX_INTEGER_BITS // 2} }}}}"), OK),
    "integer past its bits": (lambda: evaluate(f"{{{{ 3 ** {MAX_INTEGER_BITS} }}}}"), "digits"),
    "search in a loop": (lambda: each("-1 in big"), _WORK),
    "slice in a loop": (lambda: each("big[1:]"), _WORK),
    "method in a loop": (lambda: each("big.count(n)"), _WORK),
    "missing field in a loop": (lambda: each("wide.field_x is defined"), None),
    "search in a filter": (lambda: evaluate("{{ big | select('in', big) | length }}"), _WORK),
    "growth in a filter": (lambda: evaluate("{{ big | map('replace', '1', 'x' * 10**6) | length }}"), _WORK),
    "unclosed tags": (lambda: evaluate("{{ ('<a>x' * 10**6) | striptags | length }}"), None),
    "backtracking pattern": (lambda: schema({"pattern": "^(a+)+\\1$"}, "a" * 5000 + "b"), "Invalid input"),
    "backtracking in many texts": (
        lambda: schema({"items": {"not": {"pattern": "^(a|aa)+\\1(?<!a)$"}}}, ["a" * 40] * 10**4),
        "slow to match",
    ),
    "lookaround at its length": (lambda: schema({"pattern": "a(?!b)"}, "a" * MAX_LOOKAROUND_CHARACTERS), OK),
    "lookaround past its length": (lambda: schema({"pattern": "(?=.*x)a"}, "a" * 10**6), "too much text"),
    "lookaround that reads once": (
        lambda: schema({"allOf": [{"pattern": r"^(?!\s*$).+"}, {"pattern": "^((?!<b>).)*$"}]}, "a" * 10**5),
        OK,
    ),
    "schema that refers to itself": (lambda: schema({"allOf": [{"$ref": "#"}]}, 1), None),
    "references that double, within the count": (lambda: schema(chain(14, twice), 1), "Invalid input"),
    "references that double, past the count": (lambda: schema(chain(40, twice), 1), "subschemas"),
    "references that double with the value's depth": (
        lambda: schema(chain(40, lambda inner: twice({"items": inner})), nested(40)),
        "not of type",
    ),
    "unevaluated fields at each level": (
        lambda: schema(chain(20, lambda inner: inner | {"unevaluatedProperties": False}), {"a": 1}),
        "subschemas",
    ),
    "definitions at their count": (lambda: schema(chain(MAX_DEFINITIONS - 1, list_of), []), OK),
    "definitions past their count": (lambda: schema(chain(4 * MAX_DEFINITIONS, list_of), []), "subschemas"),
    "recursive schema, deep value": (lambda: schema(_TREE, nested(MAX_DEPTH - 1)), OK),
    "recursive schema, deep mismatch": (lambda: schema(_TREE, nested(MAX_DEPTH - 1, "x")), "does not fit"),
    "a mismatch in every row": (
        lambda: schema(list_of({"required": list("abcdefghij")}), [{}] * 10**6),
        'a[1]: "j" is a required',
    ),
    "a mismatch in the last row": (
        lambda: schema(list_of({"type": "integer"}), [1] * 10**5 + ["x"]),
        'a[100000]: "x" is not of type',
    ),
    "unique, close and large integers": (
        lambda: schema({"uniqueItems": True}, [10**30 + n for n in range(10**5)] + [{"a": 1}, {"a": 1.0}]),
        "uniqueItems",
    ),
}

if __name__ == "__main__":
    cap(os.getpid(), seconds=30)
    try:
        CASES[sys.argv[1]][0]()
        print(OK)
    except (LoadError, StepError, ValueError) as error:
        print(f"{error!s:.1000}")
