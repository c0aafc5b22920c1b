"""A mistake is found, with its file and line, however broken the file is and whatever it is written in."""

import pytest

from catchflow import Project
from catchflow.language.loading.problems import LoadError

PYTHON = """\
from catchflow import Flow, Step

second = Step(
    id="b",
    set="{{ nothing.here }}",
)
flow = Flow(name="main", steps=[Step(id="a", set=1), second])
"""


def mistakes(folder, **files):
    for name, text in files.items():
        (folder / name.replace("_", ".")).write_text(text)
    try:
        problems = Project.load(folder).problems()
    except LoadError as error:
        problems = error.problems
    return [(problem.file.rsplit("/")[-1], problem.line, problem.message) for problem in problems]


@pytest.mark.parametrize(
    "before",
    ["", "description: |\n  Syncs.\n", "triggers:\n  - every: 1h\n", "inputs:\n  id: {type: string}\n"],
)
def test_a_flow_that_has_lost_its_steps_line_is_still_a_flow(tmp_path, before):
    found = mistakes(tmp_path, main_yaml=f"name: main\n{before}  - id: a\n    set: 1\n")
    assert found and all(file == "main.yaml" and line for file, line, _ in found)


@pytest.mark.parametrize("text", ["name: Ann\n", "name: chart\ndependencies:\n  - name: db\n", "a: [b\n"])
def test_other_files_are_still_passed_over(tmp_path, text):
    assert mistakes(tmp_path, data_yaml=text) == []


@pytest.mark.parametrize(
    ("text", "line", "words"),
    [
        (PYTHON, 5, "steps[1].set: "),
        (PYTHON.replace('id="a", set', 'id="a", sett'), 7, "in Step(...), unknown key 'sett'"),
        (PYTHON + "raise SystemExit('no')\n", 8, "can't import it: SystemExit"),
        (PYTHON.replace("second = Step(", "second = = Step("), 3, "can't import it: SyntaxError"),
    ],
)
def test_a_python_flows_mistake_has_its_line(tmp_path, text, line, words):
    ((file, found, message),) = mistakes(tmp_path, catchflow_yaml="modules: [flows.py]", flows_py=text)
    assert (file, found, message[: len(words)]) == ("flows.py", line, words)
