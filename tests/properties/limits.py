"""Inputs at, past and costly within each limit. `python -m tests.properties.limits NAME` tries one under caps."""

import json
import resource
import sys
import tempfile
from pathlib import Path

from catchflow import LoadError, Project
from catchflow.language.compiler import MAX_STEPS
from catchflow.language.documents import MAX_FILE_BYTES, MAX_VALUES
from catchflow.language.errors import StepError
from catchflow.language.expressions import render
from catchflow.language.linker import MAX_SUBFLOW_DEPTH
from catchflow.language.models import MAX_CONCURRENCY
from catchflow.language.retries import MAX_ATTEMPTS
from catchflow.language.sandbox import MAX_INTEGER_BITS, MAX_ITERATIONS
from catchflow.language.schemas import checked_input
from catchflow.language.syntax import MAX_EXPRESSION_NODES
from catchflow.language.values import MAX_DEPTH, parse_json

MEMORY_BYTES, CPU_SECONDS = 2 * 2**30, 30
OK = "accepted"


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


def evaluate(template):
    render(template, {"wide": {f"field_{n}": n for n in range(199)}, "big": list(range(200_000))})


def each(expression):
    evaluate(f"{{% for n in range({MAX_ITERATIONS}) %}}{{% if {expression} %}}{{% endif %}}{{% endfor %}}")


def step(text):
    load(f"steps: [{{{text}}}]")


_ALIASES = "[&a0 [x], " + ", ".join(f"&a{n + 1} [*a{n}, *a{n}]" for n in range(60)) + "]"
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
    "JSON past its depth": (lambda: parse_json("[" * 10**6 + "]" * 10**6), "recursion"),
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
    "integer past its bits": (lambda: evaluate(f"{{{{ 3 ** {MAX_INTEGER_BITS} }}}}"), _WORK),
    "search in a loop": (lambda: each("-1 in big"), _WORK),
    "slice in a loop": (lambda: each("big[1:]"), _WORK),
    "method in a loop": (lambda: each("big.count(n)"), _WORK),
    "missing field in a loop": (lambda: each("wide.field_x is defined"), None),
    "search in a filter": (lambda: evaluate("{{ big | select('in', big) | length }}"), _WORK),
    "growth in a filter": (lambda: evaluate("{{ big | map('replace', '1', 'x' * 10**6) | length }}"), _WORK),
    "unclosed tags": (lambda: evaluate("{{ ('<a>x' * 10**6) | striptags | length }}"), None),
    "backtracking pattern": (lambda: schema({"pattern": "^(a+)+\\1$"}, "a" * 5000 + "b"), "Invalid input"),
    "schema that refers to itself": (lambda: schema({"allOf": [{"$ref": "#"}]}, 1), None),
}

if __name__ == "__main__":
    resource.setrlimit(resource.RLIMIT_DATA, (MEMORY_BYTES, MEMORY_BYTES))
    resource.setrlimit(resource.RLIMIT_CPU, (CPU_SECONDS, CPU_SECONDS))
    try:
        CASES[sys.argv[1]][0]()
        print(OK)
    except (LoadError, StepError, ValueError) as error:
        print(f"{error!s:.1000}")
