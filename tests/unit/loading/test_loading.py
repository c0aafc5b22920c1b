import json
import textwrap

import jsonschema_rs
import pytest
from hypothesis import given
from hypothesis import strategies as st

from catchflow import Flow, LoadError, Project, Step
from catchflow.language.durations import seconds, spoken
from catchflow.language.loading import documents


def write(folder, **files):
    for name, text in files.items():
        (folder / f"{name}.yaml").write_text(textwrap.dedent(text).lstrip("\n"))
    return folder / f"{next(iter(files))}.yaml"


def mistakes(path):
    try:
        problems = Project.load(path).problems()
    except LoadError as error:
        problems = error.problems
    return [(problem.line, problem.message) for problem in problems]


def test_yaml_has_only_jsons_types(tmp_path):
    text = (
        "{a: NO, b: 22:30, c: 0755, on: yes, d: 2026-01-02, e: 1.5, f: -3, g: ~, h: True, i: '1', j: 1_000}"
    )
    assert documents.read(write(tmp_path, a=text))[0] == {
        "a": "NO",
        "b": "22:30",
        "c": "0755",
        "on": "yes",
        "d": "2026-01-02",
        "e": 1.5,
        "f": -3,
        "g": None,
        "h": True,
        "i": "1",
        "j": "1_000",
    }


BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{n}: &a{n} [{', '.join([f'*a{n - 1}'] * 9)}]\n" for n in range(1, 12))


@pytest.mark.parametrize(
    ("text", "line", "words"),
    [
        ("name: a\nsteps: []\nname: b", 3, "repeats line 1"),
        (BOMB, 7, "aliases"),
        ("a: &a [*a]", 1, "alias"),
        ("a: " + "[" * 5000 + "]" * 5000, 1, "nest"),
        ("name: a\nsteps:\n  - set: {{ x }}", 3, "in quotes"),
        ("name: a\nsteps:\n\t- set: 1", 3, "tabs"),
        ("```yaml\nname: a", 1, "Markdown fence"),
        ("# nothing yet", 0, "empty"),
        ("name: !!python/object x", 1, "tag"),
        ("name: a\n---\nname: b", 2, "one per file"),
    ],
    ids=lambda value: str(value)[:12],
)
def test_bad_yaml_is_refused_with_its_line(tmp_path, text, line, words):
    (tmp_path / "a.yaml").write_text(text)
    ((found, message),) = mistakes(tmp_path / "a.yaml")
    assert found == line and words in message


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_reads_the_same_however_it_was_saved(tmp_path, encoding):
    (tmp_path / "a.YML").write_bytes("name: a\r\n\r\nsteps:\r\n  - set: |\r\n      Zoë\r\n".encode(encoding))
    assert Project.load(tmp_path).plan("a").flow.steps[0].body == "Zoë\n"


@given(
    st.dictionaries(
        st.text(max_size=20), st.text() | st.integers() | st.floats(allow_nan=False, allow_infinity=False)
    )
)
def test_json_files_read_as_json_does(tmp_path_factory, value):
    file = tmp_path_factory.getbasetemp() / "value.json"
    file.write_text(json.dumps(value, indent="\t"))
    assert documents.read(file)[0] == value


def test_all_mistakes_are_reported_at_once_with_line_and_nearest_name(tmp_path):
    file = write(
        tmp_path,
        main="""
        name: main
        inputs: {order_id: {type: string}}
        on_failure: helper
        steps:
          - id: order
            http: {url: "http://shop/{{ input.orderid }}", methd: GET}
            retry: standrd
          - {id: order, set: "{{ ordr.body }}"}
          - {id: input, set: "{{ later }}"}
          - {id: later, flow: helpr, on_error: {goto: order}}
          - {wait: soon}
          - {log: "{{ secrets.KEY }} {{ later | lenght }}"}
          - {set: "{{ secrets.KEY }}"}
          - {if: "{{ later }} == 1", then: [{set: "{{ item }}"}]}
        """,
        helper="{name: helper, steps: [{set: 1}]}",
    )
    found = mistakes(file)
    for line, words in [
        (3, "roles: [on_error]"),
        (6, "did you mean 'method'"),
        (6, "did you mean 'order_id'"),
        (7, "did you mean 'standard'"),
        (8, "also used on line 5"),
        (8, "did you mean 'order'"),
        (9, "built-in"),
        (9, "runs later"),
        (10, "did you mean 'helper'"),
        (10, "only jumps forwards"),
        (11, "wanted a duration"),
        (12, "did you mean 'length'"),
        (13, "would be stored"),
        (14, "one expression"),
        (14, "inside a loop"),
    ]:
        assert any(at == line and words in message for at, message in found), (line, words, found)
    assert len(found) == 15


def test_cycles_of_subflows_and_handlers_are_refused(tmp_path):
    write(
        tmp_path,
        a="{name: a, roles: on_error, on_failure: b, steps: [{set: 1}]}",
        b="{name: b, roles: on_error, on_failure: a, steps: [{set: 1}]}",
        c="{name: c, steps: [{flow: c}]}",
    )
    assert "a -> b -> a" in mistakes(tmp_path / "a.yaml")[0][1]
    assert "c -> c" in mistakes(tmp_path / "c.yaml")[0][1]


def test_the_default_handler_may_call_ordinary_flows(tmp_path):
    write(
        tmp_path,
        catchflow="on_failure: report",
        report="{name: report, roles: on_error, steps: [{flow: page}]}",
        page="{name: page, steps: [{set: 1}]}",
        main="{name: main, steps: [{flow: page}]}",
    )
    assert mistakes(tmp_path) == []


def test_subflows_nest_to_a_stated_depth():
    def chain(length):
        last = Flow(name=f"f{length}", steps=[Step(set=1)])
        return Project([last, *(Flow(name=f"f{n}", steps=[Step(flow=f"f{n + 1}")]) for n in range(length))])

    assert len(chain(20).plan("f0").flows) == 21
    with pytest.raises(LoadError, match="more than 20 deep"):
        chain(2000).plan("f0")


def test_a_broken_or_unrelated_neighbour_matters_only_to_the_folder(tmp_path):
    file = write(
        tmp_path,
        main="{name: main, steps: [{flow: helper}]}",
        helper="{name: helper, steps: [{set: 1}]}",
        broken="name: broken\nsteps: [",
        compose="services: {db: !reset {}}",
        data="[1, 2]",
    )
    assert mistakes(file) == []
    assert [problem.file.rsplit("/")[-1] for problem in Project.load(tmp_path).problems()] == ["broken.yaml"]


def test_a_read_only_flow_cannot_be_assigned_a_handler(tmp_path):
    write(
        tmp_path,
        catchflow="on_failure:\n  assign:\n    fixed: report\n    fixd: report",
        fixed="{name: fixed, roles: read_only, steps: [{set: 1}]}",
        report="{name: report, roles: on_error, steps: [{set: 1}]}",
    )
    (first, why), (second, hint) = mistakes(tmp_path)
    assert (first, second) == (3, 4) and "read_only" in why and "did you mean 'fixed'" in hint


def test_a_notifiers_mistake_has_the_notifiers_line(tmp_path):
    file = write(
        tmp_path,
        main="""
        name: main
        steps: [{set: 1}]
        on_failure:
          notify:
            - http: {url: "http://fine"}
            - amqp: {connection: nope, routing_key: k}
        """,
    )
    assert mistakes(file) == [(6, "catchflow.yaml has no connection 'nope'")]


def test_the_json_schema_accepts_shorthands_and_refuses_unknown_keys():
    validator = jsonschema_rs.validator_for(Flow.model_json_schema())
    step = {
        "http": {"url": "u", "headers": "{{ input }}"},
        "retry": "none",
        "on_error": "continue",
        "timeout": "5s",
    }
    assert validator.is_valid({"name": "a", "steps": [step, {"wait": 3}], "on_failure": "b"})
    assert not validator.is_valid({"name": "a", "steps": [step | {"retyr": "none"}]})


@pytest.mark.parametrize(
    ("text", "value"), [("250ms", 0.25), ("1h30m", 5400), ("2d", 172800), (1.5, 1.5), ("10 S", 10)]
)
def test_durations(text, value):
    assert seconds(text) == value == seconds(spoken(value))


@given(st.text("0123456789.smhd -e") | st.floats() | st.booleans() | st.integers())
def test_a_duration_is_in_range_or_refused(value):
    try:
        assert 0 <= seconds(value) <= 3650 * 86400
    except ValueError as error:
        assert "wanted a duration" in str(error)


def test_an_owner_that_cannot_be_mailed_is_refused_with_its_line(tmp_path):
    write(
        tmp_path,
        catchflow="connections: {mail: {url: 'smtp://localhost'}}",
        a="name: a\nowner: the ops team\nsteps: [{set: 1}]",
    )
    ((line, message),) = mistakes(tmp_path / "a.yaml")
    assert line == 2 and "wanted an address, found 'the ops team'" in message
