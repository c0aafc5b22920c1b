"""Expressions calculate in decimal, and tell upper case from lower."""

from fractions import Fraction

import pytest
from hypothesis import given
from hypothesis import strategies as st

from catchflow import StepError
from catchflow.language.expressions import parse, render
from catchflow.language.values import from_json, parse_json, to_json

SCOPE = parse_json(
    """{"big": 98765432109876.54, "long": 1.000000000000000007, "price": 10.50, "huge": 1e400, "tiny": 3e-7,
    "rows": [{"id": "00Qa"}, {"id": "00QA"}, {"id": "00Qa"}]}"""
)


def evaluated(expression):
    return to_json(render("{{ " + expression + " }}", SCOPE)).decode()


@pytest.mark.parametrize(
    ("expression", "result"),
    [
        ("(4.35 * 100) | int", "435"),
        ("0.1 + 0.2", "0.3"),
        ("0.1 + 0.2 == 0.3", "true"),
        ("1.1 - 1", "0.1"),
        ("[0.1, 0.1, 0.1] | sum", "0.3"),
        ("[big, 0.01] | sum(start=1)", "98765432109877.55"),
        ("[1 / 3, 2 / 3] | sum", "1.0"),
        ("[] | sum", "0"),
        ("1.005 | round(2)", "1.01"),
        ("[0.5, 1.5, 2.5, -0.5, 0.49] | map('round')", "[1,2,3,-1,0]"),
        ("[25 | round(-1), 7 | round(2), 1.01 | round(1, 'ceil'), 1.99 | round(0, 'floor')]", "[30,7,1.1,1]"),
        ("(0.01 / 3 * 1.5) | round(2)", "0.01"),
        ("[1 / 3, 1 / 3 * 3, 6 / 3, 7 // 2, 0.3 / 0.1]", "[0.3333333333333333,1.0,2.0,3,3.0]"),
        ("[0.3 // 0.1, 0.3 % 0.1, -7.5 // 2, -7.5 % 2]", "[3.0,0.0,-4.0,0.5]"),
        ("0.3 is divisibleby 0.1", "true"),
        ("[1.1 ** 2, 10 ** -2, 4 ** 0.5, 2 ** 10, 1.05 ** 30]", "[1.21,0.01,2.0,1024,4.321942375150662]"),
        ("(big * 100) | int", "9876543210987654"),
        ("big / 7", "14109347444268.077143"),
        ("1000000000000000007 / 10 ** 18", "1.000000000000000007"),
        (
            "[-long, (-long) | abs, +long, -price]",
            "[-1.000000000000000007,1.000000000000000007,1.000000000000000007,-10.50]",
        ),
        ("[long > 1, long == 1.0, long == 1.000000000000000007, price == 10.5]", "[true,false,true,true]"),
        ("[long, 1.0, 1.000000000000000008] | max", "1.000000000000000008"),
        ("{'a': [price, huge, 98765432109876.54]}", '{"a":[10.50,1e400,98765432109876.54]}'),
        ("huge / 1e399", "10.0"),
        (
            "['98765432109876.54' | float, ' 1.50 ' | float, 3 | float, 'nan' | float(0)]",
            "[98765432109876.54,1.5,3.0,0]",
        ),
        ("[1e23 | int, -1.9 | int, '007' | int]", "[100000000000000000000000,-1,7]"),
        ("([long] | tojson | fromjson)[0]", "1.000000000000000007"),
        (
            "tiny ~ ' ' ~ (tiny | upper) ~ ' ' ~ ([tiny, price] | join(' '))",
            '"0.0000003 0.0000003 0.0000003 10.50"',
        ),
        ("{long: 1, true: 2}", '{"1.000000000000000007":1,"true":2}'),
        ("{none: long}", '{"None":1.000000000000000007}'),
        (r"'\ud83d \ud83d\ude00'", '"\ufffd 😀"'),
    ],
)
def test_arithmetic_is_decimal(expression, result):
    assert evaluated(expression) == result


AMOUNTS = st.decimals(-(10**20), 10**20, places=4).map(lambda amount: format(amount, "f"))


@given(AMOUNTS, AMOUNTS)
def test_no_digit_of_an_amount_is_lost(a, b):
    found = render("{{ [a + b, a - b, a * b, a / 7 * 7] }}", {"a": from_json(a), "b": from_json(b)})
    a, b = Fraction(a), Fraction(b)
    assert [Fraction(repr(number)) for number in found] == [a + b, a - b, a * b, a]


def test_a_quotient_is_the_same_in_a_later_step_as_after_a_resume():
    third = render("{{ 1 / 3 }}", {})
    assert render("{{ n * 3 }}", {"n": third}) == render("{{ n * 3 }}", {"n": from_json(to_json(third))})


@pytest.mark.parametrize(
    ("expression", "message"),
    [
        ("1.5 / 0", "division by zero"),
        ("0 ** -1", "division by zero"),
        ("huge * huge * huge * huge", "over 1,233 digits"),
        ("'1e999999999' | float", "over 1,233 digits"),
        ("['1'] | sum", "wanted a number, found the text '1'"),
        ("rows | sum(attribute='n')", "there is no field 'n'"),
        ("price + 'a'", "a number and text"),
        ("rows | batch(-1)", "1 or more"),
    ],
)
def test_a_mistake_in_a_calculation_says_what_is_wrong(expression, message):
    with pytest.raises(StepError, match=message):
        evaluated(expression)


def test_a_number_in_a_url_has_no_exponent():
    assert parse("http://h/{{ tiny }}?n={{ 1e21 }}").url(SCOPE) == "http://h/0.0000003?n=1" + "0" * 21


@pytest.mark.parametrize(
    ("expression", "result"),
    [
        ("['00Qa', '00QA', '00Qa'] | unique", '["00Qa","00QA"]'),
        ("rows | unique(attribute='id') | length", "2"),
        ("rows | unique | length", "2"),
        ("[1, 1.0, true, '1'] | unique", '[1,true,"1"]'),
        ("rows | groupby('id') | map('first')", '["00QA","00Qa"]'),
        ("['a', 'B', 'A'] | sort", '["A","B","a"]'),
        ("['a', 'B', 'A'] | sort(true)", '["a","B","A"]'),
        ("[['a', 'B'] | min, ['a', 'B'] | max]", '["B","a"]'),
        ("{'a': 1, 'B': 2} | dictsort", '[["B",2],["a",1]]'),
        ("[['a', 'B']] | map('min')", '["B"]'),
    ],
)
def test_case_counts(expression, result):
    assert evaluated(expression) == result


@pytest.mark.parametrize(
    ("expression", "result"),
    [
        ("['a', 'A'] | unique(case_sensitive=false)", '["a"]'),
        ("['B', 'a'] | sort(false, false)", '["a","B"]'),
        ("['B', 'a'] | min(false)", '"a"'),
        ("rows | groupby('id', case_sensitive=false) | length", "1"),
    ],
)
def test_case_is_ignored_on_request(expression, result):
    assert evaluated(expression) == result
