import pytest
from hypothesis import given
from hypothesis import strategies as st

from catchflow import StepError
from catchflow.language.expressions import parse, pruned, render

SCOPE = {
    "order": {
        "items": [{"sku": "a", "n": 2}, {"sku": "b", "n": 3}],
        "id": 10**30,
        "zip": "007",
        "note": None,
    },
    "order_error": None,
    "skipped": None,
}
JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.text(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(), inner, max_size=3),
)


@pytest.mark.parametrize(
    ("template", "value"),
    [
        ("{{ order.items[1] }}", {"sku": "b", "n": 3}),
        ("{{ order.id + 1 }}", 10**30 + 1),
        ("{{ order.zip }}", "007"),
        ("{{ order.zip | int }}\n", 7),
        ("{{ 1 }}{{ 2 }}", "12"),
        ("{{ true }} {{ order.note }}|{{ order.items[0] }}", 'true |{"sku":"a","n":2}'),
        ("{{ order.items | map(attribute='sku') }}", ["a", "b"]),
        ("{{ order.items | sum(attribute='n') }}", 5),
        ("{{ order.items[0].items() | list }}", [["sku", "a"], ["n", 2]]),
        ("{{ order.nope.deeper | default(1) }}", 1),
        ("{{ skipped.body | default('x') }}", "x"),
        ("{{ order_error }}", None),
        ("{{ order_error.body.reason is empty and order_error.message == '' }}", True),
        ("{{ [none, '', [], {}, 0, false] | select('empty') | length }}", 4),
        ("{% for i in order.items %}{{ loop.index }}{{ i.sku }}{% endfor %}", "1a2b"),
        ("a {# b #} {{ 'n=' ~ false }}", "a {# b #} n=false"),
    ],
)
def test_one_expression_keeps_its_type_and_anything_else_is_text(template, value):
    found = render(template, SCOPE)
    assert found == value and type(found) is type(value)


@pytest.mark.parametrize(
    ("expression", "code"),
    [
        *(
            (e, "missing_value")
            for e in ("order.nope", "[order.nope]", "{'a': order.nope}", "order.nope | length")
        ),
        *((e, "missing_value") for e in ("skipped.body", "order.items[5]", "order.keys", "order.__class__")),
        ("order.items | map(attribute='nope')", "missing_value"),
        ("order.nope is empty", "missing_value"),
        *(
            (e, "expression_error")
            for e in ("1 / 0", "'5' > 3", "'x' | int", "order.items.append(1)", "1.5 ** 9999.5")
        ),
        *((e, "too_large") for e in ("'a' * 10**9", "9 ** 99999", "range(10**8)", "[[1] * 10**5] * 10**5")),
    ],
)
def test_a_mistake_fails_and_names_the_expression(expression, code):
    with pytest.raises(StepError) as caught:
        render("{{ " + expression + " }}", SCOPE)
    assert caught.value.error["code"] == code
    assert expression in caught.value.error["message"]


@pytest.mark.parametrize(
    "template",
    [
        "{% for a in range(9999) %}{% for b in range(9999) %}{% endfor %}{% endfor %}",
        "{% set a = 'x' * 1000 %}" + "{% set a = a ~ a %}" * 40,
    ],
)
def test_work_is_bounded(template):
    with pytest.raises(StepError, match="more work"):
        render(template, {})


@given(JSON)
def test_data_passes_through_untouched_and_is_never_evaluated(value):
    data = {"v": value, "t": "{{ 1 / 0 }}"}
    assert render({"a": "{{ d.v }}", "b": "{{ [d][0] }}"}, {"d": data}) == {"a": value, "b": data}


@given(
    st.lists(st.sampled_from([*"{}()[]|.,~*-'% ", "{{", "}}", "{%", "%}", "order", "if", "1", "join", "is"]))
)
def test_any_template_gives_a_value_or_a_clear_error(pieces):
    try:
        outcome = parse("".join(pieces)).value(SCOPE)
    except (ValueError, StepError) as error:
        outcome = str(error)
    assert outcome is None or isinstance(outcome, str | int | float | list | dict)


def test_in_a_url_only_a_leading_expression_is_not_encoded():
    scope = {"base": "http://h/a?x=1", "v": "a/b c&d#"}
    assert parse("{{ base }}&v={{ v }}").url(scope) == "http://h/a?x=1&v=a%2Fb%20c%26d%23"


@pytest.mark.parametrize("value", [None, "", ".", ".."])
def test_a_value_cannot_turn_a_url_into_its_parent(value):
    with pytest.raises(StepError, match="segment"):
        parse("http://h/orders/{{ id }}").url({"id": value})


def test_a_pruned_scope_holds_only_what_is_read():
    assert pruned(SCOPE, parse("{{ order.zip }} {{ order.items[0].n }}").uses) == {
        "order": {"zip": "007", "items": SCOPE["order"]["items"]}
    }


def test_the_root_of_a_negative_number_is_an_error_and_not_text():
    with pytest.raises(StepError, match="not a finite number"):
        render("{{ n ** 0.5 }}", {"n": -8})


def test_a_slice_of_a_literal_number_fails_without_a_warning_from_python(recwarn):
    with pytest.raises(StepError, match="wanted a list, found a number"):
        render("{{ 1[1:] }}", {})
    assert not recwarn.list
