"""A diagram shows where each error really goes."""

import yaml

from catchflow import Flow, Project
from catchflow.language.compiler.diagram import Diagram
from catchflow.language.compiler.way import Way

HANDLER = Flow.model_validate({"name": "tell", "roles": ["on_error"], "steps": [{"log": "x"}]})


def diagram(text):
    return Diagram.of(
        Project([Flow.model_validate({"name": "main"} | yaml.safe_load(text)), HANDLER]).plan("main")
    )


def arrows(text, errors):
    found = diagram(text)
    titles = {box.key: box.title for box in found.boxes}
    return {(titles[a.source], a.label, titles[a.target]) for a in found.arrows if a.is_error == errors}


def test_each_rule_has_its_arrow():
    text = """
    on_failure: tell
    steps:
      - id: a
        http: {url: "http://127.0.0.1/"}
        on_error:
          - {when: {status: 404}, then: continue}
          - {when: {status: [401, 403]}, then: abort}
          - {when: {type: timeout}, goto: c}
      - {id: b, http: {url: "http://127.0.0.1/"}, on_error: {steps: [{id: note, log: x}], then: continue}}
      - {id: c, set: 1}
    """
    assert arrows(text, errors=True) == {
        ("a", "404: continue", "b"),
        ("a", "401, 403: abort", "Failed"),
        ("a", "timeout", "c"),
        ("a", "other errors", "Failed"),
        ("b", "error", "note"),
        ("Failed", "on failure", "tell"),
    }
    assert {("note", "", "c"), ("b", "", "c"), ("c", "", "Completed")} < arrows(text, errors=False)


def test_errors_inside_a_step_go_to_what_handles_them():
    text = """
    steps:
      - {id: each, for_each: [1], on_item_error: dead_letter, steps: [{id: send, http: {url: "http://127.0.0.1/"}}]}
      - {id: check, if: true, then: [{id: halt, fail: bad}], on_error: continue}
    finally: [{id: tidy, log: x}]
    """
    assert arrows(text, errors=True) == {
        ("send", "error: dead letter", "each"),
        ("halt", "error", "check"),
        ("check", "error: continue", "Completed"),
    }
    ordinary = arrows(text, errors=False)
    assert {("send", "", "each"), ("check", "else", "Completed"), ("Failed", "finally", "tidy")} < ordinary
    assert all(source != "halt" for source, _, _ in ordinary)


def test_arrows_leave_a_step_in_the_order_of_its_rules():
    found = diagram("""
    steps:
      - id: a
        http: {url: "http://127.0.0.1/"}
        on_error:
          - {when: {status: 404}, goto: c}
          - {when: {status: 401}, then: abort}
          - {when: {status: 409}, then: continue}
          - {when: {status: 410}, steps: [{log: x}]}
      - {id: b, set: 1}
      - {id: c, set: 1}
    """)
    labels = [arrow.label for arrow in found.arrows_by("source")["s1"]]
    assert labels == ["", "404", "401: abort", "409: continue", "410", "other errors"]


def test_names_stay_text_in_mermaid():
    mermaid = diagram("""steps: [{name: "a\\"]\\nclick <b>", fail: x}]""").mermaid()
    assert '  s1["a#34;#93;#10;click #60;b#62;<br>fail"]' in mermaid.splitlines()
    assert '  s1 -.->|"error"| failed' in mermaid.splitlines()


def test_a_write_that_went_through_is_left_by_its_check():
    found = diagram("""
    steps:
      - id: pay
        http: {method: POST, url: "http://127.0.0.1/"}
        in_doubt: {steps: [{id: look, http: {url: "http://127.0.0.1/"}}], happened: "{{ look.body }}"}
    """)
    done = {"status": "completed", "continued": False, "error": None}
    steps = [
        done | {"id": "pay", "attempt_history": [{"went_through": True}]},
        done | {"id": "look", "attempt_history": []},
    ]
    record = {"status": "completed", "steps": steps, "error": None, "approvals": [], "events": []}
    taken = {(arrow.source, arrow.label) for arrow in Way.of(found, record).arrows}
    assert taken == {("start", ""), ("s1", "in doubt"), ("s2", "went through")}
