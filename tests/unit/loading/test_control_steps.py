"""What loading and diagrams make of groups, `switch`, `return` and `repeat`."""

import pytest

from tests.unit.loading.test_diagram import arrows
from tests.unit.loading.test_loading import mistakes, write

ONE = "steps: [{id: inner, set: 1}]"


@pytest.mark.parametrize(
    ("step", "line", "words"),
    [
        (f"repeat:\n  max: 3\n{ONE}", 3, "needs a condition"),
        (f"repeat: {{until: true, while: true}}\n{ONE}", 3, "either until or while"),
        ("repeat: {until: true}", 3, "`repeat` needs `steps`"),
        (f"repeat:\n{ONE}", 3, "`repeat` is empty"),
        (f"repeat:\n  max: 3\n  untill: true\n{ONE}", 5, "'until'"),
        (f"repeat:\n  until: true\n  max: 0\n{ONE}", 5, "1"),
        (f"repeat:\n  until: true\n  every: [1s, soon]\n{ONE}", 5, "duration"),
        (f"repeat:\n  max: 3\n  until: 'is {{{{ inner }}}}'\n{ONE}", 5, "one expression"),
        (f"repeat:\n  max: 3\n  while: '{{{{ inner }}}}'\n{ONE}", 5, "'inner' has no value here"),
        (f"repeat:\n  until: true\n  state: '{{{{ index }}}}'\n{ONE}", 5, "only exists inside a loop"),
        (f"repeat:\n  max: 3\n  until: '{{{{ state }}}}'\n{ONE}", 5, "has `state` or `next`"),
        (f"repeat: {{until: true}}\nretry: standard\n{ONE}", 3, "subflows and groups, not to `repeat`"),
        (f"repeat: {{until: true}}\nconcurrency: 2\n{ONE}", 3, "belongs to `for_each`"),
        ("repeat: {until: true}\nsteps:\n- return: 1", 5, "can't be inside a loop"),
        ("for_each: [1]\nsteps:\n- steps:\n  - return: 1", 6, "can't be inside a loop"),
        ("for_each: [1]\nsteps:\n- set: 1\n  on_error: {steps: [{return: 1}]}", 6, "can't be inside a loop"),
        ("parallel:\n  one:\n  - return: 1", 5, "can't be inside a branch of `parallel`"),
        ("set: 1\ncompensate:\n- return: 1", 5, "can't be inside `compensate`"),
        ("return: '{{ secrets.KEY }}'", 3, "secrets are only for"),
        ("switch:\n- steps: []\n- {when: true, steps: []}", 4, "must be the last"),
        ("switch:\n- steps: []\n  when:", 4, "`when` is empty"),
        ("switch:\n- when: true", 4, "steps"),
        ("switch: []", 3, "at least one"),
        (f"switch:\n- {{when: true, {ONE}}}\n- steps: [{{set: '{{{{ inner }}}}'}}]", 5, "no value here"),
        ("steps: []", 3, "a group needs `steps`"),
        (f"output: 1\n{ONE}", 3, "belongs to `for_each` and `repeat`"),
        (f"{ONE}\nretry: {{on: [nothing]}}", 4, "no step here fails with"),
        (f"{ONE}\nretry: standart", 4, "unknown retry policy"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_mistake_is_refused_with_its_line(tmp_path, step, line, words):
    text = "name: a\nsteps:\n- " + step.replace("\n", "\n  ")
    ((found, message),) = mistakes(write(tmp_path, a=text))
    assert (found, words in message) == (line, True), message


def test_finally_cannot_return_and_later_steps_do_not_see_inside_a_repeat(tmp_path):
    text = f"name: a\nsteps:\n- {{repeat: {{until: true}}, {ONE}}}\n- set: '{{{{ inner }}}}'\nfinally: [{{return: 1}}]"
    assert sorted(line for line, _ in mistakes(write(tmp_path, a=text))) == [4, 5]


def test_a_diagram_has_each_case_each_round_and_the_early_end():
    text = """
    steps:
      - id: route
        switch: [{when: "{{ input.n > 1 }}", steps: [{id: early, return: 1}]}]
      - id: all
        retry: standard
        steps: [{id: poll, repeat: {until: "{{ ask.body }}"}, steps: [{id: ask, http: {url: "http://127.0.0.1/"}}]}]
    """
    assert arrows(text, errors=False) == {
        ("main", "", "route"),
        ("route", "input.n > 1", "early"),
        ("route", "otherwise", "all"),
        ("early", "", "Completed"),
        ("all", "", "poll"),
        ("poll", "each round", "ask"),
        ("ask", "", "poll"),
        ("poll", "done", "Completed"),
    }
    assert arrows(text, errors=True) >= {
        ("ask", "error", "all"),
        ("poll", "error", "all"),
        ("all", "error", "Failed"),
    }
