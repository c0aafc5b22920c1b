"""What loading and diagrams make of `in_doubt`."""

import pytest

from tests.unit.loading.test_diagram import arrows
from tests.unit.loading.test_loading import mistakes, write

GET, POST = "http: {url: 'https://a.example'}", "http: {method: POST, url: 'https://a.example'}"


def checked(*steps, happened="true"):
    listed = "".join(f"\n  - {step}" for step in steps)
    return f"{POST}\nin_doubt:\n  happened: {happened}\n  steps:{listed}"


@pytest.mark.parametrize(
    ("step", "line", "words"),
    [
        (checked(GET, POST), 8, "may only read, and http-3 is a write"),
        (checked("http: {method: PUT, url: 'https://a.example'}"), 7, "is a write"),
        (checked("variable: {set: a, value: 1}"), 7, "is a write"),
        (
            checked(f"for_each: [1]\n    steps:\n    - if: true\n      then:\n      - {POST}"),
            11,
            "is a write",
        ),
        (checked(f"{GET}\n    on_error:\n      steps:\n      - {POST}"), 10, "is a write"),
        (checked("flow: b"), 7, "a subflow may write"),
        (checked("approval: Did it?"), 7, "may only read"),
        (checked("wait_for: paid"), 7, "may only read"),
        (checked(f"{GET}\n    compensate: [{{log: a}}]"), 8, "nothing to compensate"),
        (checked(f"{GET}\n    on_error: {{cached: 1h}}"), 8, "a fresh answer"),
        (checked(f"for_each: [1]\n    on_item_error: dead_letter\n    steps: [{GET}]"), 8, "dead letters"),
        (checked("return: 1"), 7, "can't be inside `in_doubt`"),
        (checked(GET, happened="'{{ fuond }}'"), 5, "unknown name 'fuond'"),
        (checked(GET, happened="'is {{ 1 }}'"), 5, "one expression"),
        (checked(GET, happened="'{{ secrets.A }}'"), 5, "secrets are only for"),
        (checked(GET).replace(POST, GET), 4, "applies to writes"),
        (checked(GET).replace(POST, "set: 1"), 3, "applies to steps that do I/O"),
        (f"{POST}\nin_doubt: {{steps: [{GET}]}}", 4, "happened"),
    ],
    ids=lambda value: str(value)[-30:],
)
def test_a_mistake_is_refused_with_its_line(tmp_path, step, line, words):
    text = "name: a\nsteps:\n- " + step.replace("\n", "\n  ")
    ((found, message),) = mistakes(write(tmp_path, a=text, b="name: b\nsteps: [{set: 1}]"))
    assert (found, words in message) == (line, True), message


def test_later_steps_do_not_see_the_steps_of_a_check(tmp_path):
    check = f"in_doubt: {{steps: [{{id: found, {GET}}}], happened: true}}"
    ((line, message),) = mistakes(
        write(tmp_path, a=f"name: a\nsteps:\n- {{{POST}, {check}}}\n- set: '{{{{ found }}}}'")
    )
    assert line == 4 and "`in_doubt` check" in message


def test_a_diagram_has_the_check_and_both_of_its_verdicts():
    check = f"in_doubt: {{steps: [{{id: found, {GET}}}], happened: true}}"
    text = f"steps: [{{id: pay, {POST}, {check}}}, {{id: next, set: 1}}]"
    assert arrows(text, errors=True) >= {("pay", "in doubt", "found"), ("found", "if not, again", "pay")}
    assert ("found", "went through", "next") in arrows(text, errors=False)
