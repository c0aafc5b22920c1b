"""Which steps share an activity. It decides Temporal's commands, so every worker must find the same."""

import pytest

from catchflow import Flow, Project
from catchflow.language.chains import chain_at, names
from catchflow.language.credentials import IN_SCOPE

POST, GET = {"http": {"method": "POST", "url": "http://shop"}}, {"http": {"url": "http://shop"}}


def compiled(*steps):
    flow = Flow.model_validate(
        {"name": "main", "steps": [{"id": f"s{n}"} | step for n, step in enumerate(steps)]}
    )
    return Project([flow]).plan("main").flow


@pytest.mark.parametrize(
    ("steps", "length"),
    [
        ([POST, POST], None),
        ([POST, GET, GET], None),
        ([POST, GET, POST, GET], 3),
        ([POST, {"set": 1}, POST, POST], 3),
        ([POST, POST, {"wait": 1}, POST], None),
        ([POST, POST, {"if": "{{ true }}", "then": [POST]}, POST], None),
        ([POST] * 50, 20),
    ],
)
def test_a_chain_goes_from_a_write_to_the_last_that_needs_no_workflow(steps, length):
    chain = chain_at(compiled(*steps), "s0")
    assert (chain and len(names(chain.flow.steps))) == length


def test_what_a_chain_uses_does_not_depend_on_what_was_looked_at_before():
    flow = compiled(POST | {"on_error": {"fallback": "{{ input.large }}"}}, POST, POST)
    assert flow.uses == [("input", "large"), (IN_SCOPE,)]
    assert chain_at(flow, "s0").flow.uses == [(IN_SCOPE,)]
