"""Mistakes in the steps that wait for the outside are refused at load, with their lines."""

import pytest

from catchflow import Flow, Project, Step
from tests.unit.loading.test_loading import mistakes, write

ASKS = """{http: {url: "https://example.com/", query: {to: "{{ callback_url('done') }}"}}}"""


@pytest.mark.parametrize(
    ("step", "message"),
    [
        ("wait_for: {schema: {}}", "event"),
        ("wait_for: {event: done, shema: {}}", "did you mean 'schema'"),
        ("wait_for: {event: done, schema: {type: objekt}}", "unknown type 'objekt'"),
        ("wait_for: {event: done, schema: {const: '{{ input.id }}'}}", "a schema is not evaluated"),
        ("wait_for: '{{ input.name }}'", "wanted a name"),
        ("wait_for: approve", "one of a run's own signals"),
        ("{wait_for: done, retry: none}", "`retry` applies to"),
        ("wait: {until: tomorrow}", "wanted a time with its offset"),
        ("wait: {until: '2030-01-31T09:00'}", "wanted a time with its offset"),
        ("wait: {until: '{{ inptu.at }}'}", "unknown name 'inptu'"),
        ("wait: {untill: '2030-01-31T09:00Z'}", "until"),
        ("wait: soon", "wanted a duration"),
        ("approval: {message: Ok, fields: {total: {type: money}}}", "field 'total': unknown type 'money'"),
        ("approval: {message: Ok, fields: {total: {type: number, default: a}}}", "the default of 'total'"),
        ("approval: {message: Ok, fields: {total: {default: '{{ nope }}'}}}", "unknown name 'nope'"),
        ("approval: {message: Ok, fields: {key: {default: '{{ secrets.KEY }}'}}}", "secrets are only for"),
        ("set: \"{{ callback_url('don') }}\"", "waits for the event 'don' (did you mean 'done'?)"),
        ("set: '{{ callback_url() }}'", "callback_url() takes event"),
        (
            f"parallel: {{a: [{ASKS}, {{wait_for: done}}], b: [{ASKS}, {{wait_for: done}}]}}",
            "an event of its own",
        ),
    ],
)
def test_a_mistake_is_refused_with_its_line(tmp_path, step, message):
    found = mistakes(write(tmp_path, main=f"name: main\nsteps:\n  - wait_for: done\n  - {step}\n"))
    assert {line for line, _ in found} == {4} and any(message in said for _, said in found), found


def test_a_step_may_be_named_like_the_function_and_branches_may_have_loops_that_ask(tmp_path):
    loop = f"[{{for_each: [1], steps: [{ASKS}, {{wait_for: done}}]}}]"
    steps = f"[{{id: callback_url, set: 1}}, {{set: '{{{{ callback_url }}}}'}}, {{parallel: {{a: {loop}, b: {loop}}}}}]"
    assert mistakes(write(tmp_path, main=f"name: main\nsteps: {steps}")) == []


def test_they_can_be_written_in_python():
    steps = [Step(wait_for="done", timeout="1h"), Step(wait={"until": "2030-01-31T09:00Z"}), Step(wait="1s")]
    nodes = Project([Flow(name="main", steps=steps)]).plan("main").flow.steps
    assert [node.body for node in nodes] == [{"event": "done"}, {"until": "2030-01-31T09:00Z"}, 1]
