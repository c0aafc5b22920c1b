"""Messages suggest only what can work, and name nothing of Python's."""

import re

import pytest
from pydantic import ValidationError

from catchflow import Step, StepError
from catchflow.language.expressions import render
from catchflow.language.expressions.syntax import SANDBOX
from catchflow.language.values import nearest

SCOPE = {"list": [1, 2], "nothing": None, "text": "x", "mapping": {"a": 1}, "number": 3}
PYTHONS = re.compile(r"\w\(\) |NoneType|'(int|str|dict|list)'| object |<lambda>")


def reason(expression):
    try:
        render(f"{{{{ {expression} }}}}", SCOPE)
    except StepError as failure:
        return str(failure).partition("`: ")[2]
    return ""


@pytest.mark.parametrize(
    ("expression", "wanted"),
    [
        ("list | sum(key='a')", "`sum` takes attribute, start."),
        ("text | upper(1)", "`upper` takes no arguments."),
        ("list | batch", "`batch` takes n (required)."),
        ("nothing + 1", "+ can't be used on null and a number."),
        ("nothing | length", "null has no length."),
    ],
)
def test_a_misused_filter_or_operator_is_explained(expression, wanted):
    assert reason(expression) == wanted


@pytest.mark.parametrize("arguments", ["", "(wrong=1)", "(nothing)", "(mapping)", "(1, 2, 3, 4, 5, 6)"])
def test_no_filter_shows_its_insides(arguments):
    filters = [name for name in SANDBOX.filters if not name.startswith(" ")]
    reasons = {reason(f"{value} | {name}{arguments}") for name in filters for value in SCOPE}
    assert [found for found in reasons if PYTHONS.search(found)] == []


def test_only_a_slip_gets_a_suggestion():
    assert [nearest(name, ["file", "url"]) for name in ("while", "ulr")] == ["", " (did you mean 'url'?)"]


def test_a_key_on_the_wrong_level_is_told_its_place():
    with pytest.raises(ValidationError, match="unknown key 'while'; it belongs under `repeat`"):
        Step.model_validate({"set": 1, "while": True})
